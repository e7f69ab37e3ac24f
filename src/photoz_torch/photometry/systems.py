"""Published constants of photometric systems, by lower-case band name."""

# The softening b of SDSS's asinh magnitudes, in maggies.
SDSS_SOFTENING = {"u": 1.4e-10, "g": 0.9e-10, "r": 1.2e-10, "i": 1.8e-10, "z": 7.4e-10}

# A / E(B-V) on the unscaled map of Schlegel et al. (1998). SDSS used the first set up to DR12, and
# that of Schlafly & Finkbeiner (2011) since. FUV and NUV are the GALEX mission's values.
_GALEX = {"fuv": 8.29, "nuv": 8.18}
EXTINCTION_COEFFICIENTS = {
    "sfd98": {"u": 5.155, "g": 3.793, "r": 2.751, "i": 2.086, "z": 1.479, **_GALEX},
    "sf11": {"u": 4.239, "g": 3.303, "r": 2.285, "i": 1.698, "z": 1.263, **_GALEX},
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
