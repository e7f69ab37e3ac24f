"""Networks that learn to tell classes apart.

The errors are not among their inputs. They tell galaxies from point sources, but only as one
pipeline writes them, and people scale them and add floors.
"""

import logging
from dataclasses import replace

import numpy as np

from photoz_torch.catalog.labels import LEAST_ROWS, MOST_CLASSES
from photoz_torch.errors import PhotozError
from photoz_torch.fitted.classes import Classes, Classifier
from photoz_torch.fitted.networks import Ensemble
from photoz_torch.fitting.ensemble import EnsembleSettings, EnsembleTrainer
from photoz_torch.fitting.fine_tune import train_on
from photoz_torch.fitting.inputs import FitOptions, TrainingSet
from photoz_torch.fitting.supervised import check_no_empty_column
from photoz_torch.nn.ensemble import ClassNetwork
from photoz_torch.photometry import Features
from photoz_torch.photometry.encoding import Encoding
from photoz_torch.training import EnsembleModule, PhotometryData

log = logging.getLogger(__name__)

_TAKEN = ("far", "beyond", "below", "peak1", "peak2", "peak3")  # p_far and so on mean other things
_MEMBERS_ON_FEW_ROWS, _MANY_ROWS = 8, 20_000  # averaging gains most where rows are few
_ROWS_A_SLICE, _MOST_SLICES_A_CLASS, _MOST_SLICES = 100, 12, 64
_LARGEST_REWEIGHTING = 10  # of a class's new rows, to give them the old model's mix


def fit_classifier(
    rows: TrainingSet, classes: Classes, settings: EnsembleSettings, options: FitOptions
) -> Classifier:
    classes.check_priors(settings.priors)
    log.info("learning to tell %s apart", ", ".join(classes.labels))
    check_no_empty_column(rows.features)
    numbers = classes.numbers(_labels(rows))
    slice_classes, floors = _slices(numbers, rows.z)
    slices = _slice_numbers(numbers, rows.z, slice_classes, floors, options.seed)
    settings = _own_settings(settings, len(rows))
    ensemble = train_classifier(rows.features, slices, len(floors), rows.weight, settings, options)
    return Classifier(classes, ensemble, slice_classes, floors, len(rows), np.ones(len(floors)))


def train_classifier(
    features: Features,
    slices: np.ndarray,
    outputs: int,
    weight: np.ndarray,
    settings: EnsembleSettings,
    options: FitOptions,
) -> Ensemble:
    encoding = Encoding.fit(features, [], settings.bands)
    trainer = EnsembleTrainer(settings, settings.sizes(weight), options, encoding)
    data = trainer.data(PhotometryData, features, slices, weight)
    network = ClassNetwork(outputs=outputs, **trainer.shape(data))
    return trainer.train_and_calibrate(EnsembleModule(network, trainer.sizes.learning_rate), data)


def fine_tune_classifier(
    rows: TrainingSet, settings: EnsembleSettings, options: FitOptions, old: Classifier
) -> Classifier:
    """It stays as it is unless the new rows have every class, or it would unlearn the others."""
    classes = old.classes
    classes.check_priors(settings.priors)
    if rows.labels is None:
        return old
    for label in set(rows.labels):
        classes.find("with this init_from, each class", label)
    numbers = classes.numbers(rows.labels)
    if np.bincount(numbers, minlength=len(classes.labels)).min() < LEAST_ROWS:
        return old

    shares = np.bincount(numbers, rows.weight) / rows.weight.sum()
    factors = np.clip(classes.shares / shares, 1 / _LARGEST_REWEIGHTING, _LARGEST_REWEIGHTING)
    rows = replace(rows, weight=rows.weight * factors[numbers])
    slices = _slice_numbers(numbers, rows.z, old.slice_classes, old.slice_floors, options.seed)
    network, settings = old.ensemble.weights.build(ClassNetwork), _own_settings(settings, len(rows))
    ensemble = train_on(network, old.ensemble, old.rows, rows, slices, settings, options)
    return replace(old, ensemble=ensemble, rows=old.rows + len(rows))


def _labels(rows: TrainingSet) -> np.ndarray:
    assert rows.labels is not None
    return rows.labels


def _own_settings(given: EnsembleSettings, rows: int) -> EnsembleSettings:
    """Most of the model's settings are meant for the networks of p(z)."""
    return EnsembleSettings(
        members=given.members or (_MEMBERS_ON_FEW_ROWS if rows < _MANY_ROWS else None),
        epochs=given.epochs,
        optional_errors=given.optional_errors,
        bands=given.bands,
    )


def find_classes(rows: TrainingSet) -> Classes:
    names, numbers = np.unique(_labels(rows), return_inverse=True)
    if not 2 <= len(names) <= MOST_CLASSES:
        raise PhotozError(
            f"there must be 2 to {MOST_CLASSES} classes; the training rows have {len(names)}"
            f"{': ' * bool(len(names))}{', '.join(names[:8])}{'...' * (len(names) > 8)}"
        )
    if taken := [name for name in names if name in _TAKEN]:
        raise PhotozError(f"p_{taken[0]} means something else; rename the class {taken[0]}")
    shares = np.bincount(numbers, rows.weight) / rows.weight.sum()
    order = np.argsort(-shares, kind="stable")
    with_redshifts = names[order][np.bincount(numbers, rows.in_range)[order] >= LEAST_ROWS].tolist()
    if not with_redshifts:
        raise PhotozError(f"no class but stars has as many as {LEAST_ROWS} redshifts")

    stars = rows.features[np.isin(_labels(rows), rows.stellar)]
    mags = stars.reference_mag if stars.photometry.bands else np.empty(0)
    limit = float(np.nanquantile(mags, 0.9)) if np.isfinite(mags).any() else None
    return Classes(names[order].tolist(), shares[order], list(rows.stellar), with_redshifts, limit)


def _slices(numbers: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each slice's class and its lowest redshift. A class's slices hold equally many rows."""
    classes, floors = [], []
    most = min(_MOST_SLICES_A_CLASS, _MOST_SLICES // (numbers.max() + 1))
    for number in range(numbers.max() + 1):
        own = z[(numbers == number) & ~np.isnan(z)]
        count = int(np.clip(len(own) // _ROWS_A_SLICE, 1, most))
        classes += [number] * count
        floors += [0.0, *(np.quantile(own, place / count) for place in range(1, count))]
    return np.array(classes), np.array(floors)


def _slice_numbers(
    numbers: np.ndarray, z: np.ndarray, slice_classes: np.ndarray, floors: np.ndarray, seed: int
) -> np.ndarray:
    """Each row's slice. One without a redshift gets any of its class's."""
    rng, slices = np.random.default_rng(seed), np.empty(len(z), int)
    for number in np.unique(numbers):
        rows, own = numbers == number, np.flatnonzero(slice_classes == number)
        by_redshift = own[np.searchsorted(floors[own][1:], z[rows], side="right")]
        slices[rows] = np.where(np.isnan(z[rows]), rng.choice(own, rows.sum()), by_redshift)
    return slices
