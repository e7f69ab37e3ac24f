"""Filter curves: by name from the libraries that keep them, or from the user's files.

The libraries are imported late, since prediction has no need of them.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise, product
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from photoz_torch.errors import PhotozError, nearest
from photoz_torch.photometry.filter_files import read_curve

# In angstroms. GALEX's FUV is the bluest band in use, and the templates end after WISE's W4.
SHORTEST, LONGEST = 1300.0, 260_000.0
# The far infrared, and the libraries' own test files.
_UNUSABLE = re.compile(r"herschel|sofia|iras_(60|100)|spitzer_mips_(70|160)|blah|test|flat")
# What surveys call themselves, where the curves are named after the instrument.
_INSTRUMENTS = {
    "des": ("decam",),
    "legacy": ("decamdr1", "bass", "mzls", "wise2010"),
    "rubin": ("lsst",),
    "hst": ("acs", "wfc3", "wfpc2"),
    "hubble": ("acs", "wfc3", "wfpc2"),
    "2mass": ("twomass",),
    "ps1": ("panstarrs",),
    "cosmos": ("capak",),
    "nircam": ("jwst_f",),
}
_SAME_WAVELENGTH = 0.03  # two instruments' r bands may come in either order


@dataclass(frozen=True, eq=False)
class Filter:
    """The response of a band.

    Args:
        name: For messages and reports.
        wavelength: In angstroms.
        response: Per photon, with the atmosphere, the optics and the detector. Its scale is free.

    >>> round(Filter("box", [4000, 5000], [1, 1]).centre)
    4472
    """

    name: str
    wavelength: np.ndarray
    response: np.ndarray

    def __post_init__(self) -> None:
        wavelength, response = np.asarray(self.wavelength, float), np.asarray(self.response, float)
        if wavelength.ndim != 1 or wavelength.shape != response.shape or len(wavelength) < 2:
            raise PhotozError(f"the filter {self.name} needs two or more wavelengths and responses")
        if not np.isfinite(np.stack([wavelength, response])).all():
            raise PhotozError(f"the filter {self.name} has a gap, or a value that is no number")
        if wavelength.min() <= 0 or response.max() <= 0 or -response.min() > 0.1 * response.max():
            raise PhotozError(
                f"the filter {self.name} must have positive wavelengths first, and then responses"
            )
        if not np.ptp(wavelength):
            raise PhotozError(f"the filter {self.name} needs two or more wavelengths")
        order = np.argsort(wavelength, kind="stable")
        object.__setattr__(self, "wavelength", wavelength[order])
        object.__setattr__(self, "response", response[order].clip(0))
        if not SHORTEST <= self.centre <= LONGEST:
            raise PhotozError(
                f"the filter {self.name} is centred at {self.centre:.4g} angstroms, outside "
                f"{SHORTEST:,.0f} to {LONGEST:,.0f}. {_likely_cause(self.centre)}"
            )

    @property
    def centre(self) -> float:
        """The effective wavelength in angstroms, as a mean of its logarithm."""
        log_wavelength = np.log(self.wavelength)
        area = np.trapezoid(self.response, log_wavelength)
        return float(np.exp(np.trapezoid(self.response * log_wavelength, log_wavelength) / area))


def _likely_cause(centre: float) -> str:
    if centre > LONGEST:
        return "Wavelengths must be in angstroms, and the far infrared cannot be simulated"
    unit = "nanometres" if centre > 100 else "microns" if centre > 0.1 else "metres"
    return f"Are its wavelengths in {unit}, or its columns swapped? They must be in angstroms"


type FilterLike = str | PathLike | Filter


@cache
def filter_names() -> dict[str, str]:
    """Every known name, with the library that keeps its curve."""
    import kcorrect.response
    import sedpy.observate
    import speclite.filters

    folder = Path(speclite.filters.__file__).parent / "data" / "filters"
    libraries = {
        "speclite": [path.stem for path in folder.glob("*.ecsv")],
        "kcorrect": kcorrect.response.all_responses(),
        "sedpy": sedpy.observate.list_available_filters(),
    }
    known: dict[str, str] = {}
    for library, names in libraries.items():
        for name in sorted(names):
            if not _UNUSABLE.match(name):
                known.setdefault(name, library)
    return known


def split_name(name: str) -> tuple[str, str]:
    """The instrument and the band.

    >>> split_name("sdss2010-u"), split_name("clash_acs_f435w")
    (('sdss2010-', 'u'), ('clash_acs_', 'f435w'))
    """
    band = re.split("[-_]", name)[-1]
    return name.removesuffix(band), band


def names_holding(word: str) -> list[str]:
    """The known names that hold a word, or the names of that survey's instruments."""
    parts = _INSTRUMENTS.get(word.lower(), (word.lower(),))
    return [name for name in filter_names() if any(part in name.lower() for part in parts)]


def _from_library(name: str) -> Filter:
    import kcorrect.response
    import sedpy.observate
    import speclite.filters

    library = filter_names()[name]
    if library == "speclite":
        curve = speclite.filters.load_filter(name)
        return Filter(name, curve.wavelength, curve.response)
    if library == "kcorrect":
        curve = kcorrect.response.Response(filename=f"{name}.dat")
        return Filter(name, curve.wave, curve.response)
    curve = sedpy.observate.Filter(name)
    return Filter(name, curve.wavelength, curve.transmission)


def _suggestions(wanted: str) -> str:
    """That band of each instrument of about that name, and then names that are spelled alike."""
    instrument, band = split_name(wanted.lower())
    names = names_holding(instrument.rstrip("-_"))
    alike = [name for name in names if split_name(name)[1].lower() == band]
    spelled = nearest(wanted, filter_names()).split(", ")
    return ", ".join([*dict.fromkeys([*alike[:3], *spelled])][:5])


def load_filter(wanted: FilterLike) -> Filter:
    """A filter by its name in any letter case, or from a file of two columns.

    >>> round(load_filter("sdss2010-r").centre, -2)
    6200.0
    """
    if isinstance(wanted, Filter):
        return wanted
    if not isinstance(wanted, str | PathLike):
        raise PhotozError(f"a filter is a name or a file; got {wanted!r}")
    if Path(wanted).is_file():
        return Filter(Path(wanted).name, *read_curve(Path(wanted)))
    names = {name.lower(): name for name in filter_names()}
    if (name := names.get(str(wanted).strip().lower())) is None:
        raise PhotozError(
            f"{str(wanted)!r} is neither a file nor a known filter; the nearest names are "
            f"{_suggestions(str(wanted))}. `photoz filters` lists them all"
        )
    return _from_library(name)


def load_filters(wanted: Any, bands: Sequence[str] | None = None) -> list[Filter]:
    """One filter for each of the `bands`, from a list or from one string with commas."""
    if isinstance(wanted, str):
        wanted = wanted.split(",")
    if not isinstance(wanted, list | tuple | np.ndarray):
        raise PhotozError(f"filters must be a list, with a name or a file a band; got {wanted!r}")
    if bands is not None and len(wanted) != len(bands):
        raise PhotozError(
            f"there are {len(wanted)} filters for the {len(bands)} bands {', '.join(bands)}; "
            "give one for each, in the same order"
        )
    filters = [load_filter(each) for each in wanted]
    if bands is not None:
        _check_order(filters, bands)
    return filters


def misplacements(
    filters: Sequence[Filter], factors: Iterable[float]
) -> Iterator[tuple[float, list[str], list[Filter]]]:
    """Where the curves might really lie: a factor, the names of those it moves, and all filters.

    It moves all, or the bluest few if they stay in order, as curves in nanometres do.
    """
    centres = [*(each.centre for each in filters), LONGEST]
    for factor, count in product(factors, range(1, len(centres))):
        has_room = factor * centres[0] >= SHORTEST and factor * centres[count - 1] <= centres[count]
        if has_room and (count == len(filters) or factor >= 10):
            moved = [replace(each, wavelength=factor * each.wavelength) for each in filters[:count]]
            yield factor, [each.name for each in moved], [*moved, *filters[count:]]


def _check_order(filters: Sequence[Filter], bands: Sequence[str]) -> None:
    for bluer, redder in pairwise(filters):
        if bluer.centre > (1 + _SAME_WAVELENGTH) * redder.centre:
            raise PhotozError(
                f"bands and filters must run from blue to red, but {bluer.name} "
                f"({bluer.centre:,.0f} angstroms) comes before {redder.name} "
                f"({redder.centre:,.0f}). Is the order wrong, or the unit of a curve?"
            )
    # A known filter's name ends in that of its band, as in sdss2010-u and sdss_u0.
    endings = [split_name(Path(each.name).stem)[1].lower() for each in filters]
    endings = [ending.rstrip("0") if len(ending) == 2 else ending for ending in endings]
    matched = [band.lower() == ending for band, ending in zip(bands, endings, strict=True)]
    for band, each, ending, is_own in zip(bands, filters, endings, matched, strict=True):
        if not is_own and band.lower() in endings and not matched[endings.index(band.lower())]:
            meant = filters[endings.index(band.lower())].name
            raise PhotozError(
                f"the band {band} has the filter {each.name}, and not {meant}: list the bands and "
                "the filters in the same order, from blue to red"
            )
        repeats = sum(other.name == each.name and other.centre == each.centre for other in filters)
        if repeats > 1 and ending not in band.lower():
            raise PhotozError(f"the filter {each.name} is given for {band} and for another band")
