"""`photoz train` with Lightning's arguments, TensorBoard, sweepers, folds and `init_from`."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import rows_of
from numpy.testing import assert_allclose, assert_array_equal
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.context import RequestContext
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams import api_pb2, backend_context, get_experiment

from photoz_torch import NeighborsRegressor, load
from photoz_torch.catalog import read_table

SMALL = ("model.members=2", "model.components=3", "model.layers=1", "model.epochs=4")
MLP = ("model=mlp", "model.hidden=4", "model.max_rounds=3")

USERS_MODULE = """
import os, signal, time
from pathlib import Path
from lightning.pytorch import Callback
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

def network(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))

class Probe(Callback):
    def on_train_epoch_start(self, trainer, module):
        with open(f"epochs_{trainer.global_rank}_of_{trainer.world_size}", "a") as file:
            print(trainer.current_epoch, file=file)

class Watcher(Callback):
    def on_train_epoch_start(self, trainer, module):
        for _ in range(100 * (trainer.current_epoch == 2)):
            board = EventAccumulator("run/tensorboard").Reload()
            if "network/val_loss" in board.Tags()["scalars"]:
                return Path("live").write_text(" ".join(board.Tags()["scalars"]))
            time.sleep(0.2)

class Preempt(Probe):
    def __init__(self, signals, after):
        self.signals, self.after = signals, after

    def on_train_epoch_start(self, trainer, module):
        log, done = Path("epochs_0_of_1"), Path("done")
        if log.exists() and len(log.read_text().split()) == self.after and not done.exists():
            done.touch()
            for name in self.signals:
                os.kill(os.getpid(), getattr(signal, name))
        super().on_train_epoch_start(trainer, module)
"""


@pytest.fixture
def data(photoz, catalogue, galaxies, monkeypatch):
    """The options for a small catalogue, in a folder that also has the user's `mine.py`."""
    Path("mine.py").write_text(USERS_MODULE)
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    monkeypatch.syspath_prepend(Path.cwd())
    path = catalogue("a.parquet", galaxies.train)
    return "data=file", f"data.path={path}", "data.id=id", "report=false"


def epochs(name="epochs_0_of_1"):
    return [int(word) for word in Path(name).read_text().split()]


def test_the_trainers_arguments_pass_through(data, train):
    found = train(
        *data,
        *SMALL,
        "++trainer.callbacks=[{_target_:mine.Probe}]",
        "++trainer.logger={_target_:lightning.pytorch.loggers.CSVLogger,save_dir:csv}",
        "trainer.max_epochs=3",
        "trainer.max_time=00:01:00:00",
        "+model.network={_target_:mine.network,_partial_:true}",
        "split.validate=true",
    )
    assert epochs() == [0, 1, 2] * 2 and found["model"]["settings"]["epochs"] == 3
    assert len(list(Path("csv").rglob("metrics.csv"))) == 1
    logged = EventAccumulator("run/tensorboard").Reload().Scalars("network/val_loss")
    model = load("run", network=sys.modules["mine"].network)
    assert_allclose([event.value for event in logged], model.history_["val_loss"], rtol=1e-6)
    left = {"config.yaml", "metrics.json", "model.photoz", "predictions.parquet", "tensorboard"}
    assert {path.name for path in Path("run").iterdir()} == {
        *left,
        "spectra.npz",
        "model.fingerprints.json",
    }


def test_only_a_run_that_trains_replaces_the_old_curves(data, train, photoz):
    def rounds():
        return len(EventAccumulator("run/tensorboard").Reload().Scalars("network/loss"))

    train(*data, *MLP)
    again = *data, *MLP, "overwrite=true", "model.max_rounds=2"
    stop = "trainer.callbacks=[{_target_:lightning.pytorch.callbacks.EarlyStopping,monitor:typo}]"
    assert "val_loss" in photoz.fails("train", *again, stop, "hydra.run.dir=run")
    assert rounds() == 3
    train(*again, "trainer.barebones=true")
    assert rounds() == 2


def test_tensorboard_fills_while_the_run_goes(data, train):
    train(*data, *MLP, "trainer.callbacks=[{_target_:mine.Watcher}]")
    expected = {"loss", "val_loss", "val_rms", "beta", "log_evidence", "alpha/g-r"}
    assert {f"network/{name}" for name in expected} <= set(Path("live").read_text().split())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("model=knn trainer.max_epochs=2", "has none"),
        ("model=two_step trainer.devices=2", "Only the mixture ensemble"),
        ("trainer.max_epoch=2", "nearest are max_epochs"),
        ("trainer.num_nodes=2", "one node"),
        ("trainer.strategy=ddp_find_unused_parameters_true trainer.devices=2", "whole command"),
        ("trainer.callbacks=[{_target_:nowhere.Probe}]", "cannot build trainer"),
        ("trainer=3", "group of options"),
        ("init_from=nowhere", "no model file"),
        ("model=knn init_from=nowhere", "cannot be fine-tuned"),
    ],
)
def test_what_cannot_work_is_refused_before_the_data_is_read(options, message, photoz):
    assert message in photoz.fails("train", "data=file", "data.path=no.csv", *options.split())
    assert not list(Path().glob("runs/*"))


@pytest.mark.slow
def test_the_command_under_ddp(data, train):
    options = (
        "trainer.devices=2",
        "trainer.strategy=ddp",
        "trainer.callbacks=[{_target_:mine.Probe}]",
    )
    shared, alone = train(*data, *SMALL, *options), train(*data, *SMALL, folder="alone")
    assert epochs("epochs_0_of_2") == epochs("epochs_1_of_2") == [0, 1, 2, 3]
    assert shared["test"]["all"]["rms"] == pytest.approx(alone["test"]["all"]["rms"], rel=0.02)
    assert len(EventAccumulator("run/tensorboard").Reload().Scalars("network/loss")) == 4


@pytest.mark.parametrize("after", [2, 6], ids=["in the fit", "after the model is saved"])
def test_a_stopped_run_resumes(after, data, photoz, train):
    preempt = f"trainer.callbacks=[{{_target_:mine.Preempt,signals:[SIGTERM],after:{after}}}]"
    options = *data, *SMALL, "split.validate=true"
    assert photoz.call("train", *options, preempt, "hydra.run.dir=run")[0] == 130
    if after > 4:
        assert "overwrite=true" in photoz.fails("train", *options, "seed=1", "hydra.run.dir=run")
    resumed, whole = train(*options, preempt), train(*options, folder="whole")
    assert epochs() == [0, 1, 2, 3] * 2
    assert (resumed["test"], resumed["validation"]) == (whole["test"], whole["validation"])
    logged = EventAccumulator("run/tensorboard").Reload().Scalars("network/loss")
    assert [event.step for event in logged] == [1, 2, 3, 4]


@pytest.mark.slow
def test_a_preempted_submitit_job_is_requeued_and_resumes(data):
    # Slurm sends SIGTERM, which submitit ignores, and then the signal on which it requeues.
    preempt = "trainer.callbacks=[{_target_:mine.Preempt,signals:[SIGTERM,SIGUSR2],after:2}]"
    launcher = "hydra/launcher=submitit_local", "hydra.sweep.dir=sweep"
    command = [sys.executable, "-m", "photoz_torch", "train", "-m", *data, *SMALL, *launcher]
    subprocess.run([*command, preempt], check=True, timeout=300, env=os.environ)
    assert epochs() == [0, 1, 2, 3] * 2 and Path("sweep/sweep.json").exists()
    logs = "".join(path.read_text() for path in Path("sweep/.submitit").rglob("*_log.*"))
    assert "this job is preempted" in logs and signal.SIGTERM.name in logs


def test_hparams_has_the_swept_option_beside_other_runs(data, photoz):
    photoz("train", *data, "model=knn", "hydra.run.dir=runs/a")
    photoz("train", "-m", *data, *MLP[::2], "model.hidden=2,3", "hydra.sweep.dir=runs/b")
    events = EventMultiplexer().AddRunsFromDirectory("runs")
    events.Reload()
    context = backend_context.Context(
        TBContext(data_provider=MultiplexerDataProvider(events, "runs"))
    )
    request = api_pb2.GetExperimentRequest(include_metrics=True, hparams_limit=1000)
    shown = get_experiment.Handler(RequestContext(), context, "", request).run()
    assert "model.hidden" in [column.name for column in shown.hparam_infos[:5]]
    assert shown.metric_infos[0].name.tag == "Objective/sigma_3"

    run = json.loads(Path("runs/b/sweep.json").read_text())["runs"]["0"]
    assert 0.02 < run["validation_errors"]["sigma_3"] / run["validation"]["sigma_3"] < 0.15


@pytest.mark.slow
@pytest.mark.parametrize("direction", ["minimize", "maximize"])
def test_optuna_finds_the_best_run_in_either_direction(direction, data, photoz):
    sweeper = [f"hydra.sweeper.{x}" for x in ("n_trials=5", "n_jobs=1", f"direction={direction}")]
    space = "model.k=range(1,40)", "model.p=interval(0,6)"
    options = "model=knn", "hydra/sweeper=optuna", "hydra.sweep.dir=sweep", *sweeper, *space
    photoz("train", "-m", *data, *options, "objective=log_likelihood")
    found = json.loads(Path("sweep/sweep.json").read_text())
    best = found["runs"][found["winner"]]["validation"]["log_likelihood"]
    optuna = Path("sweep/optimization_results.yaml").read_text()
    assert f"model.k: {found['chosen']['model.k']}\n" in optuna
    assert f"best_value: {best if direction == 'maximize' else -best}" in optuna


@pytest.mark.parametrize(
    "options",
    [("model=knn", "selection.z_max=0.15"), ("model=czr", "split.test=0"), MLP, SMALL],
    ids=lambda options: options[0],
)
def test_folds_leave_every_training_object(options, data, photoz, galaxies):
    printed = photoz("train", *data, *options, "split.folds=3", "hydra.run.dir=run")
    found = json.loads(Path("run/metrics.json").read_text())
    rows, tested = (read_table(f"run/{name}.parquet") for name in ("out_of_fold", "predictions"))
    assert rows.schema.equals(tested.schema)
    assert (
        len(set(rows["row"].to_pylist())) == found["split"]["train"] + found["split"]["validation"]
    )
    assert "stand_in" in found or not np.isin(rows["row"], tested["row"]).any()
    assert_array_equal(rows["id"], galaxies.train["id"][rows["row"]])
    assert_array_equal(rows["z_spec"], galaxies.z[rows["row"]])
    assert found["validation"]["cde_loss"] == pytest.approx(np.nanmean(rows["cde"]))
    assert "Cross-validated in 3 folds" in printed


def test_out_of_fold_rows_are_those_of_models_without_them(data, train, galaxies):
    train(*data, "model=knn", "model.k=1", "split.folds=2")
    rows = read_table("run/out_of_fold.parquet")
    z_phot, numbers = np.array(rows["z_phot"]), np.array(rows["row"])
    # With one neighbour, a row that was trained on would get its own redshift back.
    seen = rows_of(galaxies.train, numbers)
    own = NeighborsRegressor(k=1).fit(seen, seen["redshift"]).predict(seen)
    assert_allclose(own, seen["redshift"])
    assert np.mean(np.isclose(z_phot, own)) < 0.01 and np.isin(z_phot.round(6), own.round(6)).all()


def test_init_from(data, train, photoz, catalogue, galaxies):
    train(*data, *MLP, folder="old")
    renamed = {f"m_{band}": galaxies.test[band] + 0.1 * (band == "g") for band in "ugriz"}
    path = catalogue("b.csv", renamed | {"redshift": galaxies.z_test})
    options = "data=file", f"data.path={path}", "data.mag=m_%", "init_from=old"
    assert "model=mlp" in photoz.fails("train", *options)
    found = train(*options, "model=mlp")
    assert found["model"]["settings"]["hidden"] == 4 and found["init_from"] == "old"
    assert "fine-tuned from old" in Path("run/report.html").read_text()
    assert not any("trained the model" in text for text in found["concerns"])
    assert "Warning" not in photoz("predict", "run", path, "-o", "out.csv")

    again = train(*data, "model=mlp", "init_from=old", "split.seed=1", folder="again")
    assert any("trained the model" in text for text in again["concerns"])


@pytest.mark.parametrize("change", ["seed=1", "model.layers=2", "trainer.max_epochs=2"])
def test_another_run_does_not_delete_a_stopped_one(change, data, photoz, train):
    preempt = "trainer.callbacks=[{_target_:mine.Preempt,signals:[SIGTERM],after:2}]"
    assert photoz.call("train", *data, *SMALL, preempt, "hydra.run.dir=run")[0] == 130
    before = {path: path.read_bytes() for path in Path("run/fit.partial").iterdir()}
    assert "stopped run" in photoz.fails("train", *data, *SMALL, change, "hydra.run.dir=run")
    assert {path: path.read_bytes() for path in Path("run/fit.partial").iterdir()} == before
    assert "test" in train(*data, *SMALL, change, "overwrite=true")
