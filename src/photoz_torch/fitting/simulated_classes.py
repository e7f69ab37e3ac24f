"""Classifiers that learn from simulated galaxies, quasars and stars: alone, or beside labels."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

from photoz_torch.catalog.labels import GALAXY, NO_LABEL, QUASAR, STAR, is_quasar
from photoz_torch.fitted.classes import SIMULATED_CLASSES, Classes, Classifier
from photoz_torch.fitted.simulation import SpectraRegion
from photoz_torch.fitting.classifier import train_classifier
from photoz_torch.fitting.ensemble import EnsembleSettings
from photoz_torch.fitting.inputs import FitOptions, TrainingSet, effective_rows
from photoz_torch.fitting.pretrain import ON_SIMULATION
from photoz_torch.fitting.simulator import as_rows
from photoz_torch.photometry import Features, State
from photoz_torch.photometry.encoding import BandEncoding
from photoz_torch.simulation import Simulated, Simulator
from photoz_torch.simulation.redshifted import SLICE_FLOORS

log = logging.getLogger(__name__)

# However rare a class is, it makes up this much of the rows, evenly among its slices.
_LEAST_TAUGHT, _LARGEST_BOOST = 0.2, 1000.0
_ALONE, _BESIDE_LABELS = 2, 10  # a classifier gets one in so many of the `simulated_rows`
_LAYERS, _HIDDEN, _EPOCHS, _LEAST_STEPS = 3, 64, 7, 80  # the last are in an epoch
_WORTH_IN_LABELS = 300  # of the simulation, where there are labelled rows
_LARGEST_UNDONE = 10.0  # where there are none, a larger boost partly stays, or it teaches nothing


def _boosted(simulator: Simulator, count: int, seed: int) -> tuple[Simulated, np.ndarray, list]:
    """Objects among which nothing is rare; the numbers of their slices; and each class's boosts."""
    boosts = {}
    for label, shares in simulator.slice_shares.items():
        boosts[label] = np.clip(_LEAST_TAUGHT / len(shares) / shares, 1, _LARGEST_BOOST)
    drawn = simulator.draw(count, seed, boosts)
    firsts = np.cumsum([0, *map(len, boosts.values())])
    return drawn, firsts[SIMULATED_CLASSES.numbers(drawn.labels)] + drawn.slices, [*boosts.values()]


def fit_simulated_classifier(
    simulator: Simulator, bands: BandEncoding, settings: EnsembleSettings, options: FitOptions
) -> Classifier:
    log.info("learning to tell simulated galaxies, quasars and stars apart")
    drawn, slices, boosts = _boosted(simulator, settings.simulated_rows // _ALONE, options.seed)
    slice_classes = np.repeat(np.arange(len(boosts)), [len(own) for own in boosts])
    floors = np.concatenate([SLICE_FLOORS, SLICE_FLOORS, 0 * boosts[-1]])
    own = EnsembleSettings(
        **ON_SIMULATION,
        layers=_LAYERS,
        hidden=_HIDDEN,
        noise=0,
        optional_errors=settings.optional_errors,
        bands=bands,
    )
    batch_size = int(np.clip(len(slices) // _LEAST_STEPS, 128, ON_SIMULATION["batch_size"]))
    own = replace(own, epochs=_EPOCHS, batch_size=batch_size)
    weight, classes = np.ones(len(slices)), replace(SIMULATED_CLASSES, shares=simulator.shares)
    ensemble = train_classifier(drawn.features, slices, len(floors), weight, own, options)
    return Classifier(classes, ensemble, slice_classes, floors, len(slices), np.concatenate(boosts))


def stand_ins(classes: Classes, rows: TrainingSet) -> dict[str, Sequence[str]]:
    """For each class of the simulation, the labels of the `rows` that its objects could have."""
    with_z = classes.with_redshifts
    quasars = [label for label in with_z if is_quasar(label)]
    galaxies = [label for label in with_z if not is_quasar(label)]
    without_z = [x for x in classes.labels if np.isnan(rows.z[rows.labels == x]).all()]
    stars = classes.stellar or [label for label in without_z if not is_quasar(label)]
    return {GALAXY: galaxies, QUASAR: quasars or galaxies, STAR: stars}


def with_stars(classes: Classes, rows: TrainingSet, simulator: Simulator) -> Classes:
    """Labels that have no class for stars gain one."""
    if stand_ins(classes, rows)[STAR]:
        return classes
    share = simulator.shares[simulator.labels.index(STAR)]
    shares = np.append((1 - share) * classes.shares, share)
    return replace(classes, labels=[*classes.labels, STAR], shares=shares, stellar=[STAR])


def with_simulated_rows(
    rows: TrainingSet,
    classes: Classes,
    simulator: Simulator,
    region: SpectraRegion,
    settings: EnsembleSettings,
    seed: int,
) -> TrainingSet:
    """Labelled rows, and simulated ones that count in full only where those cannot speak."""
    assert rows.labels is not None
    drawn, slices, boosts = _boosted(simulator, settings.simulated_rows // _BESIDE_LABELS, seed)
    labels, names = np.full(len(slices), NO_LABEL, object), drawn.labels
    for name, own_labels in stand_ins(classes, rows).items():
        own, alike = names == name, np.isin(rows.labels, own_labels)
        if own.any() and alike.any():
            labels[own] = _nearest_labels(rows[alike], drawn.features[own])
    unmatched = (names == STAR) & (labels == NO_LABEL)
    labels[unmatched] = STAR

    # Where there are no labels, the simulated rows count as if the labelled ones went on. Among
    # those they count for little, but for stars that no label stands for.
    unboosted, labelled = 1 / np.concatenate(boosts)[slices], effective_rows(rows.weight)
    scale = len(rows) * max(1, _WORTH_IN_LABELS / labelled) / unboosted.sum()
    among_labels = unboosted * np.where(unmatched, 1, min(1, _WORTH_IN_LABELS / labelled))
    elsewhere = np.maximum(unboosted, 1 / _LARGEST_UNDONE)
    weight = scale * np.where(region.outside(drawn.features), elsewhere, among_labels)
    both = replace(
        rows,
        features=Features.concatenate([rows.features, _bands_alone(drawn.features)]),
        z=np.append(rows.z, as_rows(drawn, rows).z),
        weight=np.append(rows.weight, weight),
        labels=np.append(rows.labels, labels),
    )
    return both[np.asarray(both.labels) != NO_LABEL]


def _bands_alone(features: Features) -> Features:
    """Sizes and further magnitude types tell real stars, but simulated ones only borrow them."""
    rows, bands = features.measurements, len(features.photometry.bands)
    borrowed = np.arange(rows.flux.shape[1]) >= bands
    rows = replace(
        rows,
        flux=np.where(borrowed, np.nan, rows.flux),
        error=np.where(borrowed, np.nan, rows.error),
        state=np.where(borrowed, np.int8(State.UNOBSERVED), rows.state),
        extra=np.full_like(rows.extra, np.nan),
    )
    return Features.of(rows, features.feature_set)


def _nearest_labels(rows: TrainingSet, features: Features) -> np.ndarray:
    known, new = (np.nan_to_num(each.colors_and_mag) for each in (rows.features, features))
    return KNeighborsClassifier(1).fit(known, rows.labels).predict(new)
