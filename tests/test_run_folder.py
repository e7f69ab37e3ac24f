"""Nothing of the user's is overwritten, no fit is lost, and `evaluate` holds few rows."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from photoz_torch import NeighborsRegressor, load, save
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
    monkeypatch.setattr("photoz_torch.evaluation.catalogue.PIECE_ROWS", 130)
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


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_no_other_command_replaces_a_runs_results(photoz, train, model_files, catalogue, galaxies):
    train(*KNN, "split.folds=2")
    before, inputs = contents("run"), (model_files["czr"], catalogue("a.csv", galaxies.test))
    for command, output in (("evaluate", "run"), ("predict", "run/out_of_fold.parquet")):
        for option in ((), ("--overwrite",)):
            message = photoz.fails(command, *inputs, "-o", output, *option)
            assert "training run's folder" in message and "--overwrite" not in message
    assert contents("run") == before
    photoz("evaluate", *inputs, "-o", "run/check")


def test_info_never_shows_another_models_scores(photoz, train, model_files):
    train(*KNN)
    assert "Test results" in photoz("info", "run")
    shutil.copy(model_files["knn"], "run/model.photoz")
    assert "Test results" not in photoz("info", "run")


def test_a_trial_of_one_batch_leaves_no_run(photoz, train):
    options = "+experiment=gg_near", "model.hidden=2", "model.max_rounds=2", "report=false"
    trial = "train", *options, "trainer.fast_dev_run=true", "hydra.run.dir=run"
    assert "Nothing is saved" in photoz(*trial)
    assert not contents("run")
    train(*options)


@pytest.mark.parametrize("model", ["mlp", "mixture_ensemble"])
def test_a_shared_model_file_does_not_tell_which_objects_had_spectra(
    model, photoz, train, catalogue, galaxies
):
    path = catalogue("a.csv", galaxies.test)
    train(
        "data=file", f"data.path={path}", f"model={model}", "trainer.max_epochs=2", "report=false"
    )
    assert "trained the model" in photoz("predict", "run", path, "-o", "own.parquet")
    shutil.copy("run/model.photoz", "shared.photoz")
    assert "trained the model" not in photoz("predict", "shared.photoz", path, "-o", "other.csv")
    for model, is_unknown in (("run", False), ("shared.photoz", True)):
        printed = photoz("evaluate", model, path, "-o", "check", "--overwrite")
        assert ("nothing has checked" in " ".join(printed.split())) == is_unknown
    with zipfile.ZipFile("shared.photoz") as archive:
        content = b"".join(map(archive.read, archive.namelist())) + Path("own.parquet").read_bytes()
    fingerprints = load("run").fingerprints_
    assert len(fingerprints) > 400 and not any(each.encode() in content for each in fingerprints)


def test_saving_a_model_that_holds_its_rows_says_so(photoz, fitted, caplog):
    save(fitted["mlp"], "a.photoz")
    assert not caplog.text
    save(fitted["knn"], "b.photoz")
    assert "sharing it shares them" in caplog.text
    printed = photoz.call("train", *KNN, "hydra.run.dir=run")[1]
    assert "sharing it shares them" in " ".join((printed.out + printed.err).split())
