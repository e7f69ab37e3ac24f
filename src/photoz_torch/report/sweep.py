"""The summary of a sweep."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from photoz_torch.description import Table
from photoz_torch.evaluation.sweep import Sweep
from photoz_torch.report.page import Plot, Section, write_page
from photoz_torch.report.style import finish, literal, panels, styled
from photoz_torch.report.tables import cell, label


def _metric_names(sweep: Sweep) -> list[str]:
    """The objective, and those by which the galaxy paper chose its networks."""
    wanted = dict.fromkeys([sweep.objective, "sigma_3", "interquartile", "log_evidence"])
    return [name for name in wanted if any(name in run.validation for run in sweep.runs)]


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _shortened(text: str) -> str:
    """A sampler's values come with seventeen digits."""
    return f"{_number(text):.4g}" if len(text) > 8 and "." in text and _number(text) > 0 else text


def _places(ax: Axes, sweep: Sweep, key: str) -> dict[str, float]:
    """Label the x axis with an option, and return where each of its values lies."""
    values = sweep.values(key)
    numbers = np.array([_number(value) for value in values])
    ax.set_xlabel(literal(key))
    if np.isfinite(numbers).all():
        if 0 < 30 * numbers.min() < numbers.max():
            ax.set_xscale("log")
        elif (numbers % 1 == 0).all():
            ax.xaxis.set_major_locator(MaxNLocator(8, integer=True))
        return dict(zip(values, numbers, strict=True))
    step = -(-len(values) // 10)
    ax.set_xticks(range(0, len(values), step), [literal(x[-14:]) for x in values[::step]])
    ax.margins(x=0.2)
    return {value: place for place, value in enumerate(values)}


def _panel(ax: Axes, sweep: Sweep, key: str, metric: str) -> None:
    """One option against one metric. In a grid, the other options make a line each."""
    places = _places(ax, sweep, key)
    others = [other for other in sweep.swept if other != key and sweep.is_grid]
    lines: dict[str, list[tuple]] = {}
    for run in sweep.runs:
        title = ", ".join(f"{other}={run.overrides.get(other)}" for other in others)
        score, error = run.validation.get(metric), run.validation_errors.get(metric)
        lines.setdefault(title, []).append((places[run.overrides.get(key, "")], score, error))
    style: dict[str, Any] = {} if sweep.is_grid else {"ls": "none"}
    for title, line in lines.items():
        x, scores, errors = np.array(sorted(line, key=lambda point: point[0]), float).T
        ax.errorbar(x, scores, errors, marker="o", ms=4, capsize=2, label=literal(title), **style)
    ax.set_title(label(metric))


def _plot(sweep: Sweep) -> Plot:
    """A grid shows each metric against its first option; a sampler, the objective against each."""
    pairs = [(key, sweep.objective) for key in sweep.swept]
    if sweep.is_grid:
        pairs = [(sweep.swept[0], name) for name in _metric_names(sweep)]
    figure, axes = panels(2, -(-len(pairs) // 2), height=2.9, left=1.0)
    for ax, (key, metric) in zip(axes, pairs, strict=False):
        _panel(ax, sweep, key, metric)
    for ax in axes[len(pairs) :]:
        ax.remove()
    if sweep.is_grid and len(sweep.swept) > 1:
        axes[0].legend()
    caption = (
        "Bars are standard errors from resampling the validation rows. They leave out the scatter "
        "between seeds, and runs on the same rows share much of them."
    )
    return finish(figure, "sweep", "Scores on validation rows", caption)


def sweep_table(sweep: Sweep) -> Table:
    names, winner = _metric_names(sweep), sweep.winner
    chosen = ", ".join(f"{key}={value}" for key, value in sweep.chosen.items())
    verdict = f"Winner by {label(sweep.objective)} on validation rows: run {winner.name}, {chosen}."
    tested = cell(winner.parts["all"], sweep.objective, winner.parts["errors"])
    if tested and "stand_in" not in winner.document:  # whose test rows may have helped to choose
        verdict += (
            f" Refitted on training and validation rows, it scores {tested} on the test rows."
        )
    if not sweep.shares_validation_rows:
        verdict += " The runs have different validation rows, so the ranking is not like for like."
    rows = []
    for run in sweep.runs:
        options = [_shortened(run.overrides.get(key, "")) for key in sweep.swept]
        scores = [cell(run.validation, name, run.validation_errors) for name in names]
        rows.append([run.name, *options, *scores])
    title = f"Sweep{' on simulated data' if sweep.simulated else ''}: validation rows"
    return Table(title, ["run", *sweep.swept, *map(label, names)], rows, verdict)


def write_sweep(folder: Path, sweep: Sweep) -> None:
    with styled(sweep.simulated):
        section = Section("Runs", tables=[sweep_table(sweep)], plots=[_plot(sweep)])
    title = f"A sweep over {', '.join(sweep.swept)}"
    write_page(folder / "sweep.html", title, [section], sweep.simulated)
