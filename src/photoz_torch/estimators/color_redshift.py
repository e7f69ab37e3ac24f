"""The empirical colour-redshift relation of Weinstein et al. (2004)."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from photoz_torch.errors import check_count, check_number
from photoz_torch.estimators.base import Regressor, explain_shared_arguments, learned
from photoz_torch.fitted import Options, Predictor
from photoz_torch.fitted.color_redshift import SOLUTION_COLUMNS, Solutions
from photoz_torch.fitting.color_redshift import fit_color_relation
from photoz_torch.fitting.inputs import Fit, FitOptions, TrainingSet
from photoz_torch.photometry import Features, Photometry


@explain_shared_arguments
@dataclass(eq=False, repr=False)
class ColorRedshiftRelation(Regressor):
    """The colour-redshift relation of Weinstein et al. (2004), for quasars.

    In each redshift bin, colours follow a Gaussian around their median, widened by the object's
    own errors. The prior is flat in redshift, and `z_phot` is the likeliest bin. A row needs
    every band.

    Args:
        bin_width: In redshift. By default 0.05, or a fiftieth of a short range.
        min_count: Bins merge until each has this many objects.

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
    columns = SOLUTION_COLUMNS
    headline = ("var_dz", "var_abs_dz", "within_0.1", "within_0.3", "outliers")
    default_features = "colors"
    uses_errors = True
    chunk_rows = 1 << 13

    edges_ = learned("density.edges")
    colors_ = learned("density.colors")
    covariances_ = learned("density.covariances")

    bin_width: float | None = None
    _: KW_ONLY
    min_count: int = 25
    photometry: Photometry | None = None
    outside_fraction: float = 0.01
    random_state: int = 0

    def check_settings(self) -> None:
        super().check_settings()
        check_count("min_count", self.min_count, 2)
        if self.bin_width is not None:
            check_number("bin_width", self.bin_width, 1e-6)

    def fit_parts(self, rows: TrainingSet, options: FitOptions, old: Predictor | None) -> Fit:
        return Fit(fit_color_relation(rows, self.bin_width, self.min_count))

    def predict_solutions(self, X: Any, count: int = 3) -> Solutions:
        """Each object's `count` most probable solutions."""
        check_count("count", count)

        def stacked(features: Features, options: Options) -> np.ndarray:
            p = self._density.pdf(features, options).weights
            return np.stack(self._density.solutions(p, count), 1)

        return Solutions(*self._on_usable(X, stacked).swapaxes(0, 1))
