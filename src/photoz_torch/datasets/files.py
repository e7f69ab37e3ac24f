"""A user's own catalogue."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from photoz_torch.catalog.column_types import is_text, stack
from photoz_torch.catalog.columns import locate, numbers
from photoz_torch.catalog.read import (
    all_have,
    name_file_in_errors,
    name_line_in_errors,
    read_chunks,
    read_each,
    renamed,
    stored_names,
    with_gaps,
)
from photoz_torch.catalog.source import Source
from photoz_torch.datasets.dataset import Dataset
from photoz_torch.errors import PhotozError
from photoz_torch.photometry import Photometry
from photoz_torch.photometry.sampling import Sampler

MAX_ROWS = 20_000_000  # training holds its rows in memory, and evaluation a few of their columns


def check_row_count(rows: int) -> None:
    if rows > MAX_ROWS:
        raise PhotozError(
            f"training and evaluation take at most {MAX_ROWS:,} rows; "
            "use a random part of the catalogue"
        )


def describe_files(sources: Sequence[Source]) -> str:
    others = f" and {len(sources) - 1} more files" if len(sources) > 1 else ""
    return sources[0].path.name + others


def _check_numbers(table: pa.Table, columns: Sequence[str], sources: Sequence[Source]) -> None:
    """Now, while the line can still be found."""
    with name_line_in_errors(sources):
        for name in columns:
            if is_text(table[locate(table.column_names, name)[0]].type):
                numbers(table, name)


def _random_part(
    sources: Sequence[Source], wanted: Sequence[str], numeric: Sequence[str], most_rows: int
) -> Dataset:
    names, sampler, rows = stored_names(sources[0], wanted), Sampler(most_rows), 0
    for source in sources:
        for chunk in read_chunks(source, names):
            _check_numbers(chunk, numeric, [source])
            sampler.add(renamed(chunk, names))
            rows += len(chunk)
    table = stack([part for (part,) in sampler.pieces()])
    cuts = {"left out at random": rows - len(table)} if len(table) < rows else {}
    return Dataset(table, describe_files(sources), cuts=cuts)


def load_files(
    training: Sequence[Source],
    test: Sequence[Source],
    photometry: Photometry,
    needs_errors: bool,
    required: Sequence[str],
    optional: Sequence[str] = (),
    identifiers: Sequence[str] = (),
    for_cuts: Sequence[str] = (),
    most_rows: int | None = None,
) -> Dataset:
    """Read the columns that a run needs, however wide the files are.

    Args:
        training: The files to train on.
        test: The files to test on. If there are none, the test rows are drawn from `training`.
        photometry: The columns to read.
        needs_errors: Whether every file must have its error columns.
        required: Further columns of numbers that every file must have.
        optional: Further columns, read if every file has them.
        identifiers: Columns that must stay exact, and so never become floating point.
        for_cuts: Further columns of any type that every file must have.
        most_rows: Keep a random part of this size, of files of any size.
    """
    sources = [*training, *test]
    if most_rows is None:
        check_row_count(sum(source.rows or 0 for source in sources))
    if not needs_errors:
        sources = with_gaps(sources, list(photometry.error_columns.values()))
    for source in sources:
        with name_file_in_errors(source.path):
            photometry.check_columns(source.names)
    wanted = [*identifiers, *photometry.columns, *required, *for_cuts]
    wanted += [name for name in optional if all_have(sources, name)]
    if most_rows is not None:
        return _random_part(sources, wanted, [*photometry.columns, *required], most_rows)
    by_source = read_each(sources, wanted)
    chunks = [chunk for of_source in by_source for chunk in of_source]
    check_row_count(sum(map(len, chunks)))
    table = stack(chunks, stored_names(sources[0], identifiers))
    _check_numbers(table, [*photometry.columns, *required], sources)
    if not test:
        return Dataset(table, describe_files(training))

    training_rows = sum(len(chunk) for part in by_source[: len(training)] for chunk in part)
    description = f"{describe_files(training)}, tested on {describe_files(test)}"
    is_test = np.arange(len(table)) >= training_rows
    return Dataset(table, description, test=is_test, own_test_file=True)
