"""The kinds of galaxy and quasar, and the ways in which their spectra vary.

An object's log spectrum is that of its kind, plus a sum of `modes`: a value at each of the `KNOTS`,
and a few sharp features.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from photoz_torch.photometry.filters import Filter
from photoz_torch.simulation import spectra
from photoz_torch.simulation.spectra import V_BAND, WAVELENGTH, at, emission_lines


class Kind(NamedTuple):
    """One typical spectrum.

    Attributes:
        family: `passive`, `star-forming` or `quasar`. Each has a luminosity function.
        template: The starlight, which for a quasar is its host's.
        reddening: E(B-V), beyond what the template has.
        latest_z: Beyond this, the universe is too young for many of the kind.
        lines: The strength of the emission lines, as a multiple of what the ultraviolet implies.
        host: A quasar's starlight, as a multiple of its own light in the V band.
    """

    family: str
    template: str
    reddening: float = 0.0
    latest_z: float = math.inf
    lines: float = 1.0
    host: float = 0.0


def _star_forming(template: str, latest_z: float, *reddenings: float) -> list[Kind]:
    return [Kind("star-forming", template, reddening, latest_z) for reddening in reddenings]


GALAXIES = (
    Kind("passive", "Ell7", latest_z=1.2, lines=0.3),
    Kind("passive", "Ell5", latest_z=1.5, lines=0.3),
    Kind("passive", "Ell3", latest_z=2.5, lines=0.3),
    Kind("passive", "Ell1", latest_z=4.0, lines=0.3),
    Kind("passive", "Sa", latest_z=1.5),
    *_star_forming("Sb", 1.5, 0.0),
    *_star_forming("Sc", 2.0, 0.0, 0.2),
    *_star_forming("Sd", 2.5, 0.0),
    *_star_forming("Sdm", 3.0, 0.0),
    *_star_forming("SB0", 3.5, 0.0, 0.12, 0.3),
    *_star_forming("SB2", 4.5, 0.0, 0.12, 0.3, 0.55),
    *_star_forming("SB4", 6.0, 0.0, 0.12),
    *_star_forming("SB6", 8.0, 0.0, 0.12, 0.3),
    *_star_forming("SB8", 12.0, 0.0, 0.12),
    *_star_forming("SB10", math.inf, 0.0, 0.12, 0.3),
    Kind("star-forming", "SB8", lines=3.0),
    Kind("star-forming", "SB11", 0.05, lines=3.0),
)
QUASARS = (
    Kind("quasar", "Sc"),
    Kind("quasar", "Sc", 0.1),
    Kind("quasar", "Sc", latest_z=2.0, host=0.8),
)
KINDS = GALAXIES + QUASARS
type Kinds = tuple[Kind, ...]

# In ln(wavelength / V band): close together where broad bands resolve a spectrum's shape.
KNOTS = torch.cat(
    [torch.arange(-18, 8) / 10, torch.arange(4, 12) / 5, torch.tensor([2.6, 3.2, 4.2])]
)
SHARP = ("balmer_break", "h_alpha", "o_iii", "o_ii", "lyman_alpha", "forest")

# H alpha's energy flux for a unit of ultraviolet light, as follows from Kennicutt (1998).
_H_ALPHA_PER_UV = 0.039
_DUST = spectra.dust_curve(slope=-0.15, bump=0.7)
_NEBULAR_DUST = 1.3  # gas lies behind more dust than the stars do
_BELOW_BREAK = torch.sigmoid((3850 - WAVELENGTH) / 70) * (WAVELENGTH / 3850).clamp(max=1) ** 2


def _line_groups(youth: float) -> list[Tensor]:
    """The lines that vary together. `youth` runs from 0, for metal-rich spirals, to 1."""
    nitrogen, sulphur = 0.45 - 0.38 * youth, 0.32 - 0.2 * youth
    oxygen = 0.15 * 10**youth
    hydrogen = {6565: 1, 4863: 0.3, 4342: 0.13, 4103: 0.07, 10941: 0.03, 12822: 0.06}
    hydrogen |= {18756: 0.13, 26259: 0.02, 40523: 0.03}
    others = {6585: nitrogen, 6725: sulphur, 5877: 0.04, 9071: 0.08, 9533: 0.2, 10833: 0.1}
    groups = [
        hydrogen | others,
        {5008: oxygen, 4960: oxygen / 3, 3870: 0.08 * oxygen},
        {3728: 0.35 + 1.6 * youth * (1 - youth)},
        {1217: 0.5 * youth**2},
    ]
    return [emission_lines(each) for each in groups]


@cache
def _parts(kind: Kind) -> Tensor:
    """(5, wavelengths): the continuum and the four groups of lines. The V band is 1."""
    stars = spectra.templates()[kind.template]
    if kind.family == "quasar":
        own, lines = spectra.quasar()
        dimming = 10 ** (-0.4 * kind.reddening * spectra.dust_curve(slope=-0.5))
        forest = WAVELENGTH < 1300
        parts = [own * dimming + kind.host * stars, lines * dimming * ~forest, 0 * own, 0 * own]
        stacked = torch.stack([*parts, lines * dimming * forest])
    else:
        ultraviolet = float(at(stars, 2300))
        youth = min(max(0.85 + 0.3 * math.log(ultraviolet) - 0.6 * kind.reddening, 0.0), 1.0)
        dimming = 10 ** (-0.4 * kind.reddening * _DUST)
        strength = kind.lines * _H_ALPHA_PER_UV * ultraviolet * dimming**_NEBULAR_DUST
        stacked = torch.stack([stars * dimming, *(strength * x for x in _line_groups(youth))])
    return stacked / at(stacked[0], V_BAND)


def rest_spectra(kinds: Kinds) -> Tensor:
    """(kinds, wavelengths), each 1 in the V band."""
    return torch.stack([_parts(kind).sum(0) for kind in kinds])


@cache
def _hats() -> Tensor:
    """(knots, wavelengths): each knot's part in a linear interpolation between them."""
    place = (WAVELENGTH / V_BAND).log().clamp(KNOTS[0], KNOTS[-1])
    after = torch.bucketize(place, KNOTS).clamp(min=1)
    share = (place - KNOTS[after - 1]) / (KNOTS[after] - KNOTS[after - 1])
    hats = torch.zeros(len(KNOTS), len(place))
    return hats.scatter_(0, after[None], share[None]).scatter_(0, after[None] - 1, 1 - share[None])


def spectrum(kind: Kind, z: float, amounts: Tensor) -> Tensor:
    """What arrives of one object with these `amounts` of the modes, by its rest wavelength."""
    continuum, *lines = _parts(kind)
    balmer_break, *strengths, forest = amounts[len(KNOTS) :]
    light = continuum * (balmer_break * _BELOW_BREAK).exp()
    for line, strength in zip(lines, strengths, strict=True):
        light = light + line * (1 + strength).clamp(min=0)
    depth = spectra.optical_depth(torch.tensor([z]))[0] * forest.exp()
    return light * (amounts[: len(KNOTS)] @ _hats() - depth).exp()


def flux_tables(kinds: Kinds, filters: Sequence[Filter], z: Tensor) -> tuple[Tensor, Tensor]:
    """The log fluxes, (kinds, redshifts, bands); and their slopes in the modes, on a last axis."""
    parts = torch.stack([_parts(kind) for kind in kinds])
    whole = parts.sum(1, keepdim=True)
    changes = torch.cat([whole, whole * _hats(), parts[:, :1] * _BELOW_BREAK, parts[:, 1:]], dim=1)

    depth = spectra.optical_depth(z)
    seen = (-depth.clamp(max=30)).exp()
    fluxes = spectra.band_fluxes(changes, filters, z, seen)
    forest = -spectra.band_fluxes(whole, filters, z, seen * depth.clamp(max=30))
    flux = fluxes[:, :1] + 1e-6  # a band beyond the Lyman limit has none
    slopes = torch.cat([fluxes[:, 1:], forest], dim=1) / flux
    return flux[:, 0].log(), slopes.permute(0, 2, 3, 1).contiguous()


def _mode(smooth: Tensor | float = 0.0, **sharp: float) -> Tensor:
    values = torch.tensor([sharp.get(name, 0.0) for name in SHARP])
    return torch.cat([smooth * torch.ones(len(KNOTS)), values])


def scatter() -> Tensor:
    """(modes, factors): how objects of one kind differ, for one sigma of each factor."""
    places = torch.bucketize(V_BAND * KNOTS.exp(), WAVELENGTH).clamp(max=len(WAVELENGTH) - 1)
    dust = -0.4 * math.log(10) * _DUST[places]
    ultraviolet = torch.sigmoid((-0.7 - KNOTS) / 0.15)
    infrared = torch.sigmoid((KNOTS - 0.8) / 0.3) + 3 * torch.sigmoid((KNOTS - 2.1) / 0.2)
    factors = [
        _mode(0.045 * dust),  # E(B-V)
        _mode(0.18 * ultraviolet, balmer_break=0.05, h_alpha=0.2, o_iii=0.2, o_ii=0.2),  # a burst
        _mode(0.1 * infrared),  # old stars, and warm dust
        _mode(h_alpha=0.4, o_iii=0.4, o_ii=0.4),
        _mode(o_iii=0.5, o_ii=-0.1),  # the ionisation of the gas
        _mode(balmer_break=0.07),
        _mode(lyman_alpha=1.0, forest=-0.2),
    ]
    # Whatever else the templates lack, as waves that grow away from the V band.
    growth = 0.4 + KNOTS.abs().clamp(max=2)
    for period, height in ((1.6, 0.027), (0.9, 0.02)):
        angle = 2 * math.pi * KNOTS / period
        factors += [_mode(height * growth * angle.cos()), _mode(height * growth * angle.sin())]
    return torch.stack(factors, 1)


def evolution() -> Tensor:
    """(modes,): the change for each unit of ln(1 + z). Distant galaxies have stronger lines."""
    return _mode(h_alpha=0.2, o_iii=0.6)
