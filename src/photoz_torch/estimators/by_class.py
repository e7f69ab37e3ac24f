"""The mixture ensemble with classes: a classifier, and an ensemble for each class with redshifts.

This is one branch of `MixtureEnsemble`, and so calls that class's private methods.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import torch

from photoz_torch.errors import PhotozError
from photoz_torch.estimators import arguments
from photoz_torch.estimators.base import Columns
from photoz_torch.estimators.class_ensemble import ClassEnsemble
from photoz_torch.estimators.classes import (
    LEAST_ROWS,
    NO_LABEL,
    Classes,
    is_quasar,
    probability_column,
    read_labels,
    redshift_columns,
    stellar_labels,
)
from photoz_torch.estimators.ensemble import GAUSSIANS, MixtureEnsemble
from photoz_torch.outputs import Flag, flag_where
from photoz_torch.pdf import Mixture
from photoz_torch.photometry import Features
from photoz_torch.photometry.coverage import Coverage
from photoz_torch.placeholders import is_redshift

log = logging.getLogger(__name__)

_MEMBERS_ON_FEW_ROWS, _MANY_ROWS = 8, 20_000  # averaging gains most where rows are few
_LARGEST_REWEIGHTING = 10  # of a class's new rows, to give them the old model's mix


class _Rows(NamedTuple):
    """Training rows, stars included, with their redshifts as they were given."""

    features: Features
    z: np.ndarray
    weight: np.ndarray
    labels: np.ndarray


# Fitting


def fit(
    model: MixtureEnsemble,
    X: Any,
    y: Any,
    sample_weight: Any,
    z_range: Sequence[float] | None,
    old: MixtureEnsemble | None,
    target: Any,
    classes: Any,
) -> None:
    """With the arguments of `MixtureEnsemble.fit`. Without `classes`, `old` has its own."""
    if not isinstance(model.trainer, dict | None):
        raise PhotozError(
            "a Trainer serves one network; with classes, give its arguments as a dict"
        )
    features = model.training_features(X)
    z = arguments.per_row("y", y, len(features))
    weight = arguments.sample_weights(sample_weight, len(z))
    labels = np.full(len(z), NO_LABEL, object) if classes is None else read_labels(classes)
    if len(labels) != len(z):
        raise PhotozError(f"classes must have one value for each of the {len(z)} rows")
    is_labelled = labels != NO_LABEL
    kept = model.complete(features) & (weight > 0) & (is_labelled | (classes is None))
    rows = _Rows(features[kept], z[kept], weight[kept], labels[kept])
    stellar = (
        old.object_classes_.stellar
        if old and old.object_classes_
        else stellar_labels(rows.labels, rows.z)
    )
    target = arguments.target_rows(target, features)
    if model.simulates:
        unlabelled = ~is_labelled & arguments.lacks_redshift(z, len(z))
        target = Features.concatenate(
            [target, arguments.target_rows(features[unlabelled], features)]
        )

    redshifts = np.where(np.isin(rows.labels, stellar), np.nan, rows.z)
    learn = partial(_learn, model, rows)
    model._fit_by(
        learn, rows.features, redshifts, rows.weight, z_range, old, target, uses_all_rows=True
    )
    if classes is not None and not (old and old.object_classes_):
        # The region so far is that of the rows with redshifts.
        region = Coverage.fit(rows.features, model.outside_fraction, model.random_state)
        model.coverage_ = region.joined_with(model.coverage_)


def _learn(
    model: MixtureEnsemble,
    rows: _Rows,
    old: MixtureEnsemble | None,
    others: arguments.OtherRows,
    *_: Any,
) -> None:
    """The main step of the fit. It takes all the `rows`, and not just those with redshifts."""
    low, high = model.z_range_
    in_range = is_redshift(rows.z) & (rows.z >= low) & (rows.z < high)
    if old and old.object_classes_:
        classes, old_models = old.object_classes_, old.class_models_
        classifier = _fine_tuned_classifier(model, old, rows)
        if (rows.labels == NO_LABEL).all():
            rows = rows._replace(labels=_likeliest_labels(old, rows, in_range))
    else:
        classes = Classes.of(rows.labels, rows.z, rows.weight, in_range)
        classes = replace(classes, star_limit=_star_limit(classes, rows))
        old_models = {_class_of(old, classes, rows, in_range): old} if old else {}
        log.info("learning to tell %s apart", ", ".join(classes.labels))
        classifier = _fit_classifier(model, classes, rows, rows.weight, None)
    classes.mix(model.priors)  # it refuses bad ones
    model.object_classes_, model.classifier_, model.class_models_ = classes, classifier, {}

    target_labels = _drawn_labels(model, others.target)
    for label in classes.with_redshifts:
        own, part = in_range & (rows.labels == label), old_models.get(label)
        if own.sum() >= LEAST_ROWS:
            log.info("learning the redshifts of the %s rows of class %s", f"{own.sum():,}", label)
            new, target = _new_part(model, label), others.target[target_labels == label]
            arrays = rows.features[own], rows.z[own], rows.weight[own]
            new.fit(*arrays, model.z_range_, part, target)
            part = new.set_if_known(trainer=None, checkpoint=None)
        assert part is not None
        model.class_models_[label] = part
    if model.simulates:
        from photoz_torch.estimators import pretraining  # late: prediction has no need of it

        known = is_redshift(rows.z) & np.isin(rows.labels, classes.with_redshifts)
        target = others.target[np.isin(target_labels, classes.with_redshifts)]
        pretraining.fit_range_models(model, rows.features[known], rows.z[known], target)
    _describe_whole(model, rows)


def _star_limit(classes: Classes, rows: _Rows) -> float | None:
    stars = rows.features[np.isin(rows.labels, classes.stellar)]
    mags = stars.reference_mag if stars.recipe.bands else np.empty(0)
    return float(np.nanquantile(mags, 0.9)) if np.isfinite(mags).any() else None


def _class_of(old: MixtureEnsemble, classes: Classes, rows: _Rows, in_range: np.ndarray) -> str:
    """The class whose redshifts a model without classes explains best."""
    log_p = old.predict_pdf(rows.features[in_range]).log_pdf(rows.z[in_range])
    log_p, labels = np.nan_to_num(log_p, nan=-np.inf), rows.labels[in_range]
    return max(classes.with_redshifts, key=lambda label: np.median(log_p[labels == label]))


def _fit_classifier(
    model: MixtureEnsemble, classes: Classes, rows: _Rows, weight: np.ndarray, old: Any
) -> ClassEnsemble:
    settings = {name: getattr(model, name) for name in ("epochs", "optional_errors")}
    members = model.members or (_MEMBERS_ON_FEW_ROWS if len(weight) < _MANY_ROWS else None)
    new = ClassEnsemble(members, tolerance=0, **settings).set_params(**model._inner_settings())
    new._stage_name = "classes"
    z = np.where(is_redshift(rows.z) & ~np.isin(rows.labels, classes.stellar), rows.z, np.nan)
    new.fit_classes(rows.features, classes.numbers(rows.labels), z, weight, old)
    return new.set_params(trainer=None, checkpoint=None)


def _fine_tuned_classifier(model: MixtureEnsemble, old: MixtureEnsemble, rows: _Rows) -> Any:
    """It stays as it is unless the new rows have every class, or it would unlearn the others."""
    classes = old.object_classes_
    assert classes is not None
    for label in set(rows.labels) - {NO_LABEL}:
        classes.find("with this init_from, each class", label)
    numbers = classes.numbers(rows.labels)
    if np.bincount(numbers[numbers >= 0], minlength=len(classes.labels)).min() < LEAST_ROWS:
        return old.classifier_
    shares = np.bincount(numbers, rows.weight) / rows.weight.sum()
    factors = np.clip(classes.shares / shares, 1 / _LARGEST_REWEIGHTING, _LARGEST_REWEIGHTING)
    return _fit_classifier(model, classes, rows, rows.weight * factors[numbers], old.classifier_)


def _likeliest_labels(old: MixtureEnsemble, rows: _Rows, in_range: np.ndarray) -> np.ndarray:
    """Of rows that have a redshift and no class, by their photometry and that redshift."""
    assert old.object_classes_ is not None
    features, z, classes = rows.features[in_range], rows.z[in_range], old.object_classes_
    log_p = _log_probabilities(old, features)[:, np.isin(classes.labels, classes.with_redshifts)]
    for place, label in enumerate(classes.with_redshifts):
        log_p[:, place] += old.class_models_[label]._smooth_pdf(features).log_pdf(z)
    labels = rows.labels.copy()
    labels[in_range] = np.array(classes.with_redshifts, object)[log_p.argmax(1)]
    return labels


def _drawn_labels(model: MixtureEnsemble, target: Features) -> np.ndarray:
    """Classes at random, by their probabilities. Each class is then fitted to its own target."""
    assert model.object_classes_ is not None
    log_p = _log_probabilities(model, target)
    noise = np.random.default_rng(model.random_state).gumbel(size=log_p.shape)
    return np.array(model.object_classes_.labels, object)[(log_p + noise).argmax(1)]


def _new_part(model: MixtureEnsemble, label: str) -> MixtureEnsemble:
    assert model.object_classes_ is not None
    settings = model.get_params(deep=False) | {"checkpoint": None} | model._inner_settings()
    part = MixtureEnsemble(
        **settings | {"outside_fraction": model.outside_fraction, "priors": None}
    )
    part._stage_name = f"z_{label}"
    if is_quasar(label):
        part._families = ("quasar",)
    elif any(map(is_quasar, model.object_classes_.with_redshifts)):
        part._families = ("passive", "star-forming")
    return part


def _describe_whole(model: MixtureEnsemble, rows: _Rows) -> None:
    """The commonest class's ensemble speaks for the model, where one must."""
    parts = list(model.class_models_.values())
    model.settings_ = parts[0].settings_
    for part in parts:
        model.z_quantiles_[0] = min(model.z_quantiles_[0], part.z_quantiles_[0])
        model.z_quantiles_[-1] = max(model.z_quantiles_[-1], part.z_quantiles_[-1])
    if record := parts[0].simulation_:
        region = Coverage.fit(rows.features, model.outside_fraction, model.random_state)
        if not model.simulates and record.spectra_coverage:  # it was fine-tuned
            region = record.spectra_coverage.joined_with(region)
        records = [part.simulation_ for part in parts if part.simulation_]
        spectra = sum(each.spectra for each in records)
        families: dict[str, float] = defaultdict(float)
        for each in records:
            for family, share in each.families.items():
                families[family] += share * max(each.spectra, 1) / max(spectra, 1)
        model.simulation_ = replace(
            record,
            spectra=spectra,
            families=dict(families),
            coverage=reduce(Coverage.joined_with, (each.coverage for each in records)),
            spectra_coverage=region,
        )


# Predicting


def _log_probabilities(model: MixtureEnsemble, features: Features) -> np.ndarray:
    """(rows, classes) under the model's priors, up to a constant for each row."""
    classes, classifier = model.object_classes_, model.classifier_
    assert classes is not None and isinstance(classifier, ClassEnsemble)
    with np.errstate(divide="ignore"):
        change = np.log(classes.mix(model.priors) / classes.shares)
    return classifier.log_probabilities(features) + change


def _normalised(log_p: np.ndarray) -> np.ndarray:
    return torch.from_numpy(log_p).softmax(1).numpy()


def estimate(
    model: MixtureEnsemble, features: Features, smooth: bool = False
) -> tuple[Mixture, Columns]:
    """p(z) given that the object has a redshift, and the columns of the classes."""
    classes = model.object_classes_
    assert classes is not None
    log_p = _log_probabilities(model, features)
    columns = {}
    for label, values in zip(classes.labels, _normalised(log_p).T, strict=True):
        columns[probability_column(label).name] = values
    columns["flags"] = flag_where(classes.redshift_probability(columns) < 0.5, Flag.LIKELY_STAR)

    parts = [model.class_models_[label] for label in classes.with_redshifts]
    pdfs = [part._smooth_pdf(features) if smooth else part._pdf(features, model) for part in parts]
    if len(pdfs) == 1:
        return pdfs[0], columns
    for label, pdf in zip(classes.with_redshifts, pdfs, strict=True):
        z_phot, z_err = redshift_columns(label)
        columns |= {z_phot.name: pdf.median(), z_err.name: pdf.std()}
    shares = _normalised(log_p[:, np.isin(classes.labels, classes.with_redshifts)])
    return Mixture.blend(
        pdfs, shares, GAUSSIANS if model.tolerance and not smooth else None
    ), columns
