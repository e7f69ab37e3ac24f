import json
import logging
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import torch

from photoz_torch import (
    BayesianMLPClassifier,
    BayesianMLPRegressor,
    ColorRedshiftRelation,
    MixtureEnsemble,
    NeighborsRegressor,
    TwoStepRegressor,
    save,
)
from photoz_torch.catalog import write_table
from photoz_torch.cli.main import main
from photoz_torch.datasets import load_dataset
from photoz_torch.estimators import KINDS

ROOT = Path(__file__).parents[1]
torch.set_num_threads(1)  # the tests run in several processes


# SDSS's u-g, g-r, r-i and i-z along the main sequence, from halo F stars to M4, in round numbers.
STELLAR_LOCUS = np.array(
    [
        [1.0, 0.32, 0.11, 0.03],
        [1.3, 0.5, 0.18, 0.07],
        [1.7, 0.68, 0.26, 0.13],
        [2.3, 1.05, 0.42, 0.22],
        [2.55, 1.38, 0.63, 0.36],
        [2.55, 1.45, 1.0, 0.55],
        [2.55, 1.48, 1.35, 0.73],
    ]
)


def small_models():
    """A model of each kind: a quick one, or else one with its defaults."""
    quick = {"max_rounds": 4}
    return {kind: estimator() for kind, estimator in KINDS.items()} | {
        "mlp": BayesianMLPRegressor(6, **quick),
        "mlp_classifier": BayesianMLPClassifier(4, threshold=0.12, **quick),
        "two_step": TwoStepRegressor(
            BayesianMLPClassifier(4, **quick),
            BayesianMLPRegressor(5, **quick),
            BayesianMLPRegressor(5, **quick),
            BayesianMLPClassifier(3, **quick),
            boundary=0.1,
            near_range=(0, 0.12),
            far_range=(0.08, 0.19),
        ),
        "knn": NeighborsRegressor(k=7),
        "czr": ColorRedshiftRelation(0.02),
        "mixture_ensemble": MixtureEnsemble(2, components=4, layers=2, hidden=16, epochs=8),
    }


def rows_of(table, rows):
    return {name: column[rows].copy() for name, column in table.items()}


def sdss_fluxes(table):
    """Asinh magnitudes and their errors in nanomaggies, by the formula of Lupton et al. (1999)."""
    fluxes = {}
    for band, b in zip("ugriz", (1.4e-10, 0.9e-10, 1.2e-10, 1.8e-10, 7.4e-10), strict=True):
        angle = -table[band] * np.log(10) / 2.5 - np.log(b)
        fluxes[band] = 2e9 * b * np.sinh(angle)
        fluxes[f"err_{band}"] = 2e9 * b * np.cosh(angle) * np.log(10) / 2.5 * table[f"err_{band}"]
    return fluxes


@pytest.fixture(scope="session")
def galaxies():
    """Parts of the embedded sample as dicts of arrays, with no gaps."""
    table = load_dataset("sample").table
    names = ["id", "ra", "dec", *"ugriz", *(f"err_{band}" for band in "ugriz"), "redshift"]
    columns = {name: table[name].to_numpy() for name in names}
    columns = {
        name: values.astype(float) if name != "id" else values for name, values in columns.items()
    }
    columns = rows_of(
        columns, np.random.default_rng(0).permutation(np.flatnonzero(np.isfinite(columns["u"])))
    )
    train, test = rows_of(columns, slice(1500)), rows_of(columns, slice(1500, 2100))
    return SimpleNamespace(
        all=columns, train=train, z=train["redshift"], test=test, z_test=test["redshift"]
    )


@pytest.fixture(scope="session")
def fitted(galaxies):
    return {kind: model.fit(galaxies.train, galaxies.z) for kind, model in small_models().items()}


@pytest.fixture(scope="session")
def model_files(fitted, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for kind, model in fitted.items():
        save(model, folder / f"{kind}.photoz")
    return {kind: folder / f"{kind}.photoz" for kind in fitted}


@pytest.fixture
def photoz(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder and returns what it printed; `photoz.fails` returns its one
    line of error.
    """
    monkeypatch.chdir(tmp_path)

    def call(*words):
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return status, capsys.readouterr()

    def run(*words):
        status, printed = call(*words)
        assert not status, printed.err
        return printed.out

    def fails(*words):
        status, printed = call(*words)
        assert status
        assert printed.err.startswith("error: ") and printed.err.count("\n") == 1, printed.err
        return printed.err

    run.fails, run.call = fails, call
    yield run
    logger = logging.getLogger("photoz_torch")  # a command leaves its printer there
    logger.handlers, logger.propagate = [], True


@pytest.fixture
def train(photoz):
    """Runs `photoz train` into a folder, and returns its metrics."""

    def run(*options, folder="run"):
        photoz("train", *options, f"hydra.run.dir={folder}")
        return json.loads(Path(folder, "metrics.json").read_text())

    return run


@pytest.fixture
def catalogue(tmp_path):
    """Writes a dict of columns to a file of the given name."""

    def write(name, columns):
        write_table(tmp_path / name, pa.table(columns))
        return tmp_path / name

    return write


@pytest.fixture
def real_data():
    if not os.environ.get("PHOTOZ_DATA"):
        pytest.skip("PHOTOZ_DATA does not name a folder with the public catalogues")
    return Path(os.environ["PHOTOZ_DATA"])
