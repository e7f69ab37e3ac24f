"""`photoz filters`."""

from argparse import Namespace
from collections import defaultdict

from photoz_torch.cli import console
from photoz_torch.errors import PhotozError, nearest
from photoz_torch.photometry.filters import filter_names, load_filter, split_name
from photoz_torch.report.page import Table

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


def _overview() -> None:
    bands = defaultdict(list)
    for name in filter_names():
        prefix, band = split_name(name)
        bands[prefix].append(band)
    for prefix in sorted(bands, key=str.lower):
        console.say([f"{prefix}{{{','.join(bands[prefix])}}}"])
    console.say(["", "For whole names and wavelengths, add a word, as in: photoz filters lsst"])


def run(arguments: Namespace) -> None:
    if not arguments.words:
        _overview()
        return
    rows = []
    for word in map(str.lower, arguments.words):
        parts = _INSTRUMENTS.get(word, (word,))
        names = [name for name in filter_names() if any(part in name.lower() for part in parts)]
        if not names:
            raise PhotozError(
                f"no filter's name holds {word!r}; the nearest are {nearest(word, filter_names())}"
            )
        filters = sorted(map(load_filter, names), key=lambda x: (split_name(x.name)[0], x.centre))
        rows += [[each.name, f"{each.centre:,.0f}", filter_names()[each.name]] for each in filters]
    console.show(Table("Filters", ["name", "angstroms", "kept by"], rows))
