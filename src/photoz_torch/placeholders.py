"""The numbers that catalogues write where they have no value, and which redshifts are real."""

from collections.abc import Iterable

import numpy as np

NINES = (9.9, 9.99, 9.999, 9.9999, 99.0, 99.9, 99.99, 99.999, 999.0, 999.9, 999.99, 9999.0, 99999.0)

STAR_REDSHIFT = 0.002  # 600 km/s, faster than the stars of the Milky Way
MAX_REDSHIFT = 20.0


def is_one_of(values: np.ndarray, markers: Iterable[float]) -> np.ndarray:
    """Where `values` equals a marker, at the single precision that many files have. NaN can be one.

    >>> is_one_of(np.array([np.float32(24.63), 24.631, np.nan]), [24.63, np.nan]).tolist()
    [True, False, True]
    """
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
    found = np.zeros(values.shape, bool)
    for marker in markers:
        found |= np.isnan(single) if np.isnan(marker) else single == np.float32(marker)
    return found


def is_nines(values: np.ndarray) -> np.ndarray:
    """Where a value is 9.99, 99, 999 or the like."""
    found = values > 9.8
    found[found] = is_one_of(values[found], NINES)
    return found


def is_blank(values: np.ndarray) -> np.ndarray:
    """Where a quantity of either sign has no value: NaN, a fill value, or -99, -999 or the like."""
    # -9999 often has had an extinction taken from it.
    near_9999 = np.abs(values + 9999) < 1
    return ~(np.abs(values) < 1e30) | near_9999 | (is_nines(-values) & (values < -90))


def is_placeholder_redshift(z: np.ndarray) -> np.ndarray:
    """Where a target stands for no measurement: NaN, 0, a negative whole number, or nines."""
    return is_blank(z) | is_nines(np.abs(z)) | ((z <= 0) & (z == np.round(z)))


def is_star(z: np.ndarray) -> np.ndarray:
    """Where a measured redshift is only the Doppler shift of a star."""
    return (np.abs(z) < STAR_REDSHIFT) & (z != 0)


def is_redshift(z: np.ndarray) -> np.ndarray:
    """Where `z` is the measured redshift of a galaxy or quasar.

    >>> is_redshift(np.array([0.3, 9.95, 0, 0.0002, -1, 9.99, 99, np.nan])).tolist()
    [True, True, False, False, False, False, False, False]
    """
    return (z >= STAR_REDSHIFT) & (z < MAX_REDSHIFT) & ~is_nines(z)
