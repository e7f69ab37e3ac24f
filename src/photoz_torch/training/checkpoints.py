"""Resuming a stopped fit from Lightning's checkpoints."""

import hashlib
import logging
import pickle
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from photoz_torch.errors import PhotozError

log = logging.getLogger(__name__)

_CHECKPOINTS = 12  # in a fit, about
_UNREADABLE = (RuntimeError, OSError, EOFError, pickle.UnpicklingError, LookupError, TypeError)


def identify_fit(module: LightningModule, facts: Iterable[Any]) -> str:
    """A checksum of the module as it starts, and of the settings and arrays in `facts`."""
    checksum = hashlib.sha256(re.sub("0x[0-9a-f]+", "", repr(module)).encode())
    for fact in (*module.state_dict().values(), *facts):
        is_array = isinstance(fact, np.ndarray | torch.Tensor)
        checksum.update(np.asarray(fact).tobytes() if is_array else repr(fact).encode())
    return checksum.hexdigest()[:16]


class Resume(ModelCheckpoint):
    """Keeps one fit's latest state in one file.

    Args:
        place: A file, which is removed once the fit is done. Or a folder, in which any number of
            fits keep a file each.
        fit: From `identify_fit`.
        epochs: The most that the fit takes.
    """

    FILE_EXTENSION = ""

    def __init__(self, place: Path, fit: str, epochs: int) -> None:
        self.in_folder = place.is_dir()
        self.path = place / f"{fit}.ckpt" if self.in_folder else place
        self.fit, self.failed = fit, False
        super().__init__(
            self.path.parent,
            self.path.name,
            every_n_epochs=max(1, epochs // _CHECKPOINTS),
            save_on_train_epoch_end=True,
            enable_version_counter=False,
            auto_insert_metric_name=False,
        )

    def start(self) -> Path | None:
        """The checkpoint to go on from, if there is one."""
        if not self.path.is_file():
            return None
        try:
            saved = torch.load(self.path, "cpu", weights_only=True)
            fit, epoch = saved["photoz_fit"], saved["epoch"]
        except _UNREADABLE as error:
            if self.in_folder:  # it is ours, and the job was killed while writing it
                return None
            raise PhotozError(
                f"{self.path} is not a usable checkpoint; delete it to start again"
            ) from error
        if fit != self.fit:
            raise PhotozError(
                f"{self.path} is the checkpoint of a run with other data or settings; delete it to "
                "start again"
            )
        log.info("resuming after epoch %d", epoch + 1)
        return self.path

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint["photoz_fit"] = self.fit

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.failed:
            return
        try:
            super().on_train_epoch_end(trainer, pl_module)
        except OSError as error:
            if trainer.world_size > 1:  # the other processes are waiting for this one
                raise
            # The fit itself is worth more than the means of resuming it.
            log.warning("Training goes on without a checkpoint: %s: %s", self.path, error.strerror)
            self.failed = True

    def state_dict(self) -> dict[str, Any]:
        """Nothing, so that a run's folder can be moved before it is resumed."""
        return {}

    def finish(self) -> None:
        if not self.in_folder:
            with suppress(OSError):
                self.path.unlink()
