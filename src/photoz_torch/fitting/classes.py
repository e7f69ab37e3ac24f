"""A model with classes: a classifier, and then networks for each class that has redshifts."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from photoz_torch.catalog.labels import LEAST_ROWS, NO_LABEL, is_quasar
from photoz_torch.fitted import Options
from photoz_torch.fitted.classes import Classifier, ClassMixture
from photoz_torch.fitted.networks import Networks
from photoz_torch.fitted.simulation import Simulation, SpectraRegion
from photoz_torch.fitting.classifier import fine_tune_classifier, fit_classifier
from photoz_torch.fitting.ensemble import EnsembleSettings
from photoz_torch.fitting.inputs import Fit, FitOptions, TrainingSet
from photoz_torch.fitting.networks import fit_networks
from photoz_torch.photometry import Features
from photoz_torch.photometry.encoding import BandEncoding
from photoz_torch.simulation.kinds import FAMILIES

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
    exact = Options(options.device, priors=settings.priors)
    if isinstance(old, ClassMixture):
        settings = replace(settings, bands=old.bands)
        classifier = fine_tune_classifier(
            rows, settings, options.for_part("classes"), old.classifier
        )
        by_class = dict(old.by_class)
        if rows.labels is None:
            rows = replace(rows, labels=_likeliest_labels(old, rows, exact))
    else:
        # With filters, the networks must suit the target's depth too.
        like = [rows.features, rows.target] if settings.filters is not None else [rows.features]
        settings = replace(
            settings, bands=BandEncoding.fit(Features.concatenate(like), _WEAK_ERROR)
        )
        classifier = fit_classifier(rows, settings, options.for_part("classes"))
        by_class = {_class_of(old, classifier, rows.inside(), exact): old} if old else {}

    fits, labels = [], classifier.classes.with_redshifts
    target_labels = _drawn_labels(classifier, rows.target, exact, options.seed)
    for label in labels:
        own = rows[rows.in_range & (rows.labels == label)]
        if len(own) >= LEAST_ROWS:
            log.info("learning the redshifts of the %s rows of class %s", f"{len(own):,}", label)
            own = replace(own, target=rows.target[target_labels == label])
            for_class = replace(settings, families=_families(label, labels))
            fit = fit_networks(own, for_class, options.for_part(f"z_{label}"), by_class.get(label))
            assert isinstance(fit.density, Networks)
            by_class[label] = fit.density
            fits.append(fit)

    redshifts, photometry = rows.inside().redshifts(old), rows.features.photometry
    for networks in by_class.values():
        redshifts = redshifts.including(networks.redshifts.quantiles, 0)
    by_class = {label: by_class[label] for label in labels}
    band = photometry.reference if photometry.bands else None
    fit = Fit(ClassMixture(redshifts, classifier, by_class, band))
    if settings.filters is None:
        return fit
    return _with_simulations(fit, fits, SpectraRegion(options.coverage_of(rows.features)))


def _families(label: str, labels: Sequence[str]) -> Sequence[str]:
    """Those of the simulated objects that stand for a class."""
    if is_quasar(label):
        return ["quasar"]
    return ["passive", "star-forming"] if any(map(is_quasar, labels)) else FAMILIES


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


def _with_simulations(whole: Fit, fits: Sequence[Fit], region: SpectraRegion) -> Fit:
    """The classes' simulations as one, in proportion to their spectra.

    The zero points are those of the commonest class.
    """
    heads = [head for fit in fits for head in fit.heads if isinstance(head, Simulation)]
    spectra = sum(head.spectra for head in heads)
    families: Counter[str] = Counter()
    samples, simulated = [], []
    for head, fit in zip(heads, fits, strict=True):
        share, (rows,) = head.spectra / spectra, fit.simulated
        families.update({name: share * part for name, part in head.families.items()})
        samples.append(head.sample[: round(share * len(head.sample))])
        simulated.append(rows[np.arange(len(rows)) < max(share * len(rows), len(head.sample))])
    sample = np.random.default_rng(0).permutation(np.concatenate(samples))
    head = replace(
        heads[0], spectra=spectra, spectra_region=region, families=dict(families), sample=sample
    )
    return Fit(whole.density, [head], simulated)
