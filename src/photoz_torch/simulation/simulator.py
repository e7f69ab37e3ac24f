"""Simulated galaxies, quasars and stars, as one survey would catalogue them."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch
from numpy.random import Generator
from numpy.typing import ArrayLike
from torch import Tensor

from photoz_torch.catalog.labels import GALAXY, QUASAR, STAR
from photoz_torch.errors import PhotozError, check_choice, check_count, check_number, check_range
from photoz_torch.photometry import Features, Measurements, Photometry
from photoz_torch.photometry.encoding import typical_noise
from photoz_torch.photometry.filters import FilterLike, load_filters
from photoz_torch.photometry.measurements import MAG_PER_LN, to_flux
from photoz_torch.photometry.survey import AS_FLUXES, Survey, first_type
from photoz_torch.placeholders import is_redshift
from photoz_torch.simulation.calibration import Calibrator, Redshifts
from photoz_torch.simulation.diagnosis import fit_to_colors
from photoz_torch.simulation.likelihood import Observed
from photoz_torch.simulation.population import DEGREES_OF_FREEDOM, View, magnitude_bins
from photoz_torch.simulation.populations import FAMILIES, WITH_STARS, Populations

MOST_BANDS = 64
STEPS_ON_COLORS, STEPS_ON_SPECTRA = 150, 80
_MAG_JITTER = 0.15  # so that a few real rows do not leave a few magnitudes
_COUNTS_SLOPE = 0.35  # of log10 of the number of galaxies, for each magnitude
_LARGEST_COLOR = 12.0  # in ln(flux)
_RULED_OUT = -1e3  # a log probability
_BLOCK = 1 << 17


@dataclass(frozen=True)
class Simulated:
    """Simulated objects.

    Attributes:
        features: Their measurements, which `fit` and `predict` take as `X`.
        z: Their redshifts; 0 for a star.
        family: For each, `passive`, `star-forming`, `quasar` or `star`.
        true_flux: (objects, bands), in nanomaggies, without noise.
        slices: For each, the number of its slice of redshift or temperature.
    """

    features: Features
    z: np.ndarray
    family: np.ndarray
    true_flux: np.ndarray
    slices: np.ndarray

    @property
    def labels(self) -> np.ndarray:
        """For each, its class: `galaxy`, `qso` or `star`."""
        others = np.where(self.family == "quasar", QUASAR, GALAXY)
        return np.where(self.family == "star", STAR, others).astype(object)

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
    """Draws objects, and observes them through some filters as a survey would.

    Args:
        filters: For each band, a known name, a file or a `Filter`.
        like: Real rows, from `read_features` or a model's `features`. Each simulated object takes
            its brightness, depth and gaps from one of them.
        families: Of `passive`, `star-forming`, `quasar` and `star`, those to draw. By default,
            all but stars.
        weight: How much each real row counts.
        ruled_out: For any of its `labels`, a mask of the real rows that are known not to be such.

    Attributes:
        filters: The curves.
        survey: The real rows' noise, limits and gaps.
        population: The objects' colours and numbers, as an `nn.Module`.
        other_zero_points: Any that fit the colours as well as its `zero_points` do.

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
        ruled_out: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        if not isinstance(like, Features | Survey):
            raise PhotozError("like must be features, as from read_features(table, photometry)")
        bands = (like if isinstance(like, Features) else like.rows).photometry.bands
        check_count("with filters, the number of bands", len(bands), 2, MOST_BANDS)
        for family in families or ["none"]:
            check_choice("a family", family, WITH_STARS)
        self.filters = load_filters(filters, bands)
        self.survey = Survey.of(like, weight) if isinstance(like, Features) else like
        brightest, faintest = np.quantile(self.survey.magnitude, [0.001, 0.999])
        magnitudes = brightest - 2 * _MAG_JITTER, faintest + 2 * _MAG_JITTER
        view = View.of(self.filters, self.survey.noise.weights, magnitudes)
        self.population = Populations(view, families)
        self.other_zero_points: np.ndarray | None = None
        self._log_allowed = torch.zeros(len(self.survey), len(self.labels))
        for label, rows in (ruled_out or {}).items():
            self._log_allowed[rows, self.labels.index(label)] = _RULED_OUT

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

    @property
    def labels(self) -> list[str]:
        """Of `galaxy`, `qso` and `star`, those that it draws."""
        return list(self.population.by_label)

    def calibrator(self, seed: int, model: Populations | None = None) -> Calibrator:
        """It changes `model` in place, which by default is this simulator's population."""
        rows = Observed.of(first_type(self.survey.rows), self.survey.noise)
        share, generator = torch.from_numpy(self.survey.share), torch.Generator().manual_seed(seed)
        return Calibrator(model or self.population, rows, share, self._log_allowed, generator)

    def _with(self, model: Populations) -> Self:
        other = copy(self)
        other.population = model
        return other

    @torch.enable_grad()
    def fitted_to_colors(self, seed: int = 0, z: ArrayLike | None = None) -> Self:
        """A copy whose zero points, spectra, numbers and noise fit the real rows' photometry.

        Args:
            seed: Of all randomness.
            z: As for `fitted_to_spectra`. Here they only decide whether a band is far off.
        """
        spectra = None if z is None else self._redshifts(z)
        bands = self.survey.rows.photometry.bands
        model, rival = fit_to_colors(
            lambda: self.calibrator(seed, self.population.copy()), STEPS_ON_COLORS, bands, spectra
        )
        fitted = self._with(model)
        if rival and spectra is None:
            fitted.other_zero_points = self._with(rival).zero_points
        return fitted

    def _redshifts(self, z: ArrayLike, weight: Any = None) -> Redshifts | None:
        z = np.asarray(z, float)
        if z.shape != (len(self.survey),):
            raise PhotozError(f"z must have a value for each of the {len(self.survey)} real rows")
        weight = np.ones(len(z)) if weight is None else np.asarray(weight, float)
        rows = np.flatnonzero(is_redshift(z) & (weight > 0))
        values = (torch.tensor(x[rows], dtype=torch.float32) for x in (z, weight / weight.max()))
        return Redshifts(torch.from_numpy(rows), *values) if len(rows) else None

    @torch.enable_grad()
    def fitted_to_spectra(self, z: ArrayLike, weight: Any = None, seed: int = 0) -> Self:
        """A copy that also fits some redshifts. It goes on from `fitted_to_colors`.

        Args:
            z: For each of the real rows, its redshift or NaN.
            weight: The rows' relative weights.
            seed: Of all randomness.
        """
        calibrator = self.calibrator(seed, self.population.copy())
        calibrator.fit(STEPS_ON_SPECTRA, self._redshifts(z, weight))
        return self._with(calibrator.model)

    @property
    def zero_points(self) -> np.ndarray:
        """Each band's magnitudes less the simulated ones, from the median of all bands."""
        offsets = -MAG_PER_LN * self.population.bands.log_zero_points.detach().double().numpy()
        return offsets - np.median(offsets)

    @property
    def error_scales(self) -> np.ndarray:
        """Each band's true noise, as a multiple of what the catalogue's errors say."""
        return self.population.bands.error_scale.detach().double().numpy()

    def magnitude_bins(self) -> Tensor:
        """Of the real rows."""
        return magnitude_bins(self.population.view.magnitudes, torch.tensor(self.survey.magnitude))

    @property
    def slice_shares(self) -> dict[str, np.ndarray]:
        """For each of its `labels`: the share of all objects in each of the population's slices."""
        bins = self.magnitude_bins()
        pairs = zip(self.labels, self.population.slice_shares(), strict=True)
        return {label: self.survey.share @ shares[bins].numpy() for label, shares in pairs}

    @property
    def shares(self) -> np.ndarray:
        """Those of its `labels` among all objects."""
        return np.array([shares.sum() for shares in self.slice_shares.values()])

    def draw(
        self, rows: int, seed: int = 0, boosts: Mapping[str, ArrayLike] | None = None
    ) -> Simulated:
        """That many objects. The same `seed` gives the same ones.

        Args:
            rows: Their number.
            seed: Of all randomness.
            boosts: Factors on the numbers of some of its `labels`, as `{"star": 0}`; or on those of
                each of their slices.
        """
        check_count("rows", rows)
        rng, survey, factors, by_magnitude = np.random.default_rng(seed), self.survey, [], []
        for label, shares in zip(self.labels, self.population.slice_shares(), strict=True):
            boost = np.full(shares.shape[1], (boosts or {}).get(label, 1), np.float32)
            factors.append(torch.from_numpy(boost))
            by_magnitude.append(shares.numpy() @ boost)
        # Brightnesses that have more of the boosted objects must come more often too.
        chance = survey.share * np.sum(by_magnitude, 0)[self.magnitude_bins().numpy()]
        donors = rng.choice(len(survey), rows, p=chance / chance.sum())
        blocks = np.split(donors, range(_BLOCK, rows, _BLOCK))
        measured, *others = zip(*(self._draw_block(x, factors, rng) for x in blocks), strict=True)
        features = Features.of(Measurements.concatenate(measured), survey.rows.feature_set)
        return Simulated(features, *map(np.concatenate, others))

    def _draw_block(self, donors: np.ndarray, boosts: list[Tensor], rng: Generator) -> tuple:
        model, rows = self.population, len(donors)
        magnitude = self.survey.magnitude[donors] + _MAG_JITTER * rng.standard_normal(rows)
        tails = np.sqrt(DEGREES_OF_FREEDOM / rng.chisquare(DEGREES_OF_FREEDOM, (rows, 1)))
        generator = torch.Generator().manual_seed(int(rng.integers(2**62)))
        member, kind, slices, z, log_flux = model.draw(
            torch.from_numpy(magnitude).float(), torch.from_numpy(tails).float(), boosts, generator
        )
        colors = (log_flux - model.view.log_brightness(log_flux)[:, None]).clamp(max=_LARGEST_COLOR)
        flux = to_flux(magnitude)[:, None] * colors.exp().numpy()
        deviation = tails * self.error_scales * rng.standard_normal(flux.shape)
        family = np.empty(rows, object)
        for number, population in enumerate(model.members):
            own = (member == number).numpy()
            family[own] = np.array(population.families, object)[kind.numpy()[own]]
        measured = self.survey.measure(flux, deviation, donors)
        return measured, z.double().numpy(), family, flux, slices.numpy()
