"""All that a run found: what its report draws, and what `metrics.json` holds."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from photoz_torch.estimators import Estimator
from photoz_torch.evaluation.concerns import about_failure
from photoz_torch.evaluation.experiment import Repeats, Trained, Validation
from photoz_torch.evaluation.score import Score
from photoz_torch.evaluation.selection import DataSummary
from photoz_torch.outputs import Columns
from photoz_torch.papers.ablation import AblationResult
from photoz_torch.papers.genetic import Gain
from photoz_torch.papers.near_far import NearFar
from photoz_torch.photometry import Features

_NOT_SHOWN = (
    *("photometry", "checkpoint", "trainer", "network", "filters"),
    *("__device", "__random_state", "__outside_fraction"),
)


def shown_settings(model: Estimator) -> dict[str, Any]:
    """By their names in a config."""
    settings = {}
    for name, value in model.get_params().items():
        if value is not None and not name.endswith(_NOT_SHOWN) and not hasattr(value, "fit"):
            settings[name.replace("__", ".")] = value
    if not settings.get("optional_errors"):
        settings.pop("optional_errors", None)
    if not model.learns_without_spectra:
        settings.pop("simulated_rows", None)
    return settings


def used_settings(model: Estimator) -> dict[str, Any]:
    """With the values that the fit took for those that were left open."""
    return shown_settings(model) | dict(model.describe().settings)


def _data_json(data: DataSummary) -> dict[str, Any]:
    record = asdict(data) | {"rows_read": data.rows_read}
    redshifts = {"column": record.pop("redshift_column"), "range": record.pop("redshift_range")}
    return record | {"redshifts": redshifts}


def _model_json(model: Estimator) -> dict[str, Any]:
    description = model.describe()
    networks = {name: stage.learned for name, stage in description.stages.items()}
    own = {"kind": model.kind, "settings": used_settings(model), "networks": networks}
    return own | dict(description.record)


@dataclass(frozen=True)
class Objects:
    """Rows to draw: their inputs, their true redshifts, and which are LRGs, if that is known."""

    features: Features
    z: np.ndarray
    lrg: np.ndarray | None


@dataclass(frozen=True, kw_only=True)
class Run:
    """What any run found, even one without spectra.

    Attributes:
        model: The fitted model.
        data: What was read.
        concerns: What to worry about.
        catalogue: The rows that are to be predicted, or else the selected ones.
        details: Further plain values for `metrics.json`.
    """

    model: Estimator
    data: DataSummary
    concerns: list[str]
    catalogue: Features
    details: dict[str, Any]

    @property
    def failure(self) -> list[str]:
        """What is said before all else, if the model fails its test rows."""
        return []

    def to_json(self) -> dict[str, Any]:
        record = {"data": _data_json(self.data), "model": _model_json(self.model)}
        return record | self.details | {"concerns": [*self.failure, *self.concerns]}


@dataclass(frozen=True, kw_only=True)
class UnscoredRun(Run):
    """Without spectra. The `columns` are what the model says of the rows of `catalogue`."""

    columns: Columns


@dataclass(frozen=True, kw_only=True)
class ScoredRun(Run):
    """With the results on objects of known redshift.

    Attributes:
        split: The number of rows in each part.
        score: The results on the test rows.
        near_far: The same by distance, for nearby galaxies.
        selected: The selected rows.
        tested_lrg: Which of the score's rows are LRGs, if that is known.
        validation, repeats, search, gain, ablation: The results of these, if they were asked for.
        saved: The run's own model, if it learned from every row, and `model` stands in for it.
    """

    split: dict[str, int]
    score: Score
    near_far: NearFar | None
    selected: Objects
    tested_lrg: np.ndarray | None
    validation: Validation | None = None
    repeats: Repeats | None = None
    search: Mapping[str, Any] | None = None
    gain: Gain | None = None
    ablation: AblationResult | None = None
    saved: Trained | None = None

    @property
    def failure(self) -> list[str]:
        return about_failure(self.score)

    @property
    def mean_surface(self) -> np.ndarray | None:
        """The grid's var(dz) for each k and p: the mean over the splits, if there were several."""
        searches = self.repeats.searches if self.repeats else [self.search or {}]
        surfaces = [search["surface"] for search in searches if "surface" in search]
        return np.mean(surfaces, axis=0) if surfaces else None

    def to_json(self) -> dict[str, Any]:
        record: dict[str, Any] = {
            "model": _model_json(self.model),
            "split": self.split,
            "test": self.score.metrics | (self.near_far.to_json() if self.near_far else {}),
        }
        if self.validation:
            record["validation"] = self.validation.figures
            record["validation_errors"] = self.validation.errors
            record["validation_rows"] = self.validation.rows_checksum
        if self.search:
            record["search"] = {**self.search, **(asdict(self.gain) if self.gain else {})}
        if self.repeats:
            record["repeats"] = self._repeats_json(self.repeats)
        if self.ablation:
            record["ablation"] = self._ablation_json(self.ablation)
        if self.saved:
            # Nothing here was measured on the saved model, so none of it may pass for its test.
            own = []
            if self.validation and self.validation.folds:  # these were of all rows
                own += ["validation", "validation_errors", "validation_rows"]
            record = {name: record.pop(name) for name in own} | {"stand_in": record}
            record["model"] = _model_json(self.saved.model)
            record["split"] = self.saved.split.sizes()
        return super().to_json() | record

    def _repeats_json(self, repeats: Repeats) -> dict[str, Any]:
        record = {"splits": repeats.splits, "same_test_rows": repeats.same_test_rows}
        surface = {} if self.mean_surface is None else {"surface": self.mean_surface}
        return {**record, **asdict(repeats.spread), **surface}

    @staticmethod
    def _ablation_json(ablation: AblationResult) -> dict[str, Any]:
        subsets = {}
        for label, subset in ablation.subsets.items():
            subsets[label] = {"features": subset.features, **asdict(subset.spread)}
        relevance = asdict(ablation.relevance) if ablation.relevance else None
        return {"splits": ablation.splits, "subsets": subsets, "relevance": relevance}
