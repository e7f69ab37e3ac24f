"""The recipe that says which columns a model reads, and which features it makes of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Self

from photoz_torch.catalog.columns import has_column, locate
from photoz_torch.errors import PhotozError, check_choice, check_number, check_range

MAX_INPUTS = 200

# A / E(B-V) on the unscaled map of Schlegel et al. (1998). SDSS used the first set up to DR12 and that of
# Schlafly & Finkbeiner (2011) since; FUV and NUV are the GALEX mission's values.
_GALEX = {"fuv": 8.29, "nuv": 8.18}
EXTINCTION_COEFFICIENTS = {
    "sfd98": {"u": 5.155, "g": 3.793, "r": 2.751, "i": 2.086, "z": 1.479, **_GALEX},
    "sf11": {"u": 4.239, "g": 3.303, "r": 2.285, "i": 1.698, "z": 1.263, **_GALEX},
}

Patterns = str | Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Photometry:
    """The recipe that turns a catalogue's columns into a model's inputs. It is saved with the model.

    In a pattern, `%` stands for the band. A pattern without `%` names a vector column with one value a band,
    or lists the columns with commas between them.

    >>> Photometry(bands="gri", mag="psf_%", features="colors").feature_names
    ['g-r', 'r-i']
    """

    bands: Sequence[str] = ("u", "g", "r", "i", "z")  # blue to red; none at all if `extra` is the only input
    mag: Patterns = "%"  # several patterns give several magnitude types
    mag_err: Patterns | None = "err_%"  # this default is dropped at training if the table has no such columns
    band_mag: Mapping[str, str] = field(default_factory=dict)  # bands with one column for all types, as GALEX's
    band_mag_err: Mapping[str, str] = field(default_factory=dict)
    extinction: str | None = None  # a pattern, or the E(B-V) column if there are coefficients
    extinction_coefficients: str | Mapping[str, float] | None = None
    flux_zero_point: float | None = None  # if given, the columns hold fluxes: 22.5 for nanomaggies
    flux_ivar: bool = False  # the error columns hold inverse variances
    mag_range: Sequence[float] = (0.0, 40.0)  # anything else is missing
    features: str | None = None  # colors, colors+mag or mags; None leaves it to the estimator
    reference_band: str | None = None  # r, or else the middle band
    extra: Sequence[str] = ()  # further columns, used as they are
    only: Sequence[str] | None = None  # a subset of the feature names

    def __post_init__(self) -> None:
        for name in ("mag", "mag_err", "extra", "only", "bands", "mag_range"):
            value = getattr(self, name)
            if name == "bands" and isinstance(value, str):
                value = value.split(",") if "," in value else list(value)
            if value is not None:
                items = value if isinstance(value, list | tuple) else [value]
                object.__setattr__(self, name, tuple(items if name == "mag_range" else map(str, items)))
        check_range("mag_range", self.mag_range)
        check_choice("features", self.features, ("colors+mag", "colors", "mags", None))
        if self.bands is None or self.mag is None or self.extra is None:
            raise PhotozError("bands, mag and extra cannot be null")
        if self.extinction_coefficients is not None and self.extinction is None:
            raise PhotozError("extinction coefficients need an E(B-V) column: name it as the extinction")
        if len(set(self.bands)) < len(self.bands) or not ((self.mag and self.bands) or self.extra):
            raise PhotozError(f"bands must name each band once; got {list(self.bands)}")
        check_choice("reference_band", self.reference_band, (*self.bands, None))
        if self.flux_zero_point is not None:
            check_number("flux_zero_point", self.flux_zero_point, -100, 100)
        elif self.flux_ivar:
            raise PhotozError("inverse variances go with fluxes: give their zero point too")
        if len(self.mag_err or ()) > len(self.mag):
            raise PhotozError("there are more error patterns than magnitude patterns")
        if self.extinction and any("dered" in pattern.lower() for pattern in self.mag):
            raise PhotozError("dered magnitudes are already corrected for extinction: set the extinction to none")
        if len(self.mag_columns) + len(self.extra) > MAX_INPUTS:
            raise PhotozError(f"a model takes at most {MAX_INPUTS} magnitudes and extra columns")

    def _expand(self, pattern: str, own: Mapping[str, str]) -> list[str]:
        bands = [band for band in self.bands if band not in own]
        if "%" in pattern:
            names = [pattern.replace("%", band) for band in bands]
        else:
            names = pattern.split(",") if "," in pattern else [f"{pattern}[{i}]" for i in range(len(bands))]
        if len(names) != len(bands):
            raise PhotozError(f"{pattern!r} names {len(names)} columns for the {len(bands)} bands {', '.join(bands)}")
        columns = dict(zip(bands, map(str.strip, names), strict=True)) | dict(own)
        return [columns[band] for band in self.bands]

    @property
    def slots(self) -> list[tuple[int, str]]:
        """The magnitude type and band of each magnitude. A band in `band_mag` has one, of type 0."""
        return list(dict.fromkeys(self._slot(kind, band) for kind in range(len(self.mag)) for band in self.bands))

    def _slot(self, kind: int, band: str) -> tuple[int, str]:
        return (0 if band in self.band_mag else kind, band)

    @property
    def mag_columns(self) -> list[str]:
        columns = [self._expand(pattern, self.band_mag) for pattern in self.mag]
        return [columns[kind][self.bands.index(band)] for kind, band in self.slots]

    @property
    def error_columns(self) -> dict[int, str]:
        """The error column of each magnitude that has one, by its position."""
        own = dict.fromkeys(self.band_mag, "") | dict(self.band_mag_err)
        columns = [self._expand(pattern, own) for pattern in self.mag_err or ()]
        found = {i: columns[k][self.bands.index(band)] for i, (k, band) in enumerate(self.slots) if k < len(columns)}
        return {position: name for position, name in found.items() if name}

    @property
    def extinction_columns(self) -> list[str]:
        if self.extinction is None:
            return []
        return self._expand(self.extinction, {}) if self.extinction_coefficients is None else [self.extinction]

    @property
    def extinction_per_ebv(self) -> list[float] | None:
        """A / E(B-V) of each magnitude, if the extinction comes from E(B-V)."""
        coefficients = self.extinction_coefficients
        if coefficients is None:
            return None
        if not isinstance(coefficients, Mapping):
            check_choice("extinction_coefficients", coefficients, EXTINCTION_COEFFICIENTS)
            coefficients = EXTINCTION_COEFFICIENTS[coefficients]
        folded = {str(band).lower(): value for band, value in coefficients.items()}
        for band in self.bands:
            check_number(f"the extinction coefficient of band {band}", folded.get(band.lower()), 0, 100)
        return [folded[band.lower()] for _, band in self.slots]

    @property
    def columns(self) -> list[str]:
        """Every column that the recipe reads."""
        return [*self.mag_columns, *self.error_columns.values(), *self.extinction_columns, *self.extra]

    @property
    def reference(self) -> str:
        return self.reference_band or ("r" if "r" in self.bands else self.bands[len(self.bands) // 2])

    def terms(self, features: str | None = None) -> dict[str, tuple[int, int | None]]:
        """Each feature, by name, as an input or the difference of two. Inputs are the magnitudes, then `extra`."""
        position = {slot: i for i, slot in enumerate(self.slots)}
        kind_of = features or self.features or "colors+mag"
        terms: dict[tuple[int, int | None], str] = {}
        for kind, pattern in enumerate(self.mag):
            suffix = f" ({pattern.replace('%', '').strip('_') or kind})" if len(self.mag) > 1 else ""
            at = {band: position[self._slot(kind, band)] for band in self.bands}
            if kind_of == "mags":
                for band in self.bands:
                    terms.setdefault((at[band], None), band + suffix)
            else:
                for blue, red in pairwise(self.bands):
                    terms.setdefault((at[blue], at[red]), f"{blue}-{red}{suffix}")
        if kind_of == "colors+mag" and self.bands:
            terms[position[0, self.reference], None] = self.reference
        terms |= {(len(position) + i, None): name for i, name in enumerate(self.extra)}
        named = {name: term for term, name in terms.items()}
        if len(named) < len(terms):
            raise PhotozError(f"an extra column is repeated, or named like a feature: {', '.join(terms.values())}")
        if self.only is None or features:
            return named
        for name in self.only:
            check_choice("a feature in `only`", name, named)
        return {name: term for name, term in named.items() if name in self.only}

    @property
    def feature_names(self) -> list[str]:
        return list(self.terms())

    @property
    def used_inputs(self) -> list[int]:
        """The inputs that the features are made of."""
        return sorted({place for term in self.terms().values() for place in term if place is not None})

    def describe(self) -> str:
        """How the columns are read, in words."""
        kind = "magnitudes" if self.flux_zero_point is None else f"fluxes with zero point {self.flux_zero_point}"
        parts = [f"{kind} from {', '.join(self.mag_columns)}"] if self.bands else []
        errors = ", ".join(self.error_columns.values())
        parts.append(f"{'inverse variances' if self.flux_ivar else 'errors'} from {errors}" if errors else "no errors")
        parts += [f"extinction from {self.extinction}"] if self.extinction else []
        return "; ".join(parts + ([f"also {', '.join(self.extra)}"] if self.extra else []))

    def for_table(self, names: Sequence[str]) -> Self:
        """The recipe without its default error columns, if a table with these `names` has none of them."""
        absent = self.mag_err == ("err_%",) and not any(has_column(names, c) for c in self.error_columns.values())
        return replace(self, mag_err=None) if absent else self

    def renamed(self, **changes: Any) -> Self:
        """The same inputs from other columns. An extinction correction is only dropped on request."""
        recipe = replace(self, **changes)
        if recipe.slots != self.slots or len(recipe.extra) != len(self.extra):
            raise PhotozError(f"the model needs {len(self.mag)} magnitude type(s): give --mag once for each")
        if self.only is None:
            return recipe
        names = zip(replace(self, only=None).terms(), replace(recipe, only=None).terms(), strict=True)
        return replace(recipe, only=[new for old, new in names if old in self.only])

    def check_columns(self, names: Sequence[str]) -> None:
        """Fail, saying what to do, unless a table with these `names` has all that the recipe reads."""
        advice = [
            (self.mag_columns, "Name the magnitude columns with a pattern (data.mag, or --mag)"),
            (self.error_columns.values(), "Name the error columns (data.mag_err, or --mag-err), or say none"),
            (
                self.extinction_columns,
                "The model corrects for extinction: name the columns (data.extinction, or --extinction), "
                "or say none if the magnitudes are already corrected",
            ),
            (self.extra, "The model uses it as an extra input"),
        ]
        for columns, remedy in advice:
            for column in columns:
                try:
                    locate(names, column)
                except PhotozError as error:
                    raise PhotozError(f"{error}. {remedy}") from error
