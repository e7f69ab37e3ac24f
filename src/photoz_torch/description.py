"""What a fitted model says of itself. The report, `photoz info` and the JSON files all draw it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np

MAIN_STAGE = "network"


@dataclass(frozen=True)
class Table:
    """Text in rows and columns. In the terminal, the first `text_columns` are set flush left."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    text_columns: int = 1


@dataclass(frozen=True)
class Topic:
    """A section of the report.

    Attributes:
        title, points, tables: Its heading, sentences and tables.
        simulated_colors: The `colors_and_mag` of simulated objects, to draw beside real ones.
    """

    title: str
    points: Sequence[str] = ()
    tables: Sequence[Table] = ()
    simulated_colors: np.ndarray | None = None


@dataclass(frozen=True)
class Stage:
    """How one network was trained.

    Attributes:
        step_name: What one step of training is called.
        history: Each quantity's value after each step. There is always a `loss`.
        learned: Plain values for `metrics.json`, such as its `log_evidence` and `relevance`.
    """

    step_name: str
    history: Mapping[str, np.ndarray]
    learned: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Description:
    """What one part of a model says. Those of all parts are added up.

    Attributes:
        summary: Sentences on what it learned, and what its fit chose.
        concerns: What to keep in mind about its results.
        caveats: What goes with every redshift that it gives.
        topics: Its own sections of the report. `photoz info` prints them too.
        stages: The training of each of its networks, by name.
        record: Plain values for `model` in `metrics.json`, and for `photoz info --json`.
        facts: Further ones for `photoz info --json` alone.
        settings: The values that the fit took for settings that were left open.
    """

    summary: Sequence[str] = ()
    concerns: Sequence[str] = ()
    caveats: Sequence[str] = ()
    topics: Sequence[Topic] = ()
    stages: Mapping[str, Stage] = field(default_factory=dict)
    record: Mapping[str, Any] = field(default_factory=dict)
    facts: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)

    def __add__(self, other: Self) -> Self:
        joined: list[Any] = []
        for each in fields(self):
            ours, theirs = getattr(self, each.name), getattr(other, each.name)
            joined.append({**ours, **theirs} if isinstance(ours, Mapping) else [*ours, *theirs])
        return type(self)(*joined)

    def stages_within(self, part: str) -> dict[str, Stage]:
        """The stages under the names that they have if this describes a `part` of a model."""
        return {stage_name(part, name): stage for name, stage in self.stages.items()}


def stage_name(part: str, stage: str) -> str:
    """For logs and figures.

    >>> stage_name("z_qso", MAIN_STAGE), stage_name("z_qso", "pretraining")
    ('z_qso', 'z_qso pretraining')
    """
    return " ".join(name for name in (part, stage) if name != MAIN_STAGE)
