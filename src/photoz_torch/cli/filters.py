"""`photoz filters`."""

from argparse import Namespace
from collections import defaultdict

from photoz_torch.cli import console
from photoz_torch.description import Table
from photoz_torch.errors import PhotozError, nearest
from photoz_torch.photometry.filters import filter_names, load_filter, names_holding, split_name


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
        if not (names := names_holding(word)):
            raise PhotozError(
                f"no filter's name holds {word!r}; the nearest are {nearest(word, filter_names())}"
            )
        filters = sorted(map(load_filter, names), key=lambda x: (split_name(x.name)[0], x.centre))
        rows += [[each.name, f"{each.centre:,.0f}", filter_names()[each.name]] for each in filters]
    console.show(Table("Filters", ["name", "angstroms", "kept by"], rows))
