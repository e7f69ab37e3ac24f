"""What the estimators that train networks share: Lightning's trainer, and checkpoints."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from photoz_torch.errors import PhotozError
from photoz_torch.estimators.base import Estimator
from photoz_torch.nn.device import pick_device

if TYPE_CHECKING:  # Lightning is slow to import, and prediction has no need of it
    from lightning.pytorch import LightningDataModule, Trainer

    from photoz_torch.training.history import RecordedModule

type TrainerArguments = Mapping[str, Any] | Trainer | None

CHANGE_THE_RESULT = (
    *("max_epochs", "max_steps", "max_time", "precision", "accumulate_grad_batches"),
    *("gradient_clip_val", "gradient_clip_algorithm", "limit_train_batches", "limit_val_batches"),
    *("val_check_interval", "check_val_every_n_epoch", "overfit_batches", "fast_dev_run"),
)


class NetworkEstimator(Estimator):
    """An estimator whose constructor also takes `device`, `trainer` and `checkpoint`."""

    device: str
    trainer: TrainerArguments
    checkpoint: str | PathLike | None

    def check_settings(self) -> None:
        super().check_settings()
        device = pick_device(self.device)
        if self.trainer is not None:
            from photoz_torch.training.trainer import make_trainer

            self._check_trainer(make_trainer(self.trainer, device))

    def _check_trainer(self, trainer: Trainer) -> None:
        """Refuse what cannot work for this method."""

    def _inner_settings(self) -> dict[str, Any]:
        """A `Trainer` and a checkpoint file serve one network, so inner ones go without."""
        settings = super()._inner_settings()
        if isinstance(self.trainer, Mapping):
            settings["trainer"] = self.trainer
        if self.checkpoint is not None and Path(self.checkpoint).is_dir():
            settings["checkpoint"] = self.checkpoint
        return settings

    @contextmanager
    def _training(
        self,
        module: RecordedModule,
        data: LightningDataModule,
        epochs: int,
        facts: Iterable,
        stage: str | None = None,
    ) -> Iterator[None]:
        """Train `module` in place. The block then finishes the fit, while any checkpoint stays.

        Args:
            module, data, epochs: What to train, on what, and how long by default.
            facts: The settings and arrays that decide the result.
            stage: The name of an earlier stage than the main one. It runs as an inner model does.
        """
        from photoz_torch.training import checkpoints, trainer

        settings = self._inner_settings() if stage else self.get_params(deep=False)
        given, checkpoint, resume = settings.get("trainer"), settings.get("checkpoint"), None
        if checkpoint is not None:
            if not isinstance(given, Mapping | None):
                raise PhotozError("with a Trainer of your own, leave checkpoints to it as well")
            limits = [(given or {}).get(name) for name in CHANGE_THE_RESULT]
            fit = checkpoints.identify_fit(module, [epochs, limits, *facts])
            resume = checkpoints.Resume(Path(checkpoint), fit, epochs)
        if stage and self._is_inner:
            stage = f"{self._stage_name} {stage}"
        module.stage = stage or self._stage_name
        made = trainer.make_trainer(given, pick_device(self.device), epochs, resume)
        trainer.fit(made, module, data)
        yield
        if resume and resume in made.checkpoint_callbacks:
            resume.finish()
