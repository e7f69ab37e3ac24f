"""A user's own catalogue."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from photoz_torch.catalog.columns import has_column
from photoz_torch.catalog.read import common_names, count_rows, name_file_in_errors, read_sources
from photoz_torch.catalog.source import Source
from photoz_torch.datasets.dataset import Dataset
from photoz_torch.errors import PhotozError
from photoz_torch.photometry import Photometry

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


def load_files(
    training: Sequence[Source],
    test: Sequence[Source],
    recipe: Photometry,
    needs_errors: bool,
    required: Sequence[str],
    optional: Sequence[str] = (),
    identifiers: Sequence[str] = (),
) -> Dataset:
    """Read the columns that a run needs, however wide the files are.

    Args:
        training: The files to train on.
        test: The files to test on. If there are none, the test rows are drawn from `training`.
        recipe: The photometry to read.
        needs_errors: Whether every file must have the recipe's error columns.
        required: Further columns that every file must have.
        optional: Further columns, read if every file has them.
        identifiers: Columns that must stay exact, and so never become floating point.
    """
    sources = [*training, *test]
    check_row_count(sum(source.rows or 0 for source in sources))
    shared = common_names(sources)
    wanted = [*identifiers, *recipe.columns, *required]
    wanted += [name for name in optional if has_column(shared, name)]
    may_lack = [] if needs_errors else list(recipe.error_columns.values())
    for source in sources:
        with name_file_in_errors(source.path):
            (recipe if needs_errors else replace(recipe, mag_err=None)).check_columns(source.names)
    table = read_sources(sources, wanted, identifiers, may_lack)
    check_row_count(len(table))
    if not test:
        return Dataset(table, describe_files(training))

    training_rows = sum(map(count_rows, training))
    description = f"{describe_files(training)}, tested on {describe_files(test)}"
    return Dataset(
        table, description, test=np.arange(len(table)) >= training_rows, own_test_file=True
    )
