"""The parts of a spectrum: stars, dust, emission lines, a quasar, and intergalactic absorption.

Every spectrum is a flux per unit frequency, on the one grid of rest wavelengths `WAVELENGTH`.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.integrate import cumulative_trapezoid
from torch import Tensor

from photoz_torch.errors import PhotozError
from photoz_torch.photometry.filters import Filter, FilterLike, load_filters

STEP = 0.001  # in ln(wavelength), so that a redshift moves a spectrum along the grid
_FIRST = 500.0
WAVELENGTH = _FIRST * torch.exp(STEP * torch.arange(6500, dtype=torch.float64)).float()  # angstroms
_REDSHIFTS_AT_ONCE = 64
TEMPLATES = Path(__file__).with_name("templates.npz")

LYMAN_ALPHA, LYMAN_LIMIT, H_ALPHA, V_BAND = 1216.0, 912.0, 6565.0, 5500.0
# The optical depths of the Lyman series, as shares of Lyman alpha's. The last is for all the rest.
_LYMAN_SERIES = {LYMAN_ALPHA: 1.0, 1026.0: 0.28, 973.0: 0.13, 950.0: 0.08, 930.0: 0.2}
# A quasar's broad lines, with their equivalent widths in angstroms (Vanden Berk et al. 2001).
_BROAD_LINES = {
    **{1033: 10, 1216: 80, 1240: 25, 1305: 4, 1398: 9, 1549: 35, 1650: 10, 1905: 23},
    **{2800: 38, 4342: 15, 4863: 55, 5000: 25, 6565: 260, 10850: 60, 18756: 60},
}


def bin_means(
    wavelength: np.ndarray,
    values: np.ndarray,
    shifts: np.ndarray | float = 0.0,
    bins: slice = slice(None),
) -> Tensor:
    """A curve's mean in these bins of `WAVELENGTH`, which loses no narrow feature; 0 outside it.

    With `shifts` of the bins in ln(wavelength), there is a row for each.
    """
    log_wavelength = np.log(wavelength)
    points = np.union1d(log_wavelength, np.arange(log_wavelength[0], log_wavelength[-1], STEP / 4))
    area = cumulative_trapezoid(np.interp(points, log_wavelength, values), points, initial=0)
    first, last, _ = bins.indices(len(WAVELENGTH))
    edges = math.log(_FIRST) + STEP * (np.arange(first, last + 1) - 0.5)
    return torch.from_numpy(
        np.diff(np.interp(np.add.outer(shifts, edges), points, area)) / STEP
    ).float()


def at(spectrum: Tensor, wavelength: float) -> Tensor:
    """A spectrum's mean level within 5% of a wavelength."""
    return spectrum[..., (WAVELENGTH / wavelength).log().abs() < 0.05].mean(-1)


@cache
def templates() -> dict[str, Tensor]:
    """Galaxies without emission lines, from ellipticals to starbursts, each 1 in the V band."""
    with np.load(TEMPLATES) as file:
        return {name: torch.from_numpy(file[name]).float().exp() for name in file.files}


def dust_curve(slope: float = 0.0, bump: float = 0.0) -> Tensor:
    """A / E(B-V) of Calzetti et al. (2000), tilted by a power law and with a bump at 2175 A."""
    x = 1e4 / WAVELENGTH.clamp(min=LYMAN_LIMIT)
    blue = 2.659 * (-2.156 + 1.509 * x - 0.198 * x**2 + 0.011 * x**3) + 4.05
    red = 2.659 * (-1.857 + 1.040 * x) + 4.05
    curve = torch.where(x > 1 / 0.63, blue, torch.where(x > 1, red, 1.877 * x**1.6))
    drude = (WAVELENGTH * 350) ** 2 / ((WAVELENGTH**2 - 2175**2) ** 2 + (WAVELENGTH * 350) ** 2)
    return (curve + bump * drude) * (WAVELENGTH / V_BAND) ** slope


def emission_lines(energies: Mapping[int, float], width: float = STEP / 1.5) -> Tensor:
    """Lines by wavelength, with their energy fluxes in units of H alpha's frequency."""
    spectrum = torch.zeros_like(WAVELENGTH)
    for wavelength, energy in energies.items():
        profile = (-0.5 * ((WAVELENGTH / wavelength).log() / width) ** 2).exp()
        spectrum += energy * wavelength / H_ALPHA * profile / (profile.sum() * STEP)
    return spectrum


def quasar() -> tuple[Tensor, Tensor]:
    """The continuum, which is 1 in the V band, and the broad lines."""
    disc = (WAVELENGTH / V_BAND) ** 0.4 * (WAVELENGTH / 1100).clamp(max=1) ** 1.3
    iron = 0.25 * (-0.5 * ((WAVELENGTH / 2950).log() / 0.18) ** 4).exp()  # and the Balmer continuum
    hot_dust = 2.2 * (WAVELENGTH / 2e4) ** 1.05 * (-((1.15e4 / WAVELENGTH) ** 2.5)).exp()
    continuum = disc * (1 + iron) + hot_dust
    continuum = continuum / at(continuum, V_BAND)
    energies = {}
    for wavelength, equivalent_width in _BROAD_LINES.items():
        level = float(at(continuum, wavelength))
        energies[wavelength] = level * equivalent_width * H_ALPHA / wavelength**2
    return continuum, emission_lines(energies, width=0.01)


def _lyman_continuum(observed: Tensor, emitted: Tensor) -> Tensor:
    """The optical depth of the gas between two values of 1 + z: the forest's, and damped systems'.

    The absorbers' numbers are broken power laws in 1 + z, so each integral is a difference.
    """

    def integrals(x: Tensor) -> Tensor:
        later = (0.02545 * x**1.6 - 0.2496).where(x > 2.2, -0.3248 * x**-0.9)
        forest = (5.221e-4 * x**3.4 - 0.0314).where(x > 5.7, later)
        opaque = (0.04696 * x**3 + 0.634).where(x > 3, 0.2113 * x**2)
        leaking = (0.01779 * x**3.3 + 0.2905).where(x > 3, 0.07661 * x**2.3)
        return torch.stack([forest, opaque, leaking])

    forest, opaque, leaking = integrals(emitted) - integrals(observed.clamp(min=1))
    return (observed**2.1 * forest + opaque - observed**-0.3 * leaking).clamp(min=0)


def optical_depth(z: Tensor) -> Tensor:
    """(redshifts, wavelengths): the mean absorption by hydrogen, from Inoue et al. (2014)."""
    rest = WAVELENGTH[WAVELENGTH < LYMAN_ALPHA]
    emitted = 1 + z[:, None]
    depth = torch.zeros(len(z), len(rest))
    ionising = rest < LYMAN_LIMIT
    depth[:, ionising] = _lyman_continuum(emitted * rest[ionising] / LYMAN_LIMIT, emitted)
    for line, share in _LYMAN_SERIES.items():
        x = rest * emitted / line  # 1 + z of the gas that absorbs
        forest = (1.69e-2 * x**1.2).maximum(2.354e-3 * x**3.7).maximum(1.026e-4 * x**5.5)
        depth += share * forest * (rest < line) * (x > 1)
    return torch.nn.functional.pad(depth, (0, len(WAVELENGTH) - len(rest)))


def band_fluxes(spectra: Tensor, filters: Sequence[Filter], z: Tensor, seen: Tensor) -> Tensor:
    """The flux of each spectrum in each band, as if it were moved to each redshift but not dimmed.

    Args:
        spectra: (..., wavelengths).
        filters: The bands.
        z: (redshifts,).
        seen: (redshifts, wavelengths), the share of the light that arrives.

    Returns:
        (..., redshifts, bands).
    """
    fluxes = spectra.new_empty(*spectra.shape[:-1], len(z), len(filters))
    shifts, seen = z.double().log1p().numpy(), seen.expand(len(z), len(WAVELENGTH))
    # A band sees few wavelengths at a few redshifts, and all others can be skipped.
    for (place, band), start in product(enumerate(filters), range(0, len(z), _REDSHIFTS_AT_ONCE)):
        rows = slice(start, start + _REDSHIFTS_AT_ONCE)
        ends = np.log(band.wavelength[[0, -1]] / _FIRST) - [shifts[rows].max(), shifts[rows].min()]
        bins = slice(*(ends / STEP + [-1, 2]).clip(0, len(WAVELENGTH)).astype(int))
        response = bin_means(band.wavelength, band.response, shifts[rows], bins)
        weights = seen[rows, bins] * response / response.sum(1, keepdim=True).clamp(min=1e-30)
        fluxes[..., rows, place] = spectra[..., bins] @ weights.T
    return fluxes


def synthetic_fluxes(
    wavelength: ArrayLike,
    flux: ArrayLike,
    filters: Sequence[FilterLike],
    z: ArrayLike = 0.0,
    absorption: bool = True,
) -> np.ndarray:
    """(redshifts, bands): the AB fluxes of a spectrum that is moved to each `z`, but not dimmed.

    A band that the spectrum does not span gets NaN.

    Args:
        wavelength: At rest, in angstroms, rising.
        flux: Per unit frequency. The result has the same unit.
        filters: Names, files or `Filter`s.
        z: One redshift or several, from 0 to 15.
        absorption: Whether intergalactic hydrogen absorbs.

    >>> synthetic_fluxes([1000, 20000], [3.0, 3.0], ["sdss2010-g"], z=0.5).round(3)
    array([[3.]])
    """
    redshifts = torch.from_numpy(np.array(z, np.float32, ndmin=1))
    if not ((redshifts >= 0) & (redshifts <= 15)).all():
        raise PhotozError("redshifts must lie between 0 and 15")
    wavelength, flux = np.asarray(wavelength, float), np.asarray(flux, float)
    if wavelength.shape != flux.shape or not (np.diff(wavelength, prepend=0) > 0).all():
        raise PhotozError("a spectrum needs rising wavelengths, and a flux for each")
    unit = np.abs(flux).max() or 1.0  # 1e-30 is usual, and near the end of single precision
    spectrum = bin_means(wavelength, flux / unit)
    spanned = bin_means(wavelength, np.ones_like(flux))
    bands, parts = load_filters(filters), []
    for some in redshifts.split(1000):
        seen = (-optical_depth(some)).exp() if absorption else torch.ones(1)
        is_spanned = band_fluxes(spanned, bands, some, torch.ones(1)) > 0.999
        parts.append(band_fluxes(spectrum, bands, some, seen).where(is_spanned, math.nan))
    return unit * torch.cat(parts).double().numpy()
