"""The modules under a Lightning user's hands, and Lightning's arguments through the estimators."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import small_models
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import (
    EarlyStopping,
    LambdaCallback,
    LearningRateMonitor,
    ModelCheckpoint,
    Timer,
)
from lightning.pytorch.loggers import CSVLogger
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from photoz_torch import MixtureEnsemble, Photometry, PhotozError, load, save
from photoz_torch.catalog import read_table
from photoz_torch.nn import MixtureNetwork, TanhNetwork
from photoz_torch.photometry import read_features
from photoz_torch.training import (
    ClassifierModule,
    EnsembleModule,
    FullBatchData,
    PhotometryData,
    RegressorModule,
)

NETWORKS = ["mlp", "mlp_classifier", "two_step", "mixture_ensemble"]
pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


def quiet(**arguments):
    defaults = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return Trainer(accelerator="cpu", enable_model_summary=False, **defaults | arguments)


def own_network(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 32), nn.LayerNorm(32), nn.GELU(), nn.Linear(32, outputs))


class Probe(Callback):
    """Notes each validated epoch, and does something before one of them."""

    def __init__(self, at=None, action=None):
        self.at, self.action, self.seen = at, action, []

    def on_train_epoch_start(self, trainer, module):
        if len(self.seen) == self.at and self.action:
            action, self.action = self.action, None
            action()

    def on_validation_end(self, trainer, module):
        assert isinstance(module, LightningModule) and isinstance(module.network, nn.Module)
        loss = float(trainer.callback_metrics["val_loss"])
        self.seen.append((module.stage, trainer.current_epoch, loss))


def interrupt():
    raise KeyboardInterrupt


def small(kind, **settings):
    return small_models()[kind].set_params(**settings)


def scatter(model, galaxies):
    return np.std(model.predict_redshift(galaxies.test) - galaxies.z_test)


# A Trainer of one's own


def test_the_ensemble_with_its_data_module(galaxies):
    data = PhotometryData(read_features(galaxies.train, Photometry()), galaxies.z, batch_size=64)
    module = EnsembleModule(MixtureNetwork(data.inputs, galaxies.z, components=4, hidden=16))
    trainer = quiet(max_epochs=10)
    trainer.fit(module, data)
    assert len(module.history["loss"]) == 10  # the sanity check is no epoch
    (scores, *_) = trainer.validate(module, data, verbose=False)
    assert scores["val_loss"] == pytest.approx(module.history["val_loss"][-1])
    module.calibrate(data.held_out())
    x = data.encode(read_features(galaxies.test, Photometry()))
    (pdf,) = trainer.predict(module, DataLoader(x, batch_size=len(x)))
    assert np.std(pdf.median() - galaxies.z_test) < 0.45 * np.std(galaxies.z_test)


def test_the_ensemble_with_plain_loaders_validates_its_mean_pdf():
    x = torch.randn(1000, 2, generator=torch.Generator().manual_seed(0))
    z = 1 + 0.2 * x[:, 0].tanh() + 0.02 * x[:, 1]
    loaders = [DataLoader(TensorDataset(x[i::2, :1], z[i::2]), batch_size=64) for i in (0, 1)]
    module = EnsembleModule(MixtureNetwork(1, z.numpy(), 3, 2, member=own_network))
    quiet(max_epochs=15).fit(module, *loaders)
    log_p = module(x[1::2, :1]).log_pdf(z[1::2].numpy())
    assert module.history["val_loss"][-1] == pytest.approx(-log_p.mean(), abs=0.01)
    (scores,) = quiet().test(module, loaders[1], verbose=False)
    assert scores["test_loss"] == pytest.approx(-log_p.mean(), abs=0.01)
    assert log_p.mean() == pytest.approx(-np.log(0.02 * np.sqrt(2 * np.pi * np.e)), abs=0.15)


@pytest.mark.parametrize("own", [False, True])
def test_the_bayesian_modules_with_any_network(own, tmp_path):
    torch.manual_seed(0)
    x = torch.randn(900, 2)
    truth = torch.sin(2 * x[:, 0])
    y = truth + 0.1 * torch.randn(900)

    def network():
        return (
            nn.Sequential(nn.Linear(2, 6), nn.SiLU(), nn.Linear(6, 1)) if own else TanhNetwork(2, 6)
        )

    regressor = RegressorModule(network())
    quiet(max_epochs=12).fit(
        regressor, FullBatchData(x[:600], y[:600], validation=(x[600:], y[600:]))
    )
    miss = (regressor(x[600:]) - y[600:]).detach()
    assert regressor.history["val_rms"][-1] == pytest.approx(
        float(miss.square().mean().sqrt()), rel=1e-4
    )
    assert regressor.beta**-0.5 == pytest.approx(0.1, rel=0.15)

    (scores,) = quiet().test(
        regressor, DataLoader(TensorDataset(x[600:], y[600:]), 70), verbose=False
    )
    assert scores["test_loss"] == pytest.approx(regressor.history["val_loss"][-1], rel=1e-4)

    classifier, logger = ClassifierModule(network()), CSVLogger(tmp_path, version=0)
    quiet(max_epochs=6, logger=logger).fit(classifier, FullBatchData(x, y > 0))
    logged = np.array(read_table(Path(logger.log_dir, "metrics.csv"))["log_evidence"], float)
    assert_allclose(logged[np.isfinite(logged)], classifier.history["log_evidence"], rtol=1e-6)
    assert ((classifier(x) > 0) == (truth > 0)).float().mean() > 0.95
    assert 0.9 < classifier.history["val_accuracy"][-1] < 0.99


def test_leaving_one_out_against_refitting_a_linear_model():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 6))
    y = x[:, 0] + 0.5 * rng.normal(size=30)
    module = RegressorModule(nn.Linear(6, 1, bias=False))
    quiet(max_epochs=5).fit(module, FullBatchData(x, y))
    ridge = module.history["alpha/weight"][-1] / module.history["beta"][-1]
    misses = []
    for row in range(30):
        others, targets = np.delete(x, row, 0), np.delete(y, row)
        slopes = np.linalg.solve(others.T @ others + ridge * np.eye(6), others.T @ targets)
        misses.append(x[row] @ slopes - y[row])
    assert module.history["val_loss"][-1] == pytest.approx(np.mean(np.square(misses)) / 2, rel=1e-3)
    assert module.history["val_loss"][-1] > 1.2 * module.history["loss"][-1]


def test_an_estimator_takes_a_trainer_itself(fitted, galaxies):
    trainer = quiet(max_epochs=8)
    model = small("mixture_ensemble", trainer=trainer).fit(galaxies.train, galaxies.z)
    assert trainer.current_epoch == 8
    assert_array_equal(*(m.predict(galaxies.test) for m in (model, fitted["mixture_ensemble"])))
    with pytest.raises(PhotozError, match="trained already"):
        model.fit(galaxies.train, galaxies.z)


def test_a_network_of_ones_own_is_saved_without_its_code(galaxies, tmp_path):
    model, again = (
        small("mixture_ensemble", network=own_network).fit(galaxies.train, galaxies.z)
        for _ in range(2)
    )
    assert isinstance(model.fitted_network().body[0][1], nn.LayerNorm)
    assert scatter(model, galaxies) == scatter(again, galaxies) < 0.5 * np.std(galaxies.z_test)
    save(model, tmp_path / "a.photoz")
    with pytest.raises(PhotozError, match=r"network=own_network"):
        load(tmp_path / "a.photoz")
    opened = load(tmp_path / "a.photoz", network=own_network)
    assert_array_equal(opened.predict(galaxies.test), model.predict(galaxies.test))
    with pytest.raises(PhotozError, match=r"must give \(rows, 12\)"):
        model.set_params(network=lambda inputs, _: nn.Linear(inputs, 1)).fit(
            galaxies.train, galaxies.z
        )


# Lightning's arguments


@pytest.mark.parametrize("kind", NETWORKS)
def test_callbacks_and_loggers_see_each_epoch_and_change_nothing(kind, fitted, galaxies, tmp_path):
    probe, logger = Probe(), CSVLogger(tmp_path, version=0)
    arguments = {"callbacks": [probe], "logger": logger}
    model = small(kind, trainer=arguments).fit(galaxies.train, galaxies.z)
    assert arguments["callbacks"] == [probe]
    assert scatter(model, galaxies) == scatter(fitted[kind], galaxies)
    logged = read_table(Path(logger.log_dir, "metrics.csv"))
    for name, stage in model.describe().stages.items():
        seen = [(epoch, loss) for each, epoch, loss in probe.seen if each == name]
        assert_allclose(seen, list(enumerate(stage.history["val_loss"])), rtol=1e-6)
        for figure in ("loss", "val_loss"):
            values = np.array(logged[f"{name}/{figure}"], float)
            assert_allclose(values[np.isfinite(values)], stage.history[figure])
    save(model, tmp_path / "a.photoz")
    assert load(tmp_path / "a.photoz").trainer is None


@pytest.mark.parametrize("kind", ["two_step", "mixture_ensemble"])
def test_early_stopping_starts_afresh_for_each_network_and_fit(kind, galaxies):
    model = small(kind, trainer={"callbacks": EarlyStopping("val_loss", min_delta=10, patience=2)})
    for reuse in (lambda: model, lambda: model, lambda: clone(model)):
        stages = reuse().fit(galaxies.train, galaxies.z).describe().stages
        assert {len(stage.history["loss"]) for stage in stages.values()} == {3}


@pytest.mark.parametrize("kind", ["mlp", "mixture_ensemble"])
def test_a_callback_sees_the_loss_of_the_epoch_that_ends(kind, galaxies):
    seen = []
    note = LambdaCallback(
        on_train_epoch_end=lambda trainer, _: seen.append(float(trainer.callback_metrics["loss"]))
    )
    model = small(kind, trainer={"callbacks": [note]}).fit(galaxies.train, galaxies.z)
    assert_allclose(seen, model.history_["loss"], rtol=1e-6)


def test_dropout_follows_the_seed_and_another_network_starts_anew(galaxies, tmp_path):
    def fit(activation, **settings):
        def network(inputs, outputs):
            return nn.Sequential(nn.Linear(inputs, 8), activation, nn.Linear(8, outputs))

        model = small("mixture_ensemble", network=network, epochs=3, **settings)
        return model.fit(galaxies.train, galaxies.z).predict(galaxies.test)

    before = torch.get_rng_state()
    whole = fit(nn.Dropout())
    assert_array_equal(torch.get_rng_state() == before, True)
    with pytest.raises(KeyboardInterrupt):
        fit(nn.Dropout(), checkpoint=tmp_path, trainer={"callbacks": [Probe(2, interrupt)]})
    assert_array_equal(fit(nn.Dropout(), checkpoint=tmp_path), whole)
    assert_array_equal(fit(nn.Tanh(), checkpoint=tmp_path), fit(nn.Tanh()))


@pytest.mark.parametrize("kind", ["mlp", "mixture_ensemble"])
def test_limits_and_a_users_checkpoints(kind, galaxies, tmp_path):
    keep = ModelCheckpoint(tmp_path, monitor="val_loss", save_top_k=2)
    model = small(kind, trainer={"max_epochs": 3, "callbacks": [keep]})
    history = model.fit(galaxies.train, galaxies.z).history_
    assert len(history["loss"]) == 3 and len(list(tmp_path.iterdir())) == 2
    with pytest.raises(PhotozError, match="checkpoint of torch or Lightning"):
        load(keep.best_model_path)
    assert float(keep.best_model_score) == pytest.approx(history["val_loss"].min())


class StepClock(Timer):
    """Each step takes one second."""

    steps = 0

    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.steps += 1

    def time_elapsed(self, stage="train"):
        return self.steps


@pytest.mark.parametrize("by_time", [False, True])
def test_the_learning_rate_falls_to_nothing_at_any_limit(by_time, galaxies, tmp_path):
    rates = LearningRateMonitor()
    arguments = {"callbacks": [rates], "logger": CSVLogger(tmp_path), "log_every_n_steps": 1}
    if by_time:
        arguments["callbacks"].append(StepClock({"seconds": 40}))
    else:
        arguments["max_steps"] = 40
    model = small("mixture_ensemble", trainer=arguments).fit(galaxies.train, galaxies.z)
    used = np.array(next(iter(rates.lrs.values()))) / model.settings_["learning_rate"]
    assert len(used) == 40 and 0.95 < used.max() <= 1 and used[-1] < 0.03


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("mixture_ensemble", {"precision": "bf16-mixed"}),
        ("mixture_ensemble", {"precision": "64-true"}),
        ("mixture_ensemble", {"gradient_clip_val": 0.5, "accumulate_grad_batches": 2}),
        ("mixture_ensemble", {"limit_val_batches": 0, "profiler": "simple"}),
        ("mixture_ensemble", {"check_val_every_n_epoch": 3, "num_sanity_val_steps": 2}),
        ("mlp", {"precision": "64-true", "enable_progress_bar": True}),
    ],
    ids=str,
)
def test_other_ways_to_train_give_a_like_model(kind, arguments, fitted, galaxies):
    model = small(kind, trainer=arguments).fit(galaxies.train, galaxies.z)
    ratio = scatter(model, galaxies) / scatter(fitted[kind], galaxies)
    assert ratio != 1 and ratio == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        ("mlp", {"devices": 2}, "Only the mixture ensemble"),
        ("two_step", {"devices": 2, "strategy": "ddp_spawn"}, "Only the mixture ensemble"),
        ("mlp_classifier", {"precision": "bf16-mixed"}, "line search"),
        ("mlp", {"gradient_clip_val": 1.0}, "neither clips"),
        ("mixture_ensemble", {"precision": "bf16-true"}, "use bf16-mixed"),
        ("mixture_ensemble", {"max_epoch": 3}, "nearest are max_epochs"),
        ("mixture_ensemble", {"max_epochs": 0}, "nothing to train"),
        ("mixture_ensemble", {"max_epochs": -1}, "needs a limit"),
        ("mixture_ensemble", {"max_time": "soon"}, "Lightning refuses"),
        ("mixture_ensemble", {"max_time": 10}, "DD:HH:MM:SS"),
        ("mixture_ensemble", {"val_check_interval": 1000}, "Lightning refuses"),
        ("mixture_ensemble", {"callbacks": ["early"]}, "must be a lightning"),
        ("mixture_ensemble", {"callbacks": [EarlyStopping("nmad")]}, "val_loss"),
        ("mixture_ensemble", "gpu", "must be a dict"),
    ],
)
def test_what_cannot_work_is_refused(kind, arguments, message, galaxies):
    with pytest.raises(PhotozError, match=message):
        small(kind, trainer=arguments).fit(galaxies.train, galaxies.z)


@pytest.mark.slow
def test_two_processes_train_the_model_that_one_does(galaxies):
    # Batches of 50 rows divide evenly, so the mean of the two gradients is the whole batch's.
    alone, shared = (
        small("mixture_ensemble", epochs=2, batch_size=50, trainer=arguments)
        for arguments in (None, {"devices": 2, "strategy": "ddp_spawn"})
    )
    for model in (alone, shared):
        model.fit(galaxies.train, galaxies.z)
    for name, values in alone.history_.items():
        assert_allclose(shared.history_[name], values, atol=2e-3)
    assert_allclose(shared.predict(galaxies.test), alone.predict(galaxies.test), atol=1e-3)


# Stopping and resuming


@pytest.mark.parametrize("kind", NETWORKS)
def test_a_stopped_fit_resumes_to_the_same_model(kind, fitted, galaxies, tmp_path):
    whole = Probe()
    small(kind, trainer={"callbacks": [whole]}).fit(galaxies.train, galaxies.z)
    probe, before = Probe(len(whole.seen) - 2, interrupt), signal.getsignal(signal.SIGINT)
    place = tmp_path if kind == "two_step" else tmp_path / "state.pt"
    model = small(kind, trainer={"callbacks": [probe]}, checkpoint=place)
    with pytest.raises(KeyboardInterrupt):
        model.fit(galaxies.train, galaxies.z)
    assert signal.getsignal(signal.SIGINT) is before
    if kind != "two_step":
        with pytest.raises(PhotozError, match="other data or settings"):
            model.fit(galaxies.train, galaxies.z**1.01)
    model.fit(galaxies.train, galaxies.z)
    assert probe.seen == whole.seen  # no epoch was lost, or done twice
    assert kind == "two_step" or not list(tmp_path.iterdir())
    columns, expected = (m.predict_columns(galaxies.test) for m in (model, fitted[kind]))
    for name in expected:
        assert_array_equal(columns[name], expected[name])
    for name, stage in fitted[kind].describe().stages.items():
        assert_array_equal(model.describe().stages[name].history["loss"], stage.history["loss"])


@pytest.mark.parametrize(
    "model",
    [MixtureEnsemble(2, layers=1, epochs=3), small("mlp", max_rounds=12, tol=1.0)],
    ids=["to the last epoch", "until it converged"],
)
def test_a_finished_fit_comes_back_from_its_folder(model, galaxies, tmp_path):
    probe = Probe()
    model.set_params(trainer={"callbacks": [probe]}, checkpoint=tmp_path)
    first = model.fit(galaxies.train, galaxies.z).predict(galaxies.test)
    epochs = len(probe.seen)
    assert_array_equal(model.fit(galaxies.train, galaxies.z).predict(galaxies.test), first)
    assert len(probe.seen) == epochs
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:100])
    assert_array_equal(model.fit(galaxies.train, galaxies.z).predict(galaxies.test), first)


def test_a_checkpoint_that_cannot_be_written_does_not_cost_the_fit(
    fitted, galaxies, tmp_path, caplog
):
    (tmp_path / "a file").touch()
    model = small("mixture_ensemble", checkpoint=tmp_path / "a file" / "state.pt")
    model.fit(galaxies.train, galaxies.z)
    assert scatter(model, galaxies) == scatter(fitted["mixture_ensemble"], galaxies)
    assert caplog.text.count("without a checkpoint") == 1


def test_sigterm_is_left_to_the_program(fitted, galaxies):
    heard, probe = [], Probe(2, lambda: os.kill(os.getpid(), signal.SIGTERM))
    before = signal.signal(signal.SIGTERM, lambda *_: heard.append(True))  # as submitit does
    try:
        model = small("mlp", trainer={"callbacks": [probe]}).fit(galaxies.train, galaxies.z)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert heard and scatter(model, galaxies) == scatter(fitted["mlp"], galaxies)
