"""Several runs side by side, with paired differences where they share test rows."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from photoz_torch.catalog import read_table
from photoz_torch.catalog.columns import numbers
from photoz_torch.errors import PhotozError
from photoz_torch.evaluation.metrics import Metrics, Rows, all_metrics, bootstrap

_COLUMNS = ("row", "z_phot", "z_spec", "pit", "log_p", "cde", "crps")
_LEAST_SHARED = 30


def read_results(folder: Path) -> dict[str, Any]:
    try:
        results = json.loads((folder / "metrics.json").read_text())
        return dict(results, test=results["test"], data=results["data"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise PhotozError(f"{folder} is not a finished run: it has no readable metrics.json") from error


def paired_difference(first: Rows, second: Rows) -> dict[str, Any] | None:
    """`second` minus `first` on the rows that both scored, with errors from resampling those rows together."""
    usable = [np.flatnonzero(np.isfinite(rows["z_phot"])) for rows in (first, second)]
    _, *places = np.intersect1d(first["row"][usable[0]], second["row"][usable[1]], return_indices=True)
    if (shared := len(places[0])) < _LEAST_SHARED:
        return None

    def difference(which: np.ndarray) -> Metrics:
        before, after = (all_metrics(r, u[p[which]]) for r, u, p in zip((first, second), usable, places, strict=True))
        return {name: after[name] - before[name] for name in before}

    return {"rows": shared, "difference": difference(np.arange(shared)), "error": bootstrap(difference, shared)}


def compare(folders: Sequence[Path]) -> list[dict[str, Any]]:
    """Each run's results, and under `paired` its difference from the first earlier run that shares its test rows."""
    runs: list[dict[str, Any]] = []
    tables: list[Rows] = []
    distinct = len({folder.resolve().name for folder in folders}) == len(folders)
    for folder in folders:
        run: dict[str, Any] = read_results(folder) | {"name": folder.resolve().name if distinct else str(folder)}
        table = read_table(folder / "predictions.parquet", _COLUMNS)
        rows = {name: numbers(table, name) for name in _COLUMNS}
        for other, other_rows in zip(runs, tables, strict=True):
            if other["data"]["checksum"] == run["data"]["checksum"] and (paired := paired_difference(other_rows, rows)):
                run["paired"] = paired | {"against": other["name"]}
                break
        runs.append(run)
        tables.append(rows)
    return runs
