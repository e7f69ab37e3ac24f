"""The luminous red galaxies of Eisenstein et al. (2001), by target flag or by colour cuts."""

from typing import Any

import numpy as np

from photoz_torch.catalog.columns import numbers
from photoz_torch.errors import PhotozError
from photoz_torch.photometry import Features

GALAXY_RED = 0x20  # set for either cut


def lrg_by_flag(table: Any, column: str) -> np.ndarray:
    return np.nan_to_num(numbers(table, column)).astype(np.int64) & GALAXY_RED != 0


def has_lrg_bands(features: Features) -> bool:
    return set("gri") <= set(features.photometry.bands)


def lrg_by_colors(
    features: Features,
    petro_mag: np.ndarray | None = None,
    petro_r50: np.ndarray | None = None,
    psf_mag: np.ndarray | None = None,
) -> np.ndarray:
    """Cut I or Cut II in their form for DR2 and later, on magnitudes corrected for extinction.

    The optional r-band columns complete the cuts. Without them the model magnitude stands in for
    the Petrosian one, and the terms for surface brightness and for stars are left out.
    """
    if not has_lrg_bands(features):
        raise PhotozError(
            "the LRG colour cuts need the bands g, r and i; "
            f"got {', '.join(features.photometry.bands)}"
        )
    g, r, i = (features.mags[:, features.photometry.bands.index(band)] for band in "gri")
    petro = r if petro_mag is None else petro_mag
    c_perp = (r - i) - (g - r) / 4 - 0.177
    c_par = 0.7 * (g - r) + 1.2 * (r - i - 0.177)
    first = (petro < 13.116 + c_par / 0.3) & (petro < 19.2) & (np.abs(c_perp) < 0.2)
    second = (c_perp > 0.449 - (g - r) / 6) & (petro < 19.5) & (g - r > 1.296 + 0.25 * (r - i))
    if psf_mag is not None:
        first &= psf_mag - r >= 0.24
        second &= psf_mag - r >= 0.4
    selected = (first | second) & (petro > 0)
    if petro_r50 is not None:
        selected &= (
            petro + 2.5 * np.log10(2 * np.pi * np.where(petro_r50 > 0, petro_r50, np.nan) ** 2)
            < 24.2
        )
    return selected
