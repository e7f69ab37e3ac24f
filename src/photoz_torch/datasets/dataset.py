"""A table, and the story of where its rows came from."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa


@dataclass(frozen=True)
class Dataset:
    """Objects with spectra.

    Attributes:
        table: All their columns.
        description: What they are, for reports.
        simulated: Whether they are not real.
        test: The mask of the test rows, if the split is fixed.
        z_max: Rows from this redshift on are no part of the set. They only show a model what lies
            beyond it.
        cuts: The numbers of rows that were already removed, by reason.
        own_test_file: Whether the test rows came from a file of their own.
    """

    table: pa.Table
    description: str
    simulated: bool = False
    test: np.ndarray | None = None
    z_max: float = np.inf
    cuts: dict[str, int] = field(default_factory=dict)
    own_test_file: bool = False


def keep_rows(table: pa.Table, rows: np.ndarray, cuts: dict[str, int], reason: str) -> pa.Table:
    """The masked rows of a table. The others are counted in `cuts`, under `reason`."""
    cuts[reason] = int((~rows).sum())
    return table.filter(rows)


def every_fifth(rows: int) -> np.ndarray:
    return np.arange(rows) % 5 == 0
