"""Several runs on one page."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from photoz_torch.report.page import Plot, Section, Table, write_page
from photoz_torch.report.style import finish, literal, panels, styled
from photoz_torch.report.tables import QUASAR, Results, cell, label


def _name(run: Results) -> str:
    return str(run["name"]) + (" (simulated)" if run["data"]["simulated"] else "")


def _scores(run: Results) -> tuple[Results, Results]:
    repeats = run.get("repeats")
    return (repeats["mean"], repeats["std"]) if repeats else (run["test"]["all"], run["test"]["errors"])


def _names(runs: Sequence[Results]) -> list[str]:
    nearby = all("near_far_limits" in run["test"] for run in runs)
    return [*(("bias", "sigma_3", "rms", "outliers") if nearby else QUASAR), "nmad", "cde_loss", "ks", "coverage_68"]


def comparison_tables(runs: Sequence[Results]) -> list[Table]:
    """A column for each run: with galaxies D'Abrusco's Table 4, and with quasars Ball's Table 1."""
    names = _names(runs)
    rows = [
        ["model", *(run["model"]["kind"] for run in runs)],
        ["splits", *(str(run.get("repeats", {}).get("splits", 1)) for run in runs)],
    ]
    rows += [[label(n), *(cell(_scores(run)[0], n, _scores(run)[1]) for run in runs)] for n in ["rows", *names]]
    for side, name in ((side, name) for side in ("near", "far") for name in ("bias", "sigma_3") if "sigma_3" in names):
        rows.append([f"{label(name)}, {side}", *(cell(run["test"].get(side, {}), name) for run in runs)])
    if any("z_phot_corr" in run["test"] for run in runs):
        rows.append(["sigma_3, corrected", *(cell(run["test"].get("z_phot_corr", {}), "sigma_3") for run in runs)])
    for name in ("nmad", "cde_loss", "ks"):
        rows.append([f"{label(name)}, control", *(cell(run["test"]["control"], name) for run in runs)])
    note = (
        "Errors are the standard deviation over splits where a run has several, and from the bootstrap otherwise. "
        "The control ignores the photometry."
    )
    tables = [Table("Test results", ["", *map(_name, runs)], rows, note)]

    if paired := [(run["name"], run["paired"]) for run in runs if "paired" in run]:
        rows = [["shared objects", *(f"{pair['rows']:,}" for _, pair in paired)]]
        for n in names:
            marks = [" *" if abs(pair["difference"][n]) > 2 * pair["error"][n] else "" for _, pair in paired]
            rows.append(
                [label(n), *(cell(p["difference"], n, p["error"]) + m for (_, p), m in zip(paired, marks, strict=True))]
            )
        note = "From resampling the shared test rows together. A star marks a difference of over two standard errors."
        tables.append(
            Table("Paired differences", ["", *(f"{name} - {p['against']}" for name, p in paired)], rows, note)
        )
    return tables


def _plot(runs: Sequence[Results]) -> Plot:
    labels = [literal(_name(run)[-30:]) for run in runs]
    figure, axes = panels(3, height=1.4 + 0.35 * len(runs), left=0.4 + 0.085 * max(map(len, labels)), sharey=True)
    figure.subplots_adjust(wspace=0.15)
    for ax, name in zip(axes, ("sigma_3" if "sigma_3" in _names(runs) else "var_dz", "nmad", "cde_loss"), strict=True):
        values, errors = np.array([[part[name] for part in _scores(run)] for run in runs], float).T
        ax.errorbar(values, range(len(runs)), xerr=errors, fmt="o", capsize=3)
        ax.set(xlabel=label(name), ylim=(len(runs) - 0.5, -0.5))
        ax.locator_params(axis="x", nbins=3)
    axes[0].set_yticks(range(len(runs)), labels)
    return finish(figure, "comparison", "Side by side", "Lower is better in each panel.")


def write_comparison(folder: Path, runs: Sequence[Results]) -> None:
    about = [f"{run['name']}: {run['model']['kind']} on {run['data']['description']}." for run in runs]
    if len(runs) > 1 and sum("paired" in run for run in runs) < len(runs) - 1:
        about.append("Not all runs share test rows. Scores on different objects do not rank the methods.")
    simulated = all(run["data"]["simulated"] for run in runs)
    with styled(simulated):
        sections = [Section("Runs", about), Section("Results", tables=comparison_tables(runs), plots=[_plot(runs)])]
    write_page(folder / "compare.html", f"A comparison of {len(runs)} runs", sections, simulated)
