"""Fitting one object with every galaxy, quasar and star of a simulation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import least_squares
from scipy.signal import find_peaks
from torch import Tensor

from photoz_torch.catalog.labels import GALAXY
from photoz_torch.fitted.populations import SavedPopulations
from photoz_torch.photometry import Features
from photoz_torch.photometry.filters import Filter
from photoz_torch.photometry.measurements import to_flux
from photoz_torch.simulation.abundance import REDSHIFTS
from photoz_torch.simulation.likelihood import Observed, log_likelihood
from photoz_torch.simulation.population import STEPS, Colors, Population, magnitude_bins
from photoz_torch.simulation.redshifted import Redshifted

_RULED_OUT = 1e-7  # not 0, so that such a class still has a best fit
SECOND = "second"
# A second solution is so far from the first in ln(1 + z), with so deep a valley in ln(p) between.
_APART, _VALLEY = 0.15, 2.0


@dataclass(frozen=True)
class TemplateFit:
    """One spectrum that is fitted to an object. Fluxes are in nanomaggies.

    Attributes:
        name: What it is, in words.
        z: Its redshift; 0 for a star.
        chi_squared: Of `model_flux` against the `flux` and `error` of the `TemplateFits`.
        distortion: The chi squared of the changes that the fit made to the typical spectrum.
        model_flux: (bands,).
        wavelength, spectrum: Observed, in angstroms; and the flux at each.
    """

    name: str
    z: float
    chi_squared: float
    distortion: float
    model_flux: np.ndarray
    wavelength: np.ndarray
    spectrum: np.ndarray


@dataclass(frozen=True)
class TemplateFits:
    """What the simulator's own likelihood says of one object.

    Attributes:
        filters: The bands.
        gain: (bands,), the factors on the catalogue's fluxes that undo the fitted zero points.
        flux, error: (bands,), as the fits took them: with those factors, the fitted noise, and a
            non-detection halfway to its threshold. NaN where a band is unobserved.
        fits: The likeliest `galaxy`, `qso` and `star`, and any `second` galaxy at another redshift.
        likeliest: The class that has the most probability.
        z: A grid of redshifts.
        with_prior, without_prior: Densities on it. For the second, all kinds and z are alike.
    """

    filters: list[Filter]
    gain: np.ndarray
    flux: np.ndarray
    error: np.ndarray
    fits: dict[str, TemplateFit]
    likeliest: str
    z: np.ndarray
    with_prior: np.ndarray
    without_prior: np.ndarray


class _Fluxes(NamedTuple):
    flux: np.ndarray
    error: np.ndarray


class TemplateFitter:
    """It makes the populations once for all objects. `factors` scale the classes' numbers."""

    def __init__(self, saved: SavedPopulations, factors: Mapping[str, float]) -> None:
        self.saved, self.model = saved, saved.build()
        pairs = zip(self.model.priors(), self.model.by_label, strict=True)
        self.priors = [prior * max(factors.get(label, 1), _RULED_OUT) for prior, label in pairs]
        self.colors = [population.all_colors() for population in self.model.members]

    def _log_likelihoods(self, row: Observed) -> list[Tensor]:
        """For each population, (kinds, steps)."""
        every = (Colors(*(part.flatten(0, 1)[None] for part in colors)) for colors in self.colors)
        return [log_likelihood(self.model.bands, row, cells).view(-1, STEPS) for cells in every]

    def fit(self, features: Features) -> TemplateFits:
        """Of one row."""
        row, bands = self.saved.observed(features), self.model.bands
        gain = (bands.log_zero_points.quantile(0.5) - bands.log_zero_points).exp().double().numpy()
        unit = np.where(row.seen[0].numpy(), gain * to_flux(row.magnitude.double().numpy()), np.nan)
        real = _Fluxes(unit * row.flux[0].numpy(), unit * bands.variance(row)[0].sqrt().numpy())

        place = int(magnitude_bins(self.model.view.magnitudes, row.magnitude))
        fits, evidence, with_prior, without_prior = {}, {}, [], []
        of_members = zip(self.model.members, self._log_likelihoods(row), self.priors, strict=True)
        for population, log_p, prior in of_members:
            log_posterior = log_p + prior[place].log()
            evidence[population.label] = float(log_posterior.logsumexp((0, 1)))
            best = int(log_posterior.amax(0).argmax())
            steps = {population.label: best}
            if population.label == GALAXY:
                steps |= _second_solution(log_posterior.logsumexp(0).numpy(), best)
            for role, step in steps.items():
                fits[role] = _fit(population, int(log_posterior[:, step].argmax()), step, real)
            if isinstance(population, Redshifted):
                with_prior.append(log_posterior)
                without_prior.append(log_p + REDSHIFTS.log1p())  # the steps widen with 1 + z
        return TemplateFits(
            filters=self.saved.filters,
            gain=gain * self.saved.gains,
            flux=real.flux,
            error=real.error,
            fits=fits,
            likeliest=max(evidence, key=evidence.__getitem__),
            z=REDSHIFTS.numpy(),
            with_prior=_density(with_prior),
            without_prior=_density(without_prior),
        )


def _second_solution(log_p: np.ndarray, first: int) -> dict[str, int]:
    """The step of the highest other peak, if there is one."""
    peaks = find_peaks(np.pad(log_p, 1, constant_values=-np.inf), prominence=_VALLEY)[0] - 1
    place = REDSHIFTS.log1p().numpy()
    peaks = peaks[np.abs(place[peaks] - place[first]) > _APART]
    return {SECOND: int(peaks[log_p[peaks].argmax()])} if len(peaks) else {}


def _density(log_p: list[Tensor]) -> np.ndarray:
    density = (torch.cat(log_p).logsumexp(0).softmax(0) / (1 + REDSHIFTS)).double().numpy()
    return density / np.trapezoid(density, REDSHIFTS.numpy())


def _fit(population: Population, kind: int, step: int, real: _Fluxes) -> TemplateFit:
    """The brightness and the factors of the scatter, without the likelihood's linearisation."""
    colors = population.colors(torch.tensor([kind]), torch.tensor([step]))
    mean, scatter = (part[0].double().numpy() for part in colors)
    seen = np.isfinite(real.flux)

    def model(factors: np.ndarray) -> tuple[np.ndarray, float]:
        shape = np.exp(mean + scatter @ factors)
        ours, theirs = (shape / real.error)[seen], (real.flux / real.error)[seen]
        brightness = max(ours @ theirs / (ours @ ours), 0)
        return brightness * shape, brightness

    def residuals(factors: np.ndarray) -> np.ndarray:
        return np.append(((model(factors)[0] - real.flux) / real.error)[seen], factors)

    factors = least_squares(residuals, np.zeros(scatter.shape[1]), bounds=(-20, 20)).x
    (flux, brightness), squares = model(factors), residuals(factors) ** 2
    wavelength, spectrum = population.spectrum(kind, step, torch.tensor(factors).float())
    return TemplateFit(
        name=population.name(kind, step),
        z=float(population.redshift(torch.tensor(step + 0.5))),
        chi_squared=float(squares[: seen.sum()].sum()),
        distortion=float(factors @ factors),
        model_flux=flux,
        wavelength=wavelength.numpy(),
        spectrum=brightness * spectrum.double().numpy(),
    )
