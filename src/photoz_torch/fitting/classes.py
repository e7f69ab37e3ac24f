"""A model with classes: a classifier, and then networks for each class that has redshifts."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from photoz_torch.catalog.labels import GALAXY, LEAST_ROWS, NO_LABEL, QUASAR
from photoz_torch.errors import PhotozError
from photoz_torch.fitted import Density, Options
from photoz_torch.fitted.by_class import ClassMixture
from photoz_torch.fitted.classes import Classifier
from photoz_torch.fitted.networks import Networks
from photoz_torch.fitted.simulation import SpectraRegion
from photoz_torch.fitting.classifier import find_classes, fine_tune_classifier, fit_classifier
from photoz_torch.fitting.ensemble import EnsembleSettings
from photoz_torch.fitting.fine_tune import fit_networks
from photoz_torch.fitting.inputs import Fit, FitOptions, TrainingSet
from photoz_torch.fitting.pretrain import fit_with_spectra
from photoz_torch.fitting.simulated_classes import stand_ins, with_simulated_rows, with_stars
from photoz_torch.fitting.simulator import fit_simulator, padded, with_simulation
from photoz_torch.photometry import Features
from photoz_torch.photometry.encoding import BandEncoding

log = logging.getLogger(__name__)

# A band with a smaller error than this, in magnitudes, counts in full, however unusual that error
# is. Otherwise a floor on the errors would change the classes.
_WEAK_ERROR = 0.5


def fit_classes(
    rows: TrainingSet,
    settings: EnsembleSettings,
    options: FitOptions,
    old: ClassMixture | Networks | None,
) -> Fit:
    """The rows need labels, unless the `old` model has classes."""
    if not isinstance(options.trainer, Mapping | None):
        raise PhotozError(
            "a Trainer serves one network; with classes, give its arguments as a dict"
        )
    exact = Options(options.device, priors=settings.priors)
    if isinstance(old, ClassMixture):
        settings = replace(settings, bands=old.bands)
        for_classes = options.for_part("classes")
        classifier = fine_tune_classifier(rows, settings, for_classes, old.classifier)
        if rows.labels is None:
            rows = replace(rows, labels=_likeliest_labels(old, rows, exact))
        return Fit(_mixture(rows, classifier, settings, options, old.by_class, old))

    # With filters, the networks must suit the target's depth too.
    like = [rows.features, rows.target] if settings.filters is not None else [rows.features]
    settings = replace(settings, bands=BandEncoding.fit(Features.concatenate(like), _WEAK_ERROR))
    if settings.filters is not None:
        return _with_filters(rows, settings, options)
    classifier = fit_classifier(rows, find_classes(rows), settings, options.for_part("classes"))
    by_class = {_class_of(old, classifier, rows.inside(), exact): old} if old else {}
    return Fit(_mixture(rows, classifier, settings, options, by_class, old))


def _with_filters(rows: TrainingSet, settings: EnsembleSettings, options: FitOptions) -> Fit:
    """One simulation of all classes helps the classifier. Each class's p(z) has one of its own."""
    assert rows.labels is not None
    classes = find_classes(rows)
    ruled_out = {name: ~np.isin(rows.labels, own) for name, own in stand_ins(classes, rows).items()}
    simulator = fit_simulator(rows, settings, options, ruled_out)
    z = padded(rows.z, len(simulator.survey), np.nan)
    simulator = simulator.fitted_to_spectra(z, seed=options.seed)
    classes = replace(with_stars(classes, rows, simulator), star_limit=None)
    region = SpectraRegion(options.coverage_of(rows.features))
    taught = with_simulated_rows(rows, classes, simulator, region, settings, options.seed)
    classifier = fit_classifier(taught, classes, settings, options.for_part("classes"))
    density = _mixture(rows, classifier, settings, options, {}, None)
    return with_simulation(density, simulator, rows, region, settings, options)


def _mixture(
    rows: TrainingSet,
    classifier: Classifier,
    settings: EnsembleSettings,
    options: FitOptions,
    before: Mapping[str, Networks],
    old: Density | None,
) -> ClassMixture:
    """Networks for each class that has redshifts, going on from any that it had `before`."""
    by_class, classes = dict(before), classifier.classes
    exact = Options(options.device, priors=settings.priors)
    target_labels = _drawn_labels(classifier, rows.target, exact, options.seed)
    for label in classes.with_redshifts:
        own = rows[rows.in_range & (rows.labels == label)]
        if len(own) < LEAST_ROWS:
            continue
        log.info("learning the redshifts of the %s rows of class %s", f"{len(own):,}", label)
        own, part = replace(own, target=rows.target[target_labels == label]), f"z_{label}"
        if settings.filters is None:
            by_class[label] = fit_networks(own, settings, options.for_part(part), before.get(label))
        else:
            for_class = replace(settings, families=_families(label, stand_ins(classes, rows)))
            simulator = fit_simulator(own, for_class, options)
            by_class[label] = fit_with_spectra(own, simulator, settings, options.for_part(part))[0]

    redshifts, photometry = rows.inside().redshifts(old), rows.features.photometry
    for networks in by_class.values():
        redshifts = redshifts.including(networks.redshifts.quantiles, 0)
    by_class = {label: by_class[label] for label in classes.with_redshifts}
    band = photometry.reference if photometry.bands else None
    return ClassMixture(redshifts, classifier, by_class, band)


def _families(label: str, labels: Mapping[str, Sequence[str]]) -> Sequence[str]:
    """Those of the simulated objects that stand for a class."""
    galaxies = ["passive", "star-forming"] if label in labels[GALAXY] else []
    return [*galaxies, "quasar"] if label in labels[QUASAR] else galaxies


def _class_of(old: Networks, classifier: Classifier, rows: TrainingSet, options: Options) -> str:
    """The class whose redshifts a model without classes explains best."""
    log_p = np.nan_to_num(old.pdf(rows.features, options).log_pdf(rows.z), nan=-np.inf)
    labels = classifier.classes.with_redshifts
    return max(labels, key=lambda label: np.median(log_p[rows.labels == label]))


def _likeliest_labels(old: ClassMixture, rows: TrainingSet, options: Options) -> np.ndarray:
    """Of rows that have a redshift and no class, by their photometry and that redshift."""
    inside = rows.inside()
    log_p = old.classifier.log_probabilities(inside.features, options)[:, old.classes.has_redshifts]
    for place, networks in enumerate(old.by_class.values()):
        log_p[:, place] += networks.pdf(inside.features, options).log_pdf(inside.z)
    labels = np.full(len(rows), NO_LABEL, object)
    labels[rows.in_range] = np.array(list(old.by_class), object)[log_p.argmax(1)]
    return labels


def _drawn_labels(
    classifier: Classifier, target: Features, options: Options, seed: int
) -> np.ndarray:
    """Classes at random, by their probabilities. Each class is then fitted to its own target."""
    log_p = classifier.log_probabilities(target, options)
    noise = np.random.default_rng(seed).gumbel(size=log_p.shape)
    return np.array(classifier.classes.labels, object)[(log_p + noise).argmax(1)]
