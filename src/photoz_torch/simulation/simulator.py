"""Simulated galaxies and quasars, as one survey would catalogue them."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import ArrayLike

from photoz_torch.errors import PhotozError, check_choice, check_count, check_number, check_range
from photoz_torch.photometry import Features, Measurements, Photometry
from photoz_torch.photometry.encoding import typical_noise
from photoz_torch.photometry.filters import Filter, FilterLike, load_filters, misplacements
from photoz_torch.photometry.measurements import MAG_PER_LN, to_flux
from photoz_torch.photometry.survey import AS_FLUXES, Survey, first_type
from photoz_torch.placeholders import is_redshift
from photoz_torch.simulation.calibration import Calibrator, Redshifts
from photoz_torch.simulation.kinds import FAMILIES, KINDS
from photoz_torch.simulation.likelihood import Observed
from photoz_torch.simulation.population import DEGREES_OF_FREEDOM, Population

MOST_BANDS = 64
STEPS_ON_COLORS, STEPS_ON_SPECTRA = 150, 80
_SUSPECT_OFFSET, _CLEAR_GAIN = 0.12, 0.3  # magnitudes; nats a row
# Factors by which the curves may be off, and the nats a row that each must gain to be believed.
# Quasars alone, or Vega magnitudes, gain up to 6 at a factor of three.
_MISPLACEMENTS = {10: 1.5, 1 / 10: 1.5, 3: 8.0, 1 / 3: 8.0}
_MAG_JITTER = 0.15  # so that a few real rows do not leave a few magnitudes
_COUNTS_SLOPE = 0.35  # of log10 of the number of galaxies, for each magnitude
_LARGEST_COLOR = 12.0  # in ln(flux)
_BLOCK = 1 << 17


@dataclass(frozen=True)
class Simulated:
    """Simulated objects.

    Attributes:
        features: Their measurements, which `fit` and `predict` take as `X`.
        z: Their redshifts.
        family: For each, `passive`, `star-forming` or `quasar`.
        true_flux: (objects, bands), in nanomaggies, without noise.
    """

    features: Features
    z: np.ndarray
    family: np.ndarray
    true_flux: np.ndarray

    @property
    def photometry(self) -> Photometry:
        """How `table` is written."""
        photometry = self.features.photometry
        return Photometry(bands=photometry.bands, reference_band=photometry.reference, **AS_FLUXES)

    def table(self) -> pa.Table:
        """`redshift`, `family`, `flux_%` and `flux_err_%`. An error of -1 marks an upper limit."""
        rows = first_type(self.features)
        limit = np.where(np.isnan(rows.error), typical_noise(rows), rows.error)
        flux = np.where(rows.undetected, limit, rows.flux)
        error = np.where(rows.undetected, Photometry.limit_error or 0, rows.error)
        columns = {"redshift": self.z, "family": self.family}
        for place, band in enumerate(self.features.photometry.bands):
            columns |= {f"flux_{band}": flux[:, place], f"flux_err_{band}": error[:, place]}
        return pa.table(columns)


class Simulator:
    """Draws galaxies and quasars, and observes them through some filters as a survey would.

    Args:
        filters: For each band, a known name, a file or a `Filter`.
        like: Real rows, from `read_features` or a model's `features`. Each simulated object takes
            its brightness, depth and gaps from one of them.
        families: Of `passive`, `star-forming` and `quasar`, those to draw.
        weight: How much each real row counts.

    Attributes:
        filters: The curves.
        survey: The real rows' noise, limits and gaps.
        population: The objects' colours and numbers, as an `nn.Module`.

    Example:
        >>> depths = {"g": 27.0, "r": 27.0, "i": 26.5}
        >>> simulator = Simulator.for_depths([f"lsst2023-{band}" for band in depths], depths)
        >>> simulator.draw(100).table().column_names[:4]
        ['redshift', 'family', 'flux_g', 'flux_err_g']
    """

    def __init__(
        self,
        filters: Sequence[FilterLike] | str,
        like: Features | Survey,
        families: Sequence[str] = FAMILIES,
        weight: np.ndarray | None = None,
    ) -> None:
        if not isinstance(like, Features | Survey):
            raise PhotozError("like must be features, as from read_features(table, photometry)")
        bands = (like if isinstance(like, Features) else like.rows).photometry.bands
        check_count("with filters, the number of bands", len(bands), 2, MOST_BANDS)
        for family in families or ["none"]:
            check_choice("a family", family, FAMILIES)
        self.filters = load_filters(filters, bands)
        self.survey = Survey.of(like, weight) if isinstance(like, Features) else like
        self._families = families
        self.population = self._new_population(self.filters)

    def _new_population(self, filters: Sequence[Filter]) -> Population:
        brightest, faintest = np.quantile(self.survey.magnitude, [0.001, 0.999])
        magnitudes = brightest - 2 * _MAG_JITTER, faintest + 2 * _MAG_JITTER
        return Population(filters, self.survey.anchor, magnitudes, self._families)

    @classmethod
    def for_depths(
        cls,
        filters: Sequence[FilterLike] | str,
        depths: Mapping[str, float],
        magnitudes: tuple[float, float] | None = None,
        reference_band: str | None = None,
        families: Sequence[str] = FAMILIES,
    ) -> Self:
        """For a survey of which there is no catalogue.

        Args:
            filters, families: As for the constructor.
            depths: Each band's name, from blue to red, and its 5-sigma depth in AB magnitudes.
            magnitudes: The brightest and the faintest objects' in the reference band. By default
                they span eight magnitudes, down to a signal to noise of 10.
            reference_band: By default r, or the middle band.
        """
        if not isinstance(depths, Mapping):
            raise PhotozError(f"depths must give each band's by name; got {depths!r}")
        for band, depth in depths.items():
            check_number(f"the depth of {band}", depth, 0, 40)
        band = Photometry(bands=list(depths), reference_band=reference_band).reference
        magnitudes = magnitudes or (depths[band] - 8.75, depths[band] - 0.75)
        check_range("magnitudes", magnitudes)
        fewest, most = 10 ** (_COUNTS_SLOPE * np.array(magnitudes))
        counts = np.linspace(fewest, most, 10_000)
        return cls(
            filters, Survey.of_depths(depths, band, np.log10(counts) / _COUNTS_SLOPE), families
        )

    def calibrator(self, seed: int) -> Calibrator:
        """It changes this simulator's population in place."""
        rows, share = Observed.of(self.survey), torch.from_numpy(self.survey.share)
        return Calibrator(self.population, rows, share, torch.Generator().manual_seed(seed))

    def _copy(self) -> Self:
        other = copy(self)
        other.population = self.population.copy()
        return other

    def _check_wavelengths(self, seed: int) -> None:
        """Refuse curves if the colours are far more like galaxies' at other wavelengths.

        This comes before the fit, whose corrections can make nearly any curves look right.
        """
        calibrator = self.calibrator(seed)
        for factor, moved, filters in misplacements(self.filters, _MISPLACEMENTS):
            if calibrator.gain_of(self._new_population(filters)) > _MISPLACEMENTS[factor]:
                raise PhotozError(
                    f"the curves {', '.join(moved)} cannot explain the catalogue: its colours are "
                    f"far more like galaxies' or quasars' at {factor:.2g} times their wavelengths. "
                    "Are they the right filters? A file's wavelengths are angstroms unless its "
                    "header says otherwise, as in '# wavelength (nm)'"
                )

    @torch.enable_grad()
    def fitted_to_colors(self, seed: int = 0) -> Self:
        """A copy whose zero points, spectra, numbers and noise fit the real rows' photometry."""
        self._check_wavelengths(seed)
        self.calibrator(seed).check_order(self.survey.rows.photometry.bands)
        usual = self._copy()
        usual.calibrator(seed).fit(STEPS_ON_COLORS)
        if np.abs(usual.zero_points).max() < _SUSPECT_OFFSET:
            return usual
        # It may have stopped short. Larger offsets must be clearly better, since they can also pass
        # one population off as another.
        offset = self._copy()
        offset.calibrator(seed).find_gross_offsets()
        offset.calibrator(seed).fit(STEPS_ON_COLORS)
        before, after = (each.calibrator(seed).typical_log_evidence() for each in (usual, offset))
        return offset if after - before > _CLEAR_GAIN else usual

    @torch.enable_grad()
    def fitted_to_spectra(self, z: ArrayLike, weight: Any = None, seed: int = 0) -> Self:
        """A copy that also fits some redshifts. It goes on from `fitted_to_colors`.

        Args:
            z: For each of the real rows, its redshift or NaN.
            weight: The rows' relative weights.
            seed: Of all randomness.
        """
        z = np.asarray(z, float)
        if z.shape != (len(self.survey),):
            raise PhotozError(f"z must have a value for each of the {len(self.survey)} real rows")
        weight = np.ones(len(z)) if weight is None else np.asarray(weight, float)
        rows = np.flatnonzero(is_redshift(z) & (weight > 0))
        values = (torch.tensor(x[rows], dtype=torch.float32) for x in (z, weight / weight.max()))
        other = self._copy()
        other.calibrator(seed).fit(STEPS_ON_SPECTRA, Redshifts(torch.from_numpy(rows), *values))
        return other

    @property
    def zero_points(self) -> np.ndarray:
        """Each band's magnitudes less the simulated ones, from the median of all bands."""
        offsets = -MAG_PER_LN * self.population.log_zero_points.detach().double().numpy()
        return offsets - np.median(offsets)

    @property
    def error_scales(self) -> np.ndarray:
        """Each band's true noise, as a multiple of what the catalogue's errors say."""
        return self.population.error_scale.detach().double().numpy()

    def draw(self, rows: int, seed: int = 0) -> Simulated:
        """That many objects. The same `seed` gives the same ones."""
        check_count("rows", rows)
        rng = np.random.default_rng(seed)
        sizes = np.diff([*range(0, rows, _BLOCK), rows])
        measured, *others = zip(*(self._draw_block(size, rng) for size in sizes), strict=True)
        z, kind, flux = map(np.concatenate, others)
        features = Features.of(Measurements.concatenate(measured), self.survey.rows.feature_set)
        return Simulated(features, z, np.array([each.family for each in KINDS], object)[kind], flux)

    def _draw_block(self, rows: int, rng: np.random.Generator) -> tuple:
        survey = self.survey
        donors = rng.choice(len(survey), rows, p=survey.share)
        magnitude = survey.magnitude[donors] + _MAG_JITTER * rng.standard_normal(rows)
        tails = np.sqrt(DEGREES_OF_FREEDOM / rng.chisquare(DEGREES_OF_FREEDOM, (rows, 1)))
        generator = torch.Generator().manual_seed(int(rng.integers(2**62)))
        drawn = self.population.draw(
            torch.from_numpy(magnitude).float(), torch.from_numpy(tails).float(), generator
        )
        kind, z, log_flux = (part.numpy() for part in drawn)
        colors = (log_flux - log_flux[:, [survey.anchor]]).clip(max=_LARGEST_COLOR)
        flux = to_flux(magnitude)[:, None] * np.exp(colors)
        deviation = tails * self.error_scales * rng.standard_normal(flux.shape)
        return survey.measure(flux, deviation, donors), z.astype(float), kind, flux
