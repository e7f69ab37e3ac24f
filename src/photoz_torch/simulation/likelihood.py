"""How likely a real object's fluxes are, if it is of some kind and redshift."""

import math
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from photoz_torch.photometry.measurements import Measurements, to_flux
from photoz_torch.photometry.survey import Noise
from photoz_torch.simulation.population import DEGREES_OF_FREEDOM, Colors

# Fluxes are compared as asinh(flux / (this many errors)). That is linear where noise rules, and
# logarithmic where the population's scatter does, so both are about Gaussian.
_SOFTENING = 3.0
_LOOSE_BRIGHTNESS = 0.3  # the precision of a prior on ln(brightness) that only keeps it finite
_SEARCH_FLOOR = 0.012  # a share of each flux, so that the search errs on the wide side
_WILDEST = 1e4  # times the row's brightness; single precision must survive any catalogue


class Bands(NamedTuple):
    """What a fit has found of each band. All are (bands,).

    Attributes:
        log_zero_points: The log of the catalogue's fluxes over true AB fluxes.
        floor: The scatter that it has of its own, as a share of the flux.
        error_scale: The true noise over the catalogue's errors.
    """

    log_zero_points: Tensor
    floor: Tensor
    error_scale: Tensor

    def variance(self, rows: Observed, blur: float = 0.0) -> Tensor:
        """Of the rows' fluxes, with any further scatter `blur`."""
        return self.error_scale**2 * rows.variance + (self.floor**2 + blur**2) * rows.flux**2


class Observed(NamedTuple):
    """Real rows, in units of the flux of each one's `magnitude`.

    Attributes:
        flux, variance: (rows, bands).
        seen: (rows, bands), 0 where a band is unobserved and 1 elsewhere.
        magnitude: (rows,), as `Noise.magnitudes` gives it.
    """

    flux: Tensor
    variance: Tensor
    seen: Tensor
    magnitude: Tensor

    @classmethod
    def of(cls, real: Measurements, noise: Noise) -> Self:
        magnitude, flux = noise.magnitudes(real), np.nan_to_num(real.flux)
        unit, variance = to_flux(magnitude)[:, None], noise.variance(noise.sky(real), flux)
        # A non-detection lies anywhere between 0 and the threshold.
        span = real.undetected * noise.threshold.clip(0) * np.sqrt(variance)
        flux, variance = flux + span / 2, (variance + span**2 / 12) / unit**2
        flux, variance = (flux / unit).clip(-_WILDEST, _WILDEST), variance.clip(1e-10, _WILDEST**2)
        parts = flux, variance, ~real.unobserved, magnitude
        return cls(*(torch.tensor(part, dtype=torch.float32) for part in parts))

    def take(self, rows: Tensor) -> Observed:
        return Observed(*(part[rows] for part in self))


def _student(chi_squared: Tensor, seen: Tensor) -> Tensor:
    """The log density, but for a constant. The brightness uses up one of the bands."""
    return -(DEGREES_OF_FREEDOM + seen - 1) / 2 * (chi_squared / DEGREES_OF_FREEDOM).log1p()


def log_likelihood(bands: Bands, rows: Observed, colors: Colors, blur: float = 0.0) -> Tensor:
    """(rows, candidates), with the brightness and the factors of the scatter integrated out."""
    return fit(bands, rows, colors, blur)[0]


def fit(bands: Bands, rows: Observed, colors: Colors, blur: float = 0.0) -> tuple[Tensor, Tensor]:
    """The `log_likelihood`, and chi squared, which includes that of the scatter's factors.

    Args:
        bands: Their corrections.
        rows: The real objects.
        colors: Of each row's candidates.
        blur: Further scatter in each band, as a share of the flux.
    """
    flux, variance, seen = rows.flux[:, None], rows.variance[:, None], rows.seen[:, None]
    mean = colors.mean + bands.log_zero_points
    shape = (mean - mean.detach().amax(2, keepdim=True)).clamp(min=-20).exp()
    with torch.no_grad():  # a first guess, about which the model is linear
        weight = seen / (variance + (0.1 * flux) ** 2)
        brightness = (weight * flux * shape).sum(2) / (weight * shape**2).sum(2).clamp(min=1e-20)
    softening = _SOFTENING * variance.sqrt()
    guess = brightness.clamp(1e-3, _WILDEST)[..., None] * shape / softening
    residual = (flux / softening).asinh() - guess.asinh()
    slope = (guess / (1 + guess**2).sqrt())[..., None]  # of the asinh, in ln(flux)
    noise = bands.variance(rows, blur)[:, None] / (softening**2 + flux**2)

    # One Cholesky factor solves the least squares: its last pivot holds chi squared, and the others
    # the determinant.
    design = torch.cat([slope * colors.scatter, slope, residual[..., None]], 3)
    design = design * (seen * noise.rsqrt())[..., None]
    prior = torch.tensor([1.0] * colors.scatter.shape[-1] + [_LOOSE_BRIGHTNESS, 1.0])
    design = design.double()
    pivots = torch.linalg.cholesky(design.mT @ design + torch.diag(prior)).diagonal(0, 2, 3).float()
    log_determinant = 2 * pivots[..., :-1].log().sum(2) + (seen * noise.log()).sum(2)
    chi_squared = pivots[..., -1] ** 2 - 1
    return _student(chi_squared, seen.sum(2)) - log_determinant / 2, chi_squared


def rough_log_likelihood(
    bands: Bands, rows: Observed, mean: Tensor, covariance: Tensor, blur: float = 0.0
) -> Tensor:
    """(rows, cells), in two matrix products, as if all cells had the same scatter.

    Args:
        bands, rows, blur: As for `fit`.
        mean: (cells, bands), the log fluxes.
        covariance: (bands, bands), of their scatter.
    """
    mean = mean + bands.log_zero_points
    shape = (mean - mean.amax(1, keepdim=True)).clamp(min=-15).exp()
    positive = rows.flux.clamp(min=0)
    own = bands.variance(rows, math.hypot(blur, _SEARCH_FLOOR))
    covariance = covariance * positive[:, :, None] * positive[:, None]
    precision = torch.linalg.inv(covariance + torch.diag_embed(own))
    precision = precision * rows.seen[:, :, None] * rows.seen[:, None]

    weighted = (precision @ rows.flux[..., None])[..., 0]
    overlap = (weighted @ shape.T).clamp_(min=0)
    norm = precision.flatten(1) @ (shape[:, :, None] * shape[:, None]).flatten(1).T
    explained = overlap.square_().div_(norm.clamp_(min=1e-20))
    chi_squared = ((weighted * rows.flux).sum(1, keepdim=True) - explained).clamp_(min=0)
    return _student(chi_squared, rows.seen.sum(1, keepdim=True))
