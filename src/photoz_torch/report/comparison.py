"""Several runs on one page."""

from collections.abc import Sequence
from pathlib import Path

from photoz_torch.description import Table
from photoz_torch.evaluation.runs import ComparedRun, SavedRun
from photoz_torch.papers.near_far import QUASAR_METRICS
from photoz_torch.report.page import Plot, Section, write_page
from photoz_torch.report.style import finish, literal, panels, styled
from photoz_torch.report.tables import cell, label


def _name(run: SavedRun) -> str:
    return run.name + (" (simulated)" if run.simulated else "")


def _metric_names(runs: Sequence[SavedRun]) -> list[str]:
    """With galaxies those of D'Abrusco's Table 4, and with quasars those of Ball's Table 1."""
    point: Sequence[str] = QUASAR_METRICS
    if all(run.is_of_nearby_galaxies for run in runs):
        point = ("sigma_3", "bias", "rms", "outliers", "nmad")
    return [*point, "cde_loss", "ks", "coverage_68"]


def _results_table(runs: Sequence[SavedRun]) -> Table:
    rows = [
        ["model", *(run.kind for run in runs)],
        ["splits", *(str(run.splits) for run in runs)],
    ]
    for name in ["rows", *_metric_names(runs)]:
        rows.append([label(name), *(cell(run.scores.mean, name, run.scores.std) for run in runs)])
    for part, title, names in (
        ("near", "near", ("bias", "sigma_3")),
        ("far", "far", ("bias", "sigma_3")),
        ("z_phot_corr", "corrected", ("sigma_3",)),
        ("control", "control", ("nmad", "cde_loss", "ks")),
    ):
        for name in names:
            cells = [cell(run.parts.get(part, {}), name) for run in runs]
            if any(cells):
                rows.append([f"{label(name)}, {title}", *cells])
    note = (
        "Errors are the standard deviation over splits where a run has several, and from the "
        "bootstrap otherwise. The control ignores the photometry."
    )
    return Table("Test results", ["", *map(_name, runs)], rows, note)


def comparison_tables(compared: Sequence[ComparedRun]) -> list[Table]:
    runs = [item.run for item in compared]
    pairs = {item.run.name: item.paired for item in compared if item.paired}
    if not pairs:
        return [_results_table(runs)]
    rows = [["shared objects", *(f"{pair.rows:,}" for pair in pairs.values())]]
    for name in _metric_names(runs):
        row = [label(name)]
        for pair in pairs.values():
            star = " *" if pair.is_significant(name) else ""
            row.append(cell(pair.difference, name, pair.error) + star)
        rows.append(row)
    header = ["", *(f"{name} - {pair.against}" for name, pair in pairs.items())]
    note = (
        "From resampling the shared test rows together. A star marks a difference of over two "
        "standard errors."
    )
    return [_results_table(runs), Table("Paired differences", header, rows, note)]


def _plot(runs: Sequence[SavedRun]) -> Plot:
    labels = [literal(_name(run)[-30:]) for run in runs]
    left = 0.4 + 0.085 * max(map(len, labels))
    figure, axes = panels(3, height=1.4 + 0.35 * len(runs), left=left, sharey=True)
    figure.subplots_adjust(wspace=0.15)
    for ax, name in zip(axes, (_metric_names(runs)[0], "nmad", "cde_loss"), strict=True):
        values = [run.scores.mean[name] for run in runs]
        errors = [run.scores.std[name] for run in runs]
        ax.errorbar(values, range(len(runs)), xerr=errors, fmt="o", capsize=3)
        ax.set(xlabel=label(name), ylim=(len(runs) - 0.5, -0.5))
        ax.locator_params(axis="x", nbins=3)
    axes[0].set_yticks(range(len(runs)), labels)
    return finish(figure, "comparison", "Side by side", "Lower is better in each panel.")


def write_comparison(folder: Path, compared: Sequence[ComparedRun]) -> None:
    runs = [item.run for item in compared]
    about = [f"{run.name}: {run.kind} on {run.description}." for run in runs]
    if not all(item.paired for item in compared[1:]):
        about.append(
            "Not all runs share test rows. Scores on different objects do not rank the methods."
        )
    simulated = all(run.simulated for run in runs)
    with styled(simulated):
        results = Section("Results", tables=comparison_tables(compared), plots=[_plot(runs)])
    title = f"A comparison of {len(runs)} runs"
    write_page(folder / "compare.html", title, [Section("Runs", about), results], simulated)
