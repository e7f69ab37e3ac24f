"""Rebuild the table of stellar spectra.

Usage: python scripts/build_stars.py SED/STAR bt-settl_t400-3500_z0.0.fits

The folder is LePhare's, with PICKLES/ and WD/ in it, and the file is grizli's.
"""

import sys
from pathlib import Path

import numpy as np
from astropy.io import fits

from photoz_torch.simulation.spectra import WAVELENGTH, bin_means
from photoz_torch.simulation.stars import J_BAND, PIXELS_A_BIN, SEQUENCES, SPECTRA

GRID = WAVELENGTH.double().numpy()
_FAINTEST = 1e-6  # of the J band; the file holds logarithms
_OBSERVED_UNTIL, _MODELS_UNTIL = 23_000, 50_000  # angstroms


def black_body(kelvin):
    return GRID**-3 / np.expm1(np.minimum(1.4388e8 / (GRID * kelvin), 600))


def continued(spectrum, beyond, other):
    """With `other` from the wavelength `beyond` on, at the same level."""
    joint = (0.9 * beyond < GRID) & (beyond > GRID)
    return np.where(beyond > GRID, spectrum, other * spectrum[joint].mean() / other[joint].mean())


def bt_settl(models, kelvin, gravity):
    """The nearest model."""
    header, flux = models.header, models.data["flux"].T
    distance = [
        abs(header[f"TEFF{i:03}"] - kelvin) + abs(header[f"LOGG{i:03}"] - gravity)
        for i in range(len(flux))
    ]
    wavelength = models.data["wave"].astype(float)
    spectrum = bin_means(wavelength, flux[np.argmin(distance)] * wavelength**2).double().numpy()
    return continued(spectrum, _MODELS_UNTIL, black_body(kelvin))


def spectrum_of(star, folder, models):
    """Per unit frequency."""
    if star.spectrum == "black":
        return black_body(star.temperature)
    if star.spectrum.startswith("bt"):
        return bt_settl(models, star.temperature, float(star.spectrum[2:]))
    wavelength, flux = np.loadtxt(next(folder.glob(f"*/{star.spectrum}.sed"))).T
    observed = bin_means(wavelength, flux * wavelength**2).double().numpy()
    if star.temperature > 7000:
        return continued(observed, _OBSERVED_UNTIL, black_body(star.temperature))
    return continued(observed, _OBSERVED_UNTIL, bt_settl(models, star.temperature, 4.5))


def rebuild(folder, models):
    table = {}
    for star in (star for stars in SEQUENCES.values() for star in stars):
        spectrum = spectrum_of(star, folder, models)
        spectrum = spectrum / spectrum[np.abs(np.log(GRID / J_BAND)) < 0.05].mean()
        binned = spectrum.reshape(-1, PIXELS_A_BIN).mean(1)
        table[star.key] = np.log(binned.clip(min=_FAINTEST)).astype(np.float16)
    np.savez_compressed(SPECTRA, **table)


if __name__ == "__main__":
    with fits.open(sys.argv[2]) as file:
        rebuild(Path(sys.argv[1]), file[1])
