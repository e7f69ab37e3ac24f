"""How common each kind of galaxy and quasar is, before any calibration."""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from photoz_torch.photometry.measurements import MAG_PER_LN
from photoz_torch.simulation.kinds import Kinds, rest_spectra
from photoz_torch.simulation.population import STEPS
from photoz_torch.simulation.spectra import at

Z_STEP = 0.006  # in ln(1 + z)
REDSHIFTS = (Z_STEP * (torch.arange(STEPS) + 0.5)).expm1()  # up to z = 15


class LuminosityFunction(NamedTuple):
    """A double power law in the rest-frame V band, at some redshifts.

    Attributes:
        z: The redshifts.
        knee: The absolute AB magnitude at which it turns.
        log_density: log10 of twice the number in a cubic megaparsec and a magnitude at the knee.
        faint_slope, bright_slope: As Schechter's alpha.
    """

    z: tuple[float, ...]
    knee: tuple[float, ...]
    log_density: tuple[float, ...]
    faint_slope: tuple[float, ...]
    bright_slope: float


# Round numbers, in the range that surveys find. Calibration corrects them.
_FUNCTIONS = {
    "passive": LuminosityFunction(
        z=(0, 1, 2, 3, 5, 15),
        knee=(-21.5, -22.5, -23.1, -23.3, -23.3, -23.3),
        log_density=(-2.7, -3.1, -3.8, -4.5, -5.7, -12),
        faint_slope=(-0.9, -0.6, -0.5, -0.5, -0.5, -0.5),
        bright_slope=-4.5,
    ),
    "star-forming": LuminosityFunction(
        z=(0, 1, 2, 3, 5, 8, 11, 15),
        knee=(-21.1, -22.1, -22.6, -22.7, -22.3, -21.5, -20.8, -20.3),
        log_density=(-2.6, -2.7, -3.0, -3.3, -3.7, -4.3, -4.9, -5.8),
        faint_slope=(-1.4, -1.45, -1.5, -1.6, -1.8, -2.0, -2.1, -2.2),
        bright_slope=-5.0,
    ),
    "quasar": LuminosityFunction(
        z=(0, 1, 2, 3, 5, 7, 15),
        knee=(-22.5, -25.2, -26.7, -27.0, -27.0, -27.0, -27.0),
        log_density=(-5.8, -5.9, -5.9, -6.5, -7.9, -9.5, -16),
        faint_slope=(-1.4, -1.4, -1.4, -1.5, -1.7, -1.8, -1.8),
        bright_slope=-3.5,
    ),
}
# The mean `ultraviolet_colors` of star-forming galaxies at an absolute magnitude of -20 today, and
# its change with magnitude and with ln(1 + z); then their spread, and its growth with ln(1 + z).
_COLOR, _COLOR_BY_MAG, _COLOR_BY_Z = 1.08, -0.085, -0.6
_SPREAD, _SPREAD_BY_Z = 0.28, 0.08
_FAINTEST = -12.0  # absolute magnitude: fainter galaxies are too diffuse to be catalogued


def ultraviolet_colors(kinds: Kinds) -> Tensor:
    """Each kind's NUV - V, on a scale on which those of star-forming galaxies are Gaussian."""
    return (0.7 - MAG_PER_LN * at(rest_spectra(kinds), 2300).log()).log()


def _in_family(kinds: Kinds, name: str) -> Tensor:
    return torch.tensor([kind.family == name for kind in kinds])


def _log_shares(kinds: Kinds, absolute: Tensor, z: Tensor) -> Tensor:
    """Each kind's share of its family. Faint and distant galaxies are bluer."""
    latest = torch.tensor([kind.latest_z for kind in kinds])[:, None]
    unusual = torch.tensor([kind.lines > 1 or kind.reddening >= 0.3 for kind in kinds])[:, None]
    log_share = torch.zeros_like(absolute) - ((z / latest) ** 4).log1p() - 1.0 * unusual

    forming = _in_family(kinds, "star-forming")
    color = ultraviolet_colors(kinds)[forming, None]
    # Kinds of nearly one colour divide its share among them.
    crowding = (-0.5 * ((color - color.T) / 0.2) ** 2).exp().sum(1, keepdim=True)
    typical = _COLOR_BY_MAG * (absolute[:, forming].clamp(-24, -16) + 20) + _COLOR_BY_Z * z.log1p()
    deviation = (color - _COLOR - typical) / (_SPREAD + _SPREAD_BY_Z * z.log1p())
    log_share[:, forming] -= 3 * (deviation**2 / 5).log1p() + crowding.log()  # Student's t
    for name in _FUNCTIONS:
        family = _in_family(kinds, name)
        log_share[:, family] = log_share[:, family].log_softmax(1)
    return log_share


@cache
def _cosmology() -> tuple[Tensor, Tensor]:
    """At each of `REDSHIFTS`: the log volume of its step in a steradian, and the dimming."""
    from astropy.cosmology import Planck18  # late: prediction has no need of it

    z = REDSHIFTS.double().numpy()
    volume = Planck18.differential_comoving_volume(z).value * (1 + z) * Z_STEP
    dimming = Planck18.distmod(z).value - 2.5 * np.log10(1 + z)
    return torch.from_numpy(np.log(volume)).float(), torch.from_numpy(dimming).float()


def absolute_magnitudes(magnitudes: Tensor, log_flux: Tensor) -> Tensor:
    """(magnitudes, kinds, redshifts), in the V band.

    Args:
        magnitudes: The apparent ones.
        log_flux: (kinds, redshifts), the flux that they measure, for a rest-frame V band of 1.
    """
    return magnitudes[:, None, None] - _cosmology()[1] + MAG_PER_LN * log_flux


def log_counts(kinds: Kinds, absolute: Tensor) -> Tensor:
    """The log number of objects of these `absolute_magnitudes`, in a magnitude and a steradian."""

    def along_z(known_z: tuple[float, ...], values: tuple[float, ...]) -> Tensor:
        return torch.from_numpy(np.interp(REDSHIFTS.log1p(), np.log1p(known_z), values)).float()

    counts = _log_shares(kinds, absolute, REDSHIFTS) + _cosmology()[0]
    for name, function in _FUNCTIONS.items():
        knee, log_density, faint_slope = (along_z(function.z, each) for each in function[1:4])
        rows = _in_family(kinds, name)
        fainter = (absolute[:, rows] - knee) / MAG_PER_LN
        fall = torch.logaddexp((faint_slope + 1) * fainter, (function.bright_slope + 1) * fainter)
        counts[:, rows] += np.log(10) * log_density - fall
    return counts - torch.nn.functional.softplus(absolute - _FAINTEST)
