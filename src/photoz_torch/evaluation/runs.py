"""Finished runs, read back from their folders, and compared where they share test rows."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from photoz_torch.catalog import read_table
from photoz_torch.catalog.columns import numbers
from photoz_torch.errors import PhotozError
from photoz_torch.evaluation.metrics import (
    SCORE_COLUMNS,
    Figures,
    Rows,
    Spread,
    all_metrics,
    bootstrap,
)

_COLUMNS = ("row", "z_phot", "z_spec", *(column.name for column in SCORE_COLUMNS))
_LEAST_SHARED = 30


@dataclass(frozen=True)
class SavedRun:
    """What comparisons and sweeps need of a `metrics.json`.

    Attributes:
        name: For tables.
        folder: Where it lies.
        kind: The model's.
        description, simulated, checksum: Of the data.
        parts: The test metrics under `all`, and those under `errors`, `control`, `near` and so on.
        splits: The number of random splits, or 1.
        scores: The test metrics and their uncertainty: over the splits, or else by bootstrap.
        validation, validation_errors: The validation metrics, if there are any, and their errors.
        validation_rows: A checksum of the rows that they are of.
        objective: The metric that the run's model is judged by.
        overrides: The options on its command line.
        document: The whole file.
    """

    name: str
    folder: Path
    kind: str
    description: str
    simulated: bool
    checksum: str
    parts: dict[str, Figures]
    splits: int
    scores: Spread
    validation: Figures
    validation_errors: Figures
    validation_rows: str | None
    objective: str | None
    overrides: dict[str, str]
    document: dict[str, Any]

    @property
    def is_of_nearby_galaxies(self) -> bool:
        return "near" in self.parts


def read_run(folder: Path, name: str) -> SavedRun:
    try:
        document = json.loads((folder / "metrics.json").read_text(encoding="utf-8"))
        if document.get("validated") is False:
            raise PhotozError(f"{folder} had no spectra, and so has no scores; run photoz evaluate")
        if "stand_in" in document:  # the run's own model had no test rows
            document, name = document | document["stand_in"], f"{name} (stand-in)"
        test, data, repeats = document["test"], document["data"], document.get("repeats")
        scores = Spread(test["all"], test["errors"])
        if repeats:
            scores = Spread(repeats["mean"], repeats["std"])
        return SavedRun(
            name=name,
            folder=folder,
            kind=document["model"]["kind"],
            description=data["description"],
            simulated=data["simulated"],
            checksum=data["checksum"],
            parts={key: part for key, part in test.items() if isinstance(part, dict)},
            splits=repeats["splits"] if repeats else 1,
            scores=scores,
            validation=document.get("validation", {}),
            validation_errors=document.get("validation_errors", {}),
            validation_rows=document.get("validation_rows"),
            objective=document.get("objective"),
            overrides=document.get("overrides", {}),
            document=document,
        )
    except PhotozError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise PhotozError(
            f"{folder} is not a finished run: it has no readable metrics.json"
        ) from error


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
