"""The p(z) of models with classes, given that the object is of one that has redshifts.

These densities give the classes' columns too, since p(z) follows their priors.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit

from photoz_torch.catalog.labels import GALAXY, QUASAR
from photoz_torch.description import Description
from photoz_torch.fitted.classes import Classes, Classifier, normalised, redshift_columns
from photoz_torch.fitted.networks import GAUSSIANS, PDF_COLUMNS, NetworkDensity, Networks
from photoz_torch.fitted.parts import Options
from photoz_torch.outputs import Column, Columns
from photoz_torch.pdf import Mixture
from photoz_torch.photometry import Features
from photoz_torch.photometry.encoding import BandEncoding
from photoz_torch.photometry.features import Shift


@dataclass(frozen=True)
class ClassDensity(NetworkDensity):
    """The base of both."""

    classifier: Classifier

    @property
    def classes(self) -> Classes:
        return self.classifier.classes

    @property
    def bands(self) -> BandEncoding:
        return self.classifier.ensemble.encoding.bands

    @property
    def columns(self) -> tuple[Column, ...]:
        return (*PDF_COLUMNS, *self.classes.columns)

    def pdf_given(self, label: str, features: Features, options: Options) -> Mixture:
        """If every row is of this class."""
        return self.pdf(features, replace(options, priors={label: 1.0}))


@dataclass(frozen=True)
class ClassMixture(ClassDensity):
    """Classes that were learned from labels. p(z) is the mean of theirs, by their probabilities.

    Attributes:
        by_class: The networks of each class that has redshifts, the commonest first.
        reference_band: That of the classes' `star_limit`.
    """

    by_class: dict[str, Networks]
    reference_band: str | None

    @property
    def columns(self) -> tuple[Column, ...]:
        columns = super().columns
        if len(self.by_class) > 1:
            for label in self.by_class:
                columns += redshift_columns(label)
        return columns

    def estimate(self, features: Features, options: Options) -> tuple[Mixture, Columns]:
        log_p = self.classifier.log_probabilities(features, options)
        columns = self.classifier.columns(log_p)
        pdfs = [networks.pdf(features, options) for networks in self.by_class.values()]
        if len(pdfs) == 1:
            return pdfs[0], columns
        for label, pdf in zip(self.by_class, pdfs, strict=True):
            z_phot, z_err = redshift_columns(label)
            columns |= {z_phot.name: pdf.median(), z_err.name: pdf.std()}
        shares = normalised(log_p[:, self.classes.has_redshifts])
        return Mixture.blend(pdfs, shares, GAUSSIANS if options.tolerance else None), columns

    def pdf_given(self, label: str, features: Features, options: Options) -> Mixture:
        return self.by_class[label].pdf(features, options)

    def shifted(self, shift: Shift) -> Self:
        by_class = {label: networks.shifted(shift) for label, networks in self.by_class.items()}
        return replace(self, classifier=self.classifier.shifted(shift), by_class=by_class)

    def describe(self, options: Options) -> Description:
        classes, whole = self.classes, self.classifier.describe(options)
        if classes.star_limit:
            concern = (
                f"Nine in ten of the training stars are brighter than {self.reference_band} = "
                f"{classes.star_limit:.1f}. Much fainter ones will seldom be flagged."
            )
            whole += Description(concerns=[concern])
        whole += Description(settings=self.by_class[classes.with_redshifts[0]].ensemble.settings)
        for label, networks in self.by_class.items():
            own = networks.describe(options)
            summary = [f"For the class {label}: {' '.join(own.summary)}"]
            whole += Description(summary=summary, stages=own.stages_within(f"z_{label}"))
        return whole


@dataclass(frozen=True)
class SimulatedClasses(ClassDensity):
    """Galaxies, quasars and stars, as a simulation taught them.

    Spectra without labels cannot be divided among classes, so one set of `networks` gives the p(z)
    of galaxies and quasars together. Priors that change their odds reweigh its Gaussians.
    """

    networks: Networks

    def estimate(self, features: Features, options: Options) -> tuple[Mixture, Columns]:
        log_p = self.classifier.log_probabilities(features, options)
        return self.pdf(features, options), self.classifier.columns(log_p)

    def pdf(self, features: Features, options: Options) -> Mixture:
        pdf = self.networks.pdf(features, options)
        labels, factors = self.classes.labels, self.classes.factors(options.priors)
        galaxy, quasar = (factors[labels.index(label)] for label in (GALAXY, QUASAR))
        if np.isclose(galaxy, quasar):
            return pdf
        is_quasar = self._quasar_share(features, pdf.means, options)
        weights = pdf.weights * (galaxy + (quasar - galaxy) * is_quasar)
        weights = (weights / weights.sum(1, keepdims=True)).astype(np.float32)
        return pdf.with_tensors([pdf.tensors[0].new_tensor(weights.T), *pdf.tensors[1:]])

    def _quasar_share(self, features: Features, z: np.ndarray, options: Options) -> np.ndarray:
        """Among objects with each row's photometry, at each of its redshifts `z`."""
        classifier, log_p = self.classifier, []
        log_slices = classifier.log_slices(features, options)
        for label in (GALAXY, QUASAR):
            own = classifier.slice_classes == self.classes.labels.index(label)
            places = np.searchsorted(classifier.slice_floors[own][1:], z, side="right")
            log_p.append(np.take_along_axis(log_slices[:, own], places, 1))
        return expit((log_p[1] - log_p[0]).clip(-30, 30))

    def shifted(self, shift: Shift) -> Self:
        classifier, networks = self.classifier.shifted(shift), self.networks.shifted(shift)
        return replace(self, classifier=classifier, networks=networks)

    def describe(self, options: Options) -> Description:
        return self.networks.describe(options) + self.classifier.describe(options)
