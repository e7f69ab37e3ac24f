"""Simulated quasars, for trying the quasar methods offline.

No figure from them says anything about real ones.
"""

import numpy as np
import pyarrow as pa

# Each band's centre and width in angstroms, and its 5-sigma depth.
_BANDS = {
    "fuv": (1530, 270, 24.0),
    "nuv": (2310, 730, 24.0),
    "u": (3550, 600, 22.3),
    "g": (4690, 1380, 23.3),
    "r": (6170, 1380, 23.1),
    "i": (7480, 1520, 22.3),
    "z": (8930, 950, 20.8),
}
# Rest wavelengths and typical equivalent widths: Ly alpha, C IV, C III], Mg II, H beta with [O
# III], H alpha.
_LINES = ((1216, 90), (1549, 35), (1909, 22), (2799, 35), (4900, 70), (6563, 220))
# Each magnitude type's noise relative to the PSF's, and how much of the host galaxy it takes in.
_TYPES = {"psf": (1.0, 0.3), "fiber": (1.4, 0.5), "petro": (2.0, 1.0), "model": (1.1, 0.8)}


def simulated_quasars(rows: int = 6000, seed: int = 0) -> pa.Table:
    """A power law with emission lines and Lyman absorption, a faint host, and photometric noise."""
    rng = np.random.default_rng(seed)
    z = (0.1 + rng.gamma(3.5, 0.4, (rows, 1))).clip(max=5)
    slope, strength = rng.normal(-0.5, 0.25, (rows, 1)), rng.lognormal(0, 0.3, (rows, 1))
    absorption = rng.lognormal(0, 0.3, (rows, 1))
    quasar, host = {}, {}
    for band, (centre, width, _) in _BANDS.items():
        observed = centre + width * np.linspace(-0.5, 0.5, 40)
        rest = observed / (1 + z)
        lines = sum(
            ew / (0.025 * at) * np.exp(-0.5 * ((rest / at - 1) / 0.01) ** 2) for at, ew in _LINES
        )
        forest = 0.0023 * (observed / 1216) ** 3.65 * (rest < 1216)
        limit = 0.25 * (1 + z) ** 1.5 * (rest < 912) * (1 - rest / 1100) * 4
        spectrum = (
            (rest / 3000) ** -slope
            * (1 + strength * lines)
            * np.exp(-absorption * (forest + limit))
        )
        quasar[band] = spectrum.mean(1)
        host[band] = (np.exp(-2 * z) * (rest / 3000) / (1 + np.exp((4000 - rest) / 300))).mean(1)

    scale = 10 ** (-0.4 * (20.2 - rng.gamma(2.5, 0.45, rows))) / quasar["i"]
    columns = {"id": np.arange(rows), "redshift": z[:, 0]}
    for band, (_, _, depth) in _BANDS.items():
        shared = rng.normal(size=rows)  # the apertures see largely the same photons
        for kind, (noise, light) in (
            {"mag": (1.0, 0.3)} if band.endswith("uv") else _TYPES
        ).items():
            flux = scale * (quasar[band] + light * host[band])
            error = noise * np.hypot(10 ** (-0.4 * depth) / 5, 0.02 * flux)
            flux = flux + error * (0.8 * shared + 0.6 * rng.normal(size=rows))
            flux = np.where(flux > error, flux, np.nan)
            columns[f"{kind}_{band}"] = np.nan_to_num(-2.5 * np.log10(flux), nan=99.0)
            columns[f"{kind}_err_{band}"] = np.nan_to_num(2.5 / np.log(10) * error / flux, nan=99.0)
    return pa.table(columns)
