"""The mixture ensemble beside RAIL's FlexZBoost and GPz, on the same rows and on one thread."""

import os

os.environ.update(
    OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1", LOKY_MAX_CPU_COUNT="1"
)

import argparse

import numpy as np
from common import Scorecard, benchmark_set, grid_metrics, timed
from scipy.stats import kstest, kstwo

from photoz_torch import Flag, MixtureEnsemble, Photometry
from photoz_torch.evaluation.metrics import (
    ONE_SIGMA,
    interval_coverage,
    point_metrics,
)

GRIDS = {"gg": (0.6, 301), "lrg": (0.6, 301), "qso": (5.6, 561), "lsst": (3.0, 301)}
AT_MOST = {
    "gg": {
        "cde_loss": -17.1,
        "nmad": 0.0151,
        "sigma_3": 0.0194,
        "ks": 0.015,
        "pit_outliers": 0.002,
    },
    "lrg": {"cde_loss": -19.0, "nmad": 0.0126, "sigma_3": 0.0164, "ks": 0.03},
    "qso": {"cde_loss": -3.85, "var_dz": 0.142, "ks": 0.015, "pit_outliers": 0.002},
    "lsst": {"cde_loss": -9.0, "nmad": 0.0187, "ks": 0.02},
}
AT_LEAST = {"qso": {"within_0.1": 0.655, "within_0.3": 0.87}}
SHOWN = (
    "cde_loss",
    "nmad",
    "sigma_3",
    "var_dz",
    "within_0.1",
    "within_0.3",
    "ks",
    "pit_outliers",
    "coverage_68",
)


def ours(card, name, bands, fit, test, grid):
    model, fitting = timed(lambda: MixtureEnsemble(photometry=Photometry(bands=bands)).fit(*fit))

    def predict():
        columns, pdf = model.predict_all(test.table)
        return columns, pdf, pdf.on_grid(grid)

    predict()  # to warm up, as the peers do
    (columns, pdf, density), predicting = timed(predict, 5)
    grid_alone = timed(lambda: model.predict_pdf(test.table).on_grid(grid), 5)[1]
    metrics = grid_metrics(density, grid, test.z)[0] | point_metrics(columns["z_phot"], test.z)
    card.add_shortcuts(f"{name}, ours", model, *test)
    metrics["var_dz"] = point_metrics(columns["z_mean"], test.z)["var_dz"]
    for key in SHOWN:
        card.add(
            f"{name}, ours: {key}",
            metrics[key],
            most=AT_MOST[name].get(key),
            least=AT_LEAST.get(name, {}).get(key),
        )
    reference = test.table["i" if name == "lsst" else "r"]
    bins = np.array_split(pdf.cdf(test.z)[np.argsort(reference)], 5)
    worst = max(kstest(pit, "uniform").statistic for pit in bins)
    # What chance gives the worst of five bins one time in twenty, if p(z) is right; 0.02 is added.
    chance = kstwo.ppf(0.95**0.2, len(bins[0]))
    card.add(f"{name}, ours: worst KS of five magnitude bins", worst, most=np.hypot(0.02, chance))
    card.add(f"{name}, ours: seconds to fit", fitting)
    card.add(f"{name}, ours: rows a second", len(test.z) / predicting)
    for band in "ugz" if name == "gg" else ():
        pit = model.predict_pdf(test.table | {band: np.full(len(test.z), -99.0)}).cdf(test.z)
        card.add(
            f"gg without {band}: 68% coverage",
            interval_coverage(pit, ONE_SIGMA),
            least=0.65,
            most=0.71,
        )
    return fitting, predicting, grid_alone


def peers(card, name, bands, fit, test, grid, our_seconds):
    from rail_peers import DEPTHS, PEERS, run_peer

    for peer in PEERS:
        depths, reference = (
            dict(zip(bands, DEPTHS[bands], strict=True)),
            "i" if "y" in bands else "r",
        )
        density, fitting, predicting = run_peer(peer, depths, reference, fit, test, grid, warm=True)
        metrics, estimates = grid_metrics(density, grid, test.z)
        points = [point_metrics(estimate, test.z) for estimate in estimates]
        # A peer gets the best of its mean, median and mode on each figure.
        metrics |= {
            key: (max if key.startswith("within") else min)(p[key] for p in points)
            for key in points[0]
        }
        for key in SHOWN:
            card.add(f"{name}, {peer}: {key}", metrics[key])
        card.add(f"{name}, {peer}: seconds to fit", fitting)
        card.add(f"{name}, {peer}: rows a second", len(test.z) / predicting)
        if peer == "FlexZBoost":
            faster = np.divide((fitting, predicting, predicting), our_seconds)
            jobs = "fit", "give all columns and the grid", "give the grid"
            for job, ratio, least in zip(jobs, faster, (6, 80, 80), strict=True):
                label = f"{name}: times faster than FlexZBoost to {job}"
                card.add(label, ratio, least=least if name == "gg" else None)


def coverage_flag(card):
    fit, test = benchmark_set("gg")
    flags = (
        MixtureEnsemble()
        .fit(*fit.where(fit.table["r"] < 17.77))
        .predict_columns(test.table)["flags"]
    )
    outside, r = flags & Flag.OUTSIDE_COVERAGE != 0, test.table["r"]
    card.add("trained on r < 17.77: flagged of r > 19", outside[r > 19].mean(), least=0.95)
    card.add("trained on r < 17.77: flagged of r < 17.77", outside[r < 17.77].mean(), most=0.02)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sets", nargs="*", default=list(GRIDS), help="of gg, lrg, qso and lsst, which is simulated"
    )
    parser.add_argument("--no-peers", action="store_true")
    arguments, card = parser.parse_args(), Scorecard("pdf")
    MixtureEnsemble(epochs=1).fit(
        np.arange(200.0).reshape(100, 2), np.linspace(0, 1, 100)
    )  # for the imports
    for name in arguments.sets:
        case = (
            name,
            "ugrizy" if name == "lsst" else "ugriz",
            *benchmark_set(name),
            np.linspace(0, *GRIDS[name]),
        )
        seconds = ours(card, *case)
        if not arguments.no_peers:
            peers(card, *case, seconds)
    if "gg" in arguments.sets:
        coverage_flag(card)
    card.finish()
