"""What a table's own units say of its photometry."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from astropy import units

from photoz_torch.catalog.columns import locate
from photoz_torch.errors import PhotozError
from photoz_torch.photometry.measurements import ZERO_POINT
from photoz_torch.photometry.recipe import Photometry

STATED = ("flux_zero_point", "flux_ivar", "mag_ivar", "mag_err")  # what `check_stated` checks

_NANOMAGGY = (ZERO_POINT * units.ABmag).to(units.Jy)
_ZERO_POINT_TOLERANCE = 0.01  # mag: stated zero points are rounded
_SPELLINGS = {
    r"(?i)nanomagg(ies|ys?)|nmgy": "nmgy",
    r"(?i)\bmagg(ies|ys?)": "mgy",
    r"(?i)(micro|mu|\N{MICRO SIGN}|\N{GREEK SMALL LETTER MU})-?(jy|janskys?)|ujy": "uJy",
    r"(?i)^(ab|vega)?[ _]?mag(nitude)?s?[ _]?\(?(ab|vega)?\)?$": "mag",
    r"\bnjy\b": "nJy",
    r"\bmjy\b": "mJy",
    r"\bjy\b": "Jy",
    r"[{}]| ?/ ?beam": "",
}


@dataclass(frozen=True)
class ColumnForm:
    """How one slot's numbers are written.

    Attributes:
        zero_point: The AB magnitude of a flux of 1, or None for magnitudes.
        inverse_variance: Whether the error column holds inverse variances.
        error_scale: The errors' unit over that of the values.
    """

    zero_point: float | None
    inverse_variance: bool
    error_scale: float = 1.0


@cache
def _parse(text: str | None) -> Any:
    """An astropy unit, with maggies as janskys; None if `text` is empty or not understood."""
    text = (text or "").strip()
    for pattern, spelling in _SPELLINGS.items():
        text = re.sub(pattern, spelling, text)
    with warnings.catch_warnings(action="ignore"):
        unit = units.Unit(text, parse_strict="silent")
    if not isinstance(unit, units.UnitBase) or isinstance(unit, units.UnrecognizedUnit):
        return None
    if unit.is_equivalent(units.one):
        return None
    for power in (1, -2):
        if unit.is_equivalent(units.mgy**power):
            return units.Unit(unit.to(units.nmgy**power) * _NANOMAGGY**power)
    return unit


def _unit(column_units: Mapping[str, str], column: str | None) -> tuple[Any, str]:
    """A column's unit, and a phrase about it for messages."""
    text = None
    if column is not None and column_units:
        text = column_units[locate(list(column_units), column)[0]]
    return _parse(text), f"the column {column!r} has the unit {text}"


def _form(recipe: Photometry, position: int, column_units: Mapping[str, str]) -> ColumnForm:
    zero_point = recipe.zero_point(recipe.slots[position].band)
    unit, about = _unit(column_units, recipe.mag_columns[position])
    if unit == units.mag:
        zero_point = None
    elif unit is not None and unit.is_equivalent(units.Jy):
        if zero_point is None and recipe.ab_offset(recipe.slots[position].band):
            raise PhotozError(
                f"{about}, but the AB offsets were given for magnitudes; state the fluxes' zero "
                "point (--flux-zero-point), and the model's own offsets are dropped"
            )
        zero_point = float(ZERO_POINT - 2.5 * np.log10((1 * unit / _NANOMAGGY).to_value(units.one)))
    elif unit is not None and zero_point is None:
        raise PhotozError(f"{about}, which is no magnitude; if it is a flux, give its zero point")
    form = ColumnForm(zero_point, recipe.mag_ivar if zero_point is None else recipe.flux_ivar)

    error_unit, about = _unit(column_units, recipe.error_columns.get(position))
    if error_unit is None:
        return form
    if zero_point is None:
        unit = units.mag
    elif unit is None:
        unit = units.Unit(_NANOMAGGY * 10 ** (0.4 * (ZERO_POINT - zero_point)))
    if error_unit.is_equivalent(unit):
        return ColumnForm(zero_point, False, float(error_unit.to(unit)))
    if error_unit.is_equivalent(unit**-2):
        return ColumnForm(zero_point, True, float(error_unit.to(unit**-2)) ** -0.5)
    raise PhotozError(
        f"{about}, which does not go with the {'magnitudes' if zero_point is None else 'fluxes'} "
        f"in {recipe.mag_columns[position]!r}; name their own errors, or say none"
    )


def column_forms(recipe: Photometry, column_units: Mapping[str, str]) -> list[ColumnForm]:
    """Each slot's form: as the table's units say, and where they are silent, as the recipe does.

    Args:
        recipe: The columns to read.
        column_units: The unit of every column of the table, empty where it has none.
    """
    if not recipe.use_units or not any(column_units.values()):
        column_units = {}
    return [_form(recipe, position, column_units) for position in range(len(recipe.slots))]


def check_stated(
    recipe: Photometry, column_units: Mapping[str, str], stated: Mapping[str, Any]
) -> None:
    """Refuse settings that the table's units contradict.

    Args:
        recipe: The columns to read.
        column_units: The table's units.
        stated: The settings that the user gave for this table, rather than a model's defaults.
    """
    remedy = "drop that option or, if the file is wrong, ignore its units"
    remedy += " (data.use_units=false, or --no-use-units)"
    forms = column_forms(recipe, column_units)
    for position, (slot, form) in enumerate(zip(recipe.slots, forms, strict=True)):
        column = recipe.mag_columns[position]
        is_flux = form.zero_point is not None
        given = recipe.zero_point(slot.band)
        if "flux_zero_point" in stated and not _same_zero_point(given, form.zero_point):
            meaning = f"a zero point of {form.zero_point:.2f}" if is_flux else "magnitudes"
            about = _unit(column_units, column)[1]
            raise PhotozError(
                f"{about}, which means {meaning}, but the zero point was given as {given}; {remedy}"
            )
        option, other = ("flux_ivar", "mag_ivar") if is_flux else ("mag_ivar", "flux_ivar")
        error_column = recipe.error_columns.get(position, "")
        is_named = "mag_err" in stated or option in stated
        if is_named and re.search(r"(?i)ivar|inv_?var", error_column) and not form.inverse_variance:
            raise PhotozError(
                f"by its name, {error_column!r} holds inverse variances: say data.{option}=true "
                f"(--{option.replace('_', '-')})"
            )
        if option in stated and stated[option] != form.inverse_variance:
            raise PhotozError(f"the unit of the errors of {column!r} belies {option}; {remedy}")
        if stated.get(other) and not form.inverse_variance and slot.band not in recipe.band_mag:
            hint = "" if is_flux else "; if they are fluxes, give their zero point"
            raise PhotozError(
                f"{column!r} holds {'fluxes' if is_flux else 'magnitudes'}, whose inverse "
                f"variances are stated with {option}, not {other}{hint}"
            )


def _same_zero_point(first: float | None, second: float | None) -> bool:
    if first is None or second is None:
        return first is second
    return abs(first - second) < _ZERO_POINT_TOLERANCE


def with_units(recipe: Photometry, column_units: Mapping[str, str]) -> Photometry:
    """The recipe that reads the same columns in the same way from a table without units."""
    forms = column_forms(recipe, column_units)
    zero_points: dict[str, float | None] = {}
    settings: dict[str, Any] = {}
    for slot, form in zip(recipe.slots, forms, strict=True):
        is_flux = form.zero_point is not None
        zero_points[slot.band] = round(form.zero_point or 0, 9) if is_flux else None
        if form.inverse_variance or slot.band not in recipe.band_mag:
            settings["flux_ivar" if is_flux else "mag_ivar"] = form.inverse_variance
    for zero_point in (recipe.flux_zero_point, *set(zero_points.values()), zero_points):
        simplest = replace(recipe, flux_zero_point=zero_point, **settings)
        if all(simplest.zero_point(band) == found for band, found in zero_points.items()):
            break
    return simplest


def extinction_scale(recipe: Photometry, column_units: Mapping[str, str], column: str) -> float:
    """The magnitudes in one unit of an extinction column."""
    unit = _unit(column_units, column)[0] if recipe.use_units else None
    return float(unit.to(units.mag)) if unit is not None and unit.is_equivalent(units.mag) else 1.0
