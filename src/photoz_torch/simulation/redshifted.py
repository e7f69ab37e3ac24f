"""The populations of galaxies and of quasars, with the corrections that a catalogue can teach."""

import math
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import Buffer

from photoz_torch.catalog.labels import GALAXY, QUASAR
from photoz_torch.placeholders import STAR_REDSHIFT
from photoz_torch.simulation import abundance, kinds
from photoz_torch.simulation.abundance import REDSHIFTS, Z_STEP
from photoz_torch.simulation.kinds import KNOTS, Kinds
from photoz_torch.simulation.population import STEPS, Colors, Population, View, smooth_basis
from photoz_torch.simulation.spectra import WAVELENGTH

# Where each slice begins, moved to the edge of a step.
SLICE_FLOORS = [
    math.expm1(Z_STEP * round(math.log1p(z) / Z_STEP))
    for z in (0, 0.15, 0.3, 0.5, 0.75, 1, 1.4, 1.9, 2.4, 3, 4, 5.5, 7.5, 10, 12)
]

_EVOLVES_UNTIL = 6.0  # z
_SHARP_WIDTHS = (1.0, 6.0, 8.0, 8.0, 12.0, 2.0)  # of `kinds.SHARP`, against the continuum's
_IMPOSSIBLE = -1e4  # a log number

_FLOOR_FROM = 6.5  # z
# The floor is whole for dwarfs, and falls by this much for each magnitude above them.
_FLOOR_SLOPE, _DWARFS = 0.4, 4.0  # in ln(number); magnitudes below the most luminous objects
_VISIBLE = 0.1  # of the V band, in the best band: below this, an object has left all of them


class Redshifted(Population):
    """Objects whose steps are `REDSHIFTS`.

    Args:
        view: The survey.
        families: Those that occur.

    Attributes:
        KINDS: Their typical spectra.
        FLOOR: The share of all objects that is spread evenly in ln(1 + z) over its young kinds.
        MOST_LUMINOUS: The absolute magnitude up to which the floor holds.
        EVOLUTION: The share of `kinds.evolution` that they have.
    """

    KINDS: ClassVar[Kinds]
    FLOOR: ClassVar[float]
    MOST_LUMINOUS: ClassVar[float]
    EVOLUTION: ClassVar[float]

    def __init__(self, view: View, families: Sequence[str]) -> None:
        super().__init__()
        self.families = [kind.family for kind in self.KINDS]
        self._log_flux, self._slopes = kinds.flux_tables(self.KINDS, view.filters, REDSHIFTS)
        self._scatter, self._evolution = kinds.scatter(), self.EVOLUTION * kinds.evolution()
        brightness = view.log_brightness(self._log_flux)
        absolute = abundance.absolute_magnitudes(view.magnitudes, brightness)
        self.log_counts = abundance.log_counts(self.KINDS, absolute)
        self.floor = self._floor(absolute)
        slices = torch.bucketize(REDSHIFTS, torch.tensor(SLICE_FLOORS[1:]))
        self.slices = slices.expand(len(self.KINDS), -1)
        absent = [family not in families for family in self.families]
        self.log_counts[:, absent], self.floor[:, absent] = _IMPOSSIBLE, 0
        self._make_bases(view)

        kind, alike = self._kind_basis.shape[1], self._alike_basis.shape[1]
        mode, factor = self._mode_basis.shape[1], self._scatter.shape[1]
        mag, z = self._mag_basis.shape[1], self._z_basis.shape[1]
        self.add_corrections(
            all_spectra=[mode],
            each_spectrum=[kind, mode],
            evolution=[alike, mode],
            scatter_size=[1 + alike, factor],
            scatter_shape=[alike, mode, factor],
            by_redshift=[mag, 1, z],
            by_kind=[mag, kind],
            by_both=[mag, alike, z],
        )

    def _floor(self, absolute: Tensor) -> Tensor:
        is_young = [kind.latest_z >= 8 and kind.reddening < 0.3 for kind in self.KINDS]
        cells = torch.tensor(is_young)[:, None] & (REDSHIFTS > _FLOOR_FROM)
        is_visible = self._log_flux.amax(2) > math.log(_VISIBLE)
        above = self.MOST_LUMINOUS - absolute
        fading = (-_FLOOR_SLOPE * (above + _DWARFS).clamp(min=0)).exp() * torch.sigmoid(-2 * above)
        return self.FLOOR * cells * is_visible / cells.sum() * fading

    def _make_bases(self, view: View) -> None:
        """Corrections are smooth in wavelength, redshift and magnitude, and among similar kinds."""
        alike = smooth_basis(abundance.ultraviolet_colors(self.KINDS), 0.4)
        self._alike_basis = Buffer(alike)
        self._kind_basis = Buffer(torch.hstack([0.8 * alike, 0.6 * torch.eye(len(alike))]))
        self._mag_basis = view.magnitude_basis()

        # Where a break fixes redshifts whatever the templates' flaws, narrow features are believed.
        has_break = torch.sigmoid(3 * (REDSHIFTS[:, None] - 4))
        narrow = 0.5 * has_break * smooth_basis(REDSHIFTS.log1p(), 0.06)
        self._z_basis = Buffer(torch.hstack([smooth_basis((REDSHIFTS + 0.15).log(), 0.35), narrow]))

        # The templates are best known in the V band, and least where dust shines.
        doubt = 0.6 + 0.8 * KNOTS.abs().clamp(max=2) + 3 * (KNOTS > 1.9)
        smooth = torch.hstack([0.6 * smooth_basis(KNOTS, 0.125), 0.8 * smooth_basis(KNOTS, 0.5)])
        sharp = torch.diag(torch.tensor(_SHARP_WIDTHS))
        self._mode_basis = Buffer(torch.block_diag(doubt[:, None] * smooth, sharp))

    def _amounts_of_modes(self) -> Tensor:
        """(kinds, modes, 2 + factors): in the mean, in its evolution, and in each factor."""
        alike = self._alike_basis
        mean = self.correction("all_spectra") + self._kind_basis @ self.correction("each_spectrum")
        evolution = alike @ self.correction("evolution") @ self._mode_basis.T + self._evolution
        size = self.correction("scatter_size")
        scatter = self._scatter * (size[0] + alike @ size[1:]).exp()[:, None]
        shape = self._mode_basis @ self.correction("scatter_shape")
        scatter = scatter + torch.einsum("ka,amf->kmf", alike, shape)
        return torch.cat([(mean @ self._mode_basis.T)[..., None], evolution[..., None], scatter], 2)

    def _colors(self, log_flux: Tensor, changes: Tensor, z: Tensor) -> Colors:
        evolved = z.clamp(max=_EVOLVES_UNTIL).log1p()[..., None] * changes[..., 1]
        return Colors(log_flux + changes[..., 0] + evolved, changes[..., 2:])

    def all_colors(self) -> Colors:
        changes = self._slopes.flatten(1, 2) @ self._amounts_of_modes()
        return self._colors(self._log_flux, changes.unflatten(1, (STEPS, -1)), REDSHIFTS)

    def colors(self, kind: Tensor, step: Tensor) -> Colors:
        amounts = self._amounts_of_modes().index_select(0, kind.flatten()).unflatten(0, kind.shape)
        changes = self._slopes[kind, step] @ amounts
        return self._colors(self._log_flux[kind, step], changes, REDSHIFTS[step])

    def count_corrections(self, steps: slice) -> Tensor:
        by_z = self.correction("by_redshift") + self._alike_basis @ self.correction("by_both")
        by_z = torch.einsum("ma,akz->mkz", self._mag_basis, by_z) @ self._z_basis[steps].T
        by_kind = self._mag_basis @ self.correction("by_kind") @ self._kind_basis.T
        return by_z + by_kind[..., None]

    def redshift(self, place: Tensor) -> Tensor:
        return (Z_STEP * place).expm1().clamp(min=1.1 * STAR_REDSHIFT)

    def name(self, kind: int, step: int) -> str:
        family = self.families[kind]
        words = family if family == "quasar" else f"{family} galaxy"
        return f"{words} at z = {REDSHIFTS[step]:.2f}"

    def spectrum(self, kind: int, step: int, factors: Tensor) -> tuple[Tensor, Tensor]:
        z = REDSHIFTS[step]
        amounts, scatter = self._colors(torch.zeros(1), self._amounts_of_modes()[kind], z)
        flux = kinds.spectrum(self.KINDS[kind], float(z), amounts + scatter @ factors)
        return (1 + z) * WAVELENGTH, flux


class Galaxies(Redshifted):
    label = GALAXY
    KINDS, FLOOR, MOST_LUMINOUS, EVOLUTION = kinds.GALAXIES, 0.03, -23.5, 1.0
    WIDTHS: ClassVar = {
        "all_spectra": 0.02,
        "each_spectrum": 0.025,
        "evolution": 0.03,
        "scatter_size": 0.3,
        "scatter_shape": 0.006,
        "by_redshift": 1.0,
        "by_kind": 1.0,
        "by_both": 1.3,
    }


class Quasars(Redshifted):
    label = QUASAR
    KINDS, FLOOR, MOST_LUMINOUS, EVOLUTION = kinds.QUASARS, 0.001, -28.0, 0.0
    WIDTHS: ClassVar = Galaxies.WIDTHS | {
        "each_spectrum": 0.045,
        "by_redshift": 0.5,
        "by_both": 0.5,
    }
