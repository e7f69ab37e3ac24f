"""The head of a model that learned from simulated objects: what they were, and who checked them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from photoz_torch.description import Description, Table, Topic
from photoz_torch.fitted.parts import Head, Options, Part
from photoz_torch.outputs import Flag, flag_where
from photoz_torch.photometry import Features
from photoz_torch.photometry.coverage import Coverage
from photoz_torch.photometry.features import Shift
from photoz_torch.photometry.filters import split_name

_LARGE_OFFSET = 0.15  # magnitudes
_UNVALIDATED = (
    "The model has seen no spectra, so it is unvalidated: nothing is known of its accuracy. Check "
    "it with photoz evaluate, on any objects with known redshifts."
)


@dataclass(frozen=True)
class SpectraRegion(Part):
    """Where spectra have checked a simulation. Without any, that is nowhere."""

    coverage: Coverage | None = None

    def outside(self, features: Features) -> np.ndarray:
        return self.coverage.outside(features) if self.coverage else np.ones(len(features), bool)

    def joined_with(self, new: Coverage) -> Self:
        return type(self)(self.coverage.joined_with(new) if self.coverage else new)

    def shifted(self, shift: Shift) -> Self:
        return type(self)(self.coverage and self.coverage.shifted(shift.colors_and_mag))


@dataclass(frozen=True, kw_only=True)
class Simulation(Head):
    """It flags the rows whose redshifts rest on simulation alone.

    Attributes:
        bands, filters: The name of each band, and of its filter.
        centres: Their effective wavelengths, in angstroms.
        zero_points: Each band's magnitudes less the simulated ones, with a median of 0.
        error_scales: Each band's true noise, as a multiple of what the errors say.
        families: The share of each family of objects.
        real_rows: The number of real rows whose photometry the simulation was fitted to.
        spectra: The number of redshifts that the model has seen.
        spectra_region: Where those objects lie.
        sample: The `colors_and_mag` of some simulated objects.
        other_zero_points: Any that fitted the colours as well.
    """

    bands: list[str]
    filters: list[str]
    centres: np.ndarray
    zero_points: np.ndarray
    error_scales: np.ndarray
    families: dict[str, float]
    real_rows: int
    spectra: int
    spectra_region: SpectraRegion
    sample: np.ndarray
    other_zero_points: np.ndarray | None = None

    def input_flags(self, features: Features) -> np.ndarray:
        return flag_where(self.spectra_region.outside(features), Flag.SIMULATION_ONLY)

    def shifted(self, shift: Shift) -> Self:
        return replace(
            self,
            zero_points=self.zero_points + shift.slots[: len(self.bands)],
            sample=self.sample + shift.colors_and_mag,
            spectra_region=self.spectra_region.shifted(shift),
        )

    def describe(self, options: Options) -> Description:
        shares = ", ".join(f"{share:.0%} {family}" for family, share in self.families.items())
        spectra = f"{self.spectra:,} spectra" if self.spectra else "no spectra"
        summary = (
            f"The model learned from simulated objects ({shares}), and from {spectra}. The "
            f"simulation was fitted to the colours of {self.real_rows:,} real objects."
        )
        record = {name: getattr(self, name) for name in ("families", "real_rows", "spectra")}
        for name in ("filters", "zero_points", "error_scales"):
            record[name] = dict(zip(self.bands, getattr(self, name), strict=True))
        return Description(
            summary=[summary],
            concerns=self._concerns(),
            caveats=[] if self.spectra else [_UNVALIDATED],
            topics=[Topic("The simulation", [], [self._table()], self.sample)],
            record={"simulation": record},
            facts={"filters": self.filters},
        )

    def _concerns(self) -> list[str]:
        found = []
        for band, name in zip(self.bands, self.filters, strict=True):
            letters = band.lower(), split_name(name)[1].lower()
            if letters[0] != letters[1] and all(len(x) == 1 and x.isalpha() for x in letters):
                found.append(f"The band {band} has the filter {name}. Check that this is meant.")
        if large := self._far_bands(self.zero_points, 0):
            found.append(
                f"The zero point of {large} is far from the simulation's, and has been corrected. "
                "Check the filter, the extinction and the aperture, and that the magnitudes are AB "
                "(data.ab_offsets)."
            )
        other = self.other_zero_points
        if (
            other is not None
            and not self.spectra
            and (large := self._far_bands(other, self.zero_points))
        ):
            found.append(
                f"The colours fit as well with another zero point in {large}, which has not been "
                "applied. A selection by colour can look like that; twenty spectra would tell."
            )
        for family in ("quasar", "star"):
            if self.families.get(family, 0) > 0.5 and not self.spectra:
                found.append(
                    f"Most of the catalogue is taken for {family}s. If it is not, check the "
                    "filters, and that the magnitudes are AB."
                )
        return found

    def _far_bands(self, zero_points: np.ndarray, usual: np.ndarray | float) -> str:
        far = np.flatnonzero(np.abs(zero_points - usual) > _LARGE_OFFSET)
        return ", ".join(f"{self.bands[place]} ({zero_points[place]:+.2f})" for place in far)

    def _table(self) -> Table:
        rows = []
        columns = self.bands, self.filters, self.centres, self.zero_points, self.error_scales
        for band, name, centre, offset, scale in zip(*columns, strict=True):
            rows.append([band, name, f"{centre:,.0f}", f"{offset:+.3f}", f"{scale:.2f}"])
        note = (
            "A zero point is the catalogue's magnitude less the simulation's, from their median. "
            "It also takes up flaws of the templates. The error scale is the noise found, over the "
            "stated errors."
        )
        header = ["band", "filter", "angstroms", "zero point", "error scale"]
        return Table("Fitted zero points", header, rows, note)
