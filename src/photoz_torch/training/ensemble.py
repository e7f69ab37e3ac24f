"""The Lightning module that trains the mixture-density ensemble, and resumes it."""

import logging
import pickle
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from photoz_torch.errors import PhotozError
from photoz_torch.files import atomic
from photoz_torch.nn.mixture_network import log_likelihood

log = logging.getLogger(__name__)

_WARM_UP = 0.1  # of the run; then the learning rate falls linearly to zero
_CHECKPOINTS = 20


class Schedule(NamedTuple):
    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    seed: int


class EnsembleModule(LightningModule):
    """One training step is one epoch.

    All its randomness follows from its number, so a resumed run is the same run.

    `draw` gives the inputs of all rows, freshly perturbed. Rows are visited in proportion to
    `weight`.
    """

    def __init__(
        self,
        start: list[Tensor],
        draw: Callable[[np.random.Generator], np.ndarray],
        z: np.ndarray,
        weight: np.ndarray,
        positive: bool,
        schedule: Schedule,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.layers = torch.nn.ParameterList(start)
        self.draw, self.positive, self.schedule = draw, positive, schedule
        self.register_buffer("z", torch.tensor(z, dtype=torch.float32), persistent=False)
        self.cumulative = np.cumsum(weight) / weight.sum()
        self.losses: list[float] = []
        self.checkpoint: tuple[Path, str] | None = None
        self.optimizer_state: dict | None = None

    def resume(self, path: Path, run: str) -> None:
        """Keep a checkpoint at `path`, and start from it if it is there.

        `run` identifies the data and settings.
        """
        self.checkpoint = path, run
        if not path.is_file():
            return
        try:
            saved = torch.load(path, "cpu", weights_only=True)
            same = saved["run"] == run
        except (
            RuntimeError,
            OSError,
            EOFError,
            pickle.UnpicklingError,
            LookupError,
            TypeError,
        ) as error:
            raise PhotozError(
                f"{path} is not a usable checkpoint; delete it to start again"
            ) from error
        if not same:
            raise PhotozError(
                f"{path} is the checkpoint of a run with other data or settings; delete it to "
                "start again"
            )
        self.load_state_dict(saved["layers"])
        self.losses, self.optimizer_state = saved["losses"], saved["optimizer"]
        log.info("resuming after epoch %d", len(self.losses))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        layers = list(self.layers)
        groups: list[dict] = [
            {"params": layers[::2], "weight_decay": self.schedule.weight_decay},
            {"params": layers[1::2]},
        ]
        self.adam = torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0, fused=True)
        if self.optimizer_state:
            self.adam.load_state_dict(self.optimizer_state)
        return self.adam

    def training_step(self, epoch: int, index: int) -> None:
        epochs, batch_size, learning_rate, _, seed = self.schedule
        rng, layers, rows = (
            np.random.default_rng([seed, epoch]),
            list(self.layers),
            len(self.cumulative),
        )
        x = torch.from_numpy(self.draw(rng)).to(self.device)
        # Evenly spaced draws: with equal weights, each row exactly once.
        visits = np.searchsorted(
            self.cumulative, (np.arange(rows) + rng.uniform(0.01, 0.99)) / rows
        ).clip(max=rows - 1)
        order = torch.from_numpy(
            np.array([rng.permutation(visits) for _ in range(len(layers[0]))])
        ).to(self.device)
        batches = order.tensor_split(max(1, round(rows / batch_size)), dim=1)
        total = torch.zeros((), device=self.device)
        for step, batch in enumerate(batches):
            done = (epoch + (step + 0.5) / len(batches)) / epochs
            for group in self.adam.param_groups:
                group["lr"] = learning_rate * min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
            loss = -log_likelihood(
                layers, x[batch].mT, self.get_buffer("z")[batch], self.positive
            ).mean()
            self.adam.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(layers, 2 / len(batch) ** 0.5, foreach=True)
            self.adam.step()
            total += loss.detach()
        self.losses.append(float(total) / len(batches))
        if not np.isfinite(self.losses[-1]):
            raise PhotozError(f"training diverged in epoch {epoch + 1}; lower the learning rate")
        if (epoch + 1) % max(1, epochs // 10) == 0:
            log.info("epoch %d of %d: loss %.4f", epoch + 1, epochs, self.losses[-1])
        if self.checkpoint and (epoch + 1) % max(1, epochs // _CHECKPOINTS) == 0:
            self._save_checkpoint(*self.checkpoint)

    def _save_checkpoint(self, path: Path, run: str) -> None:
        state = {
            "run": run,
            "layers": self.state_dict(),
            "optimizer": self.adam.state_dict(),
            "losses": self.losses,
        }
        content = BytesIO()  # torch would turn a full disk into an error of its own
        torch.save(state, content)
        try:
            with atomic(path) as scratch:
                scratch.write_bytes(content.getvalue())
        except OSError as error:
            # The fit itself is worth more than the means of resuming it.
            log.warning("Training goes on without a checkpoint: %s: %s", path, error.strerror)
            self.remove_checkpoint()

    def remove_checkpoint(self) -> None:
        if self.checkpoint:
            with suppress(OSError):
                self.checkpoint[0].unlink()
        self.checkpoint = None
