"""The summary of a sweep."""

from pathlib import Path

import numpy as np

from photoz_torch.evaluation.runs import SavedRun
from photoz_torch.evaluation.sweep import Sweep
from photoz_torch.report.page import Plot, Section, Table, write_page
from photoz_torch.report.style import finish, literal, panels, styled
from photoz_torch.report.tables import cell, label


def _metric_names(sweep: Sweep) -> list[str]:
    """The objective, and those by which the galaxy paper chose its networks."""
    wanted = dict.fromkeys([sweep.objective, "sigma_3", "interquartile", "log_evidence"])
    return [name for name in wanted if any(name in run.validation for run in sweep.runs)]


def _plot(sweep: Sweep) -> Plot:
    """The first swept option runs along x; the others make a line each."""
    names, (along_x, *others) = _metric_names(sweep), sweep.swept
    figure, axes = panels(2, -(-len(names) // 2), height=2.9, left=1.0)
    values = list(dict.fromkeys(run.overrides.get(along_x, "") for run in sweep.runs))
    lines: dict[str, list[SavedRun]] = {}
    for run in sweep.runs:
        title = ", ".join(f"{key}={run.overrides.get(key)}" for key in others)
        lines.setdefault(title, []).append(run)
    step = -(-len(values) // 10)
    for ax, name in zip(axes, names, strict=False):
        for title, line in lines.items():
            places = [values.index(run.overrides.get(along_x, "")) for run in line]
            scores = np.array([run.validation.get(name) for run in line], float)
            ax.plot(places, scores, marker="o", ms=4, label=literal(title))
        ax.set_xticks(range(0, len(values), step), [literal(x[-14:]) for x in values[::step]])
        ax.set(xlabel=literal(along_x), title=label(name))
    for ax in axes[len(names) :]:
        ax.remove()
    if len(lines) > 1:
        axes[0].legend()
    caption = "Small differences are within the noise of one fit."
    return finish(figure, "sweep", "Scores on validation rows", caption)


def sweep_table(sweep: Sweep) -> Table:
    names, winner = _metric_names(sweep), sweep.winner
    chosen = ", ".join(f"{key}={value}" for key, value in sweep.chosen.items())
    verdict = f"Winner by {label(sweep.objective)} on validation rows: run {winner.name}, {chosen}."
    if tested := cell(winner.parts["all"], sweep.objective, winner.parts["errors"]):
        verdict += (
            f" Refitted on training and validation rows, it scores {tested} on the test rows."
        )
    if not sweep.shares_validation_rows:
        verdict += " The runs have different validation rows, so the ranking is not like for like."
    rows = []
    for run in sweep.runs:
        options = [run.overrides.get(key, "") for key in sweep.swept]
        rows.append([run.name, *options, *(cell(run.validation, name) for name in names)])
    title = f"Sweep{' on simulated data' if sweep.simulated else ''}: validation rows"
    return Table(title, ["run", *sweep.swept, *map(label, names)], rows, verdict)


def write_sweep(folder: Path, sweep: Sweep) -> None:
    with styled(sweep.simulated):
        section = Section("Runs", tables=[sweep_table(sweep)], plots=[_plot(sweep)])
    title = f"A sweep over {', '.join(sweep.swept)}"
    write_page(folder / "sweep.html", title, [section], sweep.simulated)
