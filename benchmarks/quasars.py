"""The quasar paper's methods on real quasars; the speed of the grid, the genetic search and the
cross-match.
"""

from tempfile import TemporaryDirectory

import numpy as np
from common import Scorecard, benchmark_set, in_new_process, timed, train
from sklearn.neighbors import KNeighborsRegressor

from photoz_torch import NeighborsRegressor, Photometry
from photoz_torch.catalog import crossmatch, read_table
from photoz_torch.catalog.columns import numbers
from photoz_torch.datasets import load_dataset
from photoz_torch.datasets.download import fetch
from photoz_torch.datasets.simulated import simulated_quasars
from photoz_torch.evaluation.grid import GridSearch
from photoz_torch.evaluation.splits import Fold
from photoz_torch.papers.genetic import GeneticSearch
from photoz_torch.photometry import read_features

PAPER_ROWS = 55_746
_MANY_QUERIES = """
import numpy as np
from common import benchmark_set, resampled
from photoz_torch import NeighborsRegressor
rows, rng = benchmark_set("qso")[0], np.random.default_rng(0)
model = NeighborsRegressor().fit(*rows)
import sys
for _ in range(int(sys.argv[1])):
    model.predict(resampled(rows, 1_000_000, rng).table)
"""


def run(experiment, data, *overrides):
    with TemporaryDirectory() as folder:
        return train(
            folder, f"+experiment={experiment}", f"data={data}", "report=false", *overrides
        )


def accuracy(card):
    knn = run("qso_knn", "sdss_quasars")["test"]["all"]
    card.add("qso, k = 22, p = 4: var(dz)", knn["var_dz"], least=0.2005, most=0.2007)
    grid = run("qso_knn_grid", "sdss_quasars", "split.repeats=1")
    card.add(
        "qso, grid (k = {k}, p = {p}): var(dz)".format(**grid["search"]["chosen"]),
        grid["test"]["all"]["var_dz"],
        most=0.178,
    )
    czr = run("qso_czr", "sdss_quasars")["test"]["all"]
    card.add("qso, CZR: within 0.1", czr["within_0.1"], least=0.58)
    card.add("qso, CZR: within 0.3", czr["within_0.3"], least=0.81)
    both, optical = (
        run(name, "galex_quasars")["repeats"]["mean"]["var_dz"]
        for name in ("qso_galex", "qso_galex_sdss_only")
    )
    card.add("GALEX set, SDSS only: var(dz)", optical)
    card.add("GALEX set, with the ultraviolet: var(dz)", both, most=optical)


def grid_speed(card):
    real = benchmark_set("qso")[0].where(slice(PAPER_ROWS))
    table = simulated_quasars(2 * PAPER_ROWS)
    wide = read_features(
        table,
        Photometry(mag=["psf_%", "fiber_%", "petro_%", "model_%"], mag_err=None, features="colors"),
    )
    rows = np.flatnonzero(np.isfinite(wide.values).all(1))[:PAPER_ROWS]
    cases = {
        "4 real colours": (read_features(real.table, Photometry(features="colors")).values, real.z),
        "16 simulated colours": (wide.values[rows], numbers(table, "redshift")[rows]),
    }
    held = np.arange(PAPER_ROWS) % 5 == 0
    for name, (x, z) in cases.items():
        x = np.ascontiguousarray((x - x.mean(0)) / x.std(0))
        model = NeighborsRegressor()

        def ours(x=x, z=z, model=model):
            return GridSearch()(model, model.training_features(x), z, [Fold(~held, held)], 0)

        def peer(x=x, z=z):
            return (
                KNeighborsRegressor(50, weights="distance", n_jobs=-1)
                .fit(x[~held], z[~held])
                .predict(x[held])
            )

        seconds = timed(ours, 5)[1]
        card.add(f"grid, {name}: seconds", seconds)
        card.add(f"grid, {name}: in runs of scikit-learn", seconds / timed(peer, 5)[1], most=3)


def memory(card):
    small, large = (in_new_process(_MANY_QUERIES, millions)[2] for millions in (2, 10))
    card.add("kNN, two million queries: peak GB", small)
    card.add("kNN, ten million queries: peak GB", large, most=1.2 * small)


def genetic(card):
    found, seconds = timed(lambda: run("qso_genetic", "psf_model_quasars")["search"])
    card.add("genetic search on 8 real colours: seconds", seconds, most=120)
    card.add(
        "genetic search: gain in var(dz), in standard errors",
        found["gain"] / max(found["gain_error"], 1e-12),
    )
    table = load_dataset("psf_model_quasars").table
    x = read_features(
        table, Photometry(mag=["mag_%", "dered_%"], mag_err=None, features="colors")
    ).values
    known = np.isfinite(x).all(1)
    x, z = (
        np.hstack([x, np.random.default_rng(0).normal(size=(len(x), 4))])[known],
        numbers(table, "spec_z")[known],
    )
    held, model = np.arange(len(z)) % 4 == 0, NeighborsRegressor()
    kept = GeneticSearch()(model, model.training_features(x), z, [Fold(~held, held)], 0)[2]["kept"]
    card.add(
        "genetic search: planted noise features kept, of 4",
        sum(int(name[1:]) >= 8 for name in kept),
        most=0,
    )


def matching(card):
    tables = [
        read_table(fetch(name), ["ra", "dec"]) for name in ("psf_model_quasars", "s82_quasars")
    ]
    pairs = crossmatch(*(numbers(table, name) for table in tables for name in ("ra", "dec")))
    card.add("cross-match: real pairs", len(pairs.left), least=1223, most=1223)
    rng = np.random.default_rng(0)
    ra, dec = rng.uniform(0, 360, 10**6), np.degrees(np.arcsin(rng.uniform(-1, 1, 10**6)))
    card.add(
        "cross-match, a million by a million: seconds",
        timed(lambda: crossmatch(ra, dec, ra + 3e-4, dec))[1],
    )


if __name__ == "__main__":
    card = Scorecard("quasars")
    for part in (accuracy, grid_speed, memory, genetic, matching):
        part(card)
    card.finish()
