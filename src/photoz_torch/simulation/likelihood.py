"""How likely a real object's fluxes are, for each kind and redshift of a population."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from photoz_torch.photometry.measurements import to_flux
from photoz_torch.photometry.survey import Survey, first_type
from photoz_torch.simulation.population import DEGREES_OF_FREEDOM, Colors, Population

STRIDE = 3  # candidates are sought at every third step of the redshifts
COARSE_STEPS = slice(STRIDE // 2, None, STRIDE)

# Fluxes are compared as asinh(flux / (this many errors)). That is linear where noise rules, and
# logarithmic where the population's scatter does, so both are about Gaussian.
_SOFTENING = 3.0
_LOOSE_BRIGHTNESS = 0.3  # the precision of a prior on ln(brightness) that only keeps it finite
_SEARCH_FLOOR = 0.012  # a share of each flux, so that the search errs on the wide side
_WILDEST = 1e4  # times the anchor's flux; single precision must survive any catalogue


class Observed(NamedTuple):
    """Real rows, in units of each one's flux in the anchor band.

    Attributes:
        flux, variance: (rows, bands).
        seen: (rows, bands), 0 where a band is unobserved and 1 elsewhere.
        magnitude: (rows,), in the anchor band.
    """

    flux: Tensor
    variance: Tensor
    seen: Tensor
    magnitude: Tensor

    @classmethod
    def of(cls, survey: Survey) -> Self:
        real, unit = first_type(survey.rows), to_flux(survey.magnitude)[:, None]
        flux = np.nan_to_num(real.flux)
        variance = survey.random_variance(flux, slice(None))
        # A non-detection lies anywhere between 0 and the threshold.
        span = real.undetected * survey.threshold.clip(0) * np.sqrt(variance)
        flux, variance = flux + span / 2, (variance + span**2 / 12) / unit**2
        flux, variance = (flux / unit).clip(-_WILDEST, _WILDEST), variance.clip(1e-10, _WILDEST**2)
        parts = flux, variance, ~real.unobserved, survey.magnitude
        return cls(*(torch.tensor(part, dtype=torch.float32) for part in parts))

    def take(self, rows: Tensor) -> Observed:
        return Observed(*(part[rows] for part in self))


class Candidates(NamedTuple):
    """Kinds and redshifts that might explain each row. All are (rows, candidates).

    Attributes:
        kind, step: Indices into a population's tables.
        log_weight: Their sum estimates the row's likelihood, and their shares its posterior.
    """

    kind: Tensor
    step: Tensor
    log_weight: Tensor


def _student(chi_squared: Tensor, bands: Tensor) -> Tensor:
    """The log density, but for a constant. The brightness uses up one of the bands."""
    return -(DEGREES_OF_FREEDOM + bands - 1) / 2 * (chi_squared / DEGREES_OF_FREEDOM).log1p()


def log_likelihood(
    population: Population, rows: Observed, colors: Colors, blur: float = 0.0
) -> Tensor:
    """(rows, candidates), with the brightness and the factors of the scatter integrated out.

    Args:
        population: It gives the noise's corrections.
        rows: The real objects.
        colors: Of each row's candidates.
        blur: Further scatter in each band, as a share of the flux.
    """
    flux, variance, seen = rows.flux[:, None], rows.variance[:, None], rows.seen[:, None]
    shape = (colors.mean - colors.mean.detach().amax(2, keepdim=True)).clamp(min=-20).exp()
    with torch.no_grad():  # a first guess, about which the model is linear
        weight = seen / (variance + (0.1 * flux) ** 2)
        brightness = (weight * flux * shape).sum(2) / (weight * shape**2).sum(2).clamp(min=1e-20)
    softening = _SOFTENING * variance.sqrt()
    model = brightness.clamp(1e-3, _WILDEST)[..., None] * shape / softening
    residual = (flux / softening).asinh() - model.asinh()
    slope = (model / (1 + model**2).sqrt())[..., None]  # of the asinh, in ln(flux)
    noise = population.error_scale**2 * variance + (population.floor**2 + blur**2) * flux**2
    noise = noise / (softening**2 + flux**2)

    # One Cholesky factor solves the least squares: its last pivot holds chi squared, and the others
    # the determinant.
    design = torch.cat([slope * colors.scatter, slope, residual[..., None]], 3)
    design = design * (seen * noise.rsqrt())[..., None]
    prior = torch.tensor([1.0] * colors.scatter.shape[-1] + [_LOOSE_BRIGHTNESS, 1.0])
    design = design.double()
    pivots = torch.linalg.cholesky(design.mT @ design + torch.diag(prior)).diagonal(0, 2, 3).float()
    log_determinant = 2 * pivots[..., :-1].log().sum(2) + (seen * noise.log()).sum(2)
    return _student(pivots[..., -1] ** 2 - 1, seen.sum(2)) - log_determinant / 2


def resample(weight: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """`count` columns of each row in proportion to their weights, evenly spaced for less noise."""
    cumulative = weight.cumsum(1)
    places = (torch.arange(count) + torch.rand(len(weight), 1, generator=generator)) / count
    return torch.searchsorted(cumulative, places * cumulative[:, -1:]).clamp(
        max=weight.shape[1] - 1
    )


def _rough_chi_squared(
    population: Population, rows: Observed, mean: Tensor, scatter: Tensor, blur: float
) -> Tensor:
    """(rows, cells), in two matrix products, as if all cells had the same scatter."""
    scatter = scatter.clamp(-0.3, 0.3)
    scatter = scatter - scatter.mean(1, keepdim=True)  # the brightness is fitted apart
    shape = (mean - mean.amax(1, keepdim=True)).clamp(min=-15).exp()
    positive = rows.flux.clamp(min=0)
    own = population.floor**2 + _SEARCH_FLOOR**2 + blur**2
    own = population.error_scale**2 * rows.variance + own * positive**2
    covariance = (scatter @ scatter.mT).mean(0) * positive[:, :, None] * positive[:, None]
    precision = torch.linalg.inv(covariance + torch.diag_embed(own))
    precision = precision * rows.seen[:, :, None] * rows.seen[:, None]

    weighted = (precision @ rows.flux[..., None])[..., 0]
    overlap = (weighted @ shape.T).clamp(min=0)
    norm = precision.flatten(1) @ (shape[:, :, None] * shape[:, None]).flatten(1).T
    explained = overlap**2 / norm.clamp(min=1e-20)
    return ((weighted * rows.flux).sum(1, keepdim=True) - explained).clamp(min=0)


@torch.no_grad()
def search(
    population: Population,
    rows: Observed,
    colors: Colors,
    log_prior: Tensor,
    count: int,
    generator: torch.Generator,
    blur: float = 0.0,
) -> Candidates:
    """Importance sampling: a rough fit to every kind and redshift says where to fit exactly.

    Args:
        population, rows, blur: As for `log_likelihood`.
        colors: Of every kind at every step.
        log_prior: (rows, kinds, coarse steps).
        count: The candidates for each row.
        generator: The source of all randomness.
    """
    steps, log_prior = log_prior.shape[2], log_prior.flatten(1)
    mean, scatter = colors.mean[:, COARSE_STEPS].flatten(0, 1), colors.scatter[:, COARSE_STEPS]
    typical = resample(log_prior[:16].exp(), 16, generator).flatten()
    scatter = scatter[typical // steps, typical % steps]
    chi_squared = _rough_chi_squared(population, rows, mean, scatter, blur)
    chance = (log_prior + _student(chi_squared, rows.seen.sum(1, keepdim=True))).softmax(1)

    cell = resample(chance, count, generator)
    kind = cell // steps
    step = STRIDE * (cell % steps) + torch.randint(STRIDE, cell.shape, generator=generator)
    log_weight = log_likelihood(population, rows, colors.at(kind, step), blur)
    log_weight += log_prior.gather(1, cell) - (count * chance.gather(1, cell) + 1e-30).log()
    return Candidates(kind, step, log_weight)


@torch.no_grad()
def at_redshift(
    population: Population,
    rows: Observed,
    colors: Colors,
    log_prior: Tensor,
    step: Tensor,
) -> Candidates:
    """Every kind, at each row's known `step`. The other arguments are as for `search`."""
    kind, step = torch.broadcast_tensors(torch.arange(log_prior.shape[1]), step[:, None])
    log_weight = log_likelihood(population, rows, colors.at(kind, step))
    log_weight += log_prior.gather(2, step[..., None] // STRIDE)[..., 0]
    return Candidates(kind, step, log_weight)
