"""From a bin's stacked p(z) to its n(z), with all that is uncertain about it.

Each uncertainty is kept as its response to independent unit Gaussians. The bins share those, which
gives their covariance and their joint realisations.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from photoz_torch.estimators import Estimator
from photoz_torch.evaluation.weights import density_ratios
from photoz_torch.photometry import Features
from photoz_torch.photometry.coverage import Coverage
from photoz_torch.tomography.bias import Bias, basis, residual_scale
from photoz_torch.tomography.held_out import Estimates, HeldOut
from photoz_torch.tomography.tally import Binned, cell_numbers

_UNLIKE_BY_CHANCE = 0.01
_LARGEST_RESIDUAL = 12.0  # in widths of p(z), so that one wrong spectrum cannot decide a bin
_OF_VARIANCE = 0.1  # a variance is measured far more noisily than it is usually wrong


class Change(NamedTuple):
    """To a bin's mean and variance: (2,), the best one, and (2, sources), its errors."""

    best: np.ndarray
    errors: np.ndarray


@dataclass(frozen=True)
class Corrector:
    """What the spectra say of a model, at a sample of the catalogue.

    Attributes:
        binned: The catalogue.
        estimates: For the sample: the model's own, and then those of each fold's.
        basis: The functions of `Bias`, at the sample.
        of_mean, of_variance: The bias of a row's mean, and that of its variance.
        ratio: The catalogue's density over the spectra's, at each spectrum.
        unlike: Which of the sample no spectrum resembles.
    """

    binned: Binned
    estimates: list[Estimates]
    basis: np.ndarray
    of_mean: Bias
    of_variance: Bias
    ratio: np.ndarray
    unlike: np.ndarray

    @classmethod
    def of(cls, model: Estimator, binned: Binned, own: Estimates, spectra: HeldOut) -> Self:
        sample, count = binned.features, len(spectra.z)
        estimates = [own]
        for fold in (Estimates.of(copy, sample) for copy in spectra.models):
            estimates.append(Estimates(*np.where(np.isfinite(fold).all(0), fold, own)))

        weights = spectra.weight, binned.weight * binned.stands_for
        ratios = density_ratios(spectra.features, sample, weights)
        both = Estimates(*np.concatenate([spectra.estimates, own], axis=1))
        features = Features.concatenate([spectra.features, sample])
        functions = basis(features, both, np.concatenate(ratios))
        residuals = (spectra.z - spectra.estimates.mean) / spectra.estimates.std
        limit = _LARGEST_RESIDUAL * residual_scale(residuals, spectra.weight)
        residuals = residuals.clip(-limit, limit)
        of_mean = Bias.fit(functions[:count], residuals, spectra.weight)
        of_variance = Bias.fit(functions[:count], residuals**2 - 1, spectra.weight, _OF_VARIANCE)
        unlike = Coverage.fit(spectra.features, _UNLIKE_BY_CHANCE, model.random_state).outside(
            sample
        )
        return cls(binned, estimates, functions[count:], of_mean, of_variance, ratios[0], unlike)

    def rows(self, number: int, model: int = 0) -> np.ndarray:
        """Which of the sample a model puts in a bin."""
        return cell_numbers(self.binned.edges, self.estimates[model].z_phot) == number + 1

    def shares(self, rows: np.ndarray) -> np.ndarray:
        weight = (self.binned.weight * self.binned.stands_for)[rows]
        return weight / weight.sum()

    def shifts(self, rows: np.ndarray) -> np.ndarray:
        """(rows, functions): how far each function of `of_mean` moves each row."""
        return self.basis[rows] * (self.of_mean.scale * self.estimates[0].std[rows])[:, None]

    def change(self, number: int, mean: float) -> Change:
        """For the bin of this number, whose stack has this mean. `of_mean`'s errors come first."""
        rows = self.rows(number)
        parts = self._by_spectra(rows, mean), self._by_folds(number, mean)
        errors = [part.errors for part in parts] + [self._by_chance(number, rows, mean)]
        return Change(parts[0].best + parts[1].best, np.hstack(errors))

    def _by_spectra(self, rows: np.ndarray, mean: float) -> Change:
        own, shares = self.estimates[0].take(rows), self.shares(rows)
        by_shifts = np.array([shares, 2 * shares * (own.mean - mean)]) @ self.shifts(rows)
        by_widths = np.array([0 * shares, self.of_variance.scale * shares * own.std**2])
        by_widths = by_widths @ self.basis[rows]
        best = by_shifts @ self.of_mean.coefficients + by_widths @ self.of_variance.coefficients
        errors = by_shifts @ self.of_mean.errors, by_widths @ self.of_variance.errors
        return Change(best, np.hstack(errors))

    def _by_folds(self, number: int, mean: float) -> Change:
        """The spectra checked the folds' models. This takes the result from theirs to the model's.

        Each model is compared with the mean of all, in its own bin, since a bin selects on the
        noise of the model that made it.
        """
        if len(self.estimates) == 1:
            return Change(np.zeros(2), np.zeros((2, 0)))
        terms = np.array([[x.mean, (x.mean - mean) ** 2 + x.std**2] for x in self.estimates])
        excess = np.zeros((len(terms), 2))
        for model, own in enumerate(terms - terms.mean(0)):
            rows = self.rows(number, model)
            excess[model] = own[:, rows] @ self.shares(rows)
        folds = excess[1:]
        errors = (folds - folds.mean(0)).T / np.sqrt(len(folds) * (len(folds) - 1))
        return Change(folds.mean(0) - excess[0], errors)

    def _by_chance(self, number: int, rows: np.ndarray, mean: float) -> np.ndarray:
        """The bin's own objects scatter about their p(z). No other bin shares that."""
        own = self.estimates[0].take(rows)
        squared_shares = self.shares(rows) ** 2 / self.binned.stands_for[rows]
        variances = (self.of_mean.scale * own.std) ** 2
        of_squares = (
            4 * (own.mean - mean) ** 2 * variances + (self.of_variance.scale * own.std**2) ** 2
        )
        errors = np.zeros((2, len(self.binned.edges) - 1, 2))
        errors[:, number] = np.diag(
            np.sqrt([squared_shares @ variances, squared_shares @ of_squares])
        )
        return errors.reshape(2, -1)
