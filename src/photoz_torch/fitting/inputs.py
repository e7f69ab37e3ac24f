"""What every recipe takes: the rows, and the options that say how to run a fit."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from photoz_torch.description import MAIN_STAGE, stage_name
from photoz_torch.errors import PhotozError
from photoz_torch.fitted.parts import Density, Head, TrainingRedshifts
from photoz_torch.photometry import Features
from photoz_torch.photometry.coverage import Coverage
from photoz_torch.tensors import pick_device

if TYPE_CHECKING:  # Lightning is slow to import, and prediction has no need of it
    from lightning.pytorch import LightningDataModule, Trainer

    from photoz_torch.training.history import RecordedModule

type TrainerArguments = Mapping[str, Any] | Trainer | None

RESULT_CHANGING_ARGUMENTS = (
    *("max_epochs", "max_steps", "max_time", "precision", "accumulate_grad_batches"),
    *("gradient_clip_val", "gradient_clip_algorithm", "limit_train_batches", "limit_val_batches"),
    *("val_check_interval", "check_val_every_n_epoch", "overfit_batches", "fast_dev_run"),
)


@dataclass(frozen=True)
class TrainingSet:
    """The rows of a fit. Index it with a mask.

    Attributes:
        features: Their photometry.
        z: Their redshifts; NaN for a star, or where there is none.
        weight: Positive.
        target: The rows that are to be predicted, if any are known.
        z_range: The model is for low <= z < high. The other rows train a `RangeHead`.
        lower: Where p(z) is to be cut: 0, or minus infinity if `y` can be negative.
        labels: Their classes, if they have any.
        stellar: The labels that count as stars.
        stars: Without labels, further rows that their spectra show to be stars.
    """

    features: Features
    z: np.ndarray
    weight: np.ndarray
    target: Features
    z_range: Sequence[float] = (-math.inf, math.inf)
    lower: float = 0.0
    labels: np.ndarray | None = None
    stellar: Sequence[str] = ()
    stars: Features | None = None

    def __len__(self) -> int:
        return len(self.z)

    def __getitem__(self, rows: np.ndarray) -> Self:
        """Their weights average 1."""
        weight, labels = self.weight[rows], None if self.labels is None else self.labels[rows]
        weight = weight / weight.mean() if weight.any() else weight
        return replace(
            self, features=self.features[rows], z=self.z[rows], weight=weight, labels=labels
        )

    @property
    def in_range(self) -> np.ndarray:
        return (self.z >= self.z_range[0]) & (self.z < self.z_range[1])

    def inside(self) -> Self:
        """The rows whose redshifts the model is to learn."""
        return self[self.in_range]

    def redshifts(self, old: Density | None = None) -> TrainingRedshifts:
        """The record of these rows' redshifts, and of those that an `old` density learned from."""
        own = TrainingRedshifts(np.quantile(self.z, np.linspace(0, 1, 33)), self.lower, len(self))
        return own.including(old.redshifts.quantiles, old.redshifts.rows) if old else own


class Fit(NamedTuple):
    """What a method made of a training set.

    Attributes:
        density, heads: The fitted parts.
        simulated: A sample of any simulation that they learned from, at all redshifts.
    """

    density: Density
    heads: Sequence[Head] = ()
    simulated: TrainingSet | None = None


@dataclass(frozen=True)
class FitOptions:
    """How a fit is run, whichever recipe it follows.

    Attributes:
        random_state, device, outside_fraction, trainer, checkpoint: The estimators' arguments.
        stage: The name under which a network logs.
        when_done: What is left to do once the whole model is fitted.
    """

    random_state: int = 0
    device: str = "cpu"
    outside_fraction: float = 0.01
    trainer: TrainerArguments = None
    checkpoint: str | PathLike | None = None
    stage: str = MAIN_STAGE
    when_done: ExitStack = field(default_factory=ExitStack)

    @property
    def seed(self) -> int:
        return int(self.random_state)

    def check(self) -> None:
        """Refuse a device that is not there, and arguments that Lightning would refuse."""
        device = pick_device(self.device)
        if self.trainer is not None:
            from photoz_torch.training.trainer import make_trainer

            make_trainer(self.trainer, device)

    def for_part(self, name: str) -> Self:
        """For a further network. A `Trainer` and a checkpoint file serve only the main one."""
        in_folder = self.checkpoint is not None and Path(self.checkpoint).is_dir()
        return replace(
            self,
            trainer=self.trainer if isinstance(self.trainer, Mapping) else None,
            checkpoint=self.checkpoint if in_folder else None,
            stage=stage_name(self.stage, name),
        )

    def coverage_of(self, features: Features) -> Coverage:
        return Coverage.fit(features, self.outside_fraction, self.seed)

    def train(
        self, module: RecordedModule, data: LightningDataModule, epochs: int, facts: Iterable
    ) -> None:
        """Train `module` in place. `facts` identify the fit, so that it resumes no other's."""
        from photoz_torch.training import checkpoints, trainer

        resume = None
        if self.checkpoint is not None:
            if not isinstance(self.trainer, Mapping | None):
                raise PhotozError("with a Trainer of your own, leave checkpoints to it as well")
            limits = [(self.trainer or {}).get(name) for name in RESULT_CHANGING_ARGUMENTS]
            fit = checkpoints.identify_fit(module, [epochs, limits, *facts])
            resume = checkpoints.Resume(Path(self.checkpoint), fit, epochs)
        module.stage = self.stage
        made = trainer.make_trainer(self.trainer, pick_device(self.device), epochs, resume)
        trainer.fit(made, module, data)
        if resume and resume in made.checkpoint_callbacks:
            self.when_done.callback(resume.finish)


def effective_rows(weight: np.ndarray) -> float:
    """How many rows of equal weight would say as much."""
    return float(weight.sum() ** 2 / np.square(weight).sum())
