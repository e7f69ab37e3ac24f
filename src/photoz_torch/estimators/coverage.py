"""Which objects are unlike the training set."""

import warnings
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from photoz_torch.blocks import map_blocks
from photoz_torch.estimators.inputs import robust_scaling
from photoz_torch.features import Features

_COMPONENTS = 24
_FIT_ROWS, _THRESHOLD_ROWS = 3000, 30_000


@dataclass(frozen=True)
class Coverage:
    """A Gaussian mixture over colours and magnitude, cut at a low percentile of rows that it was not fitted to.

    Rows with gaps are judged by the range of each value alone.
    """

    low: np.ndarray  # (D,)
    high: np.ndarray
    largest_errors: np.ndarray  # (M,): far larger ones are another depth of survey, or not errors at all
    centre: np.ndarray
    whiten: np.ndarray  # (K, D, D + 1): takes [x - centre, 1] to each component's unit coordinates
    log_height: np.ndarray  # (K,); empty if there is no mixture
    threshold: float

    @classmethod
    def fit(cls, features: Features, fraction: float, seed: int) -> Self:
        features = features[np.random.default_rng(seed).permutation(len(features))[: _FIT_ROWS + _THRESHOLD_ROWS]]
        x, errors = features.locus, np.nan_to_num(features.errors)
        largest = np.where(errors.any(0), 1.5 * np.quantile(errors, 0.999, axis=0), np.inf)
        centre, scale = robust_scaling(x)
        low, high = np.nanquantile(np.where(np.isnan(x).all(0), 0, x), [2e-4, 1 - 2e-4], axis=0)
        x, size = x[np.isfinite(x).all(1)], x.shape[1]
        rows = min(_FIT_ROWS, len(x) // 2)
        if not fraction or rows < 5 * size:
            return cls(low, high, largest, centre, np.empty((0, size, size + 1)), np.empty(0), 0.0)

        from sklearn.mixture import GaussianMixture  # late: prediction has no need of it

        count = int(np.clip(rows // (20 * size), 1, _COMPONENTS))
        mixture = GaussianMixture(count, reg_covar=1e-3, max_iter=12, init_params="random_from_data", random_state=seed)
        # Idle BLAS threads would go on spinning, and slow down the torch threads that follow.
        with warnings.catch_warnings(), threadpool_limits(1, "blas"):
            warnings.simplefilter("ignore")  # an outline needs no convergence
            mixture.fit((x[:rows] - centre) / scale)
        roots = mixture.precisions_cholesky_.transpose(0, 2, 1)
        whiten = np.concatenate([roots / scale, -roots @ mixture.means_[:, :, None]], axis=2)
        log_height = np.log(mixture.weights_) + np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(1)
        uncut = cls(low, high, largest, centre, whiten, log_height, 0.0)
        return replace(uncut, threshold=float(np.quantile(uncut._score(x[rows:]), fraction, method="lower")))

    def _score(self, x: np.ndarray) -> np.ndarray:
        """The log density of the likeliest component, up to a constant."""
        whiten, log_height = (torch.tensor(part, dtype=torch.float32) for part in (self.whiten, self.log_height))

        def score(block: Tensor) -> list[Tensor]:
            units = torch.addmm(whiten[..., -1].reshape(-1, 1), whiten[..., :-1].flatten(0, 1), block.T)
            distance = units.square_().view(len(whiten), -1, len(block)).sum(1)
            return [torch.add(log_height[:, None], distance, alpha=-0.5).amax(0)]

        return map_blocks(score, [(x - self.centre).astype(np.float32)], 2048)[0]

    def _beyond(self, x: np.ndarray, margin: np.ndarray | float) -> np.ndarray:
        return (x < self.low - margin) | (x > self.high + margin)

    def outside(self, features: Features) -> np.ndarray:
        x = features.locus
        outside = self._beyond(x, 0.02 * (self.high - self.low) + 1e-9).sum(1) > 0
        if features.recipe.error_columns:
            outside |= (features.errors > self.largest_errors).any(1)
        return outside | (self._score(x) < self.threshold) if len(self.log_height) else outside

    def foreign(self, features: Features) -> np.ndarray:
        """Rows so far out that they must be fluxes or the like: in magnitude, or in most colours at once."""
        if not features.recipe.bands:
            return features.foreign
        x = features.locus
        far = self._beyond(x, np.append(np.full(x.shape[1] - 1, 0.5), 5.0))
        return features.foreign | far[:, -1] | (far[:, :-1].sum(1) > max(2, (x.shape[1] - 1) / 2))
