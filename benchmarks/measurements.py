"""Non-detections, magnitude systems, cuts on redshift, and miscalibrated catalogues."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
from common import Scorecard, benchmark_set, train

from photoz_torch import (
    ColorRedshiftRelation,
    Flag,
    MixtureEnsemble,
    NeighborsRegressor,
    Photometry,
    TwoStepRegressor,
    load,
    save,
)
from photoz_torch.catalog import write_table
from photoz_torch.evaluation.metrics import density_metrics, density_scores, point_metrics

SOFTENING = dict(zip("ugriz", (0.14, 0.09, 0.12, 0.18, 0.74), strict=True))  # nanomaggies
VEGA = dict(zip("ugriz", (0.91, -0.08, 0.16, 0.37, 0.54), strict=True))


def with_u(rows, value):
    return rows.table | {"u": np.full(len(rows.z), float(value))}


def dropouts(card):
    fit, test = benchmark_set("qso")
    distant = test.where((test.z > 3) & (test.table["err_u"] > 0.36))
    nearer = test.where(test.z < 2.2)
    card.add("qso: test quasars at z > 3 with err_u > 0.36", len(distant.z))
    for system in (None, "sdss"):
        model = MixtureEnsemble(photometry=Photometry(mag_system=system)).fit(*fit)
        for label, rows, table, most in (
            ("z > 3, u as measured", distant, distant.table, None),
            ("z > 3, u = 99", distant, with_u(distant, 99), 0.03),
            ("z > 3, u = -99", distant, with_u(distant, -99), None),
            ("z < 2.2, u = -99", nearer, with_u(nearer, -99), 0.18),
        ):
            outliers = point_metrics(model.predict(table), rows.z)["outliers"]
            card.add(f"qso, mag_system={system}, {label}: outliers", outliers, most=most)


def as_fluxes(table):
    """SDSS's asinh magnitudes in nanomaggies."""
    fluxes = {}
    for band, softening in SOFTENING.items():
        angle = (22.5 - table[band]) * np.log(10) / 2.5 - np.log(softening)
        fluxes[band] = 2 * softening * np.sinh(angle)
        slope = 2 * softening * np.cosh(angle) * np.log(10) / 2.5
        fluxes[f"err_{band}"] = slope * table[f"err_{band}"]
    return fluxes


def forms(card):
    fit, test = benchmark_set("gg")
    fluxes = as_fluxes(test.table)
    card.add(
        "gg: test rows with a negative flux", np.any([fluxes[b] < 0 for b in "ugriz"], 0).sum()
    )
    for kind in (TwoStepRegressor, NeighborsRegressor, ColorRedshiftRelation, MixtureEnsemble):
        model = kind(photometry=Photometry(mag_system="sdss")).fit(*fit)
        features = model.features(fluxes, model.photometry_.respelled(flux_zero_point=22.5))
        first, second = (np.nan_to_num(model.predict(X), nan=-1) for X in (test.table, features))
        largest = np.abs(first - second).max()
        card.add(f"gg, {model.kind}: largest change in z_phot as fluxes", largest, most=1e-5)
    shallow_band(card, model, test, fluxes)


def shallow_band(card, model, test, fluxes):
    """Simulated: g is observed again to a depth of 19.25, which no training row comes near."""
    photometry, error = (
        model.photometry_.respelled(flux_zero_point=22.5),
        np.full(len(test.z), 20.0),
    )
    flux = fluxes["g"] + error * np.random.default_rng(0).standard_normal(len(error))
    faint = flux < 3 * error
    for label, changes in (
        ("unobserved", {"g": np.full(len(error), np.nan)}),
        ("a limit", {"g": 3 * error, "err_g": np.full(len(error), -1.0)}),
        ("a noisy flux", {"g": flux, "err_g": error}),
    ):
        pdf = model.predict_pdf(model.features(fluxes | changes, photometry)[faint])
        figures = density_metrics(density_scores(pdf, test.z[faint]))
        for name in ("cde_loss", "coverage_68"):
            card.add(f"gg, simulated shallow g as {label}: {name}", figures[name])


def redshift_cut(card, folder):
    train(folder / "near", "+experiment=gg_near", "data=sdss_galaxies", "report=false")
    model, test = load(folder / "near"), benchmark_set("gg")[1]
    features = model.features(test.table, model.photometry_.respelled(mag="%"))
    flags = model.predict_columns(features)["flags"]
    distant = flags & Flag.BEYOND_RANGE != 0
    card.add("gg_near: beyond_range at z > 0.3", distant[test.z > 0.3].mean(), least=0.9)
    card.add("gg_near: any flag at z < 0.2", (flags[test.z < 0.2] != 0).mean(), most=0.05)


def warnings_of(folder, table):
    """What `photoz predict` warns of, or refuses with."""
    write_table(folder / "in.parquet", pa.table(table))
    words = "predict", folder / "m.photoz", folder / "in.parquet", "-o", folder / "out.parquet"
    command = [sys.executable, "-m", "photoz_torch", *words, "--overwrite"]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.stderr + "".join(x for x in done.stdout.splitlines() if x.startswith("Warning"))


def mismatches(card, folder):
    for name in ("gg", "qso"):
        fit, test = benchmark_set(name)
        table, r = test.table, test.table["r"]
        save(NeighborsRegressor().fit(*fit), folder / "m.photoz")
        faults = {"Vega magnitudes": [table | {b: table[b] - ab for b, ab in VEGA.items()}]}
        for band in "ugriz":
            faults[f"band {band} seems"] = [table | {band: table[band] + x} for x in (-0.1, 0.1)]
        for blue, red in ("ug", "gr", "ri", "iz"):
            faults[f"{blue} and {red} seem"] = [table | {blue: table[red], red: table[blue]}]
        faults["value 24.63"] = [table | {"u": np.where(np.arange(len(r)) % 50, table["u"], 24.63)}]
        named = [words in warnings_of(folder, case) for words in faults for case in faults[words]]
        card.add(f"{name}: faults named, of {len(named)}", sum(named), least=len(named))

        sound = [table, table | {band: table[band] + 1 for band in "ugriz"}]
        sound += [test.where(r > np.quantile(r, share)).table for share in (0.5, 0.9)]
        accused = [bool(warnings_of(folder, case)) for case in sound]
        bright = fit.where(fit.table["r"] < np.median(r))
        save(NeighborsRegressor().fit(*bright), folder / "m.photoz")
        accused += [bool(warnings_of(folder, case)) for case in (table, sound[2])]
        card.add(f"{name}: sound catalogues accused, of {len(accused)}", sum(accused), most=0)


if __name__ == "__main__":
    card = Scorecard("measurements")
    dropouts(card)
    forms(card)
    with TemporaryDirectory() as scratch:
        for part in (redshift_cut, mismatches):
            part(card, Path(scratch))
    card.finish()
