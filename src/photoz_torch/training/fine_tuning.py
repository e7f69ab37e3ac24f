"""Teaching a trained ensemble new rows, without its forgetting the old ones."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from photoz_torch.nn.mixture_network import MixtureNetwork
from photoz_torch.training import calibration
from photoz_torch.training.data import Batch
from photoz_torch.training.ensemble import LEARNING_RATE, EnsembleModule

_REHEARSAL_ROWS = 3000  # the old model's answers weigh as much as this many new rows
_SHIFT_PRIOR = 0.5  # the width of the prior on each input's shift; inputs have a width of 1
_PACE = 0.3
_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)


class FineTuningModule(EnsembleModule):
    """An `EnsembleModule` for a network that is trained already.

    The old rows are gone, but their main inputs were about unit Gaussians. So each step draws such
    inputs, and holds the network to its old answers there. A shift of the inputs, as from other
    zero points, is learned freely. `calibrate` keeps as much change as held-out rows support.

    Args:
        network: It is changed in place.
        rows: The number of new rows.
        main_inputs: The number of inputs, from the first, that are not masks.
        learning_rate, weight_decay: As for `EnsembleModule`. The fewer the new rows, the smaller
            the share of this learning rate that the weights get.

    Attributes:
        kept_share: How much of the change `calibrate` has kept.
    """

    def __init__(
        self,
        network: MixtureNetwork,
        rows: float,
        main_inputs: int,
        learning_rate: float = LEARNING_RATE,
        weight_decay: float | None = None,
    ) -> None:
        super().__init__(network, learning_rate, weight_decay or 0.0)
        self.old = deepcopy(network).requires_grad_(False)
        network.input_shift.requires_grad_(True)
        self.rows, self.main_inputs = rows, main_inputs
        self.new_share = rows / (rows + _REHEARSAL_ROWS)
        self.kept_share = 1.0

    def parameter_groups(self) -> list[dict[str, Any]]:
        slower = {"lr": _PACE * self.new_share * self.learning_rate}
        groups = [group | slower for group in super().parameter_groups()]
        return [*groups, {"params": [self.network.input_shift]}]

    def on_train_epoch_start(self) -> None:
        self.old.eval()

    def _forgetting(self, like: Tensor) -> Tensor:
        """How far the answers have moved, for made-up rows like the old ones."""
        generator = torch.Generator().manual_seed(self.global_step)
        x = torch.zeros(like.shape[-2:])
        x[:, : self.main_inputs].normal_(generator=generator)
        x = x.to(like)
        with torch.no_grad():
            before = self.old.uncalibrated(x)
        without_shift = x - self.network.input_shift + self.old.input_shift
        return before.divergence_to(self.network.uncalibrated(without_shift)).log1p().mean()

    def batch_loss(self, batch: Batch) -> Tensor:
        shift = self.network.input_shift - self.old.input_shift
        prior = (shift / _SHIFT_PRIOR).square().sum(2).mean() / (2 * self.rows)
        rehearsal = self._forgetting(batch.x) * _REHEARSAL_ROWS / self.rows
        return super().batch_loss(batch) + prior + rehearsal

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        gradient = self.network.input_shift.grad
        assert gradient is not None
        gradient[..., self.main_inputs :] = 0  # a mask has no zero point

    @torch.no_grad()
    def _keep(self, share: float, trained: list[Tensor]) -> None:
        parameters = zip(self.network.parameters(), self.old.parameters(), trained, strict=True)
        for parameter, old, new in parameters:
            parameter.copy_(old.lerp(new, share))

    def fit_held_out(self, batch: Batch) -> None:
        """Keeps the least change whose loss is within one standard error of the best."""
        trained, losses = [each.detach().clone() for each in self.network.parameters()], []
        for share in _SHARES:
            self._keep(share, trained)
            with torch.no_grad():
                losses.append(calibration.held_out_losses(self.network, batch).flatten())
        best = min(losses, key=torch.mean)
        for share, loss in zip(_SHARES, losses, strict=True):
            excess = loss - best
            if excess.mean() <= excess.std(correction=0) / len(excess) ** 0.5:
                self.kept_share = share
                break
        self._keep(self.kept_share, trained)
        if self.kept_share:
            super().fit_held_out(batch)
