"""All that a model can say of single objects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from photoz_torch.errors import PhotozError
from photoz_torch.estimators import Estimator
from photoz_torch.explanation.templates import TemplateFits, TemplateFitter
from photoz_torch.pdf import Mixture
from photoz_torch.photometry import Features
from photoz_torch.photometry.measurements import flux_per_magnitude, to_magnitude
from photoz_torch.placeholders import is_redshift, is_star

_NEIGHBORS = 8
_LEAST_ERROR, _MAGNITUDE_SCALE = 0.05, 1.0  # in magnitudes: of a colour, and of the brightness


class KnownSpectra(NamedTuple):
    """Training rows, and their redshifts; 0 for a star."""

    features: Features
    z: np.ndarray

    @classmethod
    def of(cls, features: Features, listed_z: np.ndarray) -> KnownSpectra:
        known = is_redshift(listed_z) | is_star(listed_z)
        return cls(features[known], (listed_z * ~is_star(listed_z))[known])


class Neighbors(NamedTuple):
    """Training spectra, the nearest first. A `distance` of 1 is about one error in each band."""

    z: np.ndarray
    distance: np.ndarray
    mags: np.ndarray


@dataclass(frozen=True)
class Explanation:
    """The evidence for one object's redshift.

    Attributes:
        name: Its ID.
        features: Its one row.
        columns: What `predict` gives for it.
        pdf: The model's p(z).
        templates: The simulator's fits, if the model has filters and the row a redshift.
        neighbors: If the run has kept its spectra.
    """

    name: str
    features: Features
    columns: dict[str, float]
    pdf: Mixture
    templates: TemplateFits | None
    neighbors: Neighbors | None


def explain_objects(
    model: Estimator, features: Features, names: Sequence[str], spectra: KnownSpectra | None = None
) -> list[Explanation]:
    if not features.photometry.bands:
        raise PhotozError("this model has no bands, and so no fluxes to explain")
    columns, pdf = model.predict_all(features)
    check, classes, found = model.predictor_.fit_check, model.predictor_.classes, []
    factors = dict(zip(classes.labels, classes.factors(model.options.priors), strict=True))
    fitter = check and TemplateFitter(check.populations, factors)
    for place, name in enumerate(names):
        row, is_usable = features[place : place + 1], np.isfinite(columns["z_phot"][place])
        own = {column: values[place].item() for column, values in columns.items()}
        templates = fitter.fit(row) if fitter and is_usable else None
        neighbors = _neighbors(row, spectra) if spectra and is_usable else None
        found.append(Explanation(name, row, own, pdf[place], templates, neighbors))
    return found


def _soft_magnitudes(features: Features) -> tuple[np.ndarray, np.ndarray]:
    """With their variances. A flux that is lost in the noise has one too."""
    flux, error = features.measurements.flux, np.nan_to_num(features.measurements.error)
    with np.errstate(invalid="ignore"):
        return to_magnitude(flux, error), (error / flux_per_magnitude(flux, error)) ** 2


def _neighbors(row: Features, spectra: KnownSpectra) -> Neighbors:
    ours, our_variance = _soft_magnitudes(row)
    theirs, variance = spectra.features.once("soft", lambda: _soft_magnitudes(spectra.features))
    difference = np.ma.masked_invalid(theirs - ours)
    weight = 1 / (variance + our_variance + _LEAST_ERROR**2)
    brighter = np.ma.average(difference, axis=1, weights=np.nan_to_num(weight))
    squares = (weight * (difference - brighter[:, None]) ** 2).sum(1)
    # A spectrum that lacks one of the object's bands is less sure to be like it.
    lacking = np.isfinite(ours).sum() - difference.count(1)
    squares = (squares + (brighter / _MAGNITUDE_SCALE) ** 2 + 4 * lacking) / np.isfinite(ours).sum()
    distance = np.sqrt(squares.filled(np.inf))
    rows = np.argsort(distance, kind="stable")[:_NEIGHBORS]
    rows = rows[np.isfinite(distance[rows])]
    return Neighbors(spectra.z[rows], distance[rows], spectra.features.mags[rows])
