"""The Lightning module of the mixture-density ensemble."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from lightning.pytorch.callbacks import Timer
from torch import Tensor

from photoz_torch.errors import PhotozError
from photoz_torch.nn.ensemble import EnsembleNetwork
from photoz_torch.nn.mixture_network import MixtureNetwork
from photoz_torch.pdf import Mixture, as_mixture
from photoz_torch.training import calibration
from photoz_torch.training.calibration import with_teams
from photoz_torch.training.data import Batch, for_members
from photoz_torch.training.history import RecordedModule

LEARNING_RATE = 0.03
_WARM_UP = 0.1  # of the run; then the learning rate falls linearly to zero
LARGEST_GRADIENT = 2.0  # the norm for one member
# Weight decay, as the e-folds by which the peak learning rate would shrink an idle weight in the
# whole run. Stated so, one value suits a hundred rows and a hundred thousand.
_TOTAL_DECAY = 1.5


class EnsembleModule(RecordedModule):
    """Trains a `MixtureNetwork`, or a `ClassNetwork`, by maximum likelihood, with AdamW.

    It logs `loss` and `val_loss`, both as -log p(z), and the `noise` that validates best. The
    learning rate falls to zero at the trainer's limit, be that in epochs, steps or time. After the
    fit, call `calibrate`.

    Args:
        network: All members.
        learning_rate: At its peak.
        weight_decay: By default it follows from the learning rate and the number of steps.
        pace: A factor on the learning rate, and so on the decay, for a network that is pretrained.

    Attributes:
        validation_losses: The latest loss on each validation loader; `val_loss` is the least.
        seed: If set, each epoch seeds torch, so that dropout is the same in a resumed fit.
    """

    state_names = (*RecordedModule.state_names, "validation_losses", "weight_decay")

    def __init__(
        self,
        network: EnsembleNetwork,
        learning_rate: float = LEARNING_RATE,
        weight_decay: float | None = None,
        pace: float = 1.0,
    ) -> None:
        super().__init__()
        self.pace = pace
        self.network, self.learning_rate, self.weight_decay = network, learning_rate, weight_decay
        self.validation_losses: list[float] = []
        self.seed: int | None = None
        self._losses: list[Tensor] = []
        self._validation_sums: dict[int, list[Tensor]] = defaultdict(list)
        self._validation_noise: dict[int, float] = {}

    def forward(self, x: Tensor) -> Mixture:
        """The ensemble's p(z), for inputs of the shape (rows, inputs)."""
        assert isinstance(self.network, MixtureNetwork)
        return as_mixture(self.network, x.T)

    def predict_step(self, batch: Tensor | Sequence[Tensor]) -> Mixture:
        return self(batch if isinstance(batch, Tensor) else batch[0])

    # Training

    def log_likelihood(self, prediction: Any, z: Tensor) -> Tensor:
        return prediction.log_prob(z)

    def batch_loss(self, batch: Sequence[Any]) -> Tensor:
        members = self.network.members
        x, z, weight, noise, trust = with_teams(Batch(*batch))
        assert weight is not None
        prediction = self.network.uncalibrated(for_members(x, members), noise, trust)
        log_p = self.log_likelihood(prediction, for_members(z, members))
        return -(log_p * for_members(weight, members)).mean()

    def training_step(self, batch: Sequence[Tensor], batch_idx: int) -> Tensor:
        loss = self.batch_loss(batch)
        self._losses.append(loss.detach())  # logging each step would cost a tenth of the time
        return loss

    def on_train_epoch_start(self) -> None:
        if self.seed is not None:
            entropy = [self.seed, self.current_epoch, self.global_rank]
            torch.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self.trainer.is_last_batch:  # now, since callbacks hear of the epoch's end before we do
            self._record_loss()

    def on_train_epoch_end(self) -> None:
        self._record_loss()
        super().on_train_epoch_end()

    def _record_loss(self) -> None:
        if self._losses:
            loss = float(self.trainer.strategy.reduce(torch.stack(self._losses).mean()))
            self._losses = []
            self._check_finite(loss)
            self.record({"loss": loss})

    def _check_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise PhotozError(
                f"training diverged in epoch {self.current_epoch + 1}; lower the learning rate"
            )

    def _parameter_groups(self) -> list[dict[str, Any]]:
        """Matrices decay; biases and scales do not."""
        matrices: list[Tensor] = []
        others: list[Tensor] = []
        for parameter in self.network.body.parameters():
            is_matrix = parameter.ndim > 1 and parameter.shape[-1] > 1
            (matrices if is_matrix else others).append(parameter)
        return [{"params": matrices, "weight_decay": self.weight_decay}, {"params": others}]

    def configure_optimizers(self) -> Any:
        steps = self.trainer.estimated_stepping_batches
        self._steps = steps if steps > 0 else math.inf
        callbacks = self.trainer.callbacks  # type: ignore[attr-defined]
        timers = [each for each in callbacks if isinstance(each, Timer)]
        self._timer = next((timer for timer in timers if timer.time_remaining() is not None), None)
        if self._steps == math.inf and self._timer is None:
            raise PhotozError("the ensemble needs a limit: set max_epochs, max_steps or max_time")
        if self.weight_decay is None:
            self.weight_decay = _TOTAL_DECAY / max(self.learning_rate * self._steps, 1)
        optimizer = torch.optim.AdamW(
            self._parameter_groups(),
            lr=self.pace * self.learning_rate,
            betas=(0.9, 0.99),
            weight_decay=0,
            fused="mixed" not in self.trainer.precision,  # Lightning cannot clip for it otherwise
        )
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: self._schedule(step))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def _schedule(self, step: int) -> float:
        """The learning rate, as a share of its peak."""
        done = (step + 0.5) / self._steps
        if self._timer is not None:
            elapsed, remaining = self._timer.time_elapsed(), self._timer.time_remaining() or 0.0
            # One clock for all processes, or their weights would drift apart.
            done = self.trainer.strategy.broadcast(
                max(done, elapsed / (elapsed + remaining + 1e-9))
            )
        return max(0.0, min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP)))

    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        if gradient_clip_val is None:
            parameters = [each for group in optimizer.param_groups for each in group["params"]]
            largest = LARGEST_GRADIENT / self.network.members**0.5
            torch.nn.utils.clip_grad_norm_(parameters, largest, foreach=True)
        else:
            self.clip_gradients(optimizer, gradient_clip_val, gradient_clip_algorithm)

    # Validation

    def validation_step(
        self, batch: Sequence[Tensor], batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        rows = with_teams(Batch(*batch))
        assert rows.weight is not None
        loss, weight = calibration.held_out_losses(self.network, rows).mean(), rows.weight.sum()
        self._validation_sums[dataloader_idx].append(torch.stack([loss * weight, weight]))
        if rows.noise is not None:
            self._validation_noise[dataloader_idx] = float(rows.noise.mean())

    def on_validation_epoch_end(self) -> None:
        losses = []
        for sums in self._validation_sums.values():
            loss, weight = self.trainer.strategy.reduce(torch.stack(sums).sum(0))
            losses.append(float(loss / weight))
        self._validation_sums.clear()
        if self.trainer.sanity_checking:
            return
        self._check_finite(sum(losses))
        self.validation_losses = losses
        figures, details = {"val_loss": min(losses)}, {}
        if self._validation_noise:
            figures["noise"] = self._validation_noise[losses.index(min(losses))]
            for index, level in self._validation_noise.items():
                details[f"val_loss by noise/{level:.3g}"] = losses[index]
        self.record(figures, details)

    def test_step(self, batch: Sequence[Tensor], batch_idx: int) -> None:
        rows = with_teams(Batch(*batch))
        loss = calibration.held_out_losses(self.network, rows).mean()
        self.log("test_loss", loss, batch_size=rows.z.numel(), sync_dist=True)

    def calibrate(self, held_out: Sequence[Batch], members: int | None = None) -> None:
        """Choose the level of noise and the trust to assume, and recalibrate p(z).

        Args:
            held_out: From `PhotometryData.held_out`, or one `Batch` of rows of your own.
            members: Keep only this many, if others were trained just to hold out more rows.
        """
        network = self.network.eval()
        batches = []
        for batch in held_out:
            parts: list[Any] = [part if part is None else part.to(network.scale) for part in batch]
            batches.append(with_teams(Batch(*parts)))
        with torch.no_grad():
            best = min(batches, key=lambda rows: calibration.held_out_losses(network, rows).mean())
        if best.noise is not None:
            network.noise.copy_(best.noise)
        if best.trust is not None and network.trust is not None:
            network.trust.copy_(best.trust)
        self.fit_held_out(best, members or network.members)
        network.resize_to(members or network.members)

    def fit_held_out(self, batch: Batch, members: int) -> None:
        calibration.recalibrate(self.network, batch, members)
