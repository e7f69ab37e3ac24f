"""From a table's columns to measurements. What a value means depends on its own row alone."""

from typing import Any, NamedTuple

import numpy as np

from photoz_torch.catalog.columns import column_names, column_units, numbers, vector_width
from photoz_torch.errors import PhotozError
from photoz_torch.photometry.measurements import (
    ZERO_POINT,
    Measurements,
    State,
    flux_per_magnitude,
    soften,
    to_flux,
)
from photoz_torch.photometry.photometry import Photometry, is_nan
from photoz_torch.photometry.units import ColumnForm, column_forms, extinction_scale
from photoz_torch.placeholders import is_blank, is_nines, is_one_of

_UNDETECTED_MAGS = (89.0, 101.0)  # 99 or 99.99, perhaps less an extinction
_INVALID_MAGS = (40.0, 998.0)  # too large for a magnitude, and too small for a fill value
_LIMIT_MAGS = (10.0, 40.0)  # beside a 99, an error in this range is the limiting magnitude
_EXTINCTION_RANGE = (-1.0, 30.0)
_HUGE = 1e30  # from here on, values are fill values or infinite
_WELL_DETECTED = 3.0  # signal to noise
_UNINFORMATIVE = 100.0  # times an object's brightest flux
_LARGEST_NOISE = 1e6  # nanomaggies, a magnitude of 7.5


class _Band(NamedTuple):
    """One magnitude or flux column, converted to fluxes by the usual conventions."""

    flux: np.ndarray  # NaN unless measured
    error: np.ndarray
    undetected: np.ndarray
    limit: np.ndarray  # the flux that a non-detection lies below
    invalid: np.ndarray
    capped: np.ndarray  # whether the error is written as 99, 999 or the like


def _between(values: np.ndarray, limits: Any) -> np.ndarray:
    return (values > limits[0]) & (values < limits[1])


def _standard_deviation(error: np.ndarray, form: ColumnForm) -> np.ndarray:
    """In the unit of the values; NaN if it is not positive."""
    if form.inverse_variance:
        return form.error_scale / np.sqrt(np.where(_between(error, (0, _HUGE)), error, np.nan))
    return form.error_scale * np.where(error > 0, error.clip(max=_HUGE), np.nan)


def _from_magnitudes(
    mag: np.ndarray, error: np.ndarray, form: ColumnForm, photometry: Photometry, band: str
) -> _Band:
    softening = photometry.softening(band)
    measured = _between(mag, photometry.mag_range)
    undetected = ~measured & _between(mag, _UNDETECTED_MAGS)
    invalid = ~measured & ~undetected & _between(mag, _INVALID_MAGS)
    flux = to_flux(np.where(measured, mag, np.nan), softening)
    flux_error = _standard_deviation(error, form) * flux_per_magnitude(flux, softening)
    limit, capped = np.full(len(mag), np.nan), np.zeros(len(mag), bool)
    if form.inverse_variance:
        flux[error == 0] = np.nan
    else:
        is_placeholder = is_nines(error)
        flux_error[is_placeholder] = np.nan
        capped = measured & is_placeholder & (error > 90)  # SDSS has 9.999 beside real values
        has_limit = ~measured & _between(error, _LIMIT_MAGS)
        limit[has_limit] = to_flux(error[has_limit], softening)
    return _Band(flux, flux_error, undetected, limit, invalid, capped)


def _from_fluxes(value: np.ndarray, error: np.ndarray, form: ColumnForm, scale: float) -> _Band:
    sigma = _standard_deviation(error, form)
    # A flux of 99 can be real, but not with the same error.
    undetected = (value == error) & (value > 90) & is_nines(value)
    sigma[undetected] = np.nan
    blank = is_blank(value) | ((value <= 0) & (error <= 0)) | ((value == 0) & np.isnan(sigma))
    if form.inverse_variance:
        blank |= error == 0
    flux = np.where(blank, np.nan, value * scale)
    invalid, capped = np.zeros((2, len(value)), bool)
    return _Band(flux, sigma * scale, undetected, sigma * scale, invalid, capped)


def _marks_limit(error: np.ndarray, marker: float, form: ColumnForm) -> np.ndarray:
    """A fill value such as -99 or -32768 is a missing error, and not a negative one."""
    any_negative = marker == Photometry.limit_error and not form.inverse_variance
    if not (any_negative or is_nan(marker)):
        return error == marker
    marked = ~(error >= 0)
    odd = error[marked]
    is_missing = is_blank(odd) | is_nines(-odd) | ((odd < -90) & (odd == odd.round()))
    marked[marked] = ~is_missing if any_negative else is_missing
    return marked


def _read_band(
    value: np.ndarray,
    errors: np.ndarray | None,
    form: ColumnForm,
    photometry: Photometry,
    band: str,
) -> _Band:
    """By the usual conventions, and then by those that `photometry` states."""
    error = np.full(len(value), np.nan) if errors is None else errors
    if form.zero_point is None:
        usual = _from_magnitudes(value, error, form, photometry, band)
    else:
        usual = _from_fluxes(value, error, form, 10 ** (0.4 * (ZERO_POINT - form.zero_point)))
    flux, flux_error, undetected, limit, invalid, capped = usual

    if errors is not None and photometry.limit_error is not None:
        is_limit = _marks_limit(error, photometry.limit_error, form) & ~np.isnan(flux)
        undetected |= is_limit
        limit[is_limit] = flux[is_limit]
    if markers := photometry.undetected_values(band):
        stated = is_one_of(value, markers)
        undetected |= stated
        invalid &= ~stated
    if markers := photometry.unobserved_values(band):
        stated = is_one_of(value, markers)
        flux[stated] = np.nan
        undetected &= ~stated
        invalid &= ~stated
    return _Band(flux, flux_error, undetected, limit, invalid, capped & ~undetected)


def read_extinction(table: Any, photometry: Photometry) -> dict[str, np.ndarray]:
    """Each band's extinction in magnitudes, NaN where it is missing. Empty if none is read."""
    if photometry.extinction is None:
        return {}
    first = photometry.extinction_columns[0]
    if first == f"{photometry.extinction}[0]" and vector_width(table, first) == 1 < len(
        photometry.bands
    ):
        raise PhotozError(
            f"the extinction {photometry.extinction!r} is one column: give its coefficients too"
        )
    if photometry.extinction_coefficients and "[" not in first and vector_width(table, first) > 1:
        raise PhotozError(
            f"the extinction {first!r} has a value for each band, and so is no E(B-V): "
            "add --extinction-coefficients none"
        )
    columns = []
    for name in photometry.extinction_columns:
        values = numbers(table, name) * extinction_scale(photometry, column_units(table), name)
        if photometry.has_transmissions:
            values = -2.5 * np.log10(np.where(values > 0, values, np.nan))
        columns.append(np.where(_between(values, _EXTINCTION_RANGE), values, np.nan))
    if photometry.extinction_coefficients is not None:
        return {band: columns[0] * photometry.extinction_per_ebv(band) for band in photometry.bands}
    return dict(zip(photometry.bands, columns, strict=True))


def _check_vectors(table: Any, photometry: Photometry) -> None:
    """A vector with more values than there are bands would silently give its first few."""
    bands = len(photometry.bands) - len(photometry.band_mag)
    for pattern in photometry.mag:
        is_vector = bands and "%" not in pattern and "," not in pattern
        if is_vector and (width := vector_width(table, pattern)) > bands:
            raise PhotozError(
                f"the column {pattern!r} has {width} values a row for {bands} bands; "
                f"list the ones to use, as in {pattern}[1],{pattern}[2]"
            )


def read_measurements(table: Any, photometry: Photometry) -> Measurements:
    """Read a catalogue's photometry.

    Args:
        table: Any table with named columns: astropy, pandas, Arrow or a dict.
        photometry: Which columns to read, and in what form they are.

    >>> table = {"g": [20.0, 99.0, -99.0], "err_g": [0.1, 25.0, 0.0]}
    >>> found = read_measurements(table, Photometry(bands="g"))
    >>> found.flux[:, 0].round(2), found.error[:, 0].round(2), found.state[:, 0].tolist()
    (array([10.,  0., nan]), array([0.92, 0.1 ,  nan]), [0, 1, 2])
    """
    photometry.check_columns(column_names(table) or [])
    _check_vectors(table, photometry)
    error_columns = photometry.error_columns
    wanted = [*photometry.mag_columns, *error_columns.values(), *photometry.extra]
    columns = {name: numbers(table, name) for name in wanted}
    extinction = read_extinction(table, photometry)
    lengths = set(map(len, [*columns.values(), *extinction.values()]))
    if len(lengths) > 1:
        raise PhotozError("the table's columns differ in length")
    rows = lengths.pop()

    # Column-major, since what follows works on whole columns.
    shape = (rows, len(photometry.slots))
    found = Measurements(
        flux=np.empty(shape, order="F"),
        error=np.empty(shape, order="F"),
        state=np.zeros(shape, np.int8, order="F"),
        invalid=np.empty(shape, bool, order="F"),
        extra=np.empty((rows, len(photometry.extra)), order="F"),
    )
    forms, capped = column_forms(photometry, column_units(table)), np.empty(shape, bool, order="F")
    for position, (slot, name) in enumerate(
        zip(photometry.slots, photometry.mag_columns, strict=True)
    ):
        errors = columns[error_columns[position]] if position in error_columns else None
        band = _read_band(columns[name], errors, forms[position], photometry, slot.band)
        _store(band, found, position, photometry, extinction.get(slot.band))
        capped[:, position] = band.capped
    if photometry.bands:
        _drop_uninformative(found, capped)
    for position, name in enumerate(photometry.extra):
        missing = is_blank(columns[name]) | is_one_of(
            columns[name], photometry.unobserved_values(name)
        )
        found.extra[:, position] = np.where(missing, np.nan, columns[name])
    return found


def _store(
    band: _Band,
    found: Measurements,
    position: int,
    photometry: Photometry,
    extinction: np.ndarray | None,
) -> None:
    """Put a band into its column of `found`, on the AB scale and corrected for extinction."""
    name = photometry.slots[position].band
    flux, error, undetected, limit, invalid, _ = band
    if photometry.read_as_pogson and (softening := photometry.softening(name)):
        mag_error = error / flux_per_magnitude(flux, softening)
        flux, limit = soften(flux, softening), soften(limit, softening)
        error = mag_error * flux_per_magnitude(flux)
    flux[undetected] = 0
    error[undetected] = np.where(limit[undetected] > 0, limit[undetected], np.nan)
    if photometry.ab_offset(name) or extinction is not None:
        brightening = -photometry.ab_offset(name) + (0 if extinction is None else extinction)
        gain = 10 ** (0.4 * brightening)
        flux, error = flux * gain, error * gain
    unobserved = np.isnan(flux)
    error[unobserved] = np.nan

    found.flux[:, position] = flux
    found.error[:, position] = error
    found.invalid[:, position] = invalid
    found.state[undetected, position] = State.UNDETECTED
    found.state[unobserved, position] = State.UNOBSERVED


def _drop_uninformative(found: Measurements, capped: np.ndarray) -> None:
    """Mark a band as unobserved if its error is too large to constrain the object's flux.

    Catalogues write gaps as 0 +- 1e12, -9.999e9 +- 9.999e9 and in many more such ways. What they
    share is an error, a limit or a negative flux far beyond the rest of the row. A `capped` error
    is usually a placeholder for a missing one. It counts as huge only if the flux is noise too.
    """
    flux, error = found.flux, found.error
    is_noise, least_error = flux < _WELL_DETECTED * error, np.fmin.reduce(error, axis=1)
    brightest = np.fmax.reduce(np.where(is_noise, np.nan, flux), axis=1)
    scale = np.fmax(brightest, least_error)
    largest = _UNINFORMATIVE * np.where(scale > 0, scale, np.nan)[:, None]
    says_nothing = (error > largest) | (flux < -largest) | ((flux <= 0) & (error > _LARGEST_NOISE))
    says_nothing |= capped & (flux < _WELL_DETECTED * least_error[:, None])
    flux[says_nothing] = error[says_nothing] = np.nan
    found.state[says_nothing] = State.UNOBSERVED
