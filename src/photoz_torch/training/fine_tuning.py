"""Teaching a trained ensemble new rows, without its forgetting the old ones."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from photoz_torch.nn.ensemble import EnsembleNetwork
from photoz_torch.tensors import Draws
from photoz_torch.training import calibration
from photoz_torch.training.data import Batch
from photoz_torch.training.ensemble import LEARNING_RATE, EnsembleModule

_MOST_REHEARSAL = 3000  # the old model's answers weigh as much as its rows, up to this many
_FULL_PACE_ROWS = 1000  # with fewer new rows than about this, the learning rate is lower
_LEAST_ROWS = 10  # held out; fewer cannot show that a change helps
_CLEAR_GAIN = 4.0  # nats
_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)


class FineTuningModule(EnsembleModule):
    """An `EnsembleModule` for a network that is trained already.

    The old rows are gone, but their main inputs were about unit Gaussians. So each step draws such
    inputs, and holds the network to its old answers there. `calibrate` then keeps as much of the
    change as held-out rows support.

    Args:
        network: It is changed in place.
        rows, old_rows: The numbers of new and old rows.
        main_inputs: The number of inputs, from the first, that are not masks.
        learning_rate: For many new rows. Few get a part of it.
        weight_decay: None by default: it would wear away what is not rehearsed.

    Attributes:
        kept_share: How much of the change `calibrate` has kept.
    """

    def __init__(
        self,
        network: EnsembleNetwork,
        rows: float,
        old_rows: float,
        main_inputs: int,
        learning_rate: float = LEARNING_RATE,
        weight_decay: float | None = None,
    ) -> None:
        pace = rows / (rows + _FULL_PACE_ROWS)
        super().__init__(network, learning_rate, weight_decay or 0.0, pace)
        self.old = deepcopy(network).requires_grad_(False)
        self.rehearsal_weight = min(old_rows, _MOST_REHEARSAL) / rows
        self.main_inputs, self.kept_share = main_inputs, 1.0

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        self.old.eval()

    def _forgetting(self, like: Tensor) -> Tensor:
        """How far the answers have moved, for made-up rows like the old ones."""
        x = like.new_zeros(like.shape[-2:])
        x[:, : self.main_inputs] = Draws(self.global_step, x.device).normal(
            len(x), self.main_inputs
        )
        with torch.no_grad():
            before = self.old.uncalibrated(x)
        return before.divergence_to(self.network.uncalibrated(x)).log1p().mean()

    def batch_loss(self, batch: Sequence[Any]) -> Tensor:
        return super().batch_loss(batch) + self.rehearsal_weight * self._forgetting(batch[0])

    @torch.no_grad()
    def _keep(self, share: float, trained: list[Tensor]) -> None:
        parameters = zip(self.network.parameters(), self.old.parameters(), trained, strict=True)
        for parameter, old, new in parameters:
            parameter.copy_(old.lerp(new, share))

    @torch.no_grad()
    def _losses_on(self, batch: Batch) -> Tensor:
        return calibration.held_out_losses(self.network, batch).flatten()

    def fit_held_out(self, batch: Batch, members: int) -> None:
        """Keeps the least change whose loss is within one standard error of the best."""
        trained, losses = [each.detach().clone() for each in self.network.parameters()], []
        for share in _SHARES:
            self._keep(share, trained)
            losses.append(self._losses_on(batch))
        best = min(losses, key=torch.mean)
        for share, loss in zip(_SHARES, losses, strict=True):
            excess = loss - best
            if len(loss) < _LEAST_ROWS or excess.mean() <= excess.std() / len(loss) ** 0.5:
                self.kept_share = share
                break
        self._keep(self.kept_share, trained)
        if self.kept_share:
            super().fit_held_out(batch, members)
            return

        # The old rows calibrated the old weights better, unless the new ones clearly differ.
        self.network.noise.copy_(self.old.noise)
        batch = batch._replace(noise=self.old.noise)
        before = self._losses_on(batch)
        super().fit_held_out(batch, members)
        if len(before) < _LEAST_ROWS or (before - self._losses_on(batch)).sum() < _CLEAR_GAIN:
            self.network.load_state_dict(self.old.state_dict())
