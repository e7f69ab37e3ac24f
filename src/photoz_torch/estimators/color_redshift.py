"""The empirical colour-redshift relation of Weinstein et al. (2004)."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from photoz_torch.errors import PhotozError, check_count, check_number
from photoz_torch.estimators.base import Columns, Regressor
from photoz_torch.outputs import Column, Flag, flag_where, peak_columns
from photoz_torch.pdf import SECOND_PEAK, Mixture
from photoz_torch.photometry import Features, Photometry
from photoz_torch.photometry.features import combine
from photoz_torch.photometry.scaling import standard_scaling

MAX_BINS = 2000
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


class ColorRedshiftRelation(Regressor):
    """The colour-redshift relation of Weinstein et al. (2004), for quasars.

    In each redshift bin, colours follow a Gaussian around their median, widened by the object's
    own errors. The prior is flat in redshift, and `z_phot` is the likeliest bin. A row needs
    every band.

    Args:
        bin_width: In redshift. By default 0.05, or a fiftieth of a short range.
        min_count: Bins merge until each has this many objects.
        photometry: How the training table is written. By default it has the magnitudes u, g, r, i
            and z, and perhaps err_u to err_z.
        outside_fraction: The share of objects like the training set that are flagged as outside
            it. With 0, only the range of each colour is checked.
        random_state: The seed of all randomness in `fit`.

    Attributes:
        edges_: (bins + 1,), in redshift.
        colors_: (bins, features), each bin's medians.
        covariances_: (bins, features, features).

    Example:
        >>> from photoz_torch.datasets import load_dataset
        >>> table = load_dataset("sample").table[::10]
        >>> model = ColorRedshiftRelation().fit(table, table["redshift"])
        >>> model.predict(table[:3]).shape
        (3,)
    """

    kind = "czr"
    columns = (*_solution_columns(1), *_solution_columns(2), *_solution_columns(3))
    headline = ("var_dz", "var_abs_dz", "within_0.1", "within_0.3", "outliers")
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

    def check_settings(self) -> None:
        super().check_settings()
        check_count("min_count", self.min_count, 2)
        if self.bin_width is not None:
            check_number("bin_width", self.bin_width, 1e-6)

    def _edges(self, z: np.ndarray, least: int) -> np.ndarray:
        width = min(0.05, max(np.ptp(z), 0.01) / 50) if self.bin_width is None else self.bin_width
        check_number("bin_width", width, max(np.ptp(z) / MAX_BINS, 1e-6))
        steps = np.floor(z / width).astype(int)
        counts = np.bincount(steps - steps.min())
        cuts, held = [0], 0
        for step, count in enumerate(counts.tolist(), 1):
            held += count
            if held >= least:
                cuts, held = [*cuts, step], 0
        if len(cuts) < 2:
            raise PhotozError(
                f"the colour-redshift relation needs at least {least} training rows; got {len(z)}"
            )
        cuts[-1] = len(counts)
        return (np.array(cuts) + steps.min()) * width

    def _fit(self, features: Features, z: np.ndarray, weight: np.ndarray) -> None:
        x = features.values
        least = max(self.min_count, 2 * x.shape[1])  # fewer rows give a singular covariance
        self.edges_ = self._edges(z, least)
        bins = np.digitize(z, self.edges_[1:-1])
        members = [bins == index for index in range(len(self.edges_) - 1)]
        floor = np.diag(1e-6 * standard_scaling(x)[1] ** 2)
        self.z_ = np.array([_median(z[rows], weight[rows]) for rows in members])
        self.colors_ = np.array([_median(x[rows], weight[rows]) for rows in members])
        if any(weight[rows].max() > 0.999 * weight[rows].sum() for rows in members):
            raise PhotozError(
                "one object has nearly all the weight of its redshift bin; use less extreme weights"
            )
        self.covariances_ = np.array(
            [np.cov(x[rows].T, aweights=weight[rows]) + floor for rows in members]
        )

    def _log_likelihood(self, features: Features) -> np.ndarray:
        """(N, bins), up to a constant."""
        size = self.colors_.shape[1]
        mag_variances = np.where(self._gaps(features)[1], 0, features.mag_errors) ** 2
        # How each magnitude enters each colour. Colours that share a band are anticorrelated.
        each_input = np.eye(features.inputs.shape[1])
        mixing = combine(each_input, features.feature_set.terms)[: mag_variances.shape[1]]
        result = np.zeros((len(features), len(self.z_)))
        step = max(1, 200_000 // self.covariances_.size)
        for start in range(0, len(features), step):
            rows = slice(start, start + step)
            own = np.einsum("nm,ma,mb->abn", mag_variances[rows], mixing, mixing)
            covariance = np.add(
                own[..., None], self.covariances_.transpose(1, 2, 0)[:, :, None], order="C"
            )
            miss = np.subtract(
                features.values[rows].T[..., None], self.colors_.T[:, None], order="C"
            )
            # Gaussian elimination on all objects and bins at once, far faster than a solver each.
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
        found = self._solutions(p, len(_RANKS))
        columns = {"z_phot": self.z_[log_likelihood.argmax(1)]}
        for rank in _RANKS:
            for column, values in zip(_solution_columns(rank), found, strict=True):
                columns[column.name] = values[:, rank - 1]
        columns["flags"] = flag_where(found.probability[:, 1] >= SECOND_PEAK, Flag.SEVERAL_PEAKS)
        means, sigmas = np.broadcast_to(self.z_, p.shape), np.broadcast_to(widths / 2, p.shape)
        return Mixture(p, means, sigmas, self.lower_), columns

    def _summarize(self, pdf: Mixture) -> Columns:
        # The solutions have already counted the peaks.
        return {"z_err": pdf.std(), "flags": np.zeros(len(pdf), np.int16)}

    def _solutions(self, p: np.ndarray, count: int) -> Solutions:
        density = p / np.diff(self.edges_)
        flat = (1 - 1e-9) / np.ptp(self.edges_)  # so that a flat p(z) is one solution, not none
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
            self.z_[(density[:, None] * inside).argmax(2)],
            self.edges_[inside.argmax(2)],
            self.edges_[p.shape[1] - inside[..., ::-1].argmax(2)],
        )
        peak, low, high = (np.where(probability > 0, z, np.nan) for z in places)
        return Solutions(peak, low, high, probability)

    def predict_solutions(self, X: Any, count: int = 3) -> Solutions:
        """Each object's `count` most probable solutions."""
        check_count("count", count)

        def stacked(features: Features) -> np.ndarray:
            return np.stack(self._solutions(self._estimate(features)[0].weights, count), 1)

        found = self._on_usable(X, stacked)
        return Solutions(*found.swapaxes(0, 1))


def _median(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Weighted; with equal weights, the usual median."""
    just_below_and_above = [0.5 - 1e-9, 0.5 + 1e-9]
    middle = np.quantile(values, just_below_and_above, 0, weights=weight, method="inverted_cdf")
    return middle.mean(0)
