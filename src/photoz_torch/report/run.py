"""The report on one model."""

from pathlib import Path

import numpy as np

from photoz_torch.evaluation.metrics import ACCURACY, Rows
from photoz_torch.evaluation.score import has_both_redshifts
from photoz_torch.papers.near_far import MAIN_SAMPLE_LIMIT
from photoz_torch.report import (
    classes,
    counts,
    data_plots,
    nz,
    pdf_plots,
    point_plots,
    prose,
    simulation,
    tables,
    training_plots,
)
from photoz_torch.report.page import Plot, Section, write_page
from photoz_torch.report.results import RunResults
from photoz_torch.report.style import styled


def _if_mixed(results: RunResults, lrg: np.ndarray | None) -> np.ndarray | None:
    """LRGs are drawn apart among nearby galaxies, if there are both they and others."""
    if results.near_far and lrg is not None and 0.02 < lrg.mean() < 0.98:
        return lrg
    return None


def _residual_plots(results: RunResults, rows: Rows, known: np.ndarray) -> list[Plot]:
    plots = [point_plots.residual_trend(rows)]
    if known.sum() < point_plots.FEW_ROWS:
        return plots
    plots.append(point_plots.residual_slices(rows))
    features, near_far = results.score.features, results.near_far
    if features.recipe.bands:
        mag, band = features.reference_mag[known], features.recipe.reference
        divide = float(np.nanmedian(mag))
        if near_far and band == "r" and 0.02 < np.mean(mag < MAIN_SAMPLE_LIMIT) < 0.999:
            divide = MAIN_SAMPLE_LIMIT
        lrg = _if_mixed(results, results.tested_lrg)
        lrg = None if lrg is None else lrg[known]
        boundary = near_far.limits.boundary if near_far else None
        plots.append(point_plots.residual_groups(rows, mag, band, divide, lrg, boundary))
    return [*plots, point_plots.failures(rows)]


def _training_plots(results: RunResults) -> list[Plot]:
    stages, plots = results.model.stages(), []
    relevances = {name: stage.relevance for name, stage in stages.items() if stage.relevance}
    if relevances:
        plots.append(training_plots.relevance(relevances))
    if stages:
        plots.append(training_plots.progress(stages))
    if results.search and results.mean_surface is not None:
        plots.append(training_plots.surface(results.mean_surface, results.search, results.repeats))
    if results.search and results.search["kind"] == "genetic":
        plots.append(training_plots.generations(results.search["history"]))
    return plots


def _sections(results: RunResults) -> list[Section]:
    score, selected = results.score, results.selected
    known = has_both_redshifts(score.rows)
    rows = {name: values[known] for name, values in score.rows.items()}
    recipe = score.features.recipe

    # The picture that leads is of what the model is judged by.
    redshift_plots = [point_plots.against_truth(rows)]
    if classifier := results.model.diagnostics().classifier:
        place = 0 if results.model.objective == ACCURACY.name else 1
        redshift_plots.insert(place, point_plots.routing(rows, score.confusions[classifier.name]))
    lead, *redshift_plots = redshift_plots + _residual_plots(results, rows, known)

    return [
        Section(
            "Summary",
            simulation.about(results.model) + prose.about_choices(results),
            [tables.headline(results)],
            [lead],
        ),
        Section("What to worry about", results.concerns),
        Section(
            "The data",
            prose.about_data(results.data) + prose.about_rows(results),
            [counts.measurements(results.data.measurements)] if recipe.bands else [],
            [data_plots.redshifts(selected.features, selected.z, _if_mixed(results, selected.lrg))],
        ),
        Section(
            "All results",
            tables=[
                tables.all_metrics(results),
                *tables.analyses(results),
                tables.other_estimates(results),
                counts.flags(score.flags, score.row_count),
            ],
        ),
        *classes.sections(score.classes),
        Section("Redshifts", plots=redshift_plots),
        Section(
            "p(z)",
            tables=[nz.true_bias(score.bins)] if score.bins else [],
            plots=[
                pdf_plots.calibration(rows, score),
                pdf_plots.stacked(score.nz),
                pdf_plots.examples(rows, score.pdf[known]),
                pdf_plots.quality_cuts(rows),
            ],
        ),
        *simulation.sections(results.model, results.target or selected.features),
        Section("The model", prose.about_model(results.model), plots=_training_plots(results)),
    ]


def write_report(folder: Path, results: RunResults) -> list[Plot]:
    """Write `report.html` and the figure files, and return the figures."""
    with styled(results.data.simulated):
        sections = _sections(results)
    title = f"{type(results.model).__name__} on {results.data.description}"
    write_page(folder / "report.html", title, sections, results.data.simulated)
    return [plot for section in sections for plot in section.plots]
