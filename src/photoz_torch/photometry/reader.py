"""How a model reads a catalogue, and which error columns where a recipe leaves that open.

Every model reads errors, since they mark limits. Only some need them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from photoz_torch.catalog.columns import has_column
from photoz_torch.errors import PhotozError
from photoz_torch.photometry.coverage import Coverage
from photoz_torch.photometry.features import Features, FeatureSet
from photoz_torch.photometry.reading import read_measurements
from photoz_torch.photometry.recipe import DEFAULT_ERRORS, Photometry
from photoz_torch.photometry.units import with_units

type Tables = Sequence[Sequence[str]]  # the column names of each file


@dataclass(frozen=True)
class Reader:
    """All that it takes to turn a catalogue's tables into a model's features, and to check them.

    Attributes:
        recipe: How the catalogue is written.
        feature_set: What the model takes.
        needs_errors: Whether the catalogue must have the recipe's errors.
        ignores_errors: Whether errors only mark limits, since the model has never seen any.
        coverage: Where the training set lies, if the model is fitted.
        fingerprints: Of its training rows, as far as they are known.
    """

    recipe: Photometry
    feature_set: FeatureSet
    needs_errors: bool = False
    ignores_errors: bool = False
    coverage: Coverage | None = None
    fingerprints: Sequence[str] = ()

    def for_columns(self, names: Sequence[str]) -> Self:
        """For a table with these columns. Errors that are not needed are read if they are there."""
        if self.needs_errors or not self.recipe.bands:
            return self
        return replace(self, recipe=with_available_errors(self.recipe, [names]))

    def recipe_for(self, names: Sequence[str]) -> Photometry:
        return self.for_columns(names).recipe

    def describe(self, units: Mapping[str, str]) -> str:
        """How a table whose columns have these `units` is read, in words."""
        return with_units(self.recipe_for(list(units)), units).describe()

    def features(self, table: Any) -> Features:
        measurements = read_measurements(table, self.recipe)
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


def _spellings(recipe: Photometry, tables: Tables) -> list[Photometry]:
    """The recipe itself or, if it has the default errors and no table does, each usual spelling."""
    own = recipe.error_columns.values()
    if recipe.mag_err != DEFAULT_ERRORS or not own or any(_is_in(name, tables) for name in own):
        return [recipe]
    found = []
    for pattern in _usual_patterns(recipe.mag[0]):
        other = replace(recipe, mag_err=pattern)
        if all(_is_in(name, tables) for name in other.error_columns.values()):
            found.append(other)
    return found


def with_needed_errors(recipe: Photometry, tables: Tables) -> Photometry:
    """For training a model that uses errors. If one table has them, all must."""
    found = _spellings(recipe, tables)
    if len(found) > 1:
        patterns = " or ".join(pattern for other in found for pattern in other.mag_err or ())
        raise PhotozError(f"the errors could be {patterns}: name them (data.mag_err), or say none")
    return found[0] if found else replace(recipe, mag_err=None)


def with_available_errors(recipe: Photometry, tables: Tables) -> Photometry:
    """For a model that can do without errors: those that some table has."""
    found = _spellings(recipe, tables)
    if len(found) != 1:
        return replace(recipe, mag_err=None)
    (recipe,) = found
    columns = recipe.error_columns
    present = {slot: name for slot, name in columns.items() if _is_in(name, tables)}
    if not present:
        return replace(recipe, mag_err=None)
    if present == columns:
        return recipe
    # Each magnitude type's columns as one list, with a blank for a band that has none.
    patterns = []
    for mag_type in range(len(recipe.mag_err or ())):
        names = []
        for position, slot in enumerate(recipe.slots):
            if slot.mag_type == mag_type and slot.band not in recipe.band_mag:
                names.append(present.get(position, ""))
        patterns.append(",".join(names))
    own = {band: name for band, name in recipe.band_mag_err.items() if _is_in(name, tables)}
    return replace(recipe, mag_err=patterns, band_mag_err=own)
