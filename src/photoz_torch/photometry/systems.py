"""Published constants of photometric systems, by lower-case band name."""

import numpy as np

# The softening b of SDSS's asinh magnitudes, in maggies.
SDSS_SOFTENING = {"u": 1.4e-10, "g": 0.9e-10, "r": 1.2e-10, "i": 1.8e-10, "z": 7.4e-10}

# A / E(B-V) on the unscaled map of Schlegel et al. (1998). SDSS used the first set up to DR12, and
# that of Schlafly & Finkbeiner (2011) since. FUV and NUV are the GALEX mission's values.
_GALEX = {"fuv": 8.29, "nuv": 8.18}
EXTINCTION_COEFFICIENTS = {
    "sfd98": {"u": 5.155, "g": 3.793, "r": 2.751, "i": 2.086, "z": 1.479, **_GALEX},
    "sf11": {"u": 4.239, "g": 3.303, "r": 2.285, "i": 1.698, "z": 1.263, **_GALEX},
}
# The effective wavelengths of those bands, in angstroms; and by wavelength, the same papers' values
# for J, H and K, and the Legacy Surveys' for WISE.
_CENTRES = {"fuv": 1530, "nuv": 2270, "u": 3576, "g": 4669, "r": 6158, "i": 7477, "z": 8877}
_WISE = {33_461: 0.184, 45_952: 0.113, 115_530: 0.0241, 220_784: 0.0091}
_INFRARED = {
    "sfd98": {12_480: 0.902, 16_590: 0.576, 21_900: 0.367, **_WISE},
    "sf11": {12_480: 0.709, 16_590: 0.449, 21_900: 0.302, **_WISE},
}

# AB less Vega magnitude for SDSS, Bessell B and V, UKIDSS Y, 2MASS and WISE. Other surveys' filters
# of the same names differ by up to a few tenths, so these serve to recognise Vega magnitudes, and
# never to convert them.
TYPICAL_VEGA_OFFSETS = {
    "u": 0.91,
    "b": -0.09,
    "g": -0.08,
    "v": 0.02,
    "r": 0.16,
    "i": 0.37,
    "z": 0.54,
    "y": 0.63,
    "j": 0.91,
    "h": 1.39,
    "k": 1.85,
    "ks": 1.85,
    "w1": 2.70,
    "w2": 3.34,
}


def extinction_coefficient(name: str, wavelength: float) -> float:
    """A / E(B-V) of any filter, between the bands of a named set. Dust's is about a power law.

    >>> round(extinction_coefficient("sf11", 6158), 3)
    2.285
    """
    known = {centre: EXTINCTION_COEFFICIENTS[name][band] for band, centre in _CENTRES.items()}
    log_centres, log_values = np.log(list((known | _INFRARED[name]).items())).T
    return float(np.exp(np.interp(np.log(wavelength), log_centres, log_values)))
