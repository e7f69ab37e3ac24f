"""How many galaxies beyond a redshift a magnitude limit lets in: section 7.1 of D'Abrusco et al.
(2007).
"""

from dataclasses import dataclass

import numpy as np
from astropy.cosmology import FlatLambdaCDM
from scipy.integrate import cumulative_trapezoid

from photoz_torch.errors import check_number

# Blanton et al. (2003): a Schechter function for the r band shifted to z = 0.1, with h = 1.
PHI_STAR, M_STAR, ALPHA, Q, P, Z_0 = 1.49e-2, -20.44, -1.05, 1.62, 0.18, 0.1
COSMOLOGY = FlatLambdaCDM(H0=100, Om0=0.3)
DR5_AREA_DEG2 = 8000.0
Z_MAX = 1.5

# The slope of a power-law spectrum f_nu ~ nu^slope, which sets the K-correction.
SPECTRA = {"blue": -1.5, "typical": -2.5, "red": -3.5}


@dataclass(frozen=True)
class Case:
    """One set of assumptions, and for each limit in r, the galaxies beyond the redshift limit."""

    spectrum: str
    slope: float
    evolution: bool
    beyond: np.ndarray
    fraction: np.ndarray


@dataclass(frozen=True)
class Contamination:
    z_limit: float
    area_deg2: float
    r: np.ndarray
    cases: list[Case]


def luminosity_function(absolute: np.ndarray, z: np.ndarray, evolution: bool) -> np.ndarray:
    """Galaxies per Mpc^3 and magnitude."""
    age = (z - Z_0) * evolution
    x = 10 ** (0.4 * (M_STAR - Q * age - absolute))
    return np.asarray(
        0.4 * np.log(10) * PHI_STAR * 10 ** (0.4 * P * age) * x ** (ALPHA + 1) * np.exp(-x)
    )


def k_correction(z: np.ndarray, slope: float) -> np.ndarray:
    """From the observed r band to r shifted to z = 0.1.

    At that redshift it does not depend on the spectrum.
    """
    return np.asarray(-2.5 * np.log10(1 + z) - 2.5 * slope * np.log10((1 + z) / (1 + Z_0)))


def number_counts(
    mag: np.ndarray, z_min: float, z_max: float, slope: float, evolution: bool
) -> np.ndarray:
    """Galaxies per square degree and magnitude between two redshifts, at each apparent r."""
    z = np.geomspace(max(z_min, 1e-4), z_max, 600)
    absolute = mag[:, None] - COSMOLOGY.distmod(z).value - k_correction(z, slope)
    volume = COSMOLOGY.differential_comoving_volume(z).to_value("Mpc3 / deg2")
    return np.asarray(np.trapezoid(luminosity_function(absolute, z, evolution) * volume, z))


def contamination(z_limit: float = 0.5, area_deg2: float = DR5_AREA_DEG2) -> Contamination:
    """For each spectrum, with and without evolution."""
    check_number("the redshift limit", z_limit, 0.01, 1)
    check_number("the area", area_deg2, 1e-6, 41_253)
    mag = np.linspace(12, 22, 201)
    cases = []
    for evolution in (False, True):
        for spectrum, slope in SPECTRA.items():
            near = cumulative_trapezoid(number_counts(mag, 0, z_limit, slope, evolution), mag)
            far = cumulative_trapezoid(number_counts(mag, z_limit, Z_MAX, slope, evolution), mag)
            cases.append(Case(spectrum, slope, evolution, area_deg2 * far, far / (near + far)))
    return Contamination(z_limit, area_deg2, mag[1:], cases)
