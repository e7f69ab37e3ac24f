"""Nothing of the user's is overwritten, no fit is lost, and `evaluate` holds few rows."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from photoz_torch import NeighborsRegressor, load
from photoz_torch.catalog import read_table
from photoz_torch.files import locked

KNN = ("model=knn", "report=false")


@pytest.mark.parametrize("finished", [False, True])
def test_a_users_config_is_never_overwritten(finished, photoz, train):
    if finished:
        train(*KNN)
    Path("run").mkdir(exist_ok=True)
    Path("run/config.yaml").write_text("seed: mine\n")
    for overwrite in ("false", "true"):
        assert "never overwritten" in photoz.fails(
            "train", *KNN, "hydra.run.dir=run", f"overwrite={overwrite}"
        )
    assert Path("run/config.yaml").read_text() == "seed: mine\n"


def test_two_runs_cannot_share_a_folder(photoz, model_files, catalogue, galaxies):
    Path("run").mkdir()
    with locked(Path("run")):
        assert "another job" in photoz.fails("train", *KNN, "hydra.run.dir=run", "overwrite=true")
        assert "another job" in photoz.fails(
            "evaluate", model_files["knn"], catalogue("a.csv", galaxies.test), "-o", "run"
        )
    assert not list(Path("run").iterdir())


@pytest.mark.parametrize(
    "options",
    [
        "ablation.repeats=1",
        "split.repeats=0",
        "split.folds=1",
        "split.validate=maybe",
        "objective=best",
        "model.p=-1",
        "search=genetic search.mutation=2",
        "search=grid search.k_max=0",
    ],
)
def test_options_are_checked_before_the_data_is_read(options, photoz):
    message = photoz.fails("train", *KNN, "data=file", "data.path=nowhere.csv", *options.split())
    assert "must be" in message and "nowhere" not in message


@pytest.mark.parametrize(
    "step",
    [
        "evaluation.experiment.score",
        "cli.folders.write_board",
        "evaluation.experiment.Experiment.repeat",
    ],
)
def test_the_model_outlives_any_failure_after_the_fit(step, photoz, galaxies, monkeypatch):
    def fail(*arguments):
        raise ZeroDivisionError("a fault")

    monkeypatch.setattr(f"photoz_torch.{step}", fail)
    assert "model itself is saved" in photoz.fails("train", *KNN, "hydra.run.dir=run")
    assert (
        isinstance(load("run"), NeighborsRegressor)
        and np.isfinite(load("run").predict(galaxies.test)).all()
    )
    assert not Path("run/metrics.json").exists()


@pytest.mark.parametrize("kind", ["two_step", "mixture_ensemble"])
def test_evaluating_in_pieces_gives_the_figures_of_all_rows(
    kind, photoz, model_files, catalogue, galaxies, monkeypatch
):
    table = galaxies.train | {"redshift": np.where(np.arange(1500) % 50, galaxies.z, -1)}
    files = catalogue("a.csv", table), catalogue("b.fits", galaxies.test)
    photoz("evaluate", model_files[kind], *files, "-o", "whole", "--id", "id")
    monkeypatch.setattr("photoz_torch.evaluation.catalogue.DRAWN_ROWS", 700)
    monkeypatch.setattr("photoz_torch.evaluation.catalogue._PIECE_ROWS", 130)
    monkeypatch.setattr("photoz_torch.catalog.streams.BLOCK", 50_000)
    photoz("evaluate", model_files[kind], *files, "-o", "pieces", "--id", "id")

    whole, pieces = (
        json.loads(Path(name, "metrics.json").read_text()) for name in ("whole", "pieces")
    )
    assert pieces["data"] == whole["data"] and pieces["test"]["flags"] == whole["test"]["flags"]
    assert pieces["test"]["all"] == pytest.approx(whole["test"]["all"], rel=1e-4, abs=1e-7)
    assert pieces["test"].get("classifier") == whole["test"].get("classifier")
    assert pieces["test"]["errors"]["nmad"] == pytest.approx(
        whole["test"]["errors"]["nmad"], rel=0.4
    )
    assert "a random 700" in Path("pieces/report.html").read_text()
    first, second = (read_table(f"{name}/predictions.parquet") for name in ("whole", "pieces"))
    assert_array_equal(second["id"], np.append(table["id"], galaxies.test["id"])[second["row"]])
    assert len(second) == 2070
    for name in first.column_names:
        assert_allclose(second[name], first[name], rtol=1e-6)
