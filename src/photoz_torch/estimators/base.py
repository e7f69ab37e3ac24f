"""The contract that every estimator keeps: scikit-learn's, for tables with gaps in them."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from photoz_torch.catalog.columns import column_names
from photoz_torch.errors import PhotozError, check_count, check_number
from photoz_torch.estimators.coverage import Coverage
from photoz_torch.estimators.inputs import check_redshifts, choose_recipe, is_redshift, per_row
from photoz_torch.features import Features, array_as_table, extract
from photoz_torch.flags import Flag, flag_where
from photoz_torch.mixture import Mixture, spread
from photoz_torch.photometry import Photometry

log = logging.getLogger(__name__)

Columns = dict[str, np.ndarray]
MIN_ROWS = 3


class Estimator(BaseEstimator):
    """A subclass stores its settings, and writes `_fit` and `_estimate` for usable rows only.

    Every estimator takes `photometry` (a `Photometry`; by default the columns u, g, r, i, z and their errors),
    `outside_fraction` (the share of rows like the training set to flag as outside it; 0 skips that model) and
    `random_state`. What it learns goes in attributes that end in an underscore.
    """

    kind: ClassVar[str]
    default_features: ClassVar[str] = "colors+mag"
    uses_errors: ClassVar[bool] = False
    handles_missing: ClassVar[bool] = False
    chunk_rows: ClassVar[int] = 1 << 15

    photometry: Photometry | None
    outside_fraction: float
    random_state: int
    provenance_: dict[str, Any]

    def _fit(self, features: Features, z: np.ndarray, weight: np.ndarray) -> None:
        """Learn from usable rows, whose weights average 1."""
        raise NotImplementedError

    def _estimate(self, features: Features) -> tuple[Mixture, Columns]:
        """p(z), and the columns that the method itself gives: `z_phot`, perhaps `flags` and others."""
        raise NotImplementedError

    def _summarize(self, pdf: Mixture) -> Columns:
        """The columns that follow from p(z)."""
        return {"z_err": pdf.std(), "flags": flag_where(pdf.has_several_peaks(), Flag.SEVERAL_PEAKS)}

    def _point(self, features: Features) -> np.ndarray:
        """`z_phot` alone, for a method that has a shorter way to it."""
        return self._estimate(features)[1]["z_phot"]

    def _in_range(self, z: np.ndarray) -> np.ndarray:
        """The training rows that count as the model's coverage."""
        return np.ones(len(z), bool)

    def complete(self, features: Features) -> np.ndarray:
        """Which rows have the inputs that this method needs."""
        if self.handles_missing:
            present = np.isfinite(features.mags if features.recipe.bands else features.inputs).any(1)
        else:
            present = np.isfinite(features.values).all(1)
        return present & ~features.foreign

    def recipe(self, photometry: Photometry) -> Photometry:
        """`photometry` with this method's own choice of features, and without errors if it has no use for them."""
        features, errors = (
            photometry.features or self.default_features,
            photometry.mag_err if self.uses_errors else None,
        )
        recipe = replace(photometry, features=features, mag_err=errors)
        if not recipe.feature_names:
            raise PhotozError("there are no features: colours need at least two bands")
        return recipe

    def training_features(self, X: Any) -> Features:
        """`X` as `fit` would read it. `fit` and `predict` accept the result, and any rows of it, in place of `X`."""
        if isinstance(X, Features):
            return X
        table, recipe = choose_recipe(X, self.photometry)
        return extract(table, self.recipe(recipe))

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from a table, or a 2-D array of ready features. Rows that cannot be used are left out."""
        check_count("random_state", self.random_state, 0, 2**32 - 1)
        check_number("outside_fraction", self.outside_fraction, 0, 0.5)
        features = self.training_features(X)
        z = per_row("y", y, len(features))
        weight = np.ones(len(z)) if sample_weight is None else per_row("sample_weight", sample_weight, len(z))
        if not (np.isfinite(weight) & (weight >= 0)).all():
            raise PhotozError("sample weights must be finite and not negative")
        check_redshifts(features, z)
        # Ready features may come with a signed target, such as a standardised one. A stray negative is a bad redshift.
        signed = not features.recipe.bands and bool(np.mean((z < 0) & (z > -9)) > 0.1)
        keep = self.complete(features) & _valid_targets(z, features.recipe, signed) & (weight > 0)
        if keep.sum() < MIN_ROWS:
            raise PhotozError(
                f"only {keep.sum()} of {len(z)} training rows are usable: {(~self.complete(features)).sum()} lack "
                f"photometry, {(~(z >= 0)).sum()} a valid redshift, and {(weight == 0).sum()} have no weight"
            )
        if not keep.all():
            log.info("left out %d of %d rows that lack photometry, a valid redshift or a weight", (~keep).sum(), len(z))
        features, z, weight = features[keep], z[keep], weight[keep]

        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self.photometry_ = features.recipe
        self.z_quantiles_ = np.quantile(z[self._in_range(z)] if self._in_range(z).any() else z, np.linspace(0, 1, 33))
        self.error_slots_ = [
            place
            for place in features.recipe.used_inputs
            if place in features.recipe.error_columns and np.isfinite(features.errors[:, place]).any()
        ]
        self.lower_ = -np.inf if signed else 0.0
        self._fit(features, z, weight / weight.mean())
        self.coverage_ = Coverage.fit(features[self._in_range(z)], self.outside_fraction, self.random_state)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coverage_")

    def self_test(self) -> None:
        """Run one made-up row through all of the learned state, so that a gap in it shows now."""
        recipe = self.photometry_
        mags = len(recipe.slots)
        row = Features(np.full((1, mags + len(recipe.extra)), 20.0), np.full((1, mags), 0.1), np.zeros(1, bool), recipe)
        self.coverage_.outside(row)
        self._summarize(self._estimate(row)[0])

    @property
    def n_features_in_(self) -> int:
        return len(self.photometry_.feature_names)

    def features(self, X: Any) -> Features:
        """`X` as the fitted model reads it."""
        check_is_fitted(self)
        if isinstance(X, Features):
            return X
        if column_names(X) is None:
            X = array_as_table(X)
            if list(X) != self.photometry_.columns:
                raise PhotozError(
                    f"the model was fitted on the columns {', '.join(self.photometry_.columns)}; "
                    f"got an array with {len(X)} unnamed ones"
                )
        return extract(X, self.photometry_)

    def _chunks(self, X: Any) -> Iterator[tuple[Features, np.ndarray, np.ndarray]]:
        """Chunks of bounded size, each with its usable rows and those that do not hold magnitudes."""
        features = self.features(X)
        for start in range(0, max(len(features), 1), self.chunk_rows):
            chunk = features[start : start + self.chunk_rows]
            foreign = self.coverage_.foreign(chunk)
            yield chunk, self.complete(chunk) & ~foreign, foreign

    def _on_usable(self, X: Any, function: Callable[[Features], np.ndarray]) -> np.ndarray:
        return np.concatenate([spread(function(c[ok]).astype(float), ok, np.nan) for c, ok, _ in self._chunks(X)])

    def _score_with(self, metric: Callable[..., float], predicted: np.ndarray, y: Any, sample_weight: Any) -> float:
        z = per_row("y", y, len(predicted))
        rows = np.isfinite(predicted) & _valid_targets(z, self.photometry_, self.lower_ < 0)
        weight = None if sample_weight is None else per_row("sample_weight", sample_weight, len(z))[rows]
        return float(metric(z[rows], predicted[rows], sample_weight=weight))

    def predict_redshift(self, X: Any) -> np.ndarray:
        """`z_phot` for every row, NaN for an unusable one."""
        return self._on_usable(X, self._point)

    def predict(self, X: Any) -> np.ndarray:
        """`z_phot`; a classifier gives the class."""
        return self.predict_redshift(X)

    def predict_pdf(self, X: Any) -> Mixture:
        """p(z) for every row."""
        return Mixture.concatenate([self._estimate(c[ok])[0].spread_over(ok) for c, ok, _ in self._chunks(X)])

    def predict_columns(self, X: Any) -> Columns:
        """All output columns: `z_phot`, `z_err`, `flags`, then what the method adds."""
        return _join([columns for columns, _ in self.predict_chunks(X)])

    def predict_all(self, X: Any) -> tuple[Columns, Mixture]:
        """The output columns and p(z), from one pass."""
        columns, pdfs = zip(*self.predict_chunks(X), strict=True)
        return _join(list(columns)), Mixture.concatenate(pdfs)

    def predict_chunks(self, X: Any) -> Iterator[tuple[Columns, Mixture]]:
        """`predict_all` for consecutive chunks of rows, so that memory stays bounded."""
        for chunk, usable, foreign in self._chunks(X):
            pdf, own = self._estimate(chunk[usable])
            derived = self._summarize(pdf)
            flags = spread(own.pop("flags", 0) | derived.pop("flags"), usable, Flag.UNUSABLE)
            flags |= flag_where(foreign, Flag.NOT_MAGNITUDES)
            flags |= flag_where(foreign | self.coverage_.outside(chunk), Flag.OUTSIDE_COVERAGE)
            needed = chunk.inputs[:, self.photometry_.used_inputs] if self.handles_missing else chunk.values
            flags |= flag_where(np.isnan(needed).any(1), Flag.MISSING_BAND)
            if measured := self.error_slots_:
                gaps = np.isnan(chunk.errors[:, measured]) & np.isfinite(chunk.mags[:, measured])
                flags |= flag_where(gaps.any(1), Flag.MISSING_ERROR)
            columns = {name: spread(values.astype(float), usable, np.nan) for name, values in (derived | own).items()}
            yield (
                {name: columns[name] for name in ("z_phot", "z_err")} | {"flags": flags} | columns,
                pdf.spread_over(usable),
            )


class Regressor(RegressorMixin, Estimator):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R^2 on the rows that have both a prediction and a valid redshift."""
        return self._score_with(r2_score, self.predict(X), y, sample_weight)


def _valid_targets(z: np.ndarray, recipe: Photometry, signed: bool) -> np.ndarray:
    return is_redshift(z) if recipe.bands else np.isfinite(z) & ((z >= 0) | signed)


def _join(chunks: list[Columns]) -> Columns:
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
