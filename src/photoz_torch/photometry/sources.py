"""The tables that hold a recipe's photometry."""

from collections.abc import Sequence

from photoz_torch.catalog.columns import has_column
from photoz_torch.catalog.formats import FileOptions
from photoz_torch.catalog.read import Paths, find_sources
from photoz_torch.catalog.source import Source
from photoz_torch.errors import PhotozError, check_choice
from photoz_torch.photometry.recipe import Photometry, find_band


def _slots_of(recipe: Photometry, bands: Sequence[str]) -> list[int]:
    absent = {find_band(band, recipe.bands) or band for band in bands}
    for band in absent:
        check_choice("an absent band", band, recipe.bands)
    if absent and absent == {*recipe.bands}:
        raise PhotozError("every band is declared absent")
    return [position for position, slot in enumerate(recipe.slots) if slot.band in absent]


def with_absent_bands(source: Source, recipe: Photometry, bands: Sequence[str]) -> Source:
    """With empty columns for whichever of these bands the table lacks."""
    slots, errors = _slots_of(recipe, bands), recipe.error_columns
    gaps = [recipe.mag_columns[position] for position in slots]
    if any(has_column(source.names, name) for name in errors.values()):
        gaps += [errors[position] for position in slots if position in errors]
    if len(recipe.extinction_columns) == len(recipe.bands):
        by_band = dict(zip(recipe.bands, recipe.extinction_columns, strict=True))
        gaps += [by_band[recipe.slots[position].band] for position in slots]
    return source.with_gaps(gaps)


def find_photometry(
    paths: Paths, recipe: Photometry, options: FileOptions | None = None, absent: Sequence[str] = ()
) -> list[Source]:
    """The tables at `paths` that have the recipe's magnitudes.

    Args:
        paths: Files, globs or folders.
        recipe: Names the columns.
        options: What text files fail to say of themselves.
        absent: Bands that a file may lack. They are then unobserved in all its rows.
    """
    slots = _slots_of(recipe, absent)
    needs = [name for position, name in enumerate(recipe.mag_columns) if position not in slots]
    sources = find_sources(paths, needs, options)
    return [with_absent_bands(each, recipe, absent) for each in sources] if absent else sources
