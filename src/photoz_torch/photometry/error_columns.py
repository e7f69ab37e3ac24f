"""Finding the error columns of a training set that does not name them."""

from collections.abc import Sequence
from dataclasses import replace

from photoz_torch.catalog.columns import has_column
from photoz_torch.errors import PhotozError
from photoz_torch.photometry.recipe import DEFAULT_ERRORS, Photometry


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


def settle_error_columns(
    recipe: Photometry, tables: Sequence[Sequence[str]], required: bool
) -> Photometry:
    """The recipe with the error columns that some tables have, in place of the default ones.

    Args:
        recipe: Errors that it names itself stay as they are, if they are `required`.
        tables: The column names of each file.
        required: Whether the model uses errors. Any model reads them, since they mark limits.
    """
    without = replace(recipe, mag_err=None)
    named = recipe.error_columns.values()
    if all(map(recipe.has_error_columns, tables)):
        return recipe
    if recipe.mag_err != DEFAULT_ERRORS:
        return recipe if required else without
    if any(has_column(names, column) for names in tables for column in named):
        return recipe if required else without  # the check of columns will name those that lack

    found = []
    for pattern in _usual_patterns(recipe.mag[0]):
        if any(map(replace(recipe, mag_err=pattern).has_error_columns, tables)):
            found.append(pattern)
    if len(found) > 1 and required:
        raise PhotozError(
            f"the errors could be {' or '.join(found)}: name them (data.mag_err), or say none"
        )
    if len(found) != 1:
        return without
    return settle_error_columns(replace(recipe, mag_err=found[0]), tables, required)
