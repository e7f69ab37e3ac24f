"""A filter's curve from a file, in the unit and the kind of response that its header states."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from photoz_torch.catalog.columns import numbers
from photoz_torch.catalog.formats import FileOptions
from photoz_torch.catalog.read import find_sources, read_whole
from photoz_torch.catalog.source import Source
from photoz_torch.catalog.streams import open_bytes, open_text
from photoz_torch.errors import PhotozError

_LARGEST_FILE = 20 << 20

# Each meaning, and the ways in which headers state it.
_UNIT_WORDS = {
    "AA": r"aa|å|ang|[aå]ngs\w*|(?<=[(\[])a(?=[)\]])",
    "nm": r"nm|nanomet\w+",
    "um": r"[uµμ]m|mu|microns?|micromet\w+",
    "m": r"(?<=[(\[])m(?=[)\]])|met(er|re)s",
}
# "Wavelength (nm)" or "units: nm", but not "wavelength of 475 nm" or "wavelength in nm: 475".
_UNITS = {
    unit: rf"\b(wave|lam|wl|λ|unit).*(?<![\w.])(?<!\d )({words})\b(?!\W*[:=]\s*\d)"
    for unit, words in _UNIT_WORDS.items()
}
# Alone on its line, as CIGALE writes it, or in a phrase; and SVO's code.
_RESPONSES = {
    kind: rf"^\W*{kind}\W*$|\b{kind}[ -](count|response)|(per( unit)?|type\W*) {kind}"
    rf"|detector ?type\W+{code}$"
    for code, kind in enumerate(("energy", "photon"))
}
# What a curve once was, or is not.
_ASIDE = re.compile(r"\b(from|original\w*|was|were|not)\b.*?(?=\bto\b|[,;)]|$)")


def _header(source: Source) -> list[str]:
    """What a file says besides its numbers, line by line."""
    if source.format == "votable":
        from astropy.io import votable

        with open_bytes(source.path) as file:
            items = votable.parse(file, verify="ignore").iter_fields_and_params()
        kept = ("detectortype", "wavelengthunit")  # SVO's
        return [f"{item.name} = {item.value}" for item in items if item.name.lower() in kept]
    if source.format == "fits":
        from astropy.io import fits

        return [f"{k} = {v}" for k, v in fits.getheader(source.path, int(source.part)).items()]
    if source.rows is not None:  # the other binary formats have only names and units
        return []
    with open_text(source.path) as file:
        return [line for line in file if not re.fullmatch(r"[-+\d\s.,;|eE]*", line)]


def _stated(patterns: dict[str, str], lines: list[str]) -> str | None:
    """The one meaning that the lines state, if any."""
    text = "\n".join(_ASIDE.sub("", line.strip().lower().replace("_", " ")) for line in lines)
    found = [name for name, pattern in patterns.items() if re.search(pattern, text, re.MULTILINE)]
    if len(found) > 1:
        raise PhotozError(f"its header speaks of both {' and '.join(found)}; keep the right one")
    return found[0] if found else None


def _find_table(path: Path) -> Source:
    with suppress(PhotozError):
        (source,) = find_sources(path)
        if len(source.names) == 2:
            return source
    # Most such files have no header, or only comments.
    (source,) = find_sources(path, options=FileOptions(names=["wavelength", "response"]))
    if len(source.names) != 2:
        raise PhotozError(f"it has {len(source.names)} columns")
    return source


def _read(path: Path) -> tuple[np.ndarray, np.ndarray]:
    from astropy.units import Quantity

    source = _find_table(path)
    table = read_whole([source])
    wavelength, response = (numbers(table, name) for name in source.names)

    first, header = source.names[0], _header(source)
    unit = _stated(_UNITS, [*header, f"wavelength {first}"]) or "AA"
    if own := source.units.get(first):
        unit = _stated(_UNITS, [f"unit ({own})"]) or own
    wavelength = Quantity(wavelength, unit).to_value("AA")
    if _stated(_RESPONSES, [*header, source.names[1]]) == "energy":
        response = response / wavelength.clip(min=1e-30)
    return wavelength, response


def read_curve(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The wavelengths in angstroms, and the response per photon."""
    if path.stat().st_size > _LARGEST_FILE:
        raise PhotozError(f"{path} is larger than {_LARGEST_FILE >> 20} MB, so it is no filter")
    try:
        return _read(path)
    except ValueError as error:
        raise PhotozError(
            f"the filter file {path} must hold two columns of numbers: the wavelength in "
            f"angstroms, and the response per photon ({error})"
        ) from error
