"""`photoz crossmatch`."""

from argparse import Namespace
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from photoz_torch.catalog.columns import position_columns
from photoz_torch.catalog.formats import FileOptions
from photoz_torch.catalog.read import (
    find_sources,
    name_file_in_errors,
    name_line_in_errors,
    read_whole,
    stored_names,
)
from photoz_torch.catalog.sky import crossmatch, degrees, join
from photoz_torch.catalog.source import Source
from photoz_torch.catalog.write import check_format, check_free, is_csv, write_table
from photoz_torch.cli import console


def _find(arguments: Namespace, side: str) -> list[Source]:
    given = vars(arguments)
    options = FileOptions(given[f"{side}_format"], given[f"{side}_names"])
    return find_sources(given[side], given[f"{side}_radec"] or (), options)


def _read(
    sources: Sequence[Source], arguments: Namespace, side: str
) -> tuple[pa.Table, np.ndarray, np.ndarray]:
    with name_file_in_errors(sources[0].path):
        given = getattr(arguments, f"{side}_radec")
        ra, dec = position_columns(sources[0].names, given, f"--{side}-radec")
    for source in sources:
        stored_names(source, [ra, dec])  # other columns may have gaps, but these may not
    table = read_whole(sources, as_typed=is_csv(arguments.output))
    with name_line_in_errors(sources), name_file_in_errors(sources[0].path):
        return table, degrees(table, ra), degrees(table, dec)


def run(arguments: Namespace) -> None:
    left_files, right_files = _find(arguments, "left"), _find(arguments, "right")
    check_format(arguments.output)
    check_free(
        arguments.output,
        [source.path for source in (*left_files, *right_files)],
        arguments.overwrite,
    )
    left, left_ra, left_dec = _read(left_files, arguments, "left")
    right, right_ra, right_dec = _read(right_files, arguments, "right")
    radius = arguments.radius_arcsec
    matches = crossmatch(
        left_ra, left_dec, right_ra, right_dec, radius_arcsec=radius, several=arguments.several
    )
    joined = join(left, right, matches, keep_unmatched=arguments.join == "left")
    write_table(arguments.output, joined)

    fate = "rejected" if arguments.several == "reject" else "given the nearest"
    lines = [
        f"{len(matches.left):,} of {len(left):,} left rows match one of {len(right):,} within "
        f"{radius:g} arcsec.",
        f"{len(matches.several):,} had several candidates, and were {fate}.",
    ]
    if len(matches.left):
        shared = (np.bincount(matches.right) > 1).sum()
        median = np.median(matches.separation_arcsec)
        lines.append(
            f"The median separation is {median:.3g} arcsec; {shared:,} right rows are used more "
            "than once."
        )
    console.say([*lines, f"Wrote {len(joined):,} rows to {arguments.output}."])
