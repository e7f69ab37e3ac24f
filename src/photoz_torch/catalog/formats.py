"""The formats that can be read, and which of them a file has."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType

from photoz_torch.catalog import astropy_text
from photoz_torch.catalog.streams import open_bytes
from photoz_torch.catalog.text_lines import DELIMITERS
from photoz_torch.errors import PhotozError, check_choice

# By how the file begins.
SIGNATURES = {
    "fits": rb"SIMPLE  =",
    "hdf5": rb"\x89HDF",
    "parquet": rb"PAR1",
    "feather": rb"ARROW1",
    "votable": rb"(?s)(\xef\xbb\xbf)?\s*(<\?xml.*)?<(\w+:)?VOTABLE",
}
FORMATS = (*SIGNATURES, *astropy_text.FORMATS, *DELIMITERS)

_HEAD_BYTES = 1 << 14
_NO_TABLES = {
    rb"(?s)PK\x03\x04.*(\[Content_Types\]|xl/|opendocument)|\xd0\xcf\x11\xe0": (
        "a spreadsheet workbook; save the sheet as CSV"
    ),
    rb"(?s)PK\x03\x04.*model\.json": "a model file, not a catalogue",
    rb"PK\x03\x04|(?s:.{257})ustar": "a zip or tar archive; unpack it",
    rb"\xff\xfe|\xfe\xff|([^\0]\0){4}|(\0[^\0]){4}": "UTF-16 or UTF-32 text; save it as UTF-8",
    rb"(?is)(\xef\xbb\xbf)?\s*(<[?!].*)?<(!doctype html|html|head|body|h1)": (
        "an HTML page, perhaps a server's error message in place of the download. "
        "If it does hold the table, state the format html"
    ),
    rb"(\xef\xbb\xbf)?\s*<\?xml": "an XML document, and no VOTable",
    rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"': "JSON; save the table as CSV, FITS or Parquet",
    rb"version https://git-lfs": "a Git LFS pointer; fetch the data with git lfs pull",
    rb"\x93NUMPY|\x80[\x02-\x05]": "a NumPy or pickle file; save it as FITS or Parquet",
    rb"(?s).{0,15}\0|(.*?\0){8}": "a binary file of no known table format",
}


@dataclass(frozen=True)
class FileOptions:
    """What a text file may fail to say of itself. Binary files and VOTables ignore it.

    Args:
        format: One of `FORMATS`. By default it is recognised from the content.
        names: Of all columns of delimited text, in order. They replace any header.
    """

    format: str | None = None
    names: Sequence[str] | None = None

    def __post_init__(self) -> None:
        check_choice("the format", self.format, (*FORMATS, None))
        if self.names is None:
            return
        if self.format not in (*DELIMITERS, None):
            raise PhotozError(f"column names are for delimited text; {self.format} has its own")
        listed = self.names if isinstance(self.names, list | tuple) else str(self.names).split(",")
        object.__setattr__(self, "names", tuple(str(name).strip() for name in listed))


def module_for(name: str) -> ModuleType:
    """That of a binary format. It loads only now, since its library may be slow to import."""
    return import_module(f"photoz_torch.catalog.{name}")


def _head(path: Path) -> bytes:
    with open_bytes(path) as file:
        return file.read(_HEAD_BYTES)


def by_signature(path: Path) -> str | None:
    head = _head(path)
    return next((name for name, mark in SIGNATURES.items() if re.match(mark, head)), None)


def recognise(path: Path, options: FileOptions) -> str | None:
    """A file's format, or None for delimited text whose delimiter is still to be found."""
    if found := by_signature(path):
        return found
    if options.format:
        return options.format
    head = _head(path)
    for mark, what in _NO_TABLES.items():
        if re.match(mark, head):
            raise PhotozError(f"this is {what}")
    return None if options.names else astropy_text.recognise(path)
