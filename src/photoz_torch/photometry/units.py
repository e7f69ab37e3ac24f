"""What a table's own units say of its photometry."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from photoz_torch.catalog.columns import locate
from photoz_torch.errors import PhotozError
from photoz_torch.photometry.photometry import Photometry

STATED = ("flux_zero_point", "flux_ivar", "mag_ivar", "mag_err")  # what `check_stated` checks

_ZERO_POINT_TOLERANCE = 0.01  # mag: stated zero points are rounded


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


def _has_units(photometry: Photometry, column_units: Mapping[str, str]) -> bool:
    return photometry.use_units and any(column_units.values())


def column_forms(photometry: Photometry, column_units: Mapping[str, str]) -> list[ColumnForm]:
    """Each slot's form: as the table's units say, and where they are silent, as `photometry` does.

    Args:
        photometry: The columns to read.
        column_units: The unit of every column of the table, empty where it has none.
    """
    if _has_units(photometry, column_units):
        from photoz_torch.photometry.unit_parsing import form_by_units  # late: astropy is slow

        slots = range(len(photometry.slots))
        return [ColumnForm(*form_by_units(photometry, slot, column_units)) for slot in slots]
    zero_points = (photometry.zero_point(slot.band) for slot in photometry.slots)
    return [ColumnForm(each, photometry.has_inverse_variances(each)) for each in zero_points]


def check_stated(
    photometry: Photometry, column_units: Mapping[str, str], stated: Mapping[str, Any]
) -> None:
    """Refuse settings that the table's units contradict.

    Args:
        photometry: The columns to read.
        column_units: The table's units.
        stated: The settings that the user gave for this table, rather than a model's defaults.
    """
    remedy = "drop that option or, if the file is wrong, ignore its units"
    remedy += " (data.use_units=false, or --no-use-units)"
    forms = column_forms(photometry, column_units)
    for position, (slot, form) in enumerate(zip(photometry.slots, forms, strict=True)):
        column = photometry.mag_columns[position]
        is_flux = form.zero_point is not None
        given = photometry.zero_point(slot.band)
        if "flux_zero_point" in stated and not _same_zero_point(given, form.zero_point):
            meaning = f"a zero point of {form.zero_point:.2f}" if is_flux else "magnitudes"
            unit = column_units[locate(list(column_units), column)[0]]
            about = f"the column {column!r} has the unit {unit}"
            raise PhotozError(
                f"{about}, which means {meaning}, but the zero point was given as {given}; {remedy}"
            )
        option, other = ("flux_ivar", "mag_ivar") if is_flux else ("mag_ivar", "flux_ivar")
        error_column = photometry.error_columns.get(position, "")
        is_named = "mag_err" in stated or option in stated
        if is_named and re.search(r"(?i)ivar|inv_?var", error_column) and not form.inverse_variance:
            raise PhotozError(
                f"by its name, {error_column!r} holds inverse variances: say data.{option}=true "
                f"(--{option.replace('_', '-')})"
            )
        if option in stated and stated[option] != form.inverse_variance:
            raise PhotozError(f"the unit of the errors of {column!r} belies {option}; {remedy}")
        if stated.get(other) and not form.inverse_variance and slot.band not in photometry.band_mag:
            hint = "" if is_flux else "; if they are fluxes, give their zero point"
            raise PhotozError(
                f"{column!r} holds {'fluxes' if is_flux else 'magnitudes'}, whose inverse "
                f"variances are stated with {option}, not {other}{hint}"
            )


def _same_zero_point(first: float | None, second: float | None) -> bool:
    if first is None or second is None:
        return first is second
    return abs(first - second) < _ZERO_POINT_TOLERANCE


def with_units(photometry: Photometry, column_units: Mapping[str, str]) -> Photometry:
    """With the units stated, so that a table without units is read in the same way."""
    forms = column_forms(photometry, column_units)
    columns = [*photometry.mag_columns, *photometry.error_columns.values()] if column_units else []
    units = {column_units[locate(list(column_units), name)[0]] for name in columns}
    zero_points: dict[str, float | None] = {}
    settings: dict[str, Any] = {"trained_units": sorted(units - {""})}
    for slot, form in zip(photometry.slots, forms, strict=True):
        is_flux = form.zero_point is not None
        zero_points[slot.band] = round(form.zero_point or 0, 9) if is_flux else None
        if form.inverse_variance or slot.band not in photometry.band_mag:
            settings["flux_ivar" if is_flux else "mag_ivar"] = form.inverse_variance
    for zero_point in (photometry.flux_zero_point, *set(zero_points.values()), zero_points):
        simplest = replace(photometry, flux_zero_point=zero_point, **settings)
        if all(simplest.zero_point(band) == found for band, found in zero_points.items()):
            break
    return simplest


def extinction_scale(photometry: Photometry, column_units: Mapping[str, str], column: str) -> float:
    """The magnitudes in one unit of an extinction column."""
    if not _has_units(photometry, column_units):
        return 1.0
    from photoz_torch.photometry.unit_parsing import in_magnitudes

    return in_magnitudes(column_units, column)
