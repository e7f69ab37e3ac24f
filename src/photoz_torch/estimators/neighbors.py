"""The distance-weighted nearest neighbours of Ball et al. (2007)."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from photoz_torch.errors import check_choice, check_count, check_number
from photoz_torch.estimators.base import Regressor, explain_shared_arguments, learned
from photoz_torch.estimators.diagnostics import Diagnostics
from photoz_torch.fitted import Density, Predictor
from photoz_torch.fitting.inputs import Fit, FitOptions, TrainingSet
from photoz_torch.fitting.neighbors import NeighborsSettings, fit_neighbors
from photoz_torch.neighbors import METHODS
from photoz_torch.photometry import Photometry

MAX_COMPONENTS = 2000  # k times bags: each row's p(z) has that many


@explain_shared_arguments
@dataclass(eq=False, repr=False)
class NeighborsRegressor(Regressor):
    """The distance-weighted nearest neighbours of Ball et al. (2007).

    z_phot = sum(z_i / x_i^p) / sum(1 / x_i^p) over the nearest training objects, at distances x_i
    in colour. p(z) puts a Gaussian on each one's redshift. A row needs every band.

    Args:
        k: The number of neighbours.
        p: The power of the distance.
        scaling: Features are scaled to unit variance (`"standard"`), to the range from 0 to 1
            (`"minmax"`), or not at all (`"none"`).
        bags: If not 0, this many random parts of the training set are searched, and averaged.
        bag_fraction: The share of the training set in each bag.
        search: `"auto"`, `"tree"`, `"faiss"` or `"torch"`. All are exact.

    Attributes:
        bandwidth_: Each Gaussian's width, over 1 + z.

    Example:
        >>> from photoz_torch.datasets import load_dataset
        >>> table = load_dataset("sample").table[::10]
        >>> model = NeighborsRegressor(k=10).fit(table, table["redshift"])
        >>> model.predict(table[:3]).shape
        (3,)
    """

    kind = "knn"
    holds_training_rows = True
    headline = ("var_dz", "var_abs_dz", "within_0.1", "within_0.3", "outliers")
    default_features = "colors"
    chunk_rows = 1 << 14

    bandwidth_ = learned("density.bandwidth")

    k: int = 22
    p: float = 4
    _: KW_ONLY
    scaling: str = "standard"
    bags: int = 0
    bag_fraction: float = 0.8
    search: str = "auto"
    device: str = "cpu"
    photometry: Photometry | None = None
    outside_fraction: float = 0.01
    random_state: int = 0

    def check_settings(self) -> None:
        super().check_settings()
        check_count("bags", self.bags, 0, 100)
        check_count("k", self.k, 1, MAX_COMPONENTS // max(self.bags, 1))
        check_number("p", self.p, 0, 100)
        check_number("bag_fraction", self.bag_fraction, 0.01, 1)
        check_choice("scaling", self.scaling, ("standard", "minmax", "none"))
        check_choice("search", self.search, METHODS)

    def diagnostics(self) -> Diagnostics:
        return Diagnostics(variance_surface=self.variance_surface)

    def fit_parts(self, rows: TrainingSet, options: FitOptions, old: Predictor | None) -> Fit:
        return Fit(fit_neighbors(rows, self.settings_as(NeighborsSettings), options))

    def with_settings(self, density: Any) -> Density:
        return replace(density, k=self.k, p=self.p)

    def variance_surface(self, X: Any, z: np.ndarray, powers: Sequence[float]) -> np.ndarray:
        """var(dz) for every k up to the model's and each power, from one search.

        Args:
            X: Rows that have every band.
            z: Their true redshifts.
            powers: The values of p.

        Returns:
            An array of shape (k, powers).
        """
        sums = 0
        for number, chunk in enumerate(self._chunks(X)):
            own_z = z[number * self.chunk_rows :][: len(chunk)]
            sums += self._density.residual_sums(chunk, own_z, powers, self.options)
        mean, mean_square = np.divide(sums, len(z))
        return mean_square - mean**2
