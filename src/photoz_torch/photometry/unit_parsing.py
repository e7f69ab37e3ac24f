"""What a column's unit means, by astropy."""

import re
import warnings
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from astropy import units

from photoz_torch.catalog.columns import locate
from photoz_torch.errors import PhotozError
from photoz_torch.photometry.measurements import ZERO_POINT
from photoz_torch.photometry.photometry import Photometry

_NANOMAGGY = (ZERO_POINT * units.ABmag).to(units.Jy)
_UNDERSTOOD = (units.mag, units.mag**-2, units.Jy, units.Jy**-2)
_NO_UNIT = r"(?i)[-\s]*|1|none|n/?a|null|unitless|dimensionless"
_SPELLINGS = {
    r"(?i)nanomagg(ies|ys?)|nmgy": "nmgy",
    r"(?i)\bmagg(ies|ys?)": "mgy",
    r"(?i)(micro|mu|\N{MICRO SIGN}|\N{GREEK SMALL LETTER MU})-?(jy|janskys?)|ujy": "uJy",
    r"(?i)^(ab|vega)?[ _]?mag(nitude)?s?[ _]?\(?(ab|vega)?\)?$": "mag",
    r"(?i)^(ab|luptitudes?)$": "mag",
    r"\bnjy\b": "nJy",
    r"\bmjy\b": "mJy",
    r"\bjy\b": "Jy",
    r"[{}]| ?/ ?beam": "",
}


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
    text = None if column is None else column_units[locate(list(column_units), column)[0]]
    return _parse(text), f"the column {column!r} has the unit {text}"


def _check_understood(
    photometry: Photometry, column: str | None, column_units: Mapping[str, str]
) -> None:
    """The training set's zero point says nothing of a unit that the training set did not have."""
    if column is None or photometry.trained_units is None:
        return
    text = column_units[locate(list(column_units), column)[0]]
    if text in photometry.trained_units or re.fullmatch(_NO_UNIT, text):
        return
    unit, about = _unit(column_units, column)
    if unit is None and photometry.flux_zero_point is None and "mag" in text.lower():
        return
    if unit is None or not any(map(unit.is_equivalent, _UNDERSTOOD)):
        raise PhotozError(
            f"{about}, which is not understood. State the AB magnitude of a flux of 1 with "
            "--flux-zero-point, or none for magnitudes; if the unit is wrong, ignore it "
            "(data.use_units=false, or --no-use-units)"
        )


def form_by_units(
    photometry: Photometry, position: int, column_units: Mapping[str, str]
) -> tuple[float | None, bool, float]:
    """The values of one slot's `ColumnForm`. Where the units are silent, `photometry` decides."""
    for column in (photometry.mag_columns[position], photometry.error_columns.get(position)):
        _check_understood(photometry, column, column_units)
    zero_point = photometry.zero_point(photometry.slots[position].band)
    unit, about = _unit(column_units, photometry.mag_columns[position])
    if unit == units.mag:
        zero_point = None
    elif unit is not None and unit.is_equivalent(units.Jy):
        if zero_point is None and photometry.ab_offset(photometry.slots[position].band):
            raise PhotozError(
                f"{about}, but the AB offsets were given for magnitudes; state the fluxes' zero "
                "point (--flux-zero-point), and the model's own offsets are dropped"
            )
        zero_point = float(ZERO_POINT - 2.5 * np.log10((1 * unit / _NANOMAGGY).to_value(units.one)))
    elif unit is not None and zero_point is None:
        raise PhotozError(f"{about}, which is no magnitude; if it is a flux, give its zero point")

    error_unit, about = _unit(column_units, photometry.error_columns.get(position))
    if error_unit is None:
        return zero_point, photometry.has_inverse_variances(zero_point), 1.0
    if zero_point is None:
        unit = units.mag
    elif unit is None:
        unit = units.Unit(_NANOMAGGY * 10 ** (0.4 * (ZERO_POINT - zero_point)))
    if error_unit.is_equivalent(unit):
        return zero_point, False, float(error_unit.to(unit))
    if error_unit.is_equivalent(unit**-2):
        return zero_point, True, float(error_unit.to(unit**-2)) ** -0.5
    raise PhotozError(
        f"{about}, which does not go with the {'magnitudes' if zero_point is None else 'fluxes'} "
        f"in {photometry.mag_columns[position]!r}; name their own errors, or say none"
    )


def in_magnitudes(column_units: Mapping[str, str], column: str) -> float:
    """The magnitudes in one unit of a column; 1 if it has no such unit."""
    unit = _unit(column_units, column)[0]
    return float(unit.to(units.mag)) if unit is not None and unit.is_equivalent(units.mag) else 1.0
