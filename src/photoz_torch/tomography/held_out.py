"""Spectra, each with a model that has never seen it."""

from dataclasses import dataclass
from os import PathLike
from typing import Any, NamedTuple, Self

import numpy as np

from photoz_torch.catalog.labels import read_labels
from photoz_torch.errors import PhotozError
from photoz_torch.estimators import Estimator, arguments
from photoz_torch.evaluation.catalogue import Overview
from photoz_torch.evaluation.concerns import about_unknown_training_rows
from photoz_torch.evaluation.folds import FitArguments, Folds
from photoz_torch.evaluation.splits import find_objects
from photoz_torch.photometry import Features
from photoz_torch.photometry.inspection import Inspector
from photoz_torch.photometry.sampling import training_share
from photoz_torch.placeholders import is_redshift
from photoz_torch.tomography.run_files import LEAST_SPECTRA, load_folds

_MOST_SEEN = 0.02  # the share of independent spectra that may have trained the model
_FEW_OTHERS = 0.02  # so small a share of other classes cannot bias a mean
_MOST_MISSED = 0.25  # about 0.05 is usual


class Estimates(NamedTuple):
    """What a model says of some rows: `z_phot`, and the mean and deviation of p(z)."""

    z_phot: np.ndarray
    mean: np.ndarray
    std: np.ndarray

    @classmethod
    def of(cls, model: Estimator, features: Features) -> Self:
        parts = []
        for columns, pdf in model.predict_chunks(features):
            parts.append([columns["z_phot"], *pdf.moments()])
        return cls(*np.concatenate(parts, axis=1))

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(*(values[rows] for values in self))


def _check_enough(spectra: int) -> None:
    if spectra < LEAST_SPECTRA:
        raise PhotozError(
            f"it takes {LEAST_SPECTRA} usable spectra to put errors on n(z); there are {spectra}"
        )


def _class_weights(model: Estimator, z: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
    """0 for a row without a redshift. The others get the mix of classes that the priors state."""
    if labels is None:
        return is_redshift(z).astype(float)
    classes = model.predictor_.classes
    factors = classes.factors(model.options.priors) * classes.has_redshifts
    return is_redshift(z) * np.append(factors, 0.0)[classes.numbers(labels)]


def _about_labels(model: Estimator, labels: np.ndarray | None) -> list[str]:
    classes = model.predictor_.classes
    shares = np.sort(classes.mix(model.options.priors)[classes.has_redshifts])
    if labels is not None or shares[:-1].sum() <= _FEW_OTHERS * shares.sum():
        return []
    return [
        "The spectra have no classes, so they must have the catalogue's own mix of "
        f"{' and '.join(classes.with_redshifts)}. Any other is taken for a bias."
    ]


@dataclass(frozen=True)
class HeldOut:
    """Spectra that can check a model, since they were predicted by copies that never saw them.

    Make it with `cross_validated`, `independent` or `of_run`.

    Attributes:
        features, z, weight: The spectra.
        estimates: What those copies say of them.
        models: The copies. There are none if the spectra are new to the model itself.
        concerns: What to worry about, in words.
    """

    features: Features
    z: np.ndarray
    weight: np.ndarray
    estimates: Estimates
    models: list[Estimator]
    concerns: list[str]

    @classmethod
    def cross_validated(
        cls,
        model: Estimator,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        classes: Any = None,
        target: Any = None,
        init_from: Estimator | None = None,
        folds: int | None = None,
    ) -> Self:
        """From the model's own training set, by fitting it again for each fold.

        Args:
            model: A fitted model.
            X, y, sample_weight, classes, target, init_from: As they were given to its `fit`.
            folds: By default 5, or 3 with filters.
        """
        features = model.features(X)
        z = arguments.per_row("y", y, len(features))
        weight = arguments.sample_weights(sample_weight, len(z))
        labels = None if classes is None else read_labels(classes)
        objects = find_objects(features.fingerprints())
        target = None if target is None else arguments.target_rows(target, features)
        _check_enough(len(np.unique(objects)))
        rows = FitArguments(features, z, labels, weight, objects, model.z_range_, target, init_from)
        return cls._of_folds(model, rows, weight, rows.fit_folds(model, folds, model.random_state))

    @classmethod
    def _of_folds(
        cls, model: Estimator, rows: FitArguments, weight: np.ndarray, folds: Folds
    ) -> Self:
        """`weight` says how much each row counts as a spectrum, which the fit's need not."""
        assert rows.z is not None
        values = np.full((len(Estimates._fields), len(weight)), np.nan)
        for number, copy in enumerate(folds.models):
            _follow_priors(copy, model)
            own = folds.number == number
            values[:, own] = Estimates.of(copy, rows.features[own])
        weight = weight * _class_weights(model, rows.z, rows.classes)
        concerns = _about_labels(model, rows.classes)
        old = rows.init_from
        if old and (seen := training_share(rows.features, old.fingerprints_)) > _MOST_SEEN:
            concerns.append(
                f"About {seen:.0%} of the spectra trained the model before it was fine-tuned. No "
                "fold can hold those out, so the errors may be too small."
            )
        return cls._of(rows.features, rows.z, weight, Estimates(*values), folds.models, concerns)

    @classmethod
    def independent(cls, model: Estimator, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """From spectra that the model has never seen. The arguments are those of its `score`."""
        features = model.features(X)
        z = arguments.per_row("y", y, len(features))
        arguments.check_redshifts(features, z)
        weight = arguments.sample_weights(sample_weight, len(z)) * is_redshift(z)
        findings = Inspector(model.reader()).judge_features(features[weight > 0])
        return cls._of_new(model, features, z, weight, findings.mismatches)

    @classmethod
    def of_catalogue(cls, model: Estimator, overview: Overview) -> Self:
        """As `independent`, from a pass over their files."""
        features, z = overview.drawn.features, overview.drawn.z
        return cls._of_new(model, features, z, np.ones(len(z)), overview.summary.mismatches)

    @classmethod
    def _of_new(
        cls,
        model: Estimator,
        features: Features,
        z: np.ndarray,
        weight: np.ndarray,
        mismatches: list[str],
    ) -> Self:
        if (seen := training_share(features, model.fingerprints_)) > _MOST_SEEN:
            raise PhotozError(
                f"about {seen:.0%} of these spectra trained the model, so they cannot check it; "
                "give only new ones, or have the training set cross-validated"
            )
        concerns = [f"In the spectra: {text}" for text in mismatches]
        concerns += about_unknown_training_rows(model) + _about_labels(model, None)
        estimates = Estimates.of(model, features)
        concerns += _about_misses(estimates.take(weight > 0), z[weight > 0])
        return cls._of(features, z, weight, estimates, [], concerns)

    @classmethod
    def of_run(cls, model: Estimator, run: str | PathLike) -> Self | None:
        """From the training set that `photoz train` left in the folder `run`, or None.

        If the run had no `split.folds`, the first call fits them, and keeps them in that folder.
        """
        found = load_folds(model, run)
        return None if found is None else cls._of_folds(model, *found)

    @classmethod
    def _of(
        cls,
        features: Features,
        z: np.ndarray,
        weight: np.ndarray,
        estimates: Estimates,
        models: list[Estimator],
        concerns: list[str],
    ) -> Self:
        usable = (weight > 0) & np.isfinite(np.stack(estimates)).all(0)
        _check_enough(int(usable.sum()))
        weight = weight[usable] / weight[usable].mean()
        return cls(features[usable], z[usable], weight, estimates.take(usable), models, concerns)


def _about_misses(estimates: Estimates, z: np.ndarray) -> list[str]:
    missed = np.sum(np.abs(z - estimates.mean) > 2 * estimates.std) / max(len(z), 1)
    if missed <= _MOST_MISSED:
        return []
    return [
        f"The model misses {missed:.0%} of the spectra by over twice its error, and n(z) follows "
        "the spectra. Check their redshift column and photometry with photoz evaluate."
    ]


def _follow_priors(copy: Estimator, model: Estimator) -> None:
    """Give a fold's model the mix of classes that the model assumes."""
    classes, known = model.predictor_.classes, copy.predictor_.classes.labels
    shares = zip(classes.labels, classes.mix(model.options.priors), strict=True)
    copy.set_if_known(priors={label: share for label, share in shares if label in known} or None)
