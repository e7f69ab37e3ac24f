"""Data modules that add rows to the spectra: simulated ones, or the spectra themselves dimmed."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from photoz_torch.draws import Draws
from photoz_torch.photometry import Features, Measurements, State
from photoz_torch.photometry.measurements import MAG_PER_LN
from photoz_torch.photometry.survey import Survey, first_type
from photoz_torch.photometry.tensors import MeasurementTensors
from photoz_torch.training.calibration import for_members
from photoz_torch.training.data import Batch, PhotometryData, Shown

TRUSTS = (0.0, 0.5, 1.0)
# The chance of a simulated row to be shown with each trust, if spectra lie near it.
_NEAR_SPECTRA = (0.85, 0.13, 0.02)
_SIMULATED_A_STEP, _MOST_AN_EPOCH = 256, 10_000

_EDGE = 0.98  # the quantile of the spectra's magnitudes that they reach
_NOISIER = 1.3  # a factor on the errors that counts as another depth
_LEAST_UNREACHED = 0.1  # of a target; with less, it is like the spectra
_MOST_DIMMED = 0.3  # of a member's rows
# Faint galaxies are more distant. So distant spectra are dimmed most, in proportion to this power
# of z; and for each magnitude, this share gets another's redshift, raised at this rate.
_DISTANCE_POWER, _SURPRISES, _REDSHIFT_GROWTH = 1.5, 0.07, 0.2
_DOUBT = 0.025  # in ln(1 + z), with long tails: faint galaxies are not quite dimmed bright ones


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

    def _rows_of_epoch(self, draws: Draws, shares: np.ndarray) -> tuple[Shown, Tensor]:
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
        return Shown.concatenate(parts), torch.stack(shuffled)

    def facts(self) -> list[np.ndarray]:
        return [*super().facts(), *(rows.features.measurements.flux for rows in self.simulated)]

    def choices(self) -> list[Batch]:
        folds = self.held_out()
        return [fold._replace(trust=torch.tensor(trust)) for trust in TRUSTS for fold in folds]


class Unreached(NamedTuple):
    """The part of a target that is fainter or noisier than the spectra.

    Attributes:
        survey: The spectra, and then the target.
        rows: That part's row numbers in it.
        share: Of the target.
        faint_limit: The magnitude that the spectra reach.
    """

    survey: Survey
    rows: np.ndarray
    share: float
    faint_limit: float


class DimmedData(PhotometryData):
    """Half of the members also meet spectra that are dimmed and degraded to a target's depth.

    Dimming assumes that colours mean the same at any magnitude, and the other members assume that
    trends go on. Where the two disagree, the ensemble's p(z) is rightly wide.

    Args:
        unreached: From `DimmedData.unreached`. The other arguments are `PhotometryData`'s.
    """

    def __init__(self, *args: Any, unreached: Unreached, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._unreached = unreached

    @staticmethod
    def unreached(spectra: Features, target: Features) -> Unreached | None:
        """None if the target is much like the spectra."""
        if not len(target) or not spectra.recipe.bands:
            return None
        survey, count = Survey.of(Features.concatenate([spectra, target])), len(spectra)
        faint_limit = float(np.quantile(survey.magnitude[:count], _EDGE))
        noise = np.log(survey.sky).mean(1) / 2
        noisier = noise > np.quantile(noise[:count], 0.75) + np.log(_NOISIER)
        is_shallow = noisier[count:].mean() > 0.5
        beyond = ((survey.magnitude > faint_limit) | (noisier & is_shallow))[count:]
        if beyond.mean() < _LEAST_UNREACHED + 3 / count:
            return None
        return Unreached(survey, count + np.flatnonzero(beyond), float(beyond.mean()), faint_limit)

    def facts(self) -> list[np.ndarray]:
        return [*super().facts(), self._unreached.survey.magnitude, self._unreached.survey.sky]

    def _dimmed(
        self, weight: np.ndarray, count: int, rng: np.random.Generator
    ) -> tuple[Measurements, np.ndarray]:
        """Rows of positive `weight`, as if observed like some of the target's; and redshifts."""
        survey, z = self._unreached.survey, self.z.numpy()
        donors = rng.choice(self._unreached.rows, count)
        is_faint = survey.magnitude[donors] > self._unreached.faint_limit
        faintness = 1 + survey.magnitude[: len(z)].argsort().argsort()
        chance = weight * faintness * z**_DISTANCE_POWER
        distant, other = rng.choice(len(z), (2, count), p=chance / chance.sum())
        sources = np.where(is_faint, distant, rng.choice(len(z), count, p=weight / weight.sum()))

        dimming = (survey.magnitude[donors] - survey.magnitude[sources]).clip(0) * is_faint
        factor, real = np.exp(-dimming / MAG_PER_LN)[:, None], first_type(self.features[sources])
        flux = np.nan_to_num(real.flux)
        own_noise = factor**2 * survey.random_variance(flux, sources)
        lacking = (1 - own_noise / survey.random_variance(factor * flux, donors)).clip(0)
        deviation = np.sqrt(lacking) * rng.standard_normal(flux.shape)
        rows = survey.measure(factor * flux, deviation, donors)
        gaps = self.features.measurements.unobserved[sources]
        rows.flux[gaps], rows.error[gaps], rows.state[gaps] = np.nan, np.nan, State.UNOBSERVED

        surprise = rng.random(count) < _SURPRISES * dimming
        z = np.where(surprise, z[other] * np.exp(_REDSHIFT_GROWTH * dimming), z[sources])
        doubt = is_faint * _DOUBT * rng.standard_t(3, count).clip(-6, 6)
        return rows, np.abs(z + (1 + z) * doubt)

    def _rows_of_epoch(self, draws: Draws, shares: np.ndarray) -> tuple[Shown, Tensor]:
        real, order = super()._rows_of_epoch(draws, shares)
        visits, rng = order.shape[1], np.random.default_rng(draws.generator.initial_seed())
        parts, count = [real], max(1, round(_MOST_DIMMED * self._unreached.share * visits))
        # One of each pair: the first and the second in turn, since only the first may be kept.
        for member in (each for each in range(self.members) if each % 4 in (0, 3)):
            weight = self.training_weights[member * len(self.folds) // self.members]
            numbers = torch.arange(visits, device=self.device)
            places = draws.shuffled(numbers)[:count]
            order[member, places] = sum(len(part.z) for part in parts) + numbers[:count]
            dimmed, z = self._dimmed(weight, count, rng)  # the survey's model works on the CPU
            rows = MeasurementTensors.of(dimmed, self.device)
            levels = draws.choice(self.noise_levels, count, shares)
            parts.append(self._shown(rows, levels.new_tensor(z), levels, draws))
        return Shown.concatenate(parts), order
