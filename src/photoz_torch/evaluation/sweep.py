"""Choosing among the runs of a sweep, on validation rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from photoz_torch.errors import PhotozError, check_choice
from photoz_torch.estimators import Estimator
from photoz_torch.evaluation.metrics import ACCURACY, LOG_EVIDENCE, METRICS, Figures
from photoz_torch.evaluation.runs import SavedRun


def choose_objective(model: Estimator, given: str | None) -> str:
    """The metric that is to judge a model: the one `given`, or else its own. It must have it."""
    name = given or model.objective
    check_choice("objective", name, [metric.name for metric in METRICS.values() if metric.better])
    diagnostics = model.diagnostics()
    has = {ACCURACY.name: diagnostics.classifier, LOG_EVIDENCE.name: diagnostics.has_evidence}
    if not has.get(name, True):
        raise PhotozError(
            f"the model {model.kind} has no {name} to be judged by; "
            f"its own objective is {model.objective}"
        )
    return name


def cost_of(figures: Figures, objective: str) -> float:
    """The objective, with the sign that makes lower better."""
    value = figures.get(objective)
    if value is None or math.isnan(value):
        return math.inf
    return -value if METRICS[objective].better == "higher" else value


@dataclass(frozen=True)
class Sweep:
    """The runs of a sweep.

    Attributes:
        runs: In order.
        swept: The options that differ between them.
        objective: The runs' own if they agree, and else one that every model has.
        winner: The best by that.
    """

    runs: Sequence[SavedRun]
    swept: list[str]
    objective: str
    winner: SavedRun

    @classmethod
    def of(cls, runs: Sequence[SavedRun]) -> Self:
        keys = list(dict.fromkeys(key for run in runs for key in run.overrides))
        swept = [key for key in keys if len({run.overrides.get(key) for run in runs}) > 1]
        objective = runs[0].objective
        if objective is None or any(run.objective != objective for run in runs):
            objective = Estimator.objective

        def cost(run: SavedRun) -> float:
            return cost_of(run.validation, objective)

        return cls(runs, swept or keys[-1:] or ["run"], objective, min(runs, key=cost))

    @property
    def chosen(self) -> dict[str, str]:
        return {key: self.winner.overrides.get(key, "") for key in self.swept}

    def values(self, key: str) -> list[str]:
        """Those that an option took, each once."""
        return list(dict.fromkeys(run.overrides.get(key, "") for run in self.runs))

    @property
    def is_grid(self) -> bool:
        """Whether every combination of values was run, as it is not by a sampler."""
        return math.prod(len(self.values(key)) for key in self.swept) == len(self.runs)

    @property
    def simulated(self) -> bool:
        return any(run.simulated for run in self.runs)

    @property
    def shares_validation_rows(self) -> bool:
        return len({run.validation_rows for run in self.runs}) == 1

    def to_json(self) -> dict[str, Any]:
        runs = {}
        for run in self.runs:
            runs[run.name] = {
                "overrides": run.overrides,
                "validation": run.validation,
                "validation_errors": run.validation_errors,
            }
        return {
            "objective": self.objective,
            "winner": self.winner.name,
            "chosen": self.chosen,
            "simulated": self.simulated,
            "runs": runs,
        }
