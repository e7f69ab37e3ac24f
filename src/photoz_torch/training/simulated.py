"""The data module that mixes simulated rows in with the spectra."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from photoz_torch.draws import Draws
from photoz_torch.photometry import Features
from photoz_torch.photometry.tensors import MeasurementTensors
from photoz_torch.training.calibration import for_members
from photoz_torch.training.data import Batch, EpochRows, PhotometryData

TRUSTS = (0.0, 0.5, 1.0)
# The chance of a simulated row to be shown with each trust, if spectra lie near it.
_NEAR_SPECTRA = (0.85, 0.13, 0.02)
_SIMULATED_A_STEP, _MOST_AN_EPOCH = 256, 10_000


class SimulatedRows(NamedTuple):
    """One team's simulated objects, their redshifts, and which of them lie near spectra."""

    features: Features
    z: np.ndarray
    near_spectra: np.ndarray


class SimulatedData(PhotometryData):
    """Spectra and simulated rows in each batch, with an input that says how far to trust spectra.

    At a trust of 0 a network meets only simulated rows, and at 1 hardly any, except where there are
    no spectra. The held-out rows then choose.

    Attributes:
        simulated: For each team, rows from a simulation that has not seen its fold. Set it before
            training.
    """

    simulated: Sequence[SimulatedRows] = ()

    def _simulated(self) -> list[tuple[MeasurementTensors, Tensor, Tensor]]:
        return [
            (MeasurementTensors.of(rows.measurements), torch.tensor(z).float(), torch.tensor(near))
            for rows, z, near in self.simulated
        ]

    def _rows_of_epoch(self, draws: Draws, shares: np.ndarray) -> tuple[EpochRows, Tensor]:
        real, order = super()._rows_of_epoch(draws, shares)
        parts = [real._replace(trust=draws.choice(TRUSTS[1:], len(real.z)))]
        count = min(_SIMULATED_A_STEP * self.steps, _MOST_AN_EPOCH)
        for objects, z, near_spectra in self._tensors("simulated", self._simulated):
            rows = draws.integers(len(z), count)
            shown = self._shown(objects.take(rows), z[rows], z.new_zeros(count), draws)
            trust = torch.where(
                near_spectra[rows],
                draws.choice(TRUSTS, count, _NEAR_SPECTRA),
                draws.choice(TRUSTS, count),
            )
            # They have the right noise already, whichever level is assumed.
            noise = draws.choice(self.noise_levels, count, shares)
            parts.append(shown._replace(noise=noise, trust=trust))
        added = len(real.z) + torch.arange(len(self.simulated) * count, device=self.device)
        added = for_members(added.view(-1, count), len(order))
        shuffled = [draws.shuffled(visits) for visits in torch.cat([order, added], 1)]
        return EpochRows.concatenate(parts), torch.stack(shuffled)

    def facts(self) -> list[np.ndarray]:
        return [*super().facts(), *(rows.features.measurements.flux for rows in self.simulated)]

    def choices(self) -> list[Batch]:
        folds = self.held_out()
        return [fold._replace(trust=torch.tensor(trust)) for trust in TRUSTS for fold in folds]
