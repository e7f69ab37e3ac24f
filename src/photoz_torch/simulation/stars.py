"""The population of stars, from hot stars and white dwarfs to Y dwarfs.

Each kind is a sequence, and its steps run from hot to cool.
"""

import math
from functools import cache
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import Buffer

from photoz_torch.catalog.labels import STAR
from photoz_torch.photometry.measurements import MAG_PER_LN
from photoz_torch.simulation.population import STEPS, Colors, Population, View, smooth_basis
from photoz_torch.simulation.spectra import WAVELENGTH, band_fluxes

SPECTRA = Path(__file__).with_name("stars.npz")
PIXELS_A_BIN = 5  # of `WAVELENGTH`, in that file
J_BAND = 12_500.0  # every spectrum is 1 here


class Star(NamedTuple):
    """One point of a sequence. The numbers are round ones, which calibration corrects.

    Attributes:
        spectrum: Its name in `SPECTRA`: a type of Pickles (1998), a white dwarf, BT-Settl's model
            for a log gravity, or a black body.
        temperature: In kelvin.
        absolute: The absolute AB magnitude in the J band.
        log_density: log10 of the number in a cubic parsec near the Sun.
    """

    spectrum: str
    temperature: float
    absolute: float
    log_density: float

    @property
    def key(self) -> str:
        return f"{self.spectrum} {self.temperature}"


def _stars(*rows: tuple[str, float, float, float]) -> list[Star]:
    return [Star(*row) for row in rows]


def _cool_dwarfs(gravity: str, rarer: float) -> list[Star]:
    kelvins = [2600, 2400, 2200, *range(2000, 300, -100)]
    known = [400, 600, 900, 1400, 2000, 2600], [23, 18.7, 16.4, 15.4, 13.2, 11.8]  # K, and M_J
    return [Star(gravity, x, float(np.interp(x, *known)), -3.2 - rarer) for x in kelvins]


SEQUENCES = {
    "dwarf star": _stars(
        ("o5v", 40000, -3.7, -10), ("b3v", 19000, -0.2, -7), ("b8v", 11700, 0.9, -6),
        ("a0v", 9500, 1.8, -5), ("a5v", 8500, 2.5, -4.5), ("f0v", 7200, 3.0, -4),
        ("f5v", 6500, 3.5, -3.3), ("g0v", 5800, 4.2, -2.7), ("g5v", 5600, 4.6, -2.7),
        ("k0v", 5200, 5.2, -2.6), ("k2v", 4900, 5.4, -2.7), ("k3v", 4500, 5.6, -2.7),
        ("k5v", 4200, 6.0, -2.6), ("k7v", 4000, 6.4, -2.5), ("m0v", 3800, 6.8, -2.5),
        ("m1v", 3700, 7.1, -2.4), ("m2v", 3500, 7.5, -2.2), ("m3v", 3300, 8.2, -1.9),
        ("m4v", 3100, 9.2, -1.8), ("m5v", 2900, 10.2, -1.9), ("m6v", 2700, 11.2, -2.3),
    ) + _cool_dwarfs("bt5.0", 0),
    "young star": _stars(("bt4.5", 3500, 7.0, -3), ("bt4.5", 3000, 9.5, -3))
    + _cool_dwarfs("bt4.0", 0.7),
    "halo star": _stars(
        ("b9iii", 11000, 2.0, -9), ("a0iii", 9600, 1.6, -8.5), ("a5iii", 8500, 1.2, -8.3),
        ("f0iii", 7500, 1.5, -8), ("wf5v", 6600, 4.0, -5.2), ("wf8v", 6100, 4.6, -5),
        ("wg0v", 5800, 5.1, -5), ("wg5v", 5600, 5.7, -5), ("k0v", 5200, 6.2, -5),
        ("k3v", 4500, 6.8, -5), ("k5v", 4200, 7.4, -4.9), ("m0v", 3800, 8.2, -4.7),
        ("m2v", 3500, 9.2, -4.5),
    ),
    "giant star": _stars(
        ("wg5iii", 5200, 1.0, -4.3), ("wk0iii", 4900, 0.0, -4), ("wk2iii", 4400, -0.8, -4.3),
        ("wk4iii", 4100, -1.7, -4.8), ("m0iii", 3800, -2.6, -5.3), ("m3iii", 3600, -3.7, -6),
        ("m6iii", 3200, -5.0, -7), ("m8iii", 2900, -6.0, -8),
    ),
    "white dwarf": _stars(
        ("WDg191b2b", 61000, 10.0, -5.5), ("WDgd153", 38000, 11.0, -5),
        ("WDgd71", 32000, 11.5, -4.5), ("black", 20000, 12.2, -3.8), ("black", 14000, 12.7, -3.4),
        ("black", 10000, 13.2, -3.2), ("black", 7500, 13.7, -3), ("black", 5500, 14.5, -2.9),
        ("black", 4000, 15.4, -3),
    ),
}  # fmt: skip
_FLOOR = 0.002  # of all objects are brown dwarfs, which stay when a catalogue is cleaned of stars
_BROWN_DWARF, _SLICE_EDGES = 2300, (900.0, 1500.0, 2600.0, 4500.0, 7500.0)  # kelvin


@cache
def _log_spectra(kind: str) -> Tensor:
    """(stars, wavelengths)."""
    with np.load(SPECTRA) as file:
        binned = np.array([file[star.key] for star in SEQUENCES[kind]], np.float32)
    return torch.from_numpy(binned).repeat_interleave(PIXELS_A_BIN, 1)


def _interpolation(stars: int) -> Tensor:
    """(steps, stars): each star's part in each step."""
    place = torch.linspace(0, stars - 1, STEPS)
    return (1 - (place[:, None] - torch.arange(stars)).abs()).clamp(min=0)


def _log_density(kind: str, parsecs: Tensor) -> Tensor:
    """Against that near the Sun, at a high Galactic latitude."""
    if kind == "halo star":
        return -1.5 * ((parsecs / 8000) ** 2).log1p() - parsecs / 50_000
    return torch.logaddexp(-parsecs / 350, math.log(0.04) - parsecs / 1200)  # thin and thick


def _bumps(log_temperature: Tensor, width: float) -> Tensor:
    """A basis for smooth functions of temperature, on a last axis."""
    centres = torch.arange(math.log(400), math.log(70_000), width)
    bumps = (-0.5 * ((log_temperature[..., None] - centres) / width) ** 2).exp()
    return bumps / bumps.norm(dim=-1, keepdim=True)


class Stars(Population):
    """Their corrections are in the observed bands, and smooth in temperature."""

    label = STAR
    WIDTHS: ClassVar = {
        "all_colors": 0.015,
        "by_temperature": 0.015,
        "each_kind": 0.015,
        "scatter_size": 0.25,
        "by_type": 1.0,
        "by_kind": 1.0,
    }

    def __init__(self, view: View) -> None:
        super().__init__()
        self.families = ["star"] * len(SEQUENCES)
        self._centres = torch.tensor([each.centre for each in view.filters])
        log_flux, counts, temperatures = zip(*(_tables(x, view) for x in SEQUENCES), strict=True)
        self._log_flux, self.log_counts = torch.stack(log_flux), torch.stack(counts, 1)
        self._temperature = torch.stack(temperatures)
        self.slices = torch.bucketize(self._temperature, torch.tensor(_SLICE_EDGES))
        is_brown = self._temperature < _BROWN_DWARF
        self.floor = (_FLOOR * is_brown / is_brown.sum()).expand_as(self.log_counts)

        # The models of the coolest stars are the least sure, and metals change the ultraviolet.
        coolness = 1 + 6 * torch.sigmoid((2600 - self._temperature) / 200)[..., None]
        ultraviolet = torch.sigmoid((4100 - self._centres) / 200)
        self._doubt = coolness + 2.5 * ultraviolet
        self._scatter = _scatter(self._centres, coolness, ultraviolet)
        smooth = smooth_basis(self._centres.log(), 0.4)
        self._band_basis = Buffer(torch.hstack([0.8 * smooth, 0.6 * torch.eye(len(smooth))]))
        self._type_basis = _bumps(self._temperature.log(), 0.15)
        self._mag_basis = view.magnitude_basis()

        band, mag = self._band_basis.shape[1], self._mag_basis.shape[1]
        types = self._type_basis.shape[-1]
        self.add_corrections(
            all_colors=[band],
            by_temperature=[types, band],
            each_kind=[len(SEQUENCES), 1, band],
            scatter_size=[self._scatter.shape[-1]],
            by_type=[mag, types],
            by_kind=[mag, len(SEQUENCES)],
        )

    def all_colors(self) -> Colors:
        change = self._type_basis @ self.correction("by_temperature")
        change = change + self.correction("all_colors") + self.correction("each_kind")
        mean = self._log_flux + self._doubt * (change @ self._band_basis.T)
        return Colors(mean, self._scatter * self.correction("scatter_size").exp())

    def count_corrections(self, steps: slice) -> Tensor:
        by_type = self._mag_basis @ self.correction("by_type")
        by_kind = self._mag_basis @ self.correction("by_kind")
        return torch.einsum("mt,kst->mks", by_type, self._type_basis[:, steps]) + by_kind[..., None]

    def redshift(self, place: Tensor) -> Tensor:
        return torch.zeros_like(place)

    def name(self, kind: int, step: int) -> str:
        kelvin = float(f"{self._temperature[kind, step]:.2g}")
        words = "brown dwarf" if kelvin < _BROWN_DWARF else list(SEQUENCES)[kind]
        return f"{words} of {kelvin:,.0f} K"

    def spectrum(self, kind: int, step: int, factors: Tensor) -> tuple[Tensor, Tensor]:
        log_spectra = _log_spectra(list(SEQUENCES)[kind])
        mean, scatter = self.colors(torch.tensor(kind), torch.tensor(step))
        change = mean + scatter @ factors - self._log_flux[kind, step]
        order = self._centres.argsort()
        smooth = np.interp(WAVELENGTH.log(), self._centres.log()[order], change[order])
        log_flux = _interpolation(len(log_spectra))[step] @ log_spectra
        return WAVELENGTH, (log_flux + torch.tensor(smooth).float()).exp()


def _tables(kind: str, view: View) -> tuple[Tensor, Tensor, Tensor]:
    """Along one sequence: the log fluxes, the log counts at each magnitude, and the temperature."""
    stars = SEQUENCES[kind]
    along = _interpolation(len(stars))
    fluxes = band_fluxes(_log_spectra(kind).exp(), view.filters, torch.zeros(1), torch.ones(1))
    log_flux = along @ fluxes[:, 0].log()
    kelvin, absolute, log_density = (along @ torch.tensor([star[1:] for star in stars])).T
    modulus = view.magnitudes[:, None] + MAG_PER_LN * view.log_brightness(log_flux) - absolute
    log_parsecs = math.log(10) * (1 + modulus / 5)
    log_volume = 3 * log_parsecs + math.log(math.log(10) / 5)  # of one magnitude
    in_step = math.log(10) * log_density + math.log(len(stars) / STEPS)
    return log_flux, in_step + log_volume + _log_density(kind, log_parsecs.exp()), kelvin


def _scatter(centres: Tensor, coolness: Tensor, ultraviolet: Tensor) -> Tensor:
    """(kinds, steps, bands, factors): how stars of one type differ, for one sigma of each."""
    place = (centres / 8000).log()
    factors = [
        0.04 * place.clamp(-1.5, 1) * coolness.sqrt(),  # dust, and a companion
        0.09 * ultraviolet + 0.02 * torch.sigmoid((5400 - centres) / 200) * coolness,  # metals
        0.04 * torch.sigmoid((centres - 39_000) / 2000) * coolness,  # carbon monoxide
    ]
    for period in (1.3, 0.55):  # whatever else the spectra lack
        angle = 2 * math.pi * place / period
        factors += [0.012 * coolness * angle.cos(), 0.012 * coolness * angle.sin()]
    return torch.stack(factors, -1)
