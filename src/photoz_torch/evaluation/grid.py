"""The k/p grid of Ball et al. (2007), from one neighbour search."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from photoz_torch.errors import PhotozError, check_count, check_number
from photoz_torch.estimators import Estimator, NeighborsRegressor
from photoz_torch.estimators.neighbors import closeness
from photoz_torch.evaluation.splits import Fold
from photoz_torch.features import Features

_BLOCK_ROWS = 512


def variance_surface(model: NeighborsRegressor, X: Any, z: np.ndarray, powers: Sequence[float]) -> np.ndarray:
    """var(dz) on complete rows `X`, for every k up to the fitted model's and each power: (k, powers)."""
    features = model.features(X)
    sums = np.zeros((2, model.k, len(powers)))
    for start in range(0, len(z), 32 * _BLOCK_ROWS):
        bags = model.neighbors(features[start : start + 32 * _BLOCK_ROWS])
        for first in range(0, len(bags[0][0]), _BLOCK_ROWS):
            rows = slice(first, first + _BLOCK_ROWS)
            truth = z[start:][rows, None][: len(bags[0][0][rows])]
            parts = [
                (closeness(x[rows]), model.weight_[index[rows]], model.z_[index[rows]] - truth) for x, index in bags
            ]
            for column, power in enumerate(powers):
                dz = np.zeros((len(truth), model.k))
                for near, weight, miss in parts:
                    share = near**power * weight
                    dz += (share * miss).cumsum(1) / share.cumsum(1)
                sums[:, :, column] += dz.sum(0) / len(bags), np.square(dz).sum(0) / len(bags) ** 2
    return np.asarray(sums[1] / len(z) - (sums[0] / len(z)) ** 2)


@dataclass(frozen=True, kw_only=True)
class GridSearch:
    """Chooses k in 1..`k_max` and p among `powers`, by var(dz) on validation rows."""

    k_max: int = 50
    powers: Sequence[float] = tuple(range(1, 11))

    def __call__(
        self, model: Estimator, features: Features, z: np.ndarray, folds: Sequence[Fold], seed: int
    ) -> tuple[Estimator, Features, dict[str, Any]]:
        if not isinstance(model, NeighborsRegressor):
            raise PhotozError(f"the k/p grid needs model=knn; got {model.kind}")
        check_count("search.k_max", self.k_max)
        if np.ndim(self.powers) != 1 or not len(self.powers):
            raise PhotozError(f"search.powers must be a list of numbers; got {self.powers!r}")
        for power in self.powers:
            check_number("a power", power, 0, 100)
        surfaces = []
        for train, validation, weight in folds:
            widest = clone(model).set_params(k=self.k_max, outside_fraction=0).fit(features[train], z[train], weight)
            surfaces.append(variance_surface(widest, features[validation], z[validation], self.powers))
        surface = np.mean(surfaces, axis=0)
        row, column = np.unravel_index(surface.argmin(), surface.shape)
        best = {"k": int(row) + 1, "p": self.powers[column]}
        result = {"kind": "grid", "chosen": best, "powers": list(self.powers), "surface": surface.tolist()}
        return clone(model).set_params(**best), features, result
