"""The summary of a multirun."""

from collections.abc import Sequence
from pathlib import Path

from photoz_torch.report.page import Plot, Section, Table, write_page
from photoz_torch.report.style import finish, literal, panels, styled
from photoz_torch.report.tables import Results, cell, label

HIGHER_IS_BETTER = ("accuracy", "log_evidence", "log_likelihood", "within_0.1", "within_0.2", "within_0.3")
LOWER_IS_BETTER = ("sigma_3", "interquartile", "rms", "nmad", "outliers", "var_dz", "var_abs_dz", "cde_loss", "crps")


def _plot(runs: Sequence[Results], swept: Sequence[str], names: Sequence[str]) -> Plot:
    """The first swept option runs along x; the others make a line each."""
    figure, axes = panels(2, -(-len(names) // 2), height=2.9, left=1.0)
    values = list(dict.fromkeys(run["overrides"].get(swept[0], "") for run in runs))
    lines: dict[str, list[Results]] = {}
    for run in runs:
        lines.setdefault(", ".join(f"{key}={run['overrides'].get(key)}" for key in swept[1:]), []).append(run)
    for ax, name in zip(axes, names, strict=False):
        for title, line in lines.items():
            places = [values.index(run["overrides"].get(swept[0], "")) for run in line]
            ax.plot(places, [run["validation"].get(name) for run in line], marker="o", ms=4, label=literal(title))
        step = -(-len(values) // 10)
        ax.set_xticks(range(0, len(values), step), [literal(value[-14:]) for value in values[::step]])
        ax.set(xlabel=literal(swept[0]), title=label(name))
    for ax in axes[len(names) :]:
        ax.remove()
    if len(lines) > 1:
        axes[0].legend()
    return finish(figure, "sweep", "Scores on validation rows", "Small differences are within the noise of one fit.")


def summarize_sweep(folder: Path, runs: dict[str, Results]) -> tuple[Table, Results]:
    """Write `sweep.html` and its figure. Returns the table, and the record for `sweep.json`."""
    results = list(runs.values())
    keys = dict.fromkeys(key for run in results for key in run["overrides"])
    swept = (
        [key for key in keys if len({run["overrides"].get(key) for run in results}) > 1] or list(keys)[-1:] or ["run"]
    )
    objectives = {run["objective"] for run in results}
    objective = objectives.pop() if len(objectives) == 1 else "var_dz"
    sign = -1 if objective in HIGHER_IS_BETTER else 1
    winner = min(runs, key=lambda name: sign * runs[name]["validation"].get(objective, sign * float("inf")))
    wanted = dict.fromkeys([objective, "sigma_3", "interquartile", "log_evidence"])
    names = [name for name in wanted if any(name in run["validation"] for run in results)]
    chosen = {key: runs[winner]["overrides"].get(key, "") for key in swept}

    verdict = (
        f"Winner by {label(objective)} on validation rows: run {winner}, {', '.join(map('='.join, chosen.items()))}."
    )
    if score := cell(runs[winner]["test"]["all"], objective, runs[winner]["test"]["errors"]):
        verdict += f" Refitted on training and validation rows, it scores {score} on the test rows."
    if len({run["validation_rows"] for run in results}) > 1:
        verdict += " The runs do not all have the same validation rows, so the ranking is not like for like."
    rows = [
        [name, *(run["overrides"].get(key, "") for key in swept), *(cell(run["validation"], n) for n in names)]
        for name, run in runs.items()
    ]
    simulated = any(run["data"]["simulated"] for run in results)
    title = f"Sweep{' on simulated data' if simulated else ''}: validation rows"
    table = Table(title, ["run", *swept, *map(label, names)], rows, verdict)
    with styled(simulated):
        section = Section("Runs", tables=[table], plots=[_plot(results, swept, names)])
    write_page(folder / "sweep.html", f"A sweep over {', '.join(swept)}", [section], simulated)
    record = {name: {"overrides": run["overrides"], "validation": run["validation"]} for name, run in runs.items()}
    return table, {"objective": objective, "winner": winner, "chosen": chosen, "simulated": simulated, "runs": record}
