"""From a bin's stacked p(z) to its n(z), with all that is uncertain about it.

Each uncertainty is kept as its response to independent unit Gaussians. The bins share those, which
gives their covariance and their joint realisations.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from photoz_torch.estimators import Estimator
from photoz_torch.evaluation.weights import LARGEST_WEIGHT, density_ratios
from photoz_torch.fitting.inputs import effective_rows
from photoz_torch.photometry import Features
from photoz_torch.photometry.coverage import Coverage
from photoz_torch.tomography.bias import Bias, basis, residual_scale
from photoz_torch.tomography.held_out import Estimates, HeldOut
from photoz_torch.tomography.run_files import LEAST_SPECTRA
from photoz_torch.tomography.tally import Binned, cell_numbers

_UNLIKE_BY_CHANCE = 0.01
MOST_UNLIKE = 0.5  # of a bin. With more, its mean rests on objects that nothing has measured
_LARGEST_RESIDUAL = 12.0  # in widths of p(z). Outliers beyond it are no smooth bias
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
        spectra: The spectra.
        estimates: For the sample: the model's own, and then those of each fold's.
        basis: The functions of `Bias`, at the sample.
        of_mean, of_variance: The bias of a row's mean, and that of its variance.
        excess: How far each spectrum lies beyond the largest residual that those take.
        ratio: The catalogue's density over the spectra's, at each spectrum.
        unlike: Which of the sample no spectrum resembles.
    """

    binned: Binned
    spectra: HeldOut
    estimates: list[Estimates]
    basis: np.ndarray
    of_mean: Bias
    of_variance: Bias
    excess: np.ndarray
    ratio: np.ndarray
    unlike: np.ndarray

    @classmethod
    def of(cls, model: Estimator, binned: Binned, own: Estimates, spectra: HeldOut) -> Self:
        sample, count = binned.features, len(spectra.z)
        estimates = [own]
        for fold in (Estimates.of(copy, sample) for copy in spectra.models):
            estimates.append(Estimates(*np.where(np.isfinite(np.stack(fold)).all(0), fold, own)))

        weights = spectra.weight, binned.weight * binned.stands_for
        ratios = density_ratios(spectra.features, sample, weights)
        both = Estimates(*np.concatenate([spectra.estimates, own], axis=1))
        features = Features.concatenate([spectra.features, sample])
        functions = basis(features, both, np.concatenate(ratios))
        residuals = (spectra.z - spectra.estimates.mean) / spectra.estimates.std
        limit = _LARGEST_RESIDUAL * residual_scale(residuals, spectra.weight)
        usual = residuals.clip(-limit, limit)
        region = Coverage.fit(spectra.features, _UNLIKE_BY_CHANCE, model.random_state)
        return cls(
            binned=binned,
            spectra=spectra,
            estimates=estimates,
            basis=functions[count:],
            of_mean=Bias.fit(functions[:count], usual, spectra.weight),
            of_variance=Bias.fit(functions[:count], usual**2 - 1, spectra.weight, _OF_VARIANCE),
            excess=(residuals - usual) * spectra.estimates.std,
            ratio=ratios[0],
            unlike=region.outside(sample),
        )

    def rows(self, number: int, model: int = 0) -> np.ndarray:
        """Which of the sample a model puts in a bin."""
        return cell_numbers(self.binned.edges, self.estimates[model].z_phot) == number + 1

    def spectra_shares(self, number: int) -> np.ndarray:
        """Weights that make a bin's own spectra resemble it. They add up to 1, if it has any."""
        rows = cell_numbers(self.binned.edges, self.spectra.estimates.z_phot) == number + 1
        weight = rows * self.spectra.weight * self.ratio.clip(1e-9, LARGEST_WEIGHT)
        return weight / max(weight.sum(), 1e-300)

    def effective_spectra(self, number: int) -> float:
        shares = self.spectra_shares(number)
        return effective_rows(shares) if shares.any() else 0.0

    def unlike_share(self, number: int) -> float:
        """The share of a bin that no spectrum resembles."""
        rows = self.rows(number)
        return float(self.shares(rows) @ self.unlike[rows])

    def supports(self, number: int) -> bool:
        """Whether the spectra can correct a bin, and say how wrong it may be."""
        return self.unlike_share(number) <= MOST_UNLIKE

    def outlier_shares(self, number: int) -> np.ndarray:
        """The share of a bin to put at each spectrum that p(z) excludes.

        One such spectrum may be wrong, and counts only in the errors. Many count in full.
        """
        shares = self.spectra_shares(number) * (self.excess != 0)
        return shares * (1 - 1 / effective_rows(shares)) if shares.any() else shares

    def shares(self, rows: np.ndarray) -> np.ndarray:
        weight = (self.binned.weight * self.binned.stands_for)[rows]
        return weight / weight.sum()

    def shifts(self, rows: np.ndarray) -> np.ndarray:
        """(rows, functions): how far each function of `of_mean` moves each row."""
        return self.basis[rows] * (self.of_mean.scale * self.estimates[0].std[rows])[:, None]

    def change(self, number: int, mean: float, variance: float) -> Change:
        """For the bin of this number, with its stack's moments. `of_mean`'s errors come first."""
        rows = self.rows(number)
        parts = self._by_spectra(rows, mean), self._by_folds(number, mean)
        by_outliers = self._by_outliers(number, mean, variance)
        own = np.zeros((2, len(self.binned.edges) - 1, 4))  # sources that no other bin shares
        own[:, number] = np.hstack([self._by_chance(rows, mean), by_outliers.errors])
        errors = [part.errors for part in parts] + [own.reshape(2, -1)]
        return Change(parts[0].best + parts[1].best + by_outliers.best, np.hstack(errors))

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

    def _by_chance(self, rows: np.ndarray, mean: float) -> np.ndarray:
        """The bin's own objects scatter about their p(z)."""
        own = self.estimates[0].take(rows)
        squared_shares = self.shares(rows) ** 2 / self.binned.stands_for[rows]
        variances = (self.of_mean.scale * own.std) ** 2
        of_squares = 4 * (own.mean - mean) ** 2 * variances
        of_squares += (self.of_variance.scale * own.std**2) ** 2
        return np.diag(np.sqrt([squared_shares @ variances, squared_shares @ of_squares]))

    def _by_outliers(self, number: int, mean: float, variance: float) -> Change:
        """Those among the spectra; and n spectra cannot rule out that one in n lies anywhere."""
        offsets = self.spectra.z - mean
        seen = np.array([self.excess, offsets**2 - (offsets - self.excess) ** 2])
        anywhere = np.linspace(0, self.spectra.z.max(), 100) - mean
        unseen = np.array([anywhere, anywhere**2 - variance]) / np.sqrt(len(anywhere))
        unseen /= self.effective_spectra(number) + LEAST_SPECTRA
        effects = np.hstack([seen * self.spectra_shares(number), unseen])
        errors = np.linalg.cholesky(effects @ effects.T + 1e-15 * np.eye(2))
        return Change(seen @ self.outlier_shares(number), errors)
