"""The empirical colour-redshift relation of Weinstein et al. (2004)."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from photoz_torch.errors import PhotozError, check_count, check_number
from photoz_torch.estimators.base import Columns, Regressor
from photoz_torch.estimators.inputs import standard_scaling
from photoz_torch.features import Features, combine
from photoz_torch.flags import Flag, flag_where
from photoz_torch.mixture import SECOND_PEAK, Mixture
from photoz_torch.photometry import Photometry

MAX_BINS = 2000


class Solutions(NamedTuple):
    """Runs of bins more probable than a flat p(z), most probable first: each (N, count), NaN where there are fewer."""

    z: np.ndarray
    low: np.ndarray
    high: np.ndarray
    probability: np.ndarray


class ColorRedshiftRelation(Regressor):
    """In each redshift bin, a Gaussian around the median colours, widened by the object's own errors.

    Bins are `bin_width` wide (by default 0.05, or a fiftieth of a short range), and merge until each has
    `min_count` objects. The prior is flat in redshift. `z_phot` is the bin of maximum likelihood.
    """

    kind = "czr"
    default_features = "colors"
    uses_errors = True
    chunk_rows = 1 << 13

    def __init__(
        self,
        bin_width: float | None = None,
        *,
        min_count: int = 25,
        photometry: Photometry | None = None,
        outside_fraction: float = 0.01,
        random_state: int = 0,
    ) -> None:
        self.bin_width = bin_width
        self.min_count = min_count
        self.photometry = photometry
        self.outside_fraction = outside_fraction
        self.random_state = random_state

    def _edges(self, z: np.ndarray, least: int) -> np.ndarray:
        width = min(0.05, max(np.ptp(z), 0.01) / 50) if self.bin_width is None else self.bin_width
        check_number("bin_width", width, max(np.ptp(z) / MAX_BINS, 1e-6))
        steps = np.floor(z / width).astype(int)
        counts = np.bincount(steps - steps.min())
        cuts, held = [0], 0
        for step, count in enumerate(counts, 1):
            held += count
            if held >= least:
                cuts, held = [*cuts, step], 0
        if len(cuts) < 2:
            raise PhotozError(f"the colour-redshift relation needs at least {least} training rows; got {len(z)}")
        cuts[-1] = len(counts)
        return (np.array(cuts) + steps.min()) * width

    def _fit(self, features: Features, z: np.ndarray, weight: np.ndarray) -> None:
        check_count("min_count", self.min_count, 2)
        x = features.values
        self.edges_ = self._edges(z, max(self.min_count, 2 * x.shape[1]))  # fewer rows give a singular covariance
        bins = np.digitize(z, self.edges_[1:-1])
        members = [bins == index for index in range(len(self.edges_) - 1)]
        floor = np.diag(1e-6 * standard_scaling(x)[1] ** 2)
        self.z_ = np.array([_median(z[rows], weight[rows]) for rows in members])
        self.colors_ = np.array([_median(x[rows], weight[rows]) for rows in members])
        if any(weight[rows].max() > 0.999 * weight[rows].sum() for rows in members):
            raise PhotozError("one object has nearly all the weight of its redshift bin; use less extreme weights")
        self.covariances_ = np.array([np.cov(x[rows].T, aweights=weight[rows]) + floor for rows in members])

    def _log_likelihood(self, features: Features) -> np.ndarray:
        """(N, bins), up to a constant."""
        size = self.colors_.shape[1]
        # How each magnitude enters each colour: two colours that share a band have minus its variance in common.
        mixing = combine(np.eye(features.inputs.shape[1]), features.recipe.terms())[: features.errors.shape[1]]
        result = np.zeros((len(features), len(self.z_)))
        step = max(1, 200_000 // self.covariances_.size)
        for start in range(0, len(features), step):
            rows = slice(start, start + step)
            own = np.einsum("nm,ma,mb->abn", np.nan_to_num(features.errors[rows]) ** 2, mixing, mixing)
            covariance = np.add(own[..., None], self.covariances_.transpose(1, 2, 0)[:, :, None], order="C")
            miss = np.subtract(features.values[rows].T[..., None], self.colors_.T[:, None], order="C")
            # Gaussian elimination on all objects and bins at once: far faster than a solver call for each.
            for j in range(size):
                pivot = covariance[j, j]
                result[rows] -= (miss[j] ** 2 / pivot + np.log(pivot)) / 2
                factor = covariance[j + 1 :, j] / pivot
                miss[j + 1 :] -= factor * miss[j]
                covariance[j + 1 :, j + 1 :] -= factor[:, None] * covariance[j, j + 1 :]
        return result

    def _estimate(self, features: Features) -> tuple[Mixture, Columns]:
        log_likelihood, widths = self._log_likelihood(features), np.diff(self.edges_)
        p = softmax(log_likelihood + np.log(widths), axis=1)
        found = self._solutions(p, 3)
        columns = {"z_phot": self.z_[log_likelihood.argmax(1)]}
        for rank in range(3):
            names = (name.format(rank + 1) for name in ("z_peak{}", "z_peak{}_low", "z_peak{}_high", "p_peak{}"))
            columns |= {name: values[:, rank] for name, values in zip(names, found, strict=True)}
        columns["flags"] = flag_where(found.probability[:, 1] >= SECOND_PEAK, Flag.SEVERAL_PEAKS)
        return Mixture(p, np.broadcast_to(self.z_, p.shape), np.broadcast_to(widths / 2, p.shape), self.lower_), columns

    def _summarize(self, pdf: Mixture) -> Columns:
        return {"z_err": pdf.std(), "flags": np.zeros(len(pdf), np.int16)}  # the solutions already count the peaks

    def _solutions(self, p: np.ndarray, count: int) -> Solutions:
        density = p / np.diff(self.edges_)
        above = density >= (1 - 1e-9) / np.ptp(self.edges_)  # a flat p(z) is one solution, not none
        run = np.cumsum(above & ~np.pad(above, ((0, 0), (1, 0)))[:, :-1], axis=1) * above  # from 1; 0 between runs
        slots = p.shape[1] + count + 1
        totals = np.bincount((run + slots * np.arange(len(p))[:, None]).ravel(), (p * above).ravel(), slots * len(p))
        totals = totals.reshape(len(p), slots)
        ranked = np.argsort(-totals, axis=1, kind="stable")[:, :count]
        probability = np.take_along_axis(totals, ranked, 1).astype(float)
        inside = run[:, None] == ranked[..., None]
        places = (
            self.z_[(density[:, None] * inside).argmax(2)],
            self.edges_[inside.argmax(2)],
            self.edges_[p.shape[1] - inside[..., ::-1].argmax(2)],
        )
        peak, low, high = (np.where(probability > 0, z, np.nan) for z in places)
        return Solutions(peak, low, high, probability)

    def predict_solutions(self, X: Any, count: int = 3) -> Solutions:
        """Each object's `count` most probable solutions."""
        check_count("count", count)
        found = self._on_usable(X, lambda rows: np.stack(self._solutions(self._estimate(rows)[0].weights, count), 1))
        return Solutions(*found.swapaxes(0, 1))


def _median(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Weighted; with equal weights, the usual median."""
    return np.mean([np.quantile(values, 0.5 + e, 0, weights=weight, method="inverted_cdf") for e in (-1e-9, 1e-9)], 0)
