"""Catalogues as surveys deliver them: no spectra, no labels, and no reference band stated.

A model learns from all the photometry of a set. Two tasks run at a time, on one thread each.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import argparse
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from common import Scorecard, benchmark_set, evenly, photometry_of, timed
from simulation import SURVEYS

from photoz_torch import Flag, MixtureEnsemble, Photometry
from photoz_torch.catalog import read_table
from photoz_torch.catalog.columns import numbers
from photoz_torch.catalog.labels import read_labels
from photoz_torch.datasets import load_dataset
from photoz_torch.datasets.download import fetch
from photoz_torch.evaluation.metrics import OUTLIER, point_metrics
from photoz_torch.photometry import Features, Measurements, State, read_features
from photoz_torch.photometry.measurements import to_flux
from photoz_torch.simulation import Simulator, synthetic_fluxes

LEGACY = ["decamDR1-g", "decamDR1-r", "decamDR1-z", "wise2010-W1", "wise2010-W2"]
# A deep field of Rubin and Roman, with 5-sigma depths.
DEEP_FIELD = {f"lsst2023-{band}": 27.5 for band in "ugriz"}
DEEP_FIELD |= {f"roman_wfi_f{band}": 27.5 for band in (106, 129, 158, 184, 213)}


def unstated(name, table):
    return read_features(table, replace(photometry_of(name), reference_band=None))


def is_outlier(columns, z):
    return ~(np.abs(columns["z_phot"] - z) <= OUTLIER * (1 + z))


def is_called_star(columns):
    return columns["flags"] & Flag.LIKELY_STAR > 0


def vvds():
    table = read_table(fetch("vvds"))
    features, z = unstated("vvds", table), numbers(table, "ds_spectra.Z")
    rows = np.isin(numbers(table, "ds_spectra.ZFLAGS"), (3, 4, 23, 24))
    rows &= (features.measurements.flux[:, 3] > 0) & (
        (~features.measurements.unobserved).sum(1) > 2
    )
    features, is_star = features[rows], z[rows] <= 0.002
    model = MixtureEnsemble(filters=SURVEYS["vvds"].filters).fit(features)
    called = is_called_star(model.predict_columns(features))
    yield f"% of {is_star.sum()} stars found", 100 * called[is_star].mean(), {"least": 85}
    yield "% of galaxies lost", 100 * called[~is_star].mean(), {"most": 1.5}


def desi():
    dataset = load_dataset("desi")
    features, test = unstated("desi", dataset.table), dataset.test
    z, labels = numbers(dataset.table, "z"), read_labels(dataset.table["spectype"])
    scored = test & (labels != "star")
    columns = MixtureEnsemble(filters=LEGACY).fit(features).predict_columns(features)
    names = np.array(["galaxy", "qso", "star"])
    called = names[np.argmax([columns[f"p_{name}"] for name in names], axis=0)]
    yield "% of the right class", 100 * np.mean((called == labels)[test]), {"least": 90}
    yield "% outliers", 100 * is_outlier(columns, z)[scored].mean(), {"most": 10}
    taught = ~test & (labels != "star")
    columns = MixtureEnsemble().fit(features[taught], z[taught]).predict_columns(features)
    yield "the same with all spectra", 100 * is_outlier(columns, z)[scored].mean(), {}


def breaks(model, error):
    """Power laws that end at Lyman alpha, unlike any template, at 10 to 100 times the noise."""
    filters = model.predictor_.fit_check.populations.filters
    rng, count, rest = np.random.default_rng(0), 600, np.geomspace(100, 60_000, 4000)
    z, flux = rng.uniform(7, 12, count), []
    for own, slope in zip(z, rng.uniform(-0.5, 0.7, count), strict=True):
        spectrum = (rest > 1216) * (rest / 1500) ** slope
        flux.append(synthetic_fluxes(rest, spectrum, filters, own, absorption=False)[0])
    flux = np.array(flux) * np.median(error) * 10 ** rng.uniform(1, 2, (count, 1))
    error = np.hypot(error, 0.02 * flux)
    state = np.full(flux.shape, State.DETECTED, np.int8)
    rows = Measurements(
        flux + error * rng.normal(size=flux.shape), error, state, state < 0, z[:, None][:, :0]
    )
    columns = model.predict_columns(Features.of(rows, model.predictor_.feature_set))
    missed = (z < columns["z_q025"]) | (z > columns["z_q975"])
    silent = is_outlier(columns, z) & missed & (columns["flags"] & Flag.OUTSIDE_COVERAGE == 0)
    yield "simulated breaks: % found", 100 * np.mean(~is_outlier(columns, z)), {}
    yield "simulated breaks: % wrong, sure and unflagged", 100 * silent.mean(), {"most": 3}


def deep_field():
    depths = dict(zip([*"ugriz", "y", "j", "h", "f", "k"], DEEP_FIELD.values(), strict=True))
    survey = Simulator.for_depths(list(DEEP_FIELD), depths).draw(10_000).features
    model = MixtureEnsemble(filters=list(DEEP_FIELD)).fit(survey)
    yield from breaks(model, to_flux(np.array(27.5)) / 5)


def jwst(cases=None):
    table = load_dataset("jwst").table
    features, z = unstated("jwst", table), numbers(table, "zspec")
    model = MixtureEnsemble(filters=SURVEYS["jwst"].filters).fit(features)
    columns = model.predict_columns(features, p_above=[6])
    found = np.sum(~is_outlier(columns, z)[z > 9.5])
    yield f"found, of {np.sum(z > 9.5)} beyond z = 9.5", found, {"least": 4}
    p = columns["p_above_6"]
    chosen = p[p > 0.5]
    error = np.sqrt(np.sum(chosen * (1 - chosen))) / len(chosen)
    limits = {
        "least": round(chosen.mean() - 2 * error, 3),
        "most": round(chosen.mean() + 2 * error, 3),
    }
    yield f"mean of the {len(chosen)} p_above_6 over 0.5", chosen.mean(), {}
    yield "the share of those beyond 6", np.mean(z[p > 0.5] > 6), limits
    noise = np.nanquantile(features.measurements.error, 0.3, axis=0)
    yield from breaks(model, noise)

    many = features[np.arange(200_000) % len(features)]
    alone = replace(model.predictor_, density=model.predictor_.networks, heads=[model.simulation_])
    ours, theirs = (
        timed(lambda x=x: x.predict(many[np.arange(len(many))], model.options), 3)[1]
        for x in (model.predictor_, alone)
    )
    yield "time to predict, over that without classes and fits", ours / theirs, {}
    if cases:
        table = read_table(cases / "dropouts.csv")
        z = numbers(table, "z_true")
        found = ~is_outlier(model.predict_columns(table), z)[z >= 9]
        yield "dropouts.csv: % found at z >= 9", 100 * found.mean(), {"least": 90}
        called = is_called_star(model.predict_columns(read_table(cases / "brown_dwarfs.csv")))
        yield "brown_dwarfs.csv: % called stars", 100 * called.mean(), {"least": 90}


def gg(photometry, offsets, seed=0):
    """The model and its figures, on 4,000 test rows."""
    rows = benchmark_set("gg")[1]
    rows = rows.where(evenly(4000, len(rows.z)))
    for band, offset in offsets.items():
        rows.table[band] = np.where(rows.table[band] < 90, rows.table[band] + offset, 99)
    model = MixtureEnsemble(filters=SURVEYS["gg"].filters, photometry=photometry, random_state=seed)
    return model.fit(rows.table), point_metrics(model.predict(rows.table), rows.z)


def offset(band, size):
    model, figures = gg(Photometry(), {band: float(size)})
    yield "NMAD", figures["nmad"], {"most": 0.028}
    is_named = any(f" {band} (" in text for text in model.describe().concerns)
    yield "the band is named", is_named, {"least": 1}


def pogson(seed):
    yield "% outliers", 100 * gg(Photometry(), {}, int(seed))[1]["outliers"], {"most": 2}


TASKS = ["jwst", "vvds", "desi", "deep_field", *(f"pogson:{seed}" for seed in range(5))]
TASKS += [f"offset:{band}:{size}" for size, band in product((0.3, -0.3, 0.6, -0.6), "ugriz")]


def run_task(task, cases):
    name, *arguments = task.split(":")
    functions = {x.__name__: x for x in (vvds, desi, deep_field, offset, pogson)}
    return list((functions | {"jwst": partial(jwst, cases)})[name](*arguments))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS, help="such as vvds or offset:g:0.4")
    parser.add_argument(
        "--cases",
        type=Path,
        help="a folder with dropouts.csv and brown_dwarfs.csv, in jwst's bands",
    )
    arguments, card = parser.parse_args(), Scorecard("raw_catalogue")
    with ProcessPoolExecutor(2, max_tasks_per_child=1) as pool:
        results = pool.map(partial(run_task, cases=arguments.cases), arguments.tasks)
        for task, figures in zip(arguments.tasks, results, strict=True):
            for label, value, limits in figures:
                card.add(f"{task}: {label}", value, **limits)
    card.finish()
