"""Simulated quasars, for trying the quasar methods offline.

No figure from them says anything about real ones.
"""

import numpy as np
import pyarrow as pa

from photoz_torch.photometry.measurements import MAG_PER_LN, to_flux, to_magnitude

# Each band's filter, and its 5-sigma depth.
_BANDS = {
    "fuv": ("galex-fuv", 24.0),
    "nuv": ("galex-nuv", 24.0),
    "u": ("sdss2010-u", 22.3),
    "g": ("sdss2010-g", 23.3),
    "r": ("sdss2010-r", 23.1),
    "i": ("sdss2010-i", 22.3),
    "z": ("sdss2010-z", 20.8),
}
_MAGNITUDES = (16.5, 20.2)  # in i
# Each magnitude type's noise relative to the PSF's, and how much more of the host it takes in.
_TYPES = {"psf": (1.0, 0.0), "fiber": (1.4, 0.2), "petro": (2.0, 0.7), "model": (1.1, 0.5)}
_UNDETECTED = 99.0


def simulated_quasars(rows: int = 6000, seed: int = 0) -> pa.Table:
    """As GALEX and SDSS would see them, with SDSS's four magnitude types."""
    from photoz_torch.simulation import Simulator, spectra  # slow to import, and seldom needed

    filters = [name for name, _ in _BANDS.values()]
    depths = {band: depth for band, (_, depth) in _BANDS.items()}
    simulator = Simulator.for_depths(filters, depths, _MAGNITUDES, "i", ["quasar"])
    drawn, rng = simulator.draw(rows, seed), np.random.default_rng([seed, 1])
    # The host is a spiral, which distant quasars outshine.
    in_i = [list(_BANDS).index("i")]
    grid = np.linspace(0, drawn.z.max(), 200)
    host = spectra.synthetic_fluxes(spectra.WAVELENGTH, spectra.templates()["Sc"], filters, grid)
    host = np.transpose([np.interp(drawn.z, grid, fluxes) for fluxes in np.nan_to_num(host).T])
    host *= drawn.true_flux[:, in_i] / host[:, in_i] * np.exp(-2 * drawn.z)[:, None]

    columns = {"id": np.arange(rows), "redshift": drawn.z}
    for place, (band, depth) in enumerate(depths.items()):
        shared = rng.normal(size=rows)  # the apertures see largely the same photons
        types = {"mag": _TYPES["psf"]} if band.endswith("uv") else _TYPES
        for name, (noise, light) in types.items():
            flux = drawn.true_flux[:, place] + light * host[:, place]
            error = noise * np.hypot(to_flux(np.array(depth)) / 5, 0.02 * flux)
            flux = flux + error * (0.8 * shared + 0.6 * rng.normal(size=rows))
            flux = np.where(flux > error, flux, np.nan)
            columns[f"{name}_{band}"] = np.nan_to_num(to_magnitude(flux), nan=_UNDETECTED)
            columns[f"{name}_err_{band}"] = np.nan_to_num(
                MAG_PER_LN * error / flux, nan=_UNDETECTED
            )
    return pa.table(columns)
