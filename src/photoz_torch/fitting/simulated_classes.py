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
from photoz_torch.photometry import Features
from photoz_torch.photometry.encoding import BandEncoding
from photoz_torch.simulation import Simulated, Simulator

log = logging.getLogger(__name__)

# However rare a class is, it makes up about this much of the rows, so that it is learned well.
_LEAST_TAUGHT = 0.2
# The same for galaxies and quasars, so that their odds are known at each redshift.
_SLICE_FLOORS = (0, 0.15, 0.3, 0.5, 0.75, 1.0, 1.4, 1.9, 2.4, 3.0, 4.0, 5.5, 7.5)
_ALONE, _BESIDE_LABELS = 2, 10  # a classifier gets one in so many of the `simulated_rows`
_LAYERS, _HIDDEN = 3, 64
_WORTH_IN_LABELS = 300  # of the simulation, where there are labelled rows


def _boosted(simulator: Simulator, count: int, seed: int) -> tuple[Simulated, np.ndarray]:
    """Objects among which no class is rare, and the classes' expected shares."""
    factors = np.maximum(_LEAST_TAUGHT / simulator.shares, 1)
    drawn = simulator.draw(count, seed, dict(zip(simulator.labels, factors, strict=True)))
    return drawn, factors * simulator.shares / (factors @ simulator.shares)


def fit_simulated_classifier(
    simulator: Simulator, bands: BandEncoding, settings: EnsembleSettings, options: FitOptions
) -> Classifier:
    log.info("learning to tell simulated galaxies, quasars and stars apart")
    drawn = _boosted(simulator, settings.simulated_rows // _ALONE, options.seed)[0]
    classes = replace(SIMULATED_CLASSES, shares=simulator.shares)
    features, ones = drawn.features, np.ones(len(drawn.z))
    rows = TrainingSet(features, drawn.z, ones, features[:0], labels=drawn.labels)
    floors = [_SLICE_FLOORS if has_z else [0.0] for has_z in classes.has_redshifts]
    own = EnsembleSettings(
        **ON_SIMULATION | {"epochs": settings.epochs or ON_SIMULATION["epochs"]},
        layers=_LAYERS,
        hidden=_HIDDEN,
        noise=0,
        optional_errors=settings.optional_errors,
        bands=bands,
    )
    return train_classifier(rows, classes, floors, own, options)


def stand_ins(classes: Classes) -> dict[str, Sequence[str]]:
    """For each class of the simulation, the labels that its objects could have."""
    with_z = classes.with_redshifts
    quasars = [label for label in with_z if is_quasar(label)]
    galaxies = [label for label in with_z if not is_quasar(label)]
    stars = classes.stellar or [label for label in classes.labels if label not in with_z]
    return {GALAXY: galaxies, QUASAR: quasars or galaxies, STAR: stars}


def with_stars(classes: Classes, simulator: Simulator) -> Classes:
    """Labels that have no class for stars gain one."""
    if stand_ins(classes)[STAR]:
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
    drawn, boosted = _boosted(simulator, settings.simulated_rows // _BESIDE_LABELS, seed)
    labels, names = np.full(len(drawn.z), NO_LABEL, object), drawn.labels
    count = effective_rows(rows.weight)
    whole = len(rows) * max(1, _WORTH_IN_LABELS / count) / len(drawn.z)
    weight = whole * np.where(region.outside(drawn.features), 1, min(1, _WORTH_IN_LABELS / count))

    for number, name in enumerate(simulator.labels):
        own, alike = names == name, np.isin(rows.labels, stand_ins(classes)[name])
        if own.any() and alike.any():
            labels[own] = _nearest_labels(rows[alike], drawn.features[own])
            if name == QUASAR and not is_quasar(labels[own][0]):  # galaxies stand for them
                weight[own] *= simulator.shares[number] / boosted[number]
        elif name == STAR:
            labels[own], weight[own] = STAR, whole
    return replace(
        rows,
        features=Features.concatenate([rows.features, drawn.features]),
        z=np.append(rows.z, np.where(drawn.z > 0, drawn.z, np.nan)),
        weight=np.append(rows.weight, weight),
        labels=np.append(rows.labels, labels),
    )[np.append(rows.labels, labels) != NO_LABEL]


def _nearest_labels(rows: TrainingSet, features: Features) -> np.ndarray:
    known, new = (np.nan_to_num(each.colors_and_mag) for each in (rows.features, features))
    return KNeighborsClassifier(1).fit(known, rows.labels).predict(new)
