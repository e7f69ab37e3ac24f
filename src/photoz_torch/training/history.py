"""What our Lightning modules share: they log each epoch's figures, and keep them."""

import math
from typing import Any

import numpy as np
from lightning.pytorch import LightningModule

_ON_PROGRESS_BAR = ("loss", "val_loss")
_ONCE_AN_EPOCH: dict[str, Any] = {"on_step": False, "on_epoch": True, "batch_size": 1}


class RecordedModule(LightningModule):
    """A module whose `state_dict` holds its history, so that it survives checkpoints and DDP.

    Attributes:
        stage: If set, loggers get each figure as `stage/name`, since a model may train several
            networks. Callbacks always monitor the plain name.
        epoch_figures: What was recorded in each finished epoch.
        state_names: The attributes of plain values that training changes.
    """

    state_names: tuple[str, ...] = ("epoch_figures",)

    def __init__(self) -> None:
        super().__init__()
        self.stage = ""
        self.epoch_figures: list[dict[str, float]] = []
        self._figures: dict[str, float] = {}

    def record(self, figures: dict[str, float], details: dict[str, float] | None = None) -> None:
        """Log this epoch's `figures`. With a `stage`, the many `details` go to loggers alone."""
        if self.trainer.sanity_checking:
            return
        everything = figures | (details or {})
        if self.trainer.state.fn == "fit":
            self._figures |= everything
        for name, value in (figures if self.stage else everything).items():
            on_bar, to_loggers = name in _ON_PROGRESS_BAR, False if self.stage else None
            self.log(name, value, prog_bar=on_bar, logger=to_loggers, **_ONCE_AN_EPOCH)
        for logger in self.loggers if self.stage else ():
            tagged = {f"{self.stage}/{name}": value for name, value in everything.items()}
            logger.log_metrics(tagged, step=self.current_epoch + 1)
            logger.save()

    def on_train_epoch_end(self) -> None:
        if "loss" in self._figures:  # none if a checkpoint was resumed at its last batch
            self.epoch_figures.append(self._figures)
        self._figures = {}

    @property
    def history(self) -> dict[str, np.ndarray]:
        """Each figure after each epoch, NaN where an epoch lacks it."""
        history = {}
        for name in dict.fromkeys(name for epoch in self.epoch_figures for name in epoch):
            history[name] = np.array([epoch.get(name, math.nan) for epoch in self.epoch_figures])
        return history

    def get_extra_state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.state_names}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        for name in self.state_names:
            setattr(self, name, state[name])
