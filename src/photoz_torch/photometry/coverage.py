"""Which objects are unlike the training set."""

import warnings
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy.special import softmax
from threadpoolctl import threadpool_limits
from torch import Tensor

from photoz_torch.photometry.features import Features, combine, content_key
from photoz_torch.photometry.measurements import LARGEST_MAG_ERROR, to_magnitude
from photoz_torch.photometry.scaling import column_quantiles, robust_scaling
from photoz_torch.tensors import map_blocks

_COMPONENTS = 24
ROWS_PER_COMPONENT = 20  # for each dimension
_FIT_ROWS, _THRESHOLD_ROWS = 3000, 30_000
_RANGE = [2e-4, 1 - 2e-4]  # quantiles, so that one wild training row does not stretch it
_MARGIN = 0.02  # of a range's width
_IMPOSSIBLE_SIGMAS = 10  # noise does not take a flux this far below 0

# This far beyond the training ranges, a model's answer has no meaning at all.
_REACH_IN_MAG, _REACH_IN_COLOR = 5.0, 0.5


@dataclass(frozen=True)
class Coverage:
    """Where the training set lies, in its D coordinates: the colours, then one magnitude.

    A Gaussian mixture marks the region, out to a low percentile of the density at rows that it was
    not fitted to. Rows with gaps are judged by the range of each value alone.

    Attributes:
        low, high: (D,), the range of each coordinate.
        extra_low, extra_high: (E,), that of each extra column.
        largest_errors: (M,), in magnitudes. Larger ones are another depth, or not errors at all.
        centre: (D,), the median.
        whiten: (K, D, D + 1). Takes [x - centre, 1] to each component's unit coordinates.
        log_height: (K,), each component's log density at its mean. Empty if there is no mixture.
        threshold: The log density at the region's edge.
    """

    low: np.ndarray
    high: np.ndarray
    extra_low: np.ndarray
    extra_high: np.ndarray
    largest_errors: np.ndarray
    centre: np.ndarray
    whiten: np.ndarray
    log_height: np.ndarray
    threshold: float

    @classmethod
    def fit(cls, features: Features, outside_fraction: float, seed: int) -> Self:
        order = np.random.default_rng(seed).permutation(len(features))
        features = features[order[: _FIT_ROWS + _THRESHOLD_ROWS]]
        x = features.colors_and_mag
        dimensions = x.shape[1]
        centre, scale = robust_scaling(x)
        low, high = column_quantiles(x, _RANGE)
        extra_low, extra_high = column_quantiles(features.measurements.extra, _RANGE)
        errors = np.nan_to_num(features.mag_errors).clip(max=LARGEST_MAG_ERROR)
        largest = np.where(errors.any(0), 1.5 * column_quantiles(errors, [0.999])[0], np.inf)
        no_mixture = np.empty((0, dimensions, dimensions + 1)), np.empty(0), 0.0
        ranges = cls(low, high, extra_low, extra_high, largest, centre, *no_mixture)

        x = x[np.isfinite(x).all(1)]
        rows = min(_FIT_ROWS, len(x) // 2)
        if not outside_fraction or rows < 5 * dimensions:
            return ranges
        whiten, log_height = _fit_mixture(x[:rows] - centre, scale, seed)
        coverage = replace(ranges, whiten=whiten, log_height=log_height)
        held_out = coverage.log_density(x[rows:])
        threshold = np.quantile(held_out, outside_fraction, method="lower")
        return replace(coverage, threshold=float(threshold))

    def shifted(self, offsets: np.ndarray) -> Self:
        """The same region, with `offsets` added to its coordinates."""
        low, high, centre = self.low + offsets, self.high + offsets, self.centre + offsets
        return replace(self, low=low, high=high, centre=centre)

    def extended_to(self, features: Features, outside_fraction: float, seed: int) -> Self:
        """This region and that of further training rows, if more lie outside than by chance."""
        outside = self.outside(features)
        if outside.mean() <= 3 * outside_fraction:
            return self
        return self.joined_with(self.fit(features[outside], outside_fraction, seed))

    def joined_with(self, new: Self) -> Self:
        """What lies in either region."""
        both = replace(
            self,
            low=np.minimum(self.low, new.low),
            high=np.maximum(self.high, new.high),
            extra_low=np.minimum(self.extra_low, new.extra_low),
            extra_high=np.maximum(self.extra_high, new.extra_high),
            largest_errors=np.maximum(
                self.largest_errors, np.nan_to_num(new.largest_errors, posinf=0)
            ),
        )
        if not len(self.log_height):
            return both
        whiten = new.whiten.copy()
        whiten[..., -1] += whiten[..., :-1] @ (self.centre - new.centre)
        log_height = new.log_height - new.threshold + self.threshold
        return replace(
            both,
            whiten=np.concatenate([self.whiten, whiten]),
            log_height=np.concatenate([self.log_height, log_height]),
        )

    def gaussians(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mixture's weights, means, and the matrices that take unit coordinates back."""
        from_unit = np.linalg.inv(self.whiten[..., :-1])
        means = self.centre - np.einsum("kab,kb->ka", from_unit, self.whiten[..., -1])
        return softmax(self.log_height + np.linalg.slogdet(from_unit)[1]), means, from_unit

    def draw(self, rows: int, rng: np.random.Generator) -> np.ndarray:
        """Made-up rows like the training set's, (rows, D); none if there is no mixture."""
        if not len(self.log_height):
            return np.empty((0, len(self.centre)))
        weights, means, from_unit = self.gaussians()
        chosen = rng.choice(len(weights), rows, p=weights)
        unit = rng.standard_normal((rows, len(self.centre)))
        return means[chosen] + np.einsum("nij,nj->ni", from_unit[chosen], unit)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """Of the likeliest component, up to a constant."""
        whiten = torch.tensor(self.whiten, dtype=torch.float32)
        log_height = torch.tensor(self.log_height, dtype=torch.float32)
        matrix = whiten.transpose(0, 1).flatten(0, 1)

        def on_block(block: Tensor) -> list[Tensor]:
            distance = (matrix @ block).square_().view(-1, len(whiten), block.shape[1]).sum(0)
            return [torch.add(log_height[:, None], distance, alpha=-0.5).amax(0)]

        centred = np.ones((x.shape[1] + 1, len(x)), np.float32)
        centred[:-1] = (x - self.centre).T
        return map_blocks(on_block, [torch.from_numpy(centred)], 4096)[0].numpy()

    def outside(self, features: Features) -> np.ndarray:
        """Which rows are unlike the training set."""
        return features.once(("outside", content_key(self)), lambda: self._outside(features))

    def _outside(self, features: Features) -> np.ndarray:
        x = features.colors_and_mag
        outside = _past_range(x, x, self.low, self.high)
        extra = features.measurements.extra
        outside |= _past_range(extra, extra, self.extra_low, self.extra_high)
        if np.isfinite(self.largest_errors).any():
            outside |= (features.mag_errors > self.largest_errors).any(1)
        measurements = features.measurements
        outside |= (measurements.flux < -_IMPOSSIBLE_SIGMAS * measurements.error).any(1)
        rows = np.flatnonzero(_is_below_limit(features).any(1))
        if len(rows):
            outside[rows] |= _past_range(*_bounds(features[rows]), self.low, self.high)
        if len(self.log_height):
            outside |= self.log_density(x) < self.threshold
        return outside

    def too_far_to_predict(self, features: Features) -> np.ndarray:
        """Which rows are too far from the training set to be given any redshift.

        One bad band is not enough: it spoils at most two colours.
        """
        return features.once(("reach", content_key(self)), lambda: self._too_far(features))

    def _too_far(self, features: Features) -> np.ndarray:
        if not features.photometry.bands:
            return np.zeros(len(features), bool)
        x = features.colors_and_mag
        excess = np.maximum(self.low - x, x - self.high)
        far_colors = (excess[:, :-1] > _REACH_IN_COLOR).sum(1)
        most_colors = far_colors > max(2, (x.shape[1] - 1) / 2)
        unreadable = features.measurements.invalid.sum(1) > 1
        # A flux that is lost in the noise can have any faint magnitude.
        slot, measurements = features.feature_set.reference_slot, features.measurements
        is_noise = measurements.flux[:, slot] < measurements.error[:, slot]
        far_in_mag = (excess[:, -1] > _REACH_IN_MAG) & ~(is_noise & (x[:, -1] > self.high[-1]))
        return far_in_mag | most_colors | unreadable


def _fit_mixture(x: np.ndarray, scale: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """`whiten` and `log_height` for centred rows."""
    from sklearn.mixture import GaussianMixture  # late: prediction has no need of it

    count = int(np.clip(len(x) // (ROWS_PER_COMPONENT * x.shape[1]), 1, _COMPONENTS))
    mixture = GaussianMixture(
        count, reg_covar=1e-3, max_iter=12, init_params="random_from_data", random_state=seed
    )
    # Idle BLAS threads would go on spinning, and slow down the torch threads that follow.
    with warnings.catch_warnings(), threadpool_limits(1, "blas"):
        warnings.simplefilter("ignore")  # the fit need not converge: it only marks the region
        mixture.fit(x / scale)
    roots = mixture.precisions_cholesky_.transpose(0, 2, 1)
    whiten = np.concatenate([roots / scale, -roots @ mixture.means_[:, :, None]], axis=2)
    log_height = np.log(mixture.weights_) + np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(1)
    return whiten, log_height


def _is_below_limit(features: Features) -> np.ndarray:
    """The bands that were observed but have no magnitude: undetected, or of no positive flux."""
    return np.isnan(features.mags) & ~features.measurements.unobserved


def _bounds(features: Features) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most that each coordinate can be, given the limits. NaN if unbounded."""
    below_limit = _is_below_limit(features)
    limits = to_magnitude(features.measurements.error, features.feature_set.softening)
    brightest = np.where(below_limit, limits, features.mags)
    terms = features.feature_set.coverage_terms
    at_limits = combine(brightest, terms)
    least, most = at_limits.copy(), at_limits
    for column, (first, second) in enumerate(terms.values()):
        most[below_limit[:, first], column] = np.nan
        if second is not None:
            least[below_limit[:, second], column] = np.nan
    return least, most


def _past_range(
    least: np.ndarray, most: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """Which rows have a value, known to lie from `least` to `most`, that is outside its range."""
    margin = _MARGIN * (high - low) + 1e-9
    return ((most < low - margin) | (least > high + margin)).any(1)
