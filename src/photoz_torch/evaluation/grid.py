"""Choosing the neighbours' k and p on validation rows, from one search."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict

import numpy as np
from sklearn.base import clone

from photoz_torch.errors import PhotozError, check_count, check_number
from photoz_torch.estimators import Estimator
from photoz_torch.evaluation.splits import Fold
from photoz_torch.photometry import Features


class GridResult(TypedDict):
    kind: Literal["grid"]
    chosen: dict[str, float]  # k and p
    powers: list[float]
    surface: list[list[float]]  # var(dz) for each k from 1, and each power


@dataclass(frozen=True, kw_only=True)
class GridSearch:
    """The k/p grid of Ball et al. (2007), won by the least var(dz) on validation rows.

    Args:
        k_max: Every k from 1 to this is tried.
        powers: The values of p to try.
    """

    k_max: int = 50
    powers: Sequence[float] = tuple(range(1, 11))

    def check(self, model: Estimator) -> None:
        """Refuse bad settings, or a model that has no k and p."""
        if model.diagnostics().variance_surface is None:
            raise PhotozError(f"the k/p grid needs model=knn; got {model.kind}")
        check_count("search.k_max", self.k_max)
        if np.ndim(self.powers) != 1 or not len(self.powers):
            raise PhotozError(f"search.powers must be a list of numbers; got {self.powers!r}")
        for power in self.powers:
            check_number("a power", power, 0, 100)

    def __call__(
        self, model: Estimator, features: Features, z: np.ndarray, folds: Sequence[Fold], seed: int
    ) -> tuple[Estimator, Features, GridResult]:
        """Returns an unfitted model with the best k and p, the same features, and the record."""
        self.check(model)
        surfaces = []
        for train, validation, weight in folds:
            widest = clone(model).set_params(k=self.k_max, outside_fraction=0)
            widest.fit(features[train], z[train], weight)
            variance_surface = widest.diagnostics().variance_surface
            surfaces.append(variance_surface(features[validation], z[validation], self.powers))
        surface = np.mean(surfaces, axis=0)
        row, column = np.unravel_index(surface.argmin(), surface.shape)
        best = {"k": int(row) + 1, "p": self.powers[int(column)]}
        result = GridResult(
            kind="grid", chosen=best, powers=list(self.powers), surface=surface.tolist()
        )
        return clone(model).set_params(**best), features, result
