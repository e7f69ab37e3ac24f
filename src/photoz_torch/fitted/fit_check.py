"""The head that flags rows which no simulated galaxy, quasar or star explains.

A quick comparison with some typical objects clears nearly every row. The rest are fitted
with the simulator's own likelihood, from tables that the head keeps, since making them takes
seconds.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.special import fdtrc
from torch import Tensor

from photoz_torch.description import Description
from photoz_torch.fitted.parts import Head, Options, Part
from photoz_torch.fitted.populations import SavedPopulations
from photoz_torch.outputs import Columns, Flag, flag_where
from photoz_torch.pdf import Mixture
from photoz_torch.photometry import Features
from photoz_torch.photometry.features import Shift
from photoz_torch.photometry.measurements import MeasurementTensors
from photoz_torch.simulation import likelihood
from photoz_torch.simulation.likelihood import Bands, Observed
from photoz_torch.simulation.population import DEGREES_OF_FREEDOM, Colors, magnitude_bins
from photoz_torch.tensors import finite, map_blocks, take

_TYPICAL_SCATTER = 0.1  # of a flux, about the nearest typical object's
_ROUNDS = (32, 256)  # rows meet so many typical objects, then so many, and then all
_QUICK_CELLS, _FITTED_ROWS = 200_000, 256  # at a time
_CANDIDATES = 4  # of each population
_POOR_FIT = 0.002  # the chance of so large a chi squared
# p(z) has missed the best fit if it has less than this probability within this share of 1 + z.
_MISSED, _NEAR = 0.025, 0.15
_LARGE_FLOOR = 0.12  # a band's own scatter, as a share of the flux


class BestFits(NamedTuple):
    """For each row, of its likeliest object: the log posterior, chi squared and redshift."""

    log_p: Tensor
    chi_squared: Tensor
    z: Tensor


@dataclass(frozen=True)
class Cells(Part):
    """Objects that stand for one population.

    Attributes:
        mean, scatter: As in `Colors`, with one row for each.
        z: (cells,).
        log_prior: (magnitudes, cells).
        covariance: (bands, bands), of a typical one's scatter.
    """

    mean: np.ndarray
    scatter: np.ndarray
    z: np.ndarray
    log_prior: np.ndarray
    covariance: np.ndarray

    @cached_property
    def _tensors(self) -> list[Tensor]:
        arrays = self.mean, self.scatter, self.z, self.log_prior, self.covariance
        return [torch.tensor(array, dtype=torch.float32) for array in arrays]

    def fits(self, bands: Bands, rows: Observed, bins: Tensor) -> BestFits:
        """(rows, candidates): exact fits of the best of the rough ones."""
        mean, scatter, z, log_prior, covariance = self._tensors
        rough = likelihood.rough_log_likelihood(bands, rows, mean, covariance)
        cell = rough.add_(log_prior[bins]).topk(min(_CANDIDATES, len(z))).indices
        log_p, chi_squared = likelihood.fit(bands, rows, Colors(mean[cell], scatter[cell]))
        return BestFits(log_p + log_prior[bins[:, None], cell], chi_squared, z[cell])


@dataclass(frozen=True, kw_only=True)
class FitCheck(Head):
    """It gives flag 8 where no fit is good, or where p(z) has missed the best one.

    Attributes:
        populations: As they were fitted.
        bands: The fields of their `Bands`.
        cells: Of each population.
        typical: (objects, bands), the fluxes of some simulated objects.
        doubt: The `distance` from which a row is fitted.
    """

    populations: SavedPopulations
    bands: np.ndarray
    cells: Sequence[Cells]
    typical: np.ndarray
    doubt: float

    def distance(self, features: Features) -> np.ndarray:
        """Each row's chi squared against a typical object, for a degree of freedom.

        It is the least, or any that is under `doubt`: most rows find one among the first few.
        """
        rows, bands = MeasurementTensors.of(features.measurements), len(self.populations.gains)
        gains = torch.tensor(self.populations.gains, dtype=torch.float32)[:, None]
        usual_error = gains.new_tensor(self.populations.noise.typical)[:, None]
        flux, error = gains * rows.flux[:bands], (gains * rows.error[:bands]).nan_to_num_(0)
        seen, flux, error = finite(flux), flux.nan_to_num_(0), usual_error.lerp(error, error.sign())
        weight = seen / (error**2 + (_TYPICAL_SCATTER * flux) ** 2)

        distance, open_rows = torch.full((rows.rows,), math.inf), torch.arange(rows.rows)
        for shapes in torch.tensor(self.typical).tensor_split(_ROUNDS):
            if len(shapes):
                own = [take(part, open_rows) for part in (flux, weight)]
                (found,) = map_blocks(partial(_distance, shapes), own, _QUICK_CELLS // len(shapes))
                distance[open_rows] = distance[open_rows].fmin(found)
                open_rows = open_rows[distance[open_rows] > self.doubt]
        return distance.numpy()

    def best_fits(self, features: Features) -> tuple[np.ndarray, np.ndarray]:
        """Which rows fit nothing well; and the redshift of each one's likeliest object."""
        everything, bands = self.populations.observed(features), Bands(*torch.tensor(self.bands))
        chi_squared, z, grid = [], [], torch.tensor(self.populations.magnitudes)
        for numbers in torch.arange(len(features)).split(_FITTED_ROWS):
            rows = everything.take(numbers)
            each = [x.fits(bands, rows, magnitude_bins(grid, rows.magnitude)) for x in self.cells]
            fits = BestFits(*(torch.cat(same, 1) for same in zip(*each, strict=True)))
            chi_squared.append(fits.chi_squared.amin(1))
            z.append(fits.z.gather(1, fits.log_p.argmax(1, keepdim=True))[:, 0])
        freedom = (everything.seen.sum(1) - 1).clamp(min=1).numpy()
        chance = fdtrc(freedom, DEGREES_OF_FREEDOM, torch.cat(chi_squared).numpy() / freedom)
        return chance < _POOR_FIT, torch.cat(z).numpy()

    def predict(self, features: Features, pdf: Mixture, options: Options) -> Columns:
        rows = self.distance(features) > self.doubt
        if options.coverage:  # what lies outside it has the flag already
            rows &= ~options.coverage.outside(features)
        if rows.any():
            (is_poor, z), own = self.best_fits(features[rows]), pdf[rows]
            near = own.cdf(z + _NEAR * (1 + z)) - own.cdf(z - _NEAR * (1 + z))
            rows[rows] = is_poor | (near < _MISSED)
        return {"flags": flag_where(rows, Flag.OUTSIDE_COVERAGE)}

    def shifted(self, shift: Shift) -> Self:
        return replace(self, populations=self.populations.shifted(shift))

    def describe(self, options: Options) -> Description:
        floors = zip(self.populations.filters, Bands(*self.bands).floor, strict=True)
        large = [f"{band.name} ({floor:.0%})" for band, floor in floors if floor > _LARGE_FLOOR]
        concern = (
            f"The fluxes in {', '.join(large)} scatter far more than their errors say, and so "
            "count for little. Check the column, its aperture and its filter."
        )
        return Description(concerns=[concern] if large else [])


def _distance(shapes: Tensor, flux: Tensor, weight: Tensor) -> list[Tensor]:
    weighted, freedom = weight * flux, (weight.sign().sum(0) - 1).clamp_(min=1)
    explained = (shapes @ weighted).mul_((shapes**2 @ weight).rsqrt_()).amax(0) ** 2
    return [((weighted * flux).sum(0) - explained) / freedom]
