"""Rebuild the galaxy templates from the COSMOS set in the wheel of pz-rail-base 2.0.11.

Usage: python scripts/build_templates.py rail/examples_data/estimation_data/data/SED
"""

import sys
from pathlib import Path

import numpy as np

from photoz_torch.simulation.kinds import KINDS
from photoz_torch.simulation.spectra import TEMPLATES, V_BAND, at, bin_means

_FAINTEST = 1e-6  # of the V band; the file holds logarithms


def rebuild(folder: Path) -> None:
    templates = {}
    for name in sorted({kind.template for kind in KINDS}):
        wavelength, per_wavelength = np.loadtxt(folder / f"{name}_A_0.sed").T
        per_frequency = per_wavelength * wavelength**2
        # The files end at 20 microns. WISE's W4 sees a little further.
        wavelength, per_frequency = (
            np.append(wavelength, 1e6),
            np.append(per_frequency, per_frequency[-1]),
        )
        spectrum = bin_means(wavelength, per_frequency)
        spectrum = (spectrum / at(spectrum, V_BAND)).clamp(min=_FAINTEST)
        templates[name] = spectrum.log().numpy().astype(np.float16)
    np.savez_compressed(TEMPLATES, **templates)


if __name__ == "__main__":
    rebuild(Path(sys.argv[1]))
