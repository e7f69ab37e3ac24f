"""The p(z) of models with classes, given that the object is of one that has redshifts.

These densities give the classes' columns too, since p(z) follows their priors.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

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

_TINY = 1e-40  # so that a sum of weights is not 0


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

        # The classifier's slices, the same for both, say how much of each Gaussian is quasar.
        floors, of_galaxies, of_quasars = self._slices(features, options)
        places = np.searchsorted(floors[1:], pdf.means, side="right")
        is_quasar = np.take_along_axis(of_quasars / (of_galaxies + of_quasars), places, 1)
        weights = pdf.weights / pdf.weights.sum(1, keepdims=True)
        reweighed = weights * (galaxy + (quasar - galaxy) * is_quasar)

        # Where quasars were rare, the networks lack Gaussians for them. The slices stand in.
        covered = np.zeros_like(of_quasars)
        np.add.at(covered, (np.arange(len(pdf))[:, None], places), weights * is_quasar)
        lacking = max(quasar - galaxy, 0) * (of_quasars - covered).clip(0) + _TINY
        widths = np.diff(floors, append=2 * floors[-1] - floors[-2]) + 0 * lacking

        sums = np.column_stack([reweighed.sum(1), lacking.sum(1)])
        parts = (
            _like(pdf, reweighed / sums[:, :1], pdf.means, pdf.sigmas),
            _like(pdf, lacking / sums[:, 1:], floors + widths / 2, widths / 2.5),
        )
        return Mixture.blend(parts, sums / sums.sum(1, keepdims=True), pdf.components)

    def _slices(self, features: Features, options: Options) -> list[np.ndarray]:
        """Their floors; and their probabilities for galaxies and for quasars, given no star."""
        classifier, labels = self.classifier, self.classes.labels
        galaxy, quasar = (classifier.slice_classes == labels.index(x) for x in (GALAXY, QUASAR))
        p = normalised(classifier.log_slices(features, options)[:, galaxy | quasar].astype(float))
        return [classifier.slice_floors[galaxy], *np.hsplit(p, 2)]

    def shifted(self, shift: Shift) -> Self:
        classifier, networks = self.classifier.shifted(shift), self.networks.shifted(shift)
        return replace(self, classifier=classifier, networks=networks)

    def describe(self, options: Options) -> Description:
        return self.networks.describe(options) + self.classifier.describe(options)


def _like(pdf: Mixture, *parameters: np.ndarray) -> Mixture:
    """Other weights, means and widths, on the same device."""
    return pdf.with_tensors(pdf.tensors[0].new_tensor(each.T.copy()) for each in parameters)
