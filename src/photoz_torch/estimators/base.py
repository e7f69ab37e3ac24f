"""scikit-learn's face on a fitted model: it reads tables, checks arguments, and chooses recipes."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, fields, replace
from operator import attrgetter
from os import PathLike
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from photoz_torch.catalog.columns import as_table, column_names, column_units
from photoz_torch.description import Description
from photoz_torch.errors import PhotozError, check_count, check_number, check_range
from photoz_torch.estimators import arguments
from photoz_torch.estimators.diagnostics import Diagnostics
from photoz_torch.fitted import Density, Options, Predictor
from photoz_torch.fitted.classes import NO_CLASSES, SIMULATED_CLASSES, Classes
from photoz_torch.fitting.inputs import Fit, FitOptions, TrainingSet
from photoz_torch.fitting.predictor import fit_predictor
from photoz_torch.modelfile import archive
from photoz_torch.modelfile.archive import SavedModel
from photoz_torch.modelfile.documents import NOT_SAVED
from photoz_torch.outputs import Column
from photoz_torch.outputs import Columns as Columns
from photoz_torch.pdf import Mixture, spread
from photoz_torch.photometry import Features, FeatureSet, Photometry, read_features
from photoz_torch.photometry.census import Census
from photoz_torch.photometry.features import array_as_table
from photoz_torch.photometry.reader import Reader, with_available_errors, with_needed_errors
from photoz_torch.photometry.sampling import smallest_fingerprints
from photoz_torch.photometry.units import STATED, check_stated, with_units

_TRAINED_ON_SIMULATION = (
    "The model was trained on simulated data, so its redshifts for real objects mean nothing."
)


_SHARED_ARGUMENTS = {
    "trainer": "Arguments of Lightning's `Trainer`, as a dict, or a new `Trainer` itself.",
    "checkpoint": "A file, or an existing folder, from which a stopped fit resumes.",
    "device": '`"cpu"`, `"cuda"`, `"cuda:N"` or `"auto"`.',
    "photometry": "How the training table is written. By default: u to z, and any err_u to err_z.",
    "outside_fraction": "The share of objects like the training set to flag as outside it.",
    "random_state": "The seed of all randomness in `fit`.",
}


def explain_shared_arguments[Model: Estimator](model: type[Model]) -> type[Model]:
    """Add those that the docstring of a class leaves out to its `Args`, for `help`."""
    own, attributes, rest = (model.__doc__ or "").partition("\nAttributes:")
    for name, meaning in _SHARED_ARGUMENTS.items():
        if hasattr(model, name) and f" {name}: " not in own:
            own += f"    {name}: {meaning}\n"
    model.__doc__ = own + attributes + rest
    return model


def learned(path: str) -> Any:
    """An attribute that shows this part of the `predictor_`."""
    return property(attrgetter(f"predictor_.{path}"))


class Estimator(BaseEstimator):
    """The base of all models. All that `fit` learns is in `predictor_`, which is never changed.

    A subclass stores its constructor's arguments, which include `photometry`, `outside_fraction`
    and `random_state`. It writes `fit_parts`, and sets the class attributes that differ for it.

    Attributes:
        kind: The name in configs and model files.
        columns: The output columns that it gives besides `z_phot`, `z_err` and `flags`.
        objective: The metric by which a sweep chooses its winner.
        headline: The metrics that its report leads with, as far as it has them.
        default_features: The features that it takes if `photometry` leaves that open.
        uses_errors: Whether it needs the error columns that it was trained with.
        handles_missing: Whether it can use a row that lacks some bands.
        learns_classes: Whether its `fit` takes `classes`.
        holds_training_rows: Whether what it learns is those rows themselves.
        inherited: The settings that fine-tuning takes from the old model. None if the method cannot
            be fine-tuned.
        chunk_rows: How many rows it predicts at a time.
        predictor_: The fitted model. Its `with_head` gives one with further columns.
        photometry_: How the training set was read.
        coverage_: Where the training set lies in colour and magnitude.
        z_range_: The redshifts that it was trained for.
        z_quantiles_: 33 evenly spaced quantiles of the training redshifts.
        lower_: Where p(z) is cut: 0, or minus infinity if `y` can be negative.
        rows_seen_: The number of rows that it has learned from, before any fine-tuning too.
        offsets_: After fine-tuning, each band's zero point less the old model's.
        provenance_: Plain values that say what it was trained on.
        fingerprints_: Hashes of some training rows, to notice them in a catalogue. They tell which
            objects had spectra, so `save` leaves them out unless the model holds those anyway.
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
    optional_errors = False

    predictor_: Predictor
    provenance_: dict[str, Any]
    fingerprints_: Sequence[str]
    photometry_ = learned("photometry")
    coverage_ = learned("coverage")
    z_range_ = learned("z_range")
    z_quantiles_ = learned("density.redshifts.quantiles")
    lower_ = learned("density.redshifts.lower")
    rows_seen_ = learned("density.redshifts.rows")
    offsets_ = learned("offsets")

    # What a subclass writes, or may override

    def fit_parts(self, rows: TrainingSet, options: FitOptions, old: Predictor | None) -> Fit:
        """Call the method's recipe in `fitting/`, going on from `old` if there is one."""
        raise NotImplementedError

    def fit_range(
        self, rows: TrainingSet, z: float, options: FitOptions, old: Predictor | None, main: Density
    ) -> Density:
        """Learn which rows lie above the redshift `z`, at which the `main` density's range ends."""
        from photoz_torch.fitting.bayesian import FOR_CLASSIFIERS, fit_near_or_far

        return fit_near_or_far(rows, z, FOR_CLASSIFIERS, options, old)

    def with_settings(self, density: Any) -> Density:
        """The fitted density, with any settings of its own that may change after the fit."""
        return density

    def check_settings(self) -> None:
        """Refuse bad constructor arguments, as far as can be told without the data."""
        check_count("random_state", self.random_state, 0, 2**32 - 1)
        check_number("outside_fraction", self.outside_fraction, 0, 0.5)
        self.settings_as(FitOptions).check()

    def diagnostics(self) -> Diagnostics:
        """The checks that suit this model. It need not be fitted."""
        return Diagnostics()

    @property
    def learns_without_spectra(self) -> bool:
        """Whether it has a use for rows that have no redshift."""
        return False

    def classes_without_labels(self, old: Predictor | None) -> Classes:
        """Those that it would have after a fit without labels, going on from any `old` model."""
        if old:
            return old.classes
        return SIMULATED_CLASSES if self.learns_without_spectra else NO_CLASSES

    # Settings and state

    def settings_as[Settings](self, kind: type[Settings], **more: Any) -> Settings:
        """A dataclass, filled in from the constructor's arguments of the same names."""
        given = self.get_params(deep=False)
        names = given.keys() & {each.name for each in fields(kind)}  # type: ignore[arg-type]
        return kind(**{name: given[name] for name in names} | more)

    def set_if_known(self, **settings: Any) -> Self:
        """`set_params`, passing over settings that this model lacks, such as a `device`."""
        known = self.get_params(deep=False)
        return self.set_params(**{name: settings[name] for name in settings if name in known})

    @property
    def options(self) -> Options:
        """The settings that a fitted model follows, as its `predictor_` takes them."""
        return self.settings_as(Options, coverage=self.coverage_)

    def describe(self) -> Description:
        """What the parts of the fitted model say of themselves."""
        caveats = [_TRAINED_ON_SIMULATION] if self.provenance_.get("simulated") else []
        return Description(caveats=caveats) + self.predictor_.describe(self.options)

    def snapshot(self) -> SavedModel:
        check_is_fitted(self)
        settings = self.get_params(deep=False)
        return SavedModel(
            self.kind, settings, self.predictor_, self.provenance_, self.fingerprints_
        )

    def adopt(self, saved: SavedModel) -> Self:
        """Become the fitted model that a fit has made, or that a file holds."""
        self.predictor_ = saved.predictor
        self.provenance_, self.fingerprints_ = saved.provenance, saved.fingerprints
        return self._follow_settings()

    def set_params(self, **settings: Any) -> Self:
        super().set_params(**settings)
        return self._follow_settings() if self.__sklearn_is_fitted__() else self

    def _follow_settings(self) -> Self:
        density = self.with_settings(self.predictor_.density)
        self.predictor_ = replace(self.predictor_, density=density)
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "predictor_")

    @property
    def n_features_in_(self) -> int:
        return len(self.predictor_.feature_set.names)

    # Reading

    def training_photometry(
        self, photometry: Photometry, tables: Sequence[Sequence[str]]
    ) -> Photometry:
        """`photometry` for training on tables with these column names.

        It gains this method's choice of features, and the error columns that the tables have.
        """
        photometry = replace(photometry, features=photometry.features or self.default_features)
        if not FeatureSet(photometry).names:
            raise PhotozError("there are no features: colours need at least two bands")
        if self.uses_errors:
            return with_needed_errors(photometry, tables)
        return with_available_errors(photometry, tables)

    def reader(self, photometry: Photometry | None = None) -> Reader:
        """How the fitted model reads a catalogue: as the training set, or as `photometry` says."""
        predictor, photometry = self.predictor_, photometry or self.photometry_
        predictor.photometry.check_same_measurements(photometry)
        if predictor.simulation:
            photometry = photometry.for_filters(predictor.simulation.centres)
        relies_on_errors = self.uses_errors and not predictor.optional_errors
        needs_errors = relies_on_errors and bool(predictor.photometry.error_columns)
        # A model that does not need errors still reads those that are there, to find the limits.
        seeks_errors = (
            photometry.bands and photometry.mag_err is None and photometry.limit_error is not None
        )
        if seeks_errors and not needs_errors:
            photometry = replace(
                photometry, mag_err=arguments.as_photometry(self.photometry).mag_err
            )
        return Reader(
            photometry,
            predictor.feature_set,
            needs_errors=needs_errors,
            ignores_errors=relies_on_errors and not needs_errors,
            coverage=predictor.coverage,
            fingerprints=self.fingerprints_,
        )

    def training_features(self, X: Any) -> Features:
        """`X` as `fit` would read it. `fit` and `predict` take any rows of the result as `X`."""
        if isinstance(X, Features):
            return X
        table, photometry = arguments.choose_photometry(X, self.photometry)
        names, units = column_names(table) or [], column_units(table)
        photometry = self.training_photometry(photometry, [names])
        photometry.check_columns(names)
        stated = [name for name in STATED if getattr(photometry, name)]
        check_stated(photometry, units, {name: getattr(photometry, name) for name in stated})
        photometry = with_units(photometry, units)
        features = read_features(table, photometry)
        Census.take(features, table, photometry).check(
            photometry, self.uses_errors, for_training=True
        )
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

    def check_absent_bands(self, bands: Sequence[str]) -> None:
        """Refuse a catalogue without these bands, if none of its rows would be usable."""
        if bands and not self.handles_missing:
            raise PhotozError(
                f"the model {self.kind} needs every band, so {', '.join(bands)} cannot be absent; "
                "train without it, or use the mixture ensemble"
            )

    def complete(self, features: Features) -> np.ndarray:
        """Which rows have the inputs that this method needs."""
        return features.has_inputs(self.handles_missing)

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
                model to flag objects outside that range.
            init_from: A fitted model of this kind, or its file, to fine-tune on these rows. It is
                not changed. This model takes on its shape and, if none is given, its `photometry`
                and `z_range`.
            target: The catalogue that is to be predicted, or a random part of it, written as `X`
                is. Only its photometry is read, and only the mixture ensemble uses it.
        """
        old = self.inherit(init_from)
        return self._fit_rows(self._training_set(X, y, sample_weight, z_range, old, target), old)

    def inherit(self, init_from: Estimator | str | PathLike | None) -> SavedModel | None:
        """Take on the shape of the model that is to be fine-tuned, if any, and return that."""
        if init_from is None:
            return None
        if self.inherited is None:
            raise PhotozError(
                f"the model {self.kind} cannot be fine-tuned; fit it to old and new rows together"
            )
        if isinstance(init_from, str | PathLike):
            old = archive.read(init_from, getattr(self, "network", None))
        elif isinstance(init_from, Estimator):
            old = init_from.snapshot()
        else:
            raise PhotozError(f"init_from must be a fitted model or its file; got {init_from!r}")
        if old.kind != self.kind:
            raise PhotozError(
                f"init_from is a model of the kind {old.kind}, and this one is {self.kind}; "
                f"choose model={old.kind}"
            )
        with archive.naming(init_from):
            old.predictor.self_test(Options())

        self.set_params(**{name: x for name, x in old.settings.items() if name in self.inherited})
        trained, simulation = old.predictor.photometry, old.predictor.simulation
        if self.photometry is None and old.settings["photometry"] is not None:
            # The old zero point was stated for the old rows' units.
            photometry = arguments.as_photometry(old.settings["photometry"])
            self.photometry = replace(photometry, trained_units=trained.trained_units)
        if (
            simulation
            and (photometry := arguments.as_photometry(self.photometry)).bands == trained.bands
        ):
            self.photometry = photometry.for_filters(simulation.centres)
        return old

    def _training_set(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        z_range: Sequence[float] | None,
        old: SavedModel | None,
        target: Any,
    ) -> TrainingSet:
        """The arguments of `fit`, checked. It still has the rows that cannot be used."""
        self.check_settings()
        if z_range is None or tuple(z_range) == (-math.inf, math.inf):
            z_range = old.predictor.z_range if old else (-math.inf, math.inf)
        check_range("z_range", tuple(z_range))
        features = self.training_features(X)
        z, lower = self._training_y(features, y)
        if old:
            arguments.check_same_features(old.predictor.feature_set, features)
            lower = old.predictor.density.redshifts.lower
            z[z < lower] = np.nan
        weight = arguments.sample_weights(sample_weight, len(z))
        target = arguments.target_rows(target, features)
        return TrainingSet(features, z, weight, target, tuple(z_range), lower)

    def _training_y(self, features: Features, y: Any) -> tuple[np.ndarray, float]:
        """What to learn, with NaN where a row has nothing; and the least value that it can take."""
        z = arguments.per_row("y", y, len(features))
        arguments.check_redshifts(features, z)
        signed = arguments.is_signed(features, z)
        known = arguments.is_valid_y(z, features.photometry, signed)
        return np.where(known, z, np.nan), -math.inf if signed else 0.0

    def _fit_rows(
        self, rows: TrainingSet, old: SavedModel | None, needs_spectra: bool = True
    ) -> Self:
        rows = arguments.usable_rows(rows, self.handles_missing, needs_spectra)
        options = self.settings_as(FitOptions)
        predictor = fit_predictor(rows, self, options, old.predictor if old else None)
        seen = rows.features if needs_spectra else rows.features[:0]
        fingerprints = smallest_fingerprints(seen, old.fingerprints if old else ())
        return self.adopt(SavedModel(self.kind, {}, predictor, {"rows": len(seen)}, fingerprints))

    # Predicting

    def _chunks(self, X: Any) -> Iterator[Features]:
        features = self.features(X)
        for start in range(0, max(len(features), 1), self.chunk_rows):
            yield features[start : start + self.chunk_rows]

    def _on_usable(self, X: Any, function: Callable[[Features, Options], Any]) -> Any:
        """An array or a p(z): `function` of the usable rows, and NaN for the others."""
        parts: list[Any] = []
        for chunk in self._chunks(X):
            usable = self.predictor_.usable(chunk)
            part = function(chunk[usable], self.options)
            is_pdf = isinstance(part, Mixture)
            parts.append(
                part.spread_over(usable) if is_pdf else spread(part.astype(float), usable, np.nan)
            )
        return Mixture.concatenate(parts) if is_pdf else np.concatenate(parts)

    @property
    def _density(self) -> Any:
        check_is_fitted(self)
        return self.predictor_.density

    def predict(self, X: Any) -> np.ndarray:
        """`z_phot` for every row of `X`, NaN for an unusable one."""
        return self.predict_redshift(X)

    def predict_redshift(self, X: Any) -> np.ndarray:
        """`z_phot`, also from a classifier, whose `predict` gives classes."""
        return self._on_usable(X, self._density.z_phot)

    def predict_pdf(self, X: Any) -> Mixture:
        """p(z) for every row of `X`."""
        return self._on_usable(X, self._density.pdf)

    def predict_chunks(
        self, X: Any, p_above: Sequence[float] = ()
    ) -> Iterator[tuple[Columns, Mixture]]:
        """`predict_all` for consecutive chunks of rows, so that memory stays bounded."""
        redshifts = np.ravel(p_above).tolist()
        for chunk in self._chunks(X):
            columns, pdf = self.predictor_.predict(chunk, self.options)
            if redshifts:
                columns |= self.predictor_.probabilities_above(redshifts, columns, pdf)
            yield columns, pdf

    def predict_columns(self, X: Any, p_above: Sequence[float] = ()) -> Columns:
        """All output columns for `X`: `z_phot`, `z_err`, `flags`, then what the method adds.

        Each redshift of `p_above`, such as 6, adds the probability of lying beyond it: `p_above_6`.
        """
        return _joined([columns for columns, _ in self.predict_chunks(X, p_above)])

    def predict_all(self, X: Any, p_above: Sequence[float] = ()) -> tuple[Columns, Mixture]:
        """The output columns and p(z) for `X`, from one pass."""
        columns, pdfs = zip(*self.predict_chunks(X, p_above), strict=True)
        return _joined(columns), Mixture.concatenate(pdfs)

    def _known_redshifts(self, y: Any, rows: int) -> np.ndarray:
        """`y` with NaN for what `fit` would have left out."""
        z = arguments.per_row("y", y, rows)
        return np.where(arguments.is_valid_y(z, self.photometry_, self.lower_ < 0), z, np.nan)


def _joined(chunks: Sequence[Mapping[str, np.ndarray]]) -> Columns:
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


class Regressor(RegressorMixin, Estimator):
    """The base of the models whose `predict` gives a redshift.

    A simple method needs no parts of its own. In place of `fit_parts` it writes `_fit` and
    `_estimate`, and keeps what it learns in attributes that end in an underscore.
    """

    def _fit(self, features: Features, z: np.ndarray, weight: np.ndarray) -> None:
        """Learn from usable rows, whose weights average 1."""
        raise NotImplementedError

    def _estimate(self, features: Features) -> tuple[Mixture, Columns]:
        """p(z), and the columns that the method itself gives: `z_phot`, and perhaps `flags`."""
        raise NotImplementedError

    def fit_parts(self, rows: TrainingSet, options: FitOptions, old: Predictor | None) -> Fit:
        rows = rows.inside()
        self._fit(rows.features, rows.z, rows.weight)
        own = vars(self).keys() - {"predictor_", "provenance_", "fingerprints_"}
        state = {name: vars(self)[name] for name in sorted(own) if name.endswith("_")}
        return Fit(SimpleDensity(rows.redshifts(), state))

    def adopt(self, saved: SavedModel) -> Self:
        if isinstance(density := saved.predictor.density, SimpleDensity):
            for name, value in density.state.items():
                if name.endswith("_"):  # whatever a file says
                    setattr(self, name, value)
        return super().adopt(saved)

    def with_settings(self, density: Any) -> Density:
        is_simple = isinstance(density, SimpleDensity)
        return replace(density, method=copy(self)) if is_simple else density

    def estimate(self, features: Features) -> tuple[Mixture, Columns]:
        """`_estimate`, for a `SimpleDensity`."""
        return self._estimate(features)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R^2 on the rows that have both a prediction and a valid redshift."""
        from sklearn.metrics import r2_score  # late: prediction has no need of it

        predicted = self.predict(X)
        truth = self._known_redshifts(y, len(predicted))
        predicted, truth, weight = arguments.scored_rows(predicted, truth, sample_weight)
        return float(r2_score(truth, predicted, sample_weight=weight))


@dataclass(frozen=True)
class SimpleDensity(Density):
    """What a simple method's `_fit` learned. `method`, a copy of its estimator, lends the code."""

    state: dict[str, Any]
    method: Any = field(default=None, metadata=NOT_SAVED)

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.method.columns

    @property
    def handles_missing(self) -> bool:
        return self.method.handles_missing

    def estimate(self, features: Features, options: Options) -> tuple[Mixture, Columns]:
        return self.method.estimate(features)
