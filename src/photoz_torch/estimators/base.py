"""The contract that every estimator keeps: scikit-learn's, for tables with gaps in them."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from os import PathLike
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from photoz_torch.catalog.columns import as_table, column_names, column_units
from photoz_torch.errors import PhotozError, check_count, check_number, check_range
from photoz_torch.estimators import arguments
from photoz_torch.estimators.classes import Classes
from photoz_torch.estimators.declarations import Boundary, Diagnostics, SimulationRecord, Stage
from photoz_torch.estimators.inheritance import check_same_features, inherit
from photoz_torch.estimators.zero_points import find_offsets, with_offsets
from photoz_torch.outputs import (
    FLAGS,
    P_BELOW,
    P_BEYOND,
    UNVALIDATED,
    Z_ERR,
    Z_PHOT,
    Column,
    Flag,
    flag_where,
)
from photoz_torch.pdf import Mixture, spread
from photoz_torch.photometry import (
    Features,
    FeatureSet,
    Measurements,
    Photometry,
    State,
    read_features,
)
from photoz_torch.photometry.census import Census
from photoz_torch.photometry.coverage import Coverage
from photoz_torch.photometry.error_columns import with_available_errors, with_needed_errors
from photoz_torch.photometry.features import array_as_table
from photoz_torch.photometry.inspection import Inspector
from photoz_torch.photometry.measurements import LARGEST_MAG_ERROR
from photoz_torch.photometry.overlap import smallest_fingerprints
from photoz_torch.photometry.reader import Reader
from photoz_torch.photometry.units import STATED, check_stated, with_units

log = logging.getLogger(__name__)

type Columns = dict[str, np.ndarray]

MIN_ROWS = 3
MIN_ROWS_OUTSIDE_RANGE = 20  # with fewer, there is no learning what such objects look like
_TRAINED_ON_SIMULATION = (
    "The model was trained on simulated data, so its redshifts for real objects mean nothing."
)


class Estimator(BaseEstimator):
    """The base of all models. It reads tables, leaves out bad rows, and adds flags and NaN rows.

    A subclass stores its constructor's arguments, writes `_fit` and `_estimate` for usable rows,
    and keeps what it learns in attributes that end in an underscore. It overrides the class
    attributes, `stages` and `diagnostics` where their defaults do not describe it.

    Every constructor takes `photometry`, `outside_fraction` and `random_state`.

    Attributes:
        kind: The name in configs and model files.
        columns: The output columns that it gives besides `z_phot`, `z_err` and `flags`.
        objective: The metric by which a sweep chooses its winner.
        headline: The metrics that its report leads with.
        default_features: The features that it takes if `photometry` leaves that open.
        uses_errors: Whether it needs the error columns that it was trained with.
        handles_missing: Whether it can use a row that lacks some bands.
        learns_classes: Whether its `fit` takes `classes`.
        holds_training_rows: Whether what it learns is those rows themselves.
        inherited: The settings that fine-tuning takes from the old model. None if the method cannot
            be fine-tuned.
        chunk_rows: How many rows `_estimate` gets at most.
        photometry_: The recipe as the training set was read.
        z_range_: The redshifts that it was trained for.
        z_quantiles_: 33 evenly spaced quantiles of the training redshifts.
        lower_: Where p(z) is cut: 0, or minus infinity for a signed target.
        coverage_: Where the training set lies in colour and magnitude.
        rows_seen_: The number of rows that it has learned from, before any fine-tuning too.
        offsets_: After fine-tuning, each band's zero point less the old model's.
        simulation_: If it learned from simulated objects too, what they were like.
        object_classes_: If it tells classes of objects apart, what they are.
        provenance_: Plain values that say what it was trained on.
        fingerprints_: Hashes of some training rows, to notice them in a catalogue. They tell which
            objects had spectra, so `save` leaves them out unless the model holds those anyway.
        beyond_, below_: Models that recognise objects above and below `z_range_`, or None.
    """

    kind: ClassVar[str]
    columns: ClassVar[tuple[Column, ...]] = ()
    objective: ClassVar[str] = "var_dz"
    headline: ClassVar[tuple[str, ...]] = ("nmad", "outliers", "bias", "var_dz", "coverage_68")
    default_features: ClassVar[str] = "colors+mag"
    uses_errors: ClassVar[bool] = False
    handles_missing: ClassVar[bool] = False
    learns_classes: ClassVar[bool] = False
    holds_training_rows: ClassVar[bool] = False
    inherited: ClassVar[tuple[str, ...] | None] = None
    chunk_rows: ClassVar[int] = 1 << 16

    photometry: Photometry | None
    outside_fraction: float
    random_state: int
    provenance_: dict[str, Any]
    photometry_: Photometry
    coverage_: Coverage
    lower_: float
    z_range_: list[float]
    z_quantiles_: np.ndarray
    error_slots_: list[int]
    rows_seen_: float
    fingerprints_: Sequence[str] = ()
    beyond_: Estimator | None = None
    below_: Estimator | None = None
    offsets_: dict[str, float] | None = None
    simulation_: SimulationRecord | None = None
    object_classes_: Classes | None = None
    _stage_name = "network"  # an inner model logs under its own

    # What a subclass writes

    def _fit(self, features: Features, z: np.ndarray, weight: np.ndarray) -> None:
        """Learn from usable rows, whose weights average 1."""
        raise NotImplementedError

    def _estimate(self, features: Features) -> tuple[Mixture, Columns]:
        """p(z), and the columns that the method itself gives: `z_phot`, and perhaps `flags`."""
        raise NotImplementedError

    # What a subclass may override

    def check_settings(self) -> None:
        """Refuse bad constructor arguments, as far as can be told without the data."""
        check_count("random_state", self.random_state, 0, 2**32 - 1)
        check_number("outside_fraction", self.outside_fraction, 0, 0.5)

    def _fit_toward(
        self, others: arguments.OtherRows, features: Features, z: np.ndarray, weight: np.ndarray
    ) -> None:
        """As `_fit`, for a method that can use a target, or spectra outside its range."""
        self._fit(features, z, weight)

    def _fine_tune(self, old: Self, features: Features, z: np.ndarray, weight: np.ndarray) -> None:
        """As `_fit`, going on from `old`. It goes with `inherited` and `_shift`."""
        raise NotImplementedError

    def _shift(self, offsets: np.ndarray) -> None:
        """Replace what was learned of the inputs, as if these (1, inputs) had been added."""

    @property
    def simulates(self) -> bool:
        """Whether it learns from simulated objects, and so can use rows without redshifts."""
        return False

    @property
    def can_lack_errors(self) -> bool:
        """Whether it has learned to do without the errors that it uses."""
        return False

    def diagnostics(self) -> Diagnostics:
        """The checks that suit this model. It need not be fitted."""
        return Diagnostics()

    def adapted_settings(self) -> dict[str, Any]:
        """The values that `fit` took for settings that were left open."""
        return {}

    def _own_stages(self) -> dict[str, Stage]:
        return {}

    def _summarize(self, pdf: Mixture) -> Columns:
        """The columns that follow from p(z)."""
        flags = flag_where(pdf.has_several_peaks(), Flag.SEVERAL_PEAKS)
        return {"z_err": pdf.std(), "flags": flags}

    def _point(self, features: Features) -> np.ndarray:
        """`z_phot` alone, for a method that has a shorter way to it."""
        return self._estimate(features)[1]["z_phot"]

    def _probability_above(self, features: Features, z: float) -> np.ndarray:
        return 1 - self._estimate(features)[0].cdf(z)

    def _smooth_pdf(self, features: Features) -> Mixture:
        """p(z) without any shortcut that would show in its derivatives by the inputs."""
        return self._estimate(features)[0]

    def _gaps(self, features: Features) -> tuple[np.ndarray, np.ndarray]:
        """Where the method can use no magnitude, and where no error."""
        return np.isnan(features.mags), ~(features.mag_errors < LARGEST_MAG_ERROR)

    def _highest_redshift(self) -> float:
        """Where the method's own range ends."""
        return math.inf

    def _range_model(self, z: float) -> Estimator:
        """An unfitted model that can learn which rows lie above the redshift `z`."""
        from photoz_torch.estimators.bayesian_mlp import BayesianMLPClassifier  # it imports this

        return BayesianMLPClassifier(threshold=z)

    # What the model declares

    def stages(self) -> dict[str, Stage]:
        """The record of each network that `fit` trained, by name."""
        stages = self._own_stages()
        for boundary, model in self._range_models():
            for stage in model._own_stages().values():
                stages[boundary.name] = stage
        return stages

    @property
    def headline_metrics(self) -> tuple[str, ...]:
        """Those of `headline`, and of any classes."""
        of_classes = ("class_accuracy", "class_log_loss") if self.object_classes_ else ()
        return (*self.headline, *of_classes)

    def caveats(self) -> list[str]:
        """What goes with any redshift that the fitted model gives."""
        found = [_TRAINED_ON_SIMULATION] if self.provenance_.get("simulated") else []
        if self.simulation_ and not self.simulation_.spectra:
            found.append(UNVALIDATED)
        return found

    def range_boundaries(self) -> list[Boundary]:
        """The ends of `z_range_` across which the model has learned to recognise objects."""
        return [boundary for boundary, _ in self._range_models()]

    def _range_models(self) -> list[tuple[Boundary, Estimator]]:
        low, high = self.z_range_
        models = []
        if self.beyond_ is not None:
            title, classes = "Recognising more distant objects", ("nearer", "beyond")
            models.append((Boundary("beyond", title, P_BEYOND.name, high, classes), self.beyond_))
        if self.below_ is not None:
            title, classes = "Recognising nearer objects", ("farther", "below")
            boundary = Boundary("below", title, P_BELOW.name, low, classes, across_is_above=False)
            models.append((boundary, self.below_))
        return models

    def output_columns(self) -> tuple[Column, ...]:
        """What `predict_columns` gives, in order."""
        ranges = [boundary.column for boundary in self.range_boundaries()]
        range_columns = (column for column in (P_BEYOND, P_BELOW) if column.name in ranges)
        of_classes = self.object_classes_.columns if self.object_classes_ else ()
        return (Z_PHOT, Z_ERR, FLAGS, *self.columns, *of_classes, *range_columns)

    def set_if_known(self, **settings: Any) -> Self:
        """`set_params`, passing over settings that this model lacks, such as a `device`."""
        known = self.get_params(deep=False)
        return self.set_params(**{name: settings[name] for name in settings if name in known})

    def learned_state(self) -> dict[str, Any]:
        """All that `fit` has learned."""
        return {name: value for name, value in vars(self).items() if name.endswith("_")}

    def restore(self, state: Mapping[str, Any]) -> Self:
        """Take on a `learned_state`."""
        self.__dict__.update({name: value for name, value in state.items() if name.endswith("_")})
        return self

    # Reading

    def recipe(self, photometry: Photometry, tables: Sequence[Sequence[str]]) -> Photometry:
        """`photometry` for training on tables with these column names.

        It gains this method's choice of features, and the error columns that the tables have.
        """
        recipe = replace(photometry, features=photometry.features or self.default_features)
        if not FeatureSet(recipe).names:
            raise PhotozError("there are no features: colours need at least two bands")
        if self.uses_errors:
            return with_needed_errors(recipe, tables)
        return with_available_errors(recipe, tables)

    @property
    def needs_errors(self) -> bool:
        """Whether a catalogue must have the errors that the model was trained with."""
        has_errors = self.uses_errors and bool(self.photometry_.error_columns)
        return has_errors and not self.can_lack_errors

    def reader(self, photometry: Photometry | None = None) -> Reader:
        """How the fitted model reads a catalogue: as the training set, or as `photometry` says."""
        recipe = photometry or self.photometry_
        self.photometry_.check_same_measurements(recipe)
        if self.simulation_:
            recipe = recipe.for_filters(self.simulation_.centres)
        # A model that does not need errors still reads those that are there, to find the limits.
        seeks_errors = recipe.bands and recipe.mag_err is None and recipe.limit_error is not None
        if seeks_errors and not self.needs_errors:
            recipe = replace(recipe, mag_err=arguments.as_recipe(self.photometry).mag_err)
        return Reader(
            recipe,
            self.feature_set,
            needs_errors=self.needs_errors,
            ignores_errors=self.uses_errors and not (self.needs_errors or self.can_lack_errors),
            coverage=self.coverage_,
            fingerprints=self.fingerprints_,
        )

    def recipe_for(self, names: Sequence[str], photometry: Photometry | None = None) -> Photometry:
        """How the fitted model reads a table with these column names."""
        return self.reader(photometry).for_columns(names).recipe

    def inspector(self, photometry: Photometry | None = None) -> Inspector:
        """For holding a whole catalogue against the training set."""
        return Inspector(self.reader(photometry))

    def describe_reading(self, units: Mapping[str, str], photometry: Photometry | None) -> str:
        """How the fitted model reads a table whose columns have these `units`, in words."""
        return with_units(self.recipe_for(list(units), photometry), units).describe()

    def training_features(self, X: Any) -> Features:
        """`X` as `fit` would read it. `fit` and `predict` take any rows of the result as `X`."""
        if isinstance(X, Features):
            return X
        table, recipe = arguments.choose_recipe(X, self.photometry)
        names, units = column_names(table) or [], column_units(table)
        recipe = self.recipe(recipe, [names])
        recipe.check_columns(names)
        stated = [name for name in STATED if getattr(recipe, name)]
        check_stated(recipe, units, {name: getattr(recipe, name) for name in stated})
        recipe = with_units(recipe, units)
        features = read_features(table, recipe)
        Census.take(features, table, recipe).check(recipe, self.uses_errors, for_training=True)
        return features

    def features(self, X: Any, photometry: Photometry | None = None) -> Features:
        """`X` as the fitted model reads it. The predicting methods take the result as `X`.

        Args:
            X: A table, an array of ready features, or one object: a dict of numbers, or a row.
            photometry: How `X` is written, if not as the training set was. See
                `Photometry.respelled`.
        """
        check_is_fitted(self)
        if isinstance(X, Features):
            return X
        reader = self.reader(photometry)
        if column_names(X := as_table(X)) is None:
            X = array_as_table(X)
            if list(X) != (columns := self.photometry_.columns):
                raise PhotozError(
                    f"X has {len(X)} features, but {type(self).__name__} is expecting "
                    f"{len(columns)} features as input: the columns {', '.join(columns)}"
                )
        return reader.for_columns(column_names(X) or []).features(X)

    @cached_property
    def _feature_set(self) -> FeatureSet:
        return FeatureSet(self.photometry_)

    @property
    def feature_set(self) -> FeatureSet:
        """The features of the fitted model."""
        return self._feature_set

    @property
    def n_features_in_(self) -> int:
        return len(self.feature_set.names)

    def check_can_lack(self, bands: Sequence[str]) -> None:
        """Refuse a catalogue without these bands, if none of its rows would be usable."""
        if bands and not self.handles_missing:
            raise PhotozError(
                f"the model {self.kind} needs every band, so {', '.join(bands)} cannot be absent; "
                "train without it, or use the mixture ensemble"
            )

    def complete(self, features: Features) -> np.ndarray:
        """Which rows have the inputs that this method needs."""
        if not self.handles_missing:
            return np.isfinite(features.values).all(1)
        return np.isfinite(features.mags if features.recipe.bands else features.inputs).any(1)

    # Fitting

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        z_range: Sequence[float] | None = None,
        init_from: Estimator | str | PathLike | None = None,
        target: Any = None,
    ) -> Self:
        """Learn from objects with known redshifts. Rows that cannot be used are left out.

        Args:
            X: A table with named columns, or a 2-D array of ready features.
            y: The redshifts. Placeholders such as NaN, 0, -1 and 99, and stars, drop their rows.
            sample_weight: The rows' relative weights.
            z_range: (low, high), to train for low <= z < high only. The other rows then teach the
                model to flag their like.
            init_from: A fitted model of this kind, or its file, to fine-tune on these rows. It is
                not changed. This model takes on its shape and, if none is given, its `photometry`
                and `z_range`.
            target: The catalogue that is to be predicted, or a random part of it, written as `X`
                is. Only its photometry is read, and only the mixture ensemble uses it.
        """
        old = None if init_from is None else inherit(self, init_from)
        return self._fit_by(self._learn, X, y, sample_weight, z_range, old, target)

    def _learn(
        self,
        old: Self | None,
        others: arguments.OtherRows,
        features: Features,
        z: np.ndarray,
        weight: np.ndarray,
    ) -> None:
        if old:
            self._fine_tune(old, features, z, weight)
        else:
            self._fit_toward(others, features, z, weight)

    def _fit_by(
        self,
        learn: Callable[..., None],
        X: Any,
        y: Any,
        sample_weight: Any,
        z_range: Sequence[float] | None,
        old: Self | None,
        target: Any,
        uses_all_rows: bool = False,
    ) -> Self:
        """All that `fit` does around the main step, `learn`, which is called as `_learn` is.

        With `uses_all_rows`, that step also learns from the rows without a redshift.
        """
        self.check_settings()
        if z_range is None or (old and tuple(z_range) == (-math.inf, math.inf)):
            z_range = old.z_range_ if old else (-math.inf, math.inf)
        low, high = z_range
        check_range("z_range", (low, high))
        high = min(high, self._highest_redshift())
        features = self.training_features(X)
        z, lower = self._targets(features, y)
        if old:
            check_same_features(old, features)
            lower = old.lower_
            z[z < lower] = np.nan
        weight = arguments.sample_weights(sample_weight, len(z))
        target = arguments.target_rows(target, features)

        has_inputs = self.complete(features)
        usable = has_inputs & ~np.isnan(z) & (weight > 0)
        inside = usable & (z >= low) & (z < high)
        reasons = (
            f"{(~has_inputs).sum()} lack photometry, {np.isnan(z).sum()} are stars or lack a valid "
            f"redshift, and {(weight == 0).sum()} have zero weight"
        )
        if inside.sum() < MIN_ROWS:
            if (outside := (usable & ~inside).sum()) > 0:
                reasons += f"; {outside} lie outside {low} <= z < {high}"
            raise PhotozError(
                f"only {inside.sum()} of {len(z)} training rows are usable: {reasons}. A fit "
                f"needs n_samples >= {MIN_ROWS}, and has n_samples={inside.sum()}"
            )
        if not (usable.all() or uses_all_rows):
            log.info("left out %d of %d rows: %s", (~usable).sum(), len(z), reasons)

        self._start_anew(features.recipe)
        self.lower_ = lower
        self.z_range_ = [float(low), float(high)]
        training = features[inside]
        if old and not self._is_inner:  # which comes moved already
            offsets = find_offsets(old, training, z[inside])
            self.offsets_ = dict(zip(features.recipe.bands, offsets.tolist(), strict=True))
            old = with_offsets(old, offsets)
        coverage = self._survey(training, z[inside], old)
        # The main fit comes last, so that no failure of a quicker step can lose it.
        rows = features[usable], z[usable], weight[usable]
        self.beyond_ = self._fit_range_model("beyond", high, usable & (z >= high), old, *rows)
        self.below_ = self._fit_range_model("below", low, usable & (z < low), old, *rows)
        if self.range_boundaries():
            log.info("learning the redshifts of the other %s rows", f"{inside.sum():,}")
        cut = usable & ~inside
        others = arguments.OtherRows(target, features[cut], z[cut])
        learn(old, others, training, z[inside], weight[inside] / weight[inside].mean())
        if self.simulation_ and not old:
            coverage = self.simulation_.coverage.joined_with(coverage)
        self.coverage_ = coverage
        if not self._is_inner:
            seen = features if uses_all_rows else features[usable]
            self.fingerprints_ = smallest_fingerprints(seen, old.fingerprints_ if old else ())
            self.provenance_ = {"rows": len(seen)}
        return self

    def _start_anew(self, recipe: Photometry) -> None:
        for name in self.learned_state():
            del self.__dict__[name]
        self.photometry_, self.provenance_ = recipe, {}
        self._feature_set = FeatureSet(recipe)

    @property
    def _is_inner(self) -> bool:
        return self._stage_name != Estimator._stage_name

    def _survey(self, features: Features, z: np.ndarray, old: Self | None) -> Coverage:
        """Note where the training rows lie, and those of the `old` model. Returns the coverage."""
        self.z_quantiles_ = np.quantile(z, np.linspace(0, 1, 33))
        self.rows_seen_ = len(z) + (old.rows_seen_ if old else 0)
        if old is None:
            self.error_slots_ = features.slots_with_errors() if self.uses_errors else []
            return Coverage.fit(features, self.outside_fraction, self.random_state)
        self.z_quantiles_[0] = min(z.min(), old.z_quantiles_[0])
        self.z_quantiles_[-1] = max(z.max(), old.z_quantiles_[-1])
        self.error_slots_ = old.error_slots_
        return old.coverage_.extended_to(features, self.outside_fraction, self.random_state)

    def _targets(self, features: Features, y: Any) -> tuple[np.ndarray, float]:
        """What to learn, with NaN where a row has nothing; and the least value that it can take."""
        z = arguments.per_row("y", y, len(features))
        arguments.check_redshifts(features, z)
        signed = arguments.is_signed(features, z)
        known = arguments.is_target(z, features.recipe, signed)
        return np.where(known, z, np.nan), -math.inf if signed else 0.0

    def _fit_range_model(
        self,
        name: str,
        edge: float,
        across: np.ndarray,
        old: Self | None,
        features: Features,
        z: np.ndarray,
        weight: np.ndarray,
    ) -> Estimator | None:
        earlier = old._inner(name) if old and edge in old.z_range_ else None
        if across.sum() < MIN_ROWS_OUTSIDE_RANGE:
            return earlier
        log.info("learning to recognise the %s rows %s z = %g", f"{across.sum():,}", name, edge)
        return self._fit_inner(name, self._range_model(edge), earlier, features, z, weight)

    def _inner(self, name: str) -> Any:
        """A fitted part of this model, if there is one. Only the whole knows where the rows lay."""
        part = getattr(self, f"{name}_")
        return part and copy(part).restore({"coverage_": self.coverage_})

    def _inner_settings(self) -> dict[str, Any]:
        """What a model that is part of this one takes from it."""
        device = self.get_params(deep=False).get("device", "cpu")
        return {"device": device, "random_state": self.random_state, "outside_fraction": 0}

    def _fit_inner(
        self,
        name: str,
        model: Any,
        old: Estimator | None,
        features: Features,
        z: np.ndarray,
        weight: np.ndarray,
    ) -> Any:
        """Fit a model that is part of this one, going on from `old` if there is one."""
        model.set_if_known(**self._inner_settings())._stage_name = name
        model.fit(features, z, weight, init_from=old)
        return model.set_if_known(trainer=None, checkpoint=None)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coverage_")

    def self_test(self) -> None:
        """Run one made-up row through all of the learned state, so that a gap in it shows now."""
        shape = (1, len(self.photometry_.slots))
        row = Measurements(
            flux=np.full(shape, 10.0),
            error=np.full(shape, 1.0),
            state=np.full(shape, State.DETECTED, np.int8),
            invalid=np.zeros(shape, bool),
            extra=np.ones((1, len(self.photometry_.extra))),
        )
        features = Features.of(row, self.feature_set)
        self._flags(features)
        self._columns(features)

    # Predicting

    def _chunks(self, X: Any) -> Iterator[tuple[Features, np.ndarray, np.ndarray]]:
        """Chunks of bounded size, each with masks of its usable rows and of those out of reach."""
        features = self.features(X)
        for start in range(0, max(len(features), 1), self.chunk_rows):
            chunk = features[start : start + self.chunk_rows]
            out_of_reach = chunk.once(self.coverage_.out_of_reach)
            yield chunk, self.complete(chunk) & ~out_of_reach, out_of_reach

    def _on_usable(self, X: Any, function: Callable[[Features], np.ndarray]) -> np.ndarray:
        """`function` of the usable rows, and NaN for the others."""
        parts = []
        for chunk, usable, _ in self._chunks(X):
            parts.append(spread(function(chunk[usable]).astype(float), usable, np.nan))
        return np.concatenate(parts)

    def _flags(self, features: Features) -> np.ndarray:
        """The flags that follow from the inputs."""
        flags = flag_where(features.once(self.coverage_.outside), Flag.OUTSIDE_COVERAGE)
        if self.simulation_:
            flags |= flag_where(self.simulation_.alone(features), Flag.SIMULATION_ONLY)
        gaps, measurements = np.isnan(features.inputs), features.measurements
        if self.uses_errors:
            no_mag, no_error = self._gaps(features)
            gaps[:, : no_mag.shape[1]] = no_mag
            no_error &= ~no_mag & measurements.detected & (not self.can_lack_errors)
            flags |= flag_where(no_error[:, self.error_slots_].any(1), Flag.MISSING_ERROR)
        used = self.feature_set.used_inputs
        flags |= flag_where(gaps[:, used].any(1), Flag.MISSING_BAND)
        slots = [position for position in used if position < features.mags.shape[1]]
        return flags | flag_where(measurements.undetected[:, slots].any(1), Flag.UNDETECTED_BAND)

    def _columns(self, features: Features) -> tuple[Columns, Mixture]:
        """The output columns and p(z) of usable rows."""
        pdf, own = self._estimate(features)
        derived = self._summarize(pdf)
        flags = derived["flags"] | own.get("flags", 0)
        columns = derived | own
        for boundary, model in self._range_models():
            p_above = model._probability_above(features, boundary.z)
            if boundary.across_is_above:
                p_across, flag = p_above, Flag.BEYOND_RANGE
            else:
                p_across, flag = 1 - p_above, Flag.BELOW_RANGE
            columns[boundary.column] = p_across
            flags |= flag_where(p_across > 0.5, flag)
        return columns | {"flags": flags}, pdf

    def predict_chunks(self, X: Any) -> Iterator[tuple[Columns, Mixture]]:
        """`predict_all` for consecutive chunks of rows, so that memory stays bounded."""
        for chunk, usable, out_of_reach in self._chunks(X):
            features = chunk[usable]
            columns, pdf = self._columns(features)
            flags = spread(columns.pop("flags") | self._flags(features), usable, Flag.UNUSABLE)
            if not usable.all():
                flags[~usable] |= self._flags(chunk[~usable])
            flags |= flag_where(out_of_reach, Flag.NOT_MAGNITUDES | Flag.OUTSIDE_COVERAGE)
            for name, values in columns.items():
                columns[name] = spread(values.astype(float, copy=False), usable, np.nan)
            first = {"z_phot": columns["z_phot"], "z_err": columns["z_err"], "flags": flags}
            yield first | columns, pdf.spread_over(usable)

    def predict_redshift(self, X: Any) -> np.ndarray:
        """`z_phot` for every row of `X`, NaN for an unusable one."""
        return self._on_usable(X, self._point)

    def predict(self, X: Any) -> np.ndarray:
        """`z_phot` for every row of `X`, NaN for an unusable one."""
        return self.predict_redshift(X)

    def predict_pdf(self, X: Any) -> Mixture:
        """p(z) for every row of `X`."""
        return self._pdf_of_usable(X, lambda features: self._estimate(features)[0])

    def _pdf_of_usable(self, X: Any, function: Callable[[Features], Mixture]) -> Mixture:
        parts = []
        for chunk, usable, _ in self._chunks(X):
            parts.append(function(chunk[usable]).spread_over(usable))
        return Mixture.concatenate(parts)

    def predict_columns(self, X: Any) -> Columns:
        """All output columns for `X`: `z_phot`, `z_err`, `flags`, then what the method adds."""
        return join_columns([columns for columns, _ in self.predict_chunks(X)])

    def predict_all(self, X: Any) -> tuple[Columns, Mixture]:
        """The output columns and p(z) for `X`, from one pass."""
        columns, pdfs = zip(*self.predict_chunks(X), strict=True)
        return join_columns(columns), Mixture.concatenate(pdfs)

    def _score(
        self, metric: Callable[..., float], predicted: np.ndarray, truth: np.ndarray, weight: Any
    ) -> float:
        """A scikit-learn metric, on the rows where neither side is NaN."""
        rows = ~np.isnan(predicted) & ~np.isnan(truth)
        weight = arguments.sample_weights(weight, len(truth))
        return float(metric(truth[rows], predicted[rows], sample_weight=weight[rows]))

    def _known_redshifts(self, y: Any, rows: int) -> np.ndarray:
        """`y` with NaN for what `fit` would have left out."""
        z = arguments.per_row("y", y, rows)
        return np.where(arguments.is_target(z, self.photometry_, self.lower_ < 0), z, np.nan)


class Regressor(RegressorMixin, Estimator):
    """The base of the models whose `predict` gives a redshift."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R^2 on the rows that have both a prediction and a valid redshift."""
        from sklearn.metrics import r2_score  # late: prediction has no need of it

        predicted = self.predict(X)
        truth = self._known_redshifts(y, len(predicted))
        return self._score(r2_score, predicted, truth, sample_weight)


def join_columns(chunks: Sequence[Mapping[str, np.ndarray]]) -> Columns:
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
