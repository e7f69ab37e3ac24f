"""Lightning's `Trainer` as the estimators run it: quiet, writing nothing, unless told otherwise."""

import inspect
import logging
import signal
import threading
import traceback
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from datetime import timedelta
from typing import Any

import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar, TQDMProgressBar
from lightning.pytorch.callbacks.progress.tqdm_progress import Tqdm
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from torch.multiprocessing.spawn import ProcessException

from photoz_torch.errors import PhotozError, check_options
from photoz_torch.training.checkpoints import Resume
from photoz_torch.training.history import RecordedModule

log = logging.getLogger(__name__)

_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class _KeepSignals(Callback):
    """Leaves SIGTERM to the program.

    Lightning would end the fit on it, even where submitit ignores it while it waits to requeue.
    """

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        _set_handler(signal.SIGTERM, self.handler)


class NoLogger(Logger):
    """Keeps nothing. Lightning's own `DummyLogger` turns into None when it is copied."""

    name, version = "", 0

    def log_metrics(self, metrics: dict[str, float], step: int | None = None) -> None:
        pass

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        pass


class _TrainingBar(TQDMProgressBar):
    """Validation takes a moment, and its bars would only flicker."""

    def init_validation_tqdm(self) -> Tqdm:
        return Tqdm(disable=True)


def _set_handler(number: int, handler: Any) -> None:
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(number, handler)


@contextmanager
def _quiet(ignored: type[Warning]) -> Iterator[None]:
    """Without Lightning's tips and banners. A profiler's summary still shows."""
    levels = {
        "lightning.pytorch": logging.WARNING,
        "lightning.fabric": logging.WARNING,
        "lightning.pytorch.profilers": logging.INFO,
    }
    before = {name: logging.getLogger(name).level for name in levels}
    try:
        for name, level in levels.items():
            logging.getLogger(name).setLevel(level)
        with warnings.catch_warnings():
            for category in (ignored, FutureWarning, DeprecationWarning):
                warnings.filterwarnings("ignore", category=category, module="lightning")
            warnings.filterwarnings("ignore", "Checkpoint directory .* is not empty")
            # Our modules have reduced their figures across the processes already.
            warnings.filterwarnings("ignore", "It is recommended to use .*sync_dist")
            yield
    finally:
        for name, level in before.items():
            logging.getLogger(name).setLevel(level)


def as_list(value: Any) -> list:
    """Lightning takes one callback or logger, or several."""
    return list(value) if isinstance(value, Sequence) else [value] if value else []


def make_trainer(
    arguments: Mapping[str, Any] | Trainer | None,
    device: torch.device,
    epochs: int = 1,
    resume: Resume | None = None,
) -> Trainer:
    """A trainer from the user's `arguments`, with ours for those that are not given."""
    if isinstance(arguments, Trainer):
        if arguments.global_step:
            raise PhotozError("this Trainer has trained already; make a new one")
        return _checked(arguments)
    if not isinstance(arguments, Mapping | None):
        raise PhotozError(f"trainer must be a dict of a Trainer's arguments; got {arguments!r}")
    given = dict(arguments or {})
    check_options("Lightning's Trainer", given, inspect.signature(Trainer).parameters)
    callbacks = as_list(given.pop("callbacks", None))
    if not all(isinstance(callback, Callback) for callback in callbacks):
        raise PhotozError("each of the trainer's callbacks must be a lightning.pytorch.Callback")
    if not isinstance(given.get("max_time"), str | Mapping | timedelta | None):
        raise PhotozError(f"max_time is written DD:HH:MM:SS; got {given['max_time']!r}")
    for callback in callbacks:
        _start_afresh(callback)
    if resume and given.get("enable_checkpointing", True) and not given.get("barebones"):
        callbacks.append(resume)
    has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    if given.get("enable_progress_bar") and not has_bar:
        callbacks.append(_TrainingBar(refresh_rate=20))  # drawing every step would take longer
    defaults: dict[str, Any] = {
        "accelerator": device.type,
        "devices": [device.index or 0] if device.type == "cuda" else 1,
        "max_epochs": -1 if given.get("max_steps", -1) != -1 else epochs,
        "logger": False,
        "enable_checkpointing": any(isinstance(callback, Checkpoint) for callback in callbacks),
        "enable_progress_bar": has_bar,
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
    }
    if "accelerator" in given:
        defaults["devices"] = 1
    if "num_nodes" not in given:  # or Slurm's variables would make it one of many processes
        defaults["plugins"] = [LightningEnvironment()]
    if "strategy" in given:
        given["strategy"] = deepcopy(given["strategy"])  # an instance serves one trainer only
    try:
        with _quiet(PossibleUserWarning if given else Warning):
            trainer = Trainer(**defaults | given, callbacks=[*callbacks, _KeepSignals()])
    except (MisconfigurationException, ValueError, TypeError, RuntimeError, ImportError) as error:
        raise PhotozError(f"Lightning refuses the trainer's arguments: {error}") from error
    return _checked(trainer)


def _checked(trainer: Trainer) -> Trainer:
    if not isinstance(trainer.strategy, SingleDeviceStrategy | DDPStrategy):
        raise PhotozError(
            f"these networks are too small to shard with {type(trainer.strategy).__name__}; use ddp"
        )
    if trainer.precision in ("16-true", "bf16-true"):
        raise PhotozError(
            f"a redshift needs more digits than {trainer.precision} precision has; "
            f"use {trainer.precision.replace('true', 'mixed')}"
        )
    if 0 in (trainer.max_epochs, trainer.max_steps, trainer.limit_train_batches):
        raise PhotozError("the trainer's limits leave nothing to train")
    return trainer


def _start_afresh(callback: Callback) -> None:
    """So that early stopping, say, does not go by the scores of an earlier network or fit."""
    first_state = vars(callback).get("_photoz_first_state")
    if first_state is None:
        vars(callback)["_photoz_first_state"] = deepcopy(callback.state_dict())
    elif first_state:
        with warnings.catch_warnings(action="ignore"):
            callback.load_state_dict(deepcopy(first_state))


def _raised_by_lightning(error: Exception) -> bool:
    """As opposed to our code or the user's, whose tracebacks are wanted."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return frame.f_globals["__name__"].startswith("lightning")


def fit(trainer: Trainer, module: RecordedModule, data: LightningDataModule) -> None:
    """`trainer.fit`, resuming if it can, and with errors that a user can act on."""
    resumes = [each for each in trainer.checkpoint_callbacks if isinstance(each, Resume)]
    start = resumes[0].start() if resumes else None
    handlers = {number: signal.getsignal(number) for number in _SIGNALS}
    try:
        with _quiet(PossibleUserWarning), torch.enable_grad(), torch.random.fork_rng([]):
            trainer.fit(module, datamodule=data, ckpt_path=start)
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):  # Lightning exits on Ctrl-C
            raise KeyboardInterrupt from None
        raise
    except ProcessException as error:
        reason = str(error).strip().splitlines()[-1]
        raise PhotozError(f"a training process failed: {reason}") from error
    except (MisconfigurationException, ValueError, RuntimeError, ArithmeticError) as error:
        if _raised_by_lightning(error):
            raise PhotozError(f"Lightning refuses the trainer's arguments: {error}") from error
        raise
    finally:
        for number, handler in handlers.items():
            _set_handler(number, handler)
    if not module.epoch_figures:
        raise PhotozError("training stopped before the end of the first epoch")
    last = module.epoch_figures[-1]
    losses = ", ".join(f"{name} {last[name]:.4f}" for name in ("loss", "val_loss") if name in last)
    log.info("after %d epochs: %s", len(module.epoch_figures), losses)
