"""`photoz crossmatch`."""

from argparse import Namespace
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from photoz_torch.catalog.columns import position_columns
from photoz_torch.catalog.read import common_names, find_sources, name_file_in_errors, read_sources
from photoz_torch.catalog.sky import crossmatch, degrees, join
from photoz_torch.catalog.source import Source
from photoz_torch.catalog.write import check_format, check_free, write_table
from photoz_torch.cli import console


def _read(
    sources: Sequence[Source], radec: Sequence[str] | None, option: str
) -> tuple[pa.Table, np.ndarray, np.ndarray]:
    names = common_names(sources)
    with name_file_in_errors(sources[0].path):
        ra, dec = position_columns(names, radec, option)
    table = read_sources(sources, names)
    with name_file_in_errors(sources[0].path):
        return table, degrees(table, ra), degrees(table, dec)


def run(arguments: Namespace) -> None:
    left_files = find_sources(arguments.left, arguments.left_radec or ())
    right_files = find_sources(arguments.right, arguments.right_radec or ())
    check_format(arguments.output)
    check_free(
        arguments.output,
        [source.path for source in (*left_files, *right_files)],
        arguments.overwrite,
    )
    left, left_ra, left_dec = _read(left_files, arguments.left_radec, "--left-radec")
    right, right_ra, right_dec = _read(right_files, arguments.right_radec, "--right-radec")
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
