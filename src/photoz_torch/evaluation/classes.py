"""How well a model tells classes apart."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from photoz_torch.evaluation.metrics import Figures, Rows, all_metrics
from photoz_torch.fitted.classes import TRUE_CLASS, Classes


@dataclass(frozen=True)
class ClassScore:
    """The results by class.

    Attributes:
        labels: The model's classes.
        truth: (rows,), the number of each scored row's class.
        probabilities: (rows, classes).
        redshifts: The metrics of each true class's rows, for those with redshifts.
        unknown: The number of rows of each class that the model lacks.
    """

    labels: list[str]
    truth: np.ndarray
    probabilities: np.ndarray
    redshifts: dict[str, Figures]
    unknown: dict[str, int]

    @classmethod
    def of(cls, classes: Classes, rows: Rows) -> Self | None:
        if TRUE_CLASS.name not in rows:
            return None
        labels, known = rows[TRUE_CLASS.name], np.isfinite(rows["class_right"])
        numbers = classes.numbers(labels)
        redshifts = {label: all_metrics(rows, labels == label) for label in classes.with_redshifts}
        names, counts = np.unique(labels[numbers < 0], return_counts=True)
        unknown = dict(zip(names, counts.tolist(), strict=True))
        probabilities = classes.probabilities(rows)[known]
        return cls(classes.labels, numbers[known], probabilities, redshifts, unknown)

    @property
    def confusion(self) -> np.ndarray:
        """A row for each answer, and a column for each truth."""
        count = len(self.labels)
        cells = count * self.probabilities.argmax(1) + self.truth
        return np.bincount(cells, minlength=count**2).reshape(count, count)

    def _right_share(self, axis: int) -> np.ndarray:
        totals = self.confusion.sum(axis)
        return self.confusion.diagonal() / np.where(totals, totals, np.nan)

    @property
    def purity(self) -> np.ndarray:
        """Of the rows that are called each class, the share that are."""
        return self._right_share(1)

    @property
    def completeness(self) -> np.ndarray:
        """Of each class's rows, the share that are called so."""
        return self._right_share(0)

    def curve(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """A class's completeness and purity, as the cut on its probability is lowered."""
        order = np.argsort(-self.probabilities[:, number], kind="stable")
        found = np.cumsum(self.truth[order] == number)
        return found / found.max(initial=1), found / np.arange(1, len(found) + 1)

    def to_json(self) -> dict[str, Any]:
        return {
            "labels": self.labels,
            "confusion": self.confusion.tolist(),
            "purity": self.purity.tolist(),
            "completeness": self.completeness.tolist(),
            "redshifts": self.redshifts,
            "unknown": self.unknown,
        }
