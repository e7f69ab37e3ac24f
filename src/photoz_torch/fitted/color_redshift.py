"""The colour-redshift relation of Weinstein et al. (2004), once it is fitted."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from photoz_torch.fitted.parts import Density, Options
from photoz_torch.outputs import Column, Columns, Flag, flag_where, peak_columns
from photoz_torch.pdf import SECOND_PEAK, Mixture
from photoz_torch.photometry import Features
from photoz_torch.photometry.features import combine
from photoz_torch.photometry.measurements import LARGEST_MAG_ERROR

_RANKS = (1, 2, 3)


class Solutions(NamedTuple):
    """Runs of bins that are more probable than a flat p(z), the most probable first.

    Each array is (N, count). Where a row has fewer solutions, the probability is 0 and the rest
    NaN.
    """

    z: np.ndarray
    low: np.ndarray
    high: np.ndarray
    probability: np.ndarray


def _solution_columns(rank: int) -> tuple[Column, ...]:
    """In the order of `Solutions`."""
    z, probability = peak_columns(rank)
    low = Column(f"{z.name}_low", f"low end of peak {rank}")
    high = Column(f"{z.name}_high", f"high end of peak {rank}")
    return z, low, high, probability


SOLUTION_COLUMNS = tuple(column for rank in _RANKS for column in _solution_columns(rank))


@dataclass(frozen=True)
class ColorRelation(Density):
    """A Gaussian in colour for each bin of redshift.

    Attributes:
        edges: (bins + 1,), in redshift.
        z, colors: (bins,) and (bins, features): each bin's medians.
        covariances: (bins, features, features).
    """

    edges: np.ndarray
    z: np.ndarray
    colors: np.ndarray
    covariances: np.ndarray

    @property
    def columns(self) -> tuple[Column, ...]:
        return SOLUTION_COLUMNS

    def _log_likelihood(self, features: Features) -> np.ndarray:
        """(N, bins), up to a constant."""
        size = self.colors.shape[1]
        mag_variances = (
            np.where(features.mag_errors < LARGEST_MAG_ERROR, features.mag_errors, 0) ** 2
        )
        # How each magnitude enters each colour. Colours that share a band are anticorrelated.
        each_input = np.eye(features.inputs.shape[1])
        mixing = combine(each_input, features.feature_set.terms)[: mag_variances.shape[1]]
        result = np.zeros((len(features), len(self.z)))
        step = max(1, 200_000 // self.covariances.size)
        for start in range(0, len(features), step):
            rows = slice(start, start + step)
            own = np.einsum("nm,ma,mb->abn", mag_variances[rows], mixing, mixing)
            covariance = np.add(
                own[..., None], self.covariances.transpose(1, 2, 0)[:, :, None], order="C"
            )
            miss = np.subtract(
                features.values[rows].T[..., None], self.colors.T[:, None], order="C"
            )
            # Gaussian elimination on all objects and bins at once, far faster than a solver each.
            for j in range(size):
                pivot = covariance[j, j]
                result[rows] -= (miss[j] ** 2 / pivot + np.log(pivot)) / 2
                factor = covariance[j + 1 :, j] / pivot
                miss[j + 1 :] -= factor * miss[j]
                covariance[j + 1 :, j + 1 :] -= factor[:, None] * covariance[j, j + 1 :]
        return result

    def estimate(self, features: Features, options: Options) -> tuple[Mixture, Columns]:
        log_likelihood, widths = self._log_likelihood(features), np.diff(self.edges)
        p = softmax(log_likelihood + np.log(widths), axis=1)
        found = self.solutions(p, len(_RANKS))
        columns = {"z_phot": self.z[log_likelihood.argmax(1)]}
        for rank in _RANKS:
            for column, values in zip(_solution_columns(rank), found, strict=True):
                columns[column.name] = values[:, rank - 1]
        columns["flags"] = flag_where(found.probability[:, 1] >= SECOND_PEAK, Flag.SEVERAL_PEAKS)
        means, sigmas = np.broadcast_to(self.z, p.shape), np.broadcast_to(widths / 2, p.shape)
        return Mixture(p, means, sigmas, self.redshifts.lower), columns

    def summarize(self, pdf: Mixture) -> Columns:
        # The solutions have already counted the peaks.
        return {"z_err": pdf.std(), "flags": np.zeros(len(pdf), np.int16)}

    def solutions(self, p: np.ndarray, count: int) -> Solutions:
        """From the probability of each bin, (N, bins)."""
        density = p / np.diff(self.edges)
        flat = (1 - 1e-9) / np.ptp(self.edges)  # so that a flat p(z) is one solution, not none
        above = density >= flat
        starts = above & ~np.pad(above, ((0, 0), (1, 0)))[:, :-1]
        run = np.cumsum(starts, axis=1) * above  # numbered from 1, with 0 between runs
        slots = p.shape[1] + count + 1
        run_of_all_rows = run + slots * np.arange(len(p))[:, None]
        totals = np.bincount(run_of_all_rows.ravel(), (p * above).ravel(), slots * len(p))
        totals = totals.reshape(len(p), slots)
        ranked = np.argsort(-totals, axis=1, kind="stable")[:, :count]
        probability = np.take_along_axis(totals, ranked, 1).astype(float)
        inside = run[:, None] == ranked[..., None]
        places = (
            self.z[(density[:, None] * inside).argmax(2)],
            self.edges[inside.argmax(2)],
            self.edges[p.shape[1] - inside[..., ::-1].argmax(2)],
        )
        peak, low, high = (np.where(probability > 0, z, np.nan) for z in places)
        return Solutions(peak, low, high, probability)
