"""Finished runs, read back from their folders."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from photoz_torch.errors import PhotozError
from photoz_torch.evaluation.metrics import Figures, Spread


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
