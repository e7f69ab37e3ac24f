"""How a model reads a catalogue, and how it finds error columns that nobody has named.

Every model reads errors, since they also encode upper limits. Only some need them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from photoz_torch.catalog.columns import has_column
from photoz_torch.errors import PhotozError
from photoz_torch.photometry.coverage import Coverage
from photoz_torch.photometry.features import Features, FeatureSet
from photoz_torch.photometry.photometry import DEFAULT_ERRORS, Photometry
from photoz_torch.photometry.reading import read_measurements
from photoz_torch.photometry.units import with_units

type Tables = Sequence[Sequence[str]]  # the column names of each file


@dataclass(frozen=True)
class Reader:
    """All that it takes to turn a catalogue's tables into a model's features, and to check them.

    Attributes:
        photometry: How the catalogue is written.
        feature_set: What the model takes.
        needs_errors: Whether the catalogue must have the error columns.
        ignores_errors: Whether errors only mark limits, since the model has never seen any.
        coverage: Where the training set lies, if the model is fitted.
        fingerprints: Of its training rows, as far as they are known.
    """

    photometry: Photometry
    feature_set: FeatureSet
    needs_errors: bool = False
    ignores_errors: bool = False
    coverage: Coverage | None = None
    fingerprints: Sequence[str] = ()

    def for_columns(self, names: Sequence[str]) -> Self:
        """For a table with these columns. Errors that are not needed are read if they are there."""
        if self.needs_errors or not self.photometry.bands:
            return self
        return replace(self, photometry=with_available_errors(self.photometry, [names]))

    def photometry_for(self, names: Sequence[str]) -> Photometry:
        return self.for_columns(names).photometry

    def describe(self, units: Mapping[str, str]) -> str:
        """How a table whose columns have these `units` is read, in words."""
        return with_units(self.photometry_for(list(units)), units).describe()

    def features(self, table: Any) -> Features:
        measurements = read_measurements(table, self.photometry)
        if self.ignores_errors:
            measurements.error[measurements.detected] = np.nan
        return Features.of(measurements, self.feature_set)


def _usual_patterns(mag: str) -> list[str]:
    """The ways in which catalogues name the errors of the columns `mag`."""
    if "," in mag:
        return []
    mag = mag.lower()
    patterns = [f"{mag}_err", f"{mag}err", f"{mag}_error", f"err_{mag}", f"e_{mag}", f"sig_{mag}"]
    for word in ("mag", "flux"):
        if word in mag:
            patterns += [mag.replace(word, f"{word}err"), mag.replace(word, f"{word}_err")]
    return list(dict.fromkeys(patterns))


def _is_in(column: str, tables: Tables) -> bool:
    return any(has_column(names, column) for names in tables)


def _spellings(photometry: Photometry, tables: Tables) -> list[Photometry]:
    """`photometry` or, if no table has its default error columns, each usual spelling of them."""
    own = photometry.error_columns.values()
    if photometry.mag_err != DEFAULT_ERRORS or not own or any(_is_in(name, tables) for name in own):
        return [photometry]
    found = []
    for pattern in _usual_patterns(photometry.mag[0]):
        other = replace(photometry, mag_err=pattern)
        if all(_is_in(name, tables) for name in other.error_columns.values()):
            found.append(other)
    return found


def with_needed_errors(photometry: Photometry, tables: Tables) -> Photometry:
    """For training a model that uses errors. If one table has them, all must."""
    found = _spellings(photometry, tables)
    if len(found) > 1:
        patterns = " or ".join(pattern for other in found for pattern in other.mag_err or ())
        raise PhotozError(f"the errors could be {patterns}: name them (data.mag_err), or say none")
    return found[0] if found else replace(photometry, mag_err=None)


def with_available_errors(photometry: Photometry, tables: Tables) -> Photometry:
    """For a model that can do without errors: those that some table has."""
    found = _spellings(photometry, tables)
    if len(found) != 1:
        return replace(photometry, mag_err=None)
    (photometry,) = found
    columns = photometry.error_columns
    present = {slot: name for slot, name in columns.items() if _is_in(name, tables)}
    if not present:
        return replace(photometry, mag_err=None)
    if present == columns:
        return photometry
    # Each magnitude type's columns as one list, with a blank for a band that has none.
    patterns = []
    for mag_type in range(len(photometry.mag_err or ())):
        names = []
        for position, slot in enumerate(photometry.slots):
            if slot.mag_type == mag_type and slot.band not in photometry.band_mag:
                names.append(present.get(position, ""))
        patterns.append(",".join(names))
    own = {band: name for band, name in photometry.band_mag_err.items() if _is_in(name, tables)}
    return replace(photometry, mag_err=patterns, band_mag_err=own)
