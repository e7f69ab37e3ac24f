"""Several runs side by side, with paired differences where they share test rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from photoz_torch.catalog import read_table
from photoz_torch.catalog.columns import numbers
from photoz_torch.evaluation.metrics import SCORE_COLUMNS, Figures, Rows, all_metrics, bootstrap
from photoz_torch.evaluation.runs import SavedRun, read_run

_COLUMNS = ("row", "z_phot", "z_spec", *(column.name for column in SCORE_COLUMNS))
_LEAST_SHARED = 30


@dataclass(frozen=True)
class PairedDifference:
    """One run's metrics less those of the run `against`, on the `rows` that both scored."""

    against: str
    rows: int
    difference: Figures
    error: Figures

    def is_significant(self, metric: str) -> bool:
        return abs(self.difference[metric]) > 2 * self.error[metric]


@dataclass(frozen=True)
class ComparedRun:
    run: SavedRun
    paired: PairedDifference | None


def paired_difference(first: Rows, second: Rows, against: str = "") -> PairedDifference | None:
    """`second` less `first`, with errors from resampling their shared rows together."""
    in_first, in_second = (np.flatnonzero(np.isfinite(rows["z_phot"])) for rows in (first, second))
    shared, first_places, second_places = np.intersect1d(
        first["row"][in_first], second["row"][in_second], return_indices=True
    )
    if len(shared) < _LEAST_SHARED:
        return None
    in_first, in_second = in_first[first_places], in_second[second_places]

    def difference(which: np.ndarray) -> Figures:
        before, after = all_metrics(first, in_first[which]), all_metrics(second, in_second[which])
        return {name: after[name] - before[name] for name in before}

    errors = bootstrap(difference, len(shared))
    return PairedDifference(against, len(shared), difference(np.arange(len(shared))), errors)


def compare(folders: Sequence[Path]) -> list[ComparedRun]:
    """Each run is paired with the first earlier one that shares its test rows."""
    names = [folder.resolve().name for folder in folders]
    if len(set(names)) < len(names):
        names = list(map(str, folders))
    compared: list[ComparedRun] = []
    earlier: list[tuple[SavedRun, Rows]] = []
    for folder, name in zip(folders, names, strict=True):
        run = read_run(folder, name)
        table = read_table(folder / "predictions.parquet", _COLUMNS)
        rows = {column: numbers(table, column) for column in _COLUMNS}
        paired = None
        for other, other_rows in earlier:
            if paired is None and other.checksum == run.checksum:
                paired = paired_difference(other_rows, rows, other.name)
        compared.append(ComparedRun(run, paired))
        earlier.append((run, rows))
    return compared
