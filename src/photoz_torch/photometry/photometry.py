"""How a catalogue writes down its photometry."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

from photoz_torch.catalog.columns import locate
from photoz_torch.errors import PhotozError, check_choice, check_number, check_range
from photoz_torch.photometry.systems import (
    EXTINCTION_COEFFICIENTS,
    SDSS_SOFTENING,
    extinction_coefficient,
)
from photoz_torch.reading_options import ReadingOptions, explained

MAX_INPUTS = 200
DEFAULT_ERRORS = (ReadingOptions.mag_err,)


class Slot(NamedTuple):
    """One measurement of each object: a band, in the first or a later magnitude type."""

    mag_type: int
    band: str


@dataclass(frozen=True, kw_only=True)
class Photometry(ReadingOptions):
    """Which columns of a catalogue hold its photometry, and in what form.

    In a pattern, `%` stands for the band. A pattern without `%` names a vector column with one
    value a band, or lists the columns with commas between them.

    Args:
        band_mag: The column of each band that has one for all magnitude types, as GALEX's do.
        band_mag_err: The error columns of those bands.
        only: The names of the features to use, if not all.
        read_as_pogson: For a model that was trained on asinh magnitudes without being told so,
            and thus read them with Pogson's formula: read this catalogue's in the same way.
            `respelled` sets it.
        trained_units: The units of the training set's columns. A unit that is neither understood
            nor among them is refused, since `flux_zero_point` was not stated for it. Training sets
            this, and stating a zero point anew clears it.

    >>> Photometry(bands="gr", mag="flux_%", mag_err=None, flux_zero_point=22.5).columns
    ['flux_g', 'flux_r']
    """

    band_mag: Mapping[str, str] = field(default_factory=dict)
    band_mag_err: Mapping[str, str] = field(default_factory=dict)
    only: Sequence[str] | None = None
    read_as_pogson: bool = False
    trained_units: Sequence[str] | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if self.bands is None or self.mag is None or self.extra is None:
            raise PhotozError("bands, mag and extra cannot be null")
        if isinstance(self.bands, str):
            bands = self.bands.split(",") if "," in self.bands else list(self.bands)
            object.__setattr__(self, "bands", bands)
        for name in ("bands", "mag", "mag_err", "extra", "only"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, tuple(map(str, _as_list(getattr(self, name)))))
        object.__setattr__(self, "mag_range", tuple(_as_list(self.mag_range)))
        self._check_names()
        self._check_form()
        self._check_extinction()

    def _check_names(self) -> None:
        if len(set(self.bands)) < len(self.bands) or not (self.slots or self.extra):
            raise PhotozError(f"bands must name each band once; got {list(self.bands)}")
        check_choice("features", self.features, ("colors+mag", "colors", "mags", None))
        check_choice("reference_band", self.reference_band, (*self.bands, None))
        if len(self.mag_err or ()) > len(self.mag):
            raise PhotozError("there are more error patterns than magnitude patterns")
        if len(self.mag_columns) + len(self.extra) > MAX_INPUTS:
            raise PhotozError(f"a model takes at most {MAX_INPUTS} magnitudes and extra columns")

    def _check_form(self) -> None:
        check_range("mag_range", self.mag_range)
        for name in ("mag_ivar", "flux_ivar", "use_units", "read_as_pogson"):
            check_choice(name, getattr(self, name), (True, False))
        if self.limit_error is not None and not is_nan(self.limit_error):
            check_number("limit_error", self.limit_error)
        if not isinstance(self.mag_system, Mapping):
            check_choice("mag_system", self.mag_system, ("pogson", "sdss", None))
        if self.ab_offsets is not None and not isinstance(self.ab_offsets, Mapping):
            raise PhotozError(f"ab_offsets must give offsets by band; got {self.ab_offsets!r}")
        self._check_keys(("mag_system", "ab_offsets", "flux_zero_point", "undetected"), self.bands)
        self._check_keys(("unobserved",), (*self.bands, *self.extra))
        for band in self.bands:
            check_number(f"the AB offset of {band}", self.ab_offset(band), -50, 50)
            # A mapping must name each band, if only with None, so that none is forgotten.
            zero_point = self._of(self.flux_zero_point, band, "none given")
            if zero_point is not None and (band not in self.band_mag or self.zero_point(band)):
                check_number(f"flux_zero_point of {band}", zero_point, -100, 100)
            if isinstance(self.mag_system, Mapping):
                check_number(f"the softening of {band}", self._of(self.mag_system, band, 0), 0, 1)
        if self.mag_system == "sdss" and not any(map(self.softening, self.bands)):
            raise PhotozError("the SDSS magnitude system is for bands named u, g, r, i and z")
        for name in (*self.bands, *self.extra):
            for marker in (*self.undetected_values(name), *self.unobserved_values(name)):
                if isinstance(marker, bool) or not isinstance(marker, Real):
                    raise PhotozError(f"undetected and unobserved take numbers; got {marker!r}")

    def _check_keys(self, settings: Sequence[str], known: Sequence[str]) -> None:
        """A mistyped band would otherwise be passed over."""
        for setting in settings:
            value = getattr(self, setting)
            for key in value if isinstance(value, Mapping) else ():
                if find_band(key, known) is None:
                    raise PhotozError(f"{setting} names {key!r}, not one of {', '.join(known)}")

    def _check_extinction(self) -> None:
        check_choice("extinction_kind", self.extinction_kind, ("mag", "transmission", None))
        if self.extinction and any("dered" in pattern.lower() for pattern in self.mag):
            raise PhotozError(
                "dered magnitudes are already corrected for extinction: set the extinction to none"
            )
        if self.extinction_coefficients is None:
            return
        if self.extinction is None:
            raise PhotozError(
                "extinction coefficients need an E(B-V) column: name it as the extinction"
            )
        if self.extinction_kind == "transmission":
            raise PhotozError("extinction coefficients go with E(B-V), not with a transmission")
        if not isinstance(self.extinction_coefficients, Mapping):
            check_choice(
                "extinction_coefficients", self.extinction_coefficients, EXTINCTION_COEFFICIENTS
            )

    # Columns

    def slot(self, mag_type: int, band: str) -> Slot:
        """A band in `band_mag` has one slot, which all magnitude types share."""
        return Slot(0 if band in self.band_mag else mag_type, band)

    @property
    def slots(self) -> list[Slot]:
        """The columns of `Measurements`, in order."""
        slots = []
        for mag_type in range(len(self.mag)):
            slots += [self.slot(mag_type, band) for band in self.bands]
        return list(dict.fromkeys(slots))

    def _expand(self, pattern: str, own_columns: Mapping[str, str]) -> dict[str, str]:
        """Each band's column."""
        bands = [band for band in self.bands if band not in own_columns]
        if "%" in pattern:
            names = [pattern.replace("%", band) for band in bands]
        elif "," in pattern or not pattern:
            names = pattern.split(",")
        else:
            names = [f"{pattern}[{index}]" for index in range(len(bands))]
        if len(names) != len(bands):
            raise PhotozError(
                f"{pattern!r} names {len(names)} columns for the {len(bands)} bands "
                f"{', '.join(bands)}"
            )
        return dict(zip(bands, map(str.strip, names), strict=True)) | dict(own_columns)

    @property
    def mag_columns(self) -> list[str]:
        """The magnitude or flux column of each slot."""
        by_type = [self._expand(pattern, self.band_mag) for pattern in self.mag]
        return [by_type[mag_type][band] for mag_type, band in self.slots]

    @property
    def error_columns(self) -> dict[int, str]:
        """The error column of each slot that has one, by its position."""
        own_columns = dict.fromkeys(self.band_mag, "") | dict(self.band_mag_err)
        by_type = [self._expand(pattern, own_columns) for pattern in self.mag_err or ()]
        columns = {}
        for position, (mag_type, band) in enumerate(self.slots):
            if mag_type < len(by_type) and by_type[mag_type][band]:
                columns[position] = by_type[mag_type][band]
        return columns

    @property
    def extinction_columns(self) -> list[str]:
        """One for each band, one of E(B-V), or none."""
        if self.extinction is None:
            return []
        if self.extinction_coefficients is not None:
            return [self.extinction]
        return list(self._expand(self.extinction, {}).values())

    @property
    def columns(self) -> list[str]:
        """Every column that is read."""
        errors = self.error_columns.values()
        return [*self.mag_columns, *errors, *self.extinction_columns, *self.extra]

    # Each band's conventions

    def _of(self, setting: Any, name: str, default: Any) -> Any:
        """One band's part of a setting that is given for all bands, or by name."""
        if not isinstance(setting, Mapping):
            return setting
        if name in setting:
            return setting[name]
        names = (*self.bands, *self.extra)
        return next((setting[key] for key in setting if find_band(key, names) == name), default)

    @property
    def reference(self) -> str:
        """The reference band."""
        if self.reference_band:
            return self.reference_band
        return "r" if "r" in self.bands else self.bands[len(self.bands) // 2]

    def softening(self, band: str) -> float:
        """The asinh softening in nanomaggies; 0 for Pogson's magnitudes."""
        system = SDSS_SOFTENING if self.mag_system == "sdss" else self.mag_system
        return 1e9 * self._of(system, band, 0.0) if isinstance(system, Mapping) else 0.0

    def ab_offset(self, band: str) -> float:
        return self._of(self.ab_offsets or {}, band, 0.0)

    def zero_point(self, band: str) -> float | None:
        """None if the band is in magnitudes."""
        if band in self.band_mag and not isinstance(self.flux_zero_point, Mapping):
            return None
        return self._of(self.flux_zero_point, band, None)

    def has_inverse_variances(self, zero_point: float | None) -> bool:
        """Whether the errors of fluxes with this zero point, or else of magnitudes, are such."""
        return self.mag_ivar if zero_point is None else self.flux_ivar

    def undetected_values(self, band: str) -> list[float]:
        return _as_list(self._of(self.undetected, band, None))

    def unobserved_values(self, name: str) -> list[float]:
        """Of a band or an extra column."""
        return _as_list(self._of(self.unobserved, name, None))

    def extinction_per_ebv(self, band: str) -> float:
        coefficients = self.extinction_coefficients
        if isinstance(coefficients, str):
            coefficients = EXTINCTION_COEFFICIENTS[coefficients]
        coefficient = self._of(coefficients, band, None)
        if coefficient is None:
            raise PhotozError(
                f"there is no extinction coefficient for the band {band}. Give each band's, as "
                "{g: 3.2, r: 2.2}; with data.filters, sfd98 and sf11 serve any band"
            )
        check_number(f"the extinction coefficient of band {band}", coefficient, 0, 100)
        return coefficient

    def for_filters(self, centres: Iterable[float]) -> Self:
        """With a named set of extinction coefficients turned into those of these wavelengths."""
        name = self.extinction_coefficients
        if not isinstance(name, str):
            return self
        own = (round(extinction_coefficient(name, centre), 3) for centre in centres)
        return replace(self, extinction_coefficients=dict(zip(self.bands, own, strict=True)))

    @property
    def has_transmissions(self) -> bool:
        if self.extinction is None or self.extinction_coefficients is not None:
            return False
        if self.extinction_kind is None:
            return "trans" in self.extinction.lower()
        return self.extinction_kind == "transmission"

    # Other catalogues

    def respelled(self, **changes: Any) -> Self:
        """The same measurements, as another catalogue writes them down.

        What is not changed stays, except what belonged to columns that are replaced. A mapping
        changes only the bands that it names. If these magnitudes were read without a `mag_system`,
        one that is stated now is taken to hold for them too.

        Args:
            **changes: Arguments of `Photometry`, such as `mag="flux_%", flux_zero_point=22.5`.
        """
        was_flux = self.flux_zero_point is not None
        is_flux = changes.get("flux_zero_point", self.flux_zero_point) is not None
        settings = self._by_name(changes.get("extra", self.extra), keep_bands=is_flux == was_flux)
        if isinstance(changes.get("extinction_coefficients"), Mapping):
            known = self.bands if self.extinction_coefficients else ()
            settings["extinction_coefficients"] = {b: self.extinction_per_ebv(b) for b in known}
        for name, value in changes.items():
            if isinstance(value, Mapping) and settings.get(name):
                names = (*self.bands, *settings.get("extra", self.extra))
                changed = {find_band(key, names) for key in value}
                kept = {key: old for key, old in settings[name].items() if key not in changed}
                value = kept | dict(value)
            settings[name] = value
        if "flux_zero_point" in changes:
            settings["trained_units"] = None
        if "extinction" in changes:
            settings.setdefault("extinction_kind", None)
            if changes["extinction"] is None or {"%", ","} & set(changes["extinction"]):
                settings.setdefault("extinction_coefficients", None)
        if changes.get("mag_err", ()) is None:
            settings.setdefault("limit_error", None)
        if changes.get("mag_system") and self.mag_system is None and not was_flux:
            settings["read_as_pogson"] = True
        other = replace(self, **settings)

        ivar = "flux_ivar" if is_flux else "mag_ivar"
        if (
            getattr(other, ivar)
            and ivar not in changes
            and other.mag_err not in (None, self.mag_err)
        ):
            option = ivar.replace("_", "-")
            raise PhotozError(
                "the model was trained on inverse variances: say whether the other errors are "
                f"too, with --{option} or --no-{option}"
            )
        self.check_same_measurements(other)
        return other

    def _by_name(self, extra: Sequence[str], keep_bands: bool) -> dict[str, Any]:
        """The offsets and markers as mappings, with the extra columns under their new names."""
        offsets, undetected, unobserved = {}, {}, {}
        if keep_bands:
            for band in self.bands:
                offsets[band] = self.ab_offset(band)
                undetected[band] = self.undetected_values(band)
                unobserved[band] = self.unobserved_values(band)
        for old, new in zip(self.extra, _as_list(extra), strict=False):
            unobserved[new] = self.unobserved_values(old)
        settings: dict[str, Any] = {
            "ab_offsets": offsets,
            "undetected": undetected,
            "unobserved": unobserved,
        }
        for name, by_name in settings.items():
            settings[name] = {key: value for key, value in by_name.items() if value} or None
        return settings

    def check_same_measurements(self, other: Photometry) -> None:
        if other.bands != self.bands or len(other.extra) != len(self.extra):
            raise PhotozError(f"the model needs {', '.join([*self.bands, *self.extra])}, in order")
        if other.slots != self.slots:
            raise PhotozError(
                f"the model needs {len(self.mag)} magnitude type(s): give --mag once for each"
            )

    def check_columns(self, names: Sequence[str]) -> None:
        """Fail, saying what to do, unless a table with these `names` has all that is read."""
        advice = [
            (
                self.mag_columns,
                "Name the magnitude columns with a pattern (data.mag, or --mag), or say that the "
                "band is absent (data.absent, or --absent)",
            ),
            (
                self.error_columns.values(),
                "Name the error columns (data.mag_err, or --mag-err), or say none",
            ),
            (
                self.extinction_columns,
                "The model corrects for extinction: name the columns (data.extinction, or "
                "--extinction), or say none if the magnitudes are already corrected",
            ),
            (self.extra, "The model uses it as an extra input"),
        ]
        for columns, remedy in advice:
            for column in columns:
                try:
                    locate(names, column)
                except PhotozError as error:
                    raise PhotozError(f"{error}. {remedy}") from error
        first_meaning: dict[tuple, str] = {}
        for column in self.mag_columns:
            other = first_meaning.setdefault(locate(names, column), column)
            if other != column:
                raise PhotozError(f"{other!r} and {column!r} are two bands, but only one is there")

    def describe(self) -> str:
        """How the columns are read, in words."""
        parts = []
        if self.bands:
            form = "magnitudes"
            if self.flux_zero_point is not None:
                form = f"fluxes with zero point {self.flux_zero_point}"
            parts.append(f"{form} from {', '.join(self.mag_columns)}")
        if self.error_columns:
            ivar = self.mag_ivar if self.flux_zero_point is None else self.flux_ivar
            form = "inverse variances" if ivar else "errors"
            parts.append(f"{form} from {', '.join(self.error_columns.values())}")
        else:
            parts.append("no errors")
        if any(map(self.softening, self.bands)):
            also = ", taken to be the training set's too" if self.read_as_pogson else ""
            parts.append(f"the asinh magnitude system {self.mag_system}{also}")
        if self.ab_offsets:
            parts.append(f"AB offsets {dict(self.ab_offsets)}")
        for meaning in ("undetected", "unobserved"):
            if getattr(self, meaning) is not None:
                parts.append(f"{getattr(self, meaning)} as {meaning}")
        if self.extinction:
            form = "transmission" if self.has_transmissions else "extinction"
            parts.append(f"{form} from {self.extinction}")
        if isinstance(self.extinction_coefficients, str):
            parts.append(f"the {self.extinction_coefficients} coefficients of SDSS's filters")
        elif self.extinction_coefficients:
            parts.append(f"the coefficients {dict(self.extinction_coefficients)}")
        if self.extra:
            parts.append(f"also {', '.join(self.extra)}")
        return "; ".join(parts)


Photometry.__doc__ = (Photometry.__doc__ or "").replace("Args:", f"Args:\n{explained()}")


def is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    if isinstance(value, np.ndarray):
        return value.ravel().tolist()
    if isinstance(value, str) or not hasattr(value, "__iter__"):
        return [value]
    return list(value)


def find_band(name: Any, bands: Sequence[str]) -> str | None:
    """The band that `name` means: in any letter case, unless that is all that tells two apart.

    >>> find_band("Y", "gry"), find_band("Y", "yY"), find_band("ks", ["Ks", "KS"])
    ('y', 'Y', None)
    """
    alike = [band for band in bands if band.lower() == str(name).lower()]
    if len(alike) == 1:
        return alike[0]
    return str(name) if str(name) in alike else None
