"""Galaxies and quasars through some filters, with the corrections that a catalogue can teach."""

import math
from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Tensor, nn

from photoz_torch.photometry.filters import Filter
from photoz_torch.placeholders import STAR_REDSHIFT
from photoz_torch.simulation import abundance, kinds
from photoz_torch.simulation.kinds import FAMILIES, KINDS, KNOTS

Z_STEP, Z_STEPS = 0.006, 462  # in ln(1 + z), and up to z = 15
# Real scatter has long tails. One draw of Student's t scales all of an object's deviations.
DEGREES_OF_FREEDOM = 6

_MAG_STEP = 0.3
_EVOLVES_UNTIL = 6.0  # z
_FLOOR = 0.015  # each band's own scatter, as a share of the flux

# How large each correction is expected to be, in natural logarithms.
_WIDTHS = {
    "zero_points": 0.03,
    "all_spectra": 0.02,
    "each_spectrum": 0.025,
    "evolution": 0.03,
    "scatter_size": 0.3,
    "scatter_shape": 0.006,
    "floor": 0.6,
    "error_scale": 0.4,
    "by_redshift": 1.0,
    "by_kind": 1.0,
    "by_both": 1.3,
    "quasars": 3.0,
}
_LONG_TAILED = ("zero_points", "quasars")  # Vega magnitudes; a catalogue of nothing else
_SHARP_WIDTHS = (1.0, 6.0, 8.0, 8.0, 12.0, 2.0)  # of `kinds.SHARP`, against the continuum's


class Colors(NamedTuple):
    """The log fluxes of objects of some kind and redshift, but for their brightness.

    Attributes:
        mean: (..., bands).
        scatter: (..., bands, factors), the change for one standard deviation of each factor.
    """

    mean: Tensor
    scatter: Tensor

    def at(self, kind: Tensor, step: Tensor) -> Colors:
        return Colors(self.mean[kind, step], self.scatter[kind, step])


def _smooth_basis(x: Tensor, length: float) -> Tensor:
    """(points, terms): with unit Gaussian weights, a Gaussian process of that length scale."""
    variances, vectors = torch.linalg.eigh((-0.5 * ((x[:, None] - x).double() / length) ** 2).exp())
    used = variances > 0.02 * variances[-1]
    return (vectors[:, used] * variances[used].sqrt()).float()


class Population(nn.Module):
    """The colours and the numbers of each kind of object, on a grid of redshifts and magnitudes.

    Each parameter is a correction, in units of its expected size. All start at 0. It is small, and
    stays on the CPU.

    Args:
        filters: The bands.
        anchor: The band that the magnitudes are in.
        magnitudes: The brightest and the faintest.
        families: Of `kinds.FAMILIES`, those that occur.

    Attributes:
        z: The grid of redshifts. A `step` is an index into it.
        magnitudes: The grid of magnitudes.
    """

    def __init__(
        self,
        filters: Sequence[Filter],
        anchor: int,
        magnitudes: tuple[float, float],
        families: Sequence[str] = FAMILIES,
    ) -> None:
        super().__init__()
        self.z = (Z_STEP * (torch.arange(Z_STEPS) + 0.5)).expm1()
        brightest, faintest = magnitudes
        count = max(2, math.ceil((faintest - brightest) / _MAG_STEP))
        self.magnitudes = torch.linspace(brightest, faintest, count)
        self._log_flux, self._slopes = kinds.flux_tables(filters, self.z)
        self._log_counts = abundance.log_counts(
            self.magnitudes, self.z, self._log_flux[..., anchor]
        )
        self._log_counts[:, [kind.family not in families for kind in KINDS]] = -1e4
        self._scatter, self._evolution = kinds.scatter(), kinds.evolution()
        self._is_quasar = abundance.in_family("quasar").float()
        self._make_bases()

        kind, alike = self._kind_basis.shape[1], self._alike_basis.shape[1]
        mode, factor = self._mode_basis.shape[1], self._scatter.shape[1]
        mag, z = self._mag_basis.shape[1], self._z_basis.shape[1]
        shapes = {
            "zero_points": [len(filters)],
            "all_spectra": [mode],
            "each_spectrum": [kind, mode],
            "evolution": [alike, mode],
            "scatter_size": [1 + alike, factor],
            "scatter_shape": [alike, mode, factor],
            "floor": [1 + len(filters)],
            "error_scale": [1 + len(filters)],
            "by_redshift": [mag, 1, z],
            "by_kind": [mag, kind],
            "by_both": [mag, alike, z],
            "quasars": [1],
        }
        self.corrections = nn.ParameterDict({name: torch.zeros(x) for name, x in shapes.items()})

    def _make_bases(self) -> None:
        """Corrections are smooth in wavelength, redshift and magnitude, and among similar kinds."""
        self._alike_basis = _smooth_basis(
            abundance.ultraviolet_colors() + 10 * self._is_quasar, 0.4
        )
        self._kind_basis = torch.hstack([0.8 * self._alike_basis, 0.6 * torch.eye(len(KINDS))])
        self._z_basis = _smooth_basis((self.z + 0.15).log(), 0.35)
        constant = torch.ones(len(self.magnitudes), 1)
        self._mag_basis = 0.7 * torch.hstack([constant, _smooth_basis(self.magnitudes, 1.5)])
        # The templates are best known in the V band, and least where dust shines.
        doubt = 0.6 + 0.8 * KNOTS.abs().clamp(max=2) + 3 * (KNOTS > 1.9)
        smooth = torch.hstack([0.6 * _smooth_basis(KNOTS, 0.125), 0.8 * _smooth_basis(KNOTS, 0.5)])
        self._mode_basis = torch.block_diag(
            doubt[:, None] * smooth, torch.diag(torch.tensor(_SHARP_WIDTHS))
        )

    def copy(self) -> Population:
        """With corrections of its own. The large tables are shared."""
        return deepcopy(self, {id(self._slopes): self._slopes})

    def _correction(self, name: str) -> Tensor:
        return _WIDTHS[name] * self.corrections[name]

    def penalty(self) -> Tensor:
        """-log of the prior on the corrections."""
        terms = []
        for name, values in self.corrections.items():
            term = 2 * (values**2 / 3).log1p() if name in _LONG_TAILED else values**2 / 2
            terms.append(term.sum())
        return torch.stack(terms).sum()

    @property
    def log_zero_points(self) -> Tensor:
        """(bands,): the log of the catalogue's fluxes over true AB fluxes."""
        return self._correction("zero_points")

    @property
    def floor(self) -> Tensor:
        """(bands,): the scatter that each band has of its own, as a share of the flux."""
        values = self._correction("floor")
        return _FLOOR * (values[0] + values[1:]).exp()

    @property
    def error_scale(self) -> Tensor:
        """(bands,): the true noise over the catalogue's errors."""
        values = self._correction("error_scale")
        return (values[0] + 0.5 * values[1:]).exp()

    def _amounts_of_modes(self) -> Tensor:
        """(kinds, modes, 2 + factors): in the mean, in its evolution, and in each factor."""
        quasar, alike = self._is_quasar[:, None], self._alike_basis
        mean = (1 - quasar) * self._correction("all_spectra")
        mean = mean + (1 + quasar) * (self._kind_basis @ self._correction("each_spectrum"))
        evolution = alike @ self._correction("evolution") @ self._mode_basis.T
        evolution = evolution + (1 - quasar) * self._evolution
        size = self._correction("scatter_size")
        scatter = self._scatter * (size[0] + alike @ size[1:]).exp()[:, None]
        shape = self._mode_basis @ self._correction("scatter_shape")
        scatter = scatter + torch.einsum("ka,amf->kmf", alike, shape)
        return torch.cat([(mean @ self._mode_basis.T)[..., None], evolution[..., None], scatter], 2)

    def _colors(self, log_flux: Tensor, changes: Tensor, z: Tensor) -> Colors:
        evolved = z.clamp(max=_EVOLVES_UNTIL).log1p()[..., None] * changes[..., 1]
        return Colors(log_flux + changes[..., 0] + evolved + self.log_zero_points, changes[..., 2:])

    def all_colors(self) -> Colors:
        """Of every kind at every step."""
        changes = self._slopes.flatten(1, 2) @ self._amounts_of_modes()
        return self._colors(self._log_flux, changes.unflatten(1, (Z_STEPS, -1)), self.z)

    def colors(self, kind: Tensor, step: Tensor) -> Colors:
        """`all_colors().at(kind, step)`, which is quicker to differentiate for a few."""
        amounts = self._amounts_of_modes().index_select(0, kind.flatten()).unflatten(0, kind.shape)
        changes = self._slopes[kind, step] @ amounts
        return self._colors(self._log_flux[kind, step], changes, self.z[step])

    def log_prior(self, steps: slice = slice(None)) -> Tensor:
        """(magnitudes, kinds, steps): the log probability of each kind and step at a magnitude."""
        by_z = self._correction("by_redshift") + self._alike_basis @ self._correction("by_both")
        by_z = torch.einsum("ma,akz->mkz", self._mag_basis, by_z) @ self._z_basis[steps].T
        by_kind = self._mag_basis @ self._correction("by_kind") @ self._kind_basis.T
        by_kind = by_kind + self._correction("quasars") * self._is_quasar
        counts = self._log_counts[:, :, steps] + by_z + by_kind[..., None]
        return counts.flatten(1).log_softmax(1).view_as(counts)

    def magnitude_bins(self, magnitude: Tensor, generator: torch.Generator) -> Tensor:
        """Indices into `magnitudes`, rounded at random so that the prior has no steps."""
        grid = self.magnitudes
        return dither((magnitude - grid[0]) / (grid[1] - grid[0]), len(grid), generator)

    @torch.no_grad()
    def draw(self, magnitude: Tensor, tails: Tensor, generator: torch.Generator) -> list[Tensor]:
        """The kinds, the redshifts and the log fluxes, but for a constant, of objects this bright.

        Args:
            magnitude: (n,), in the anchor band.
            tails: (n, 1), a factor on each object's scatter.
            generator: The source of all randomness.
        """
        bins, prior = self.magnitude_bins(magnitude, generator), self.log_prior().flatten(1).exp()
        cell = torch.empty_like(bins)
        for index, count in zip(*bins.unique(return_counts=True), strict=True):
            cell[bins == index] = prior[index].multinomial(int(count), True, generator=generator)
        kind, step = cell // Z_STEPS, cell % Z_STEPS
        within = torch.rand(len(cell), generator=generator)

        colors = self.all_colors()
        slope = torch.gradient(colors.mean, dim=1)[0][kind, step]
        mean, scatter = colors.at(kind, step)
        factors = torch.randn(len(cell), 1, scatter.shape[-1], generator=generator)
        own = self.floor * torch.randn(mean.shape, generator=generator)
        log_flux = (
            mean + (within[:, None] - 0.5) * slope + tails * ((scatter * factors).sum(2) + own)
        )
        return [kind, (Z_STEP * (step + within)).expm1().clamp(min=1.1 * STAR_REDSHIFT), log_flux]


def dither(place: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Places on a grid of `count` points as indices, each rounded up with its fraction's chance."""
    return (place + torch.rand(place.shape, generator=generator)).long().clamp(0, count - 1)
