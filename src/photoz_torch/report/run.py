"""The report on one model."""

from pathlib import Path

import numpy as np

from photoz_torch.description import Topic
from photoz_torch.evaluation.metrics import ACCURACY, Rows
from photoz_torch.evaluation.score import has_both_redshifts
from photoz_torch.outputs import count_flags, without
from photoz_torch.papers.near_far import MAIN_SAMPLE_LIMIT
from photoz_torch.report import (
    classes,
    data_plots,
    nz,
    pdf_plots,
    point_plots,
    prose,
    tables,
    training_plots,
)
from photoz_torch.report.page import Plot, Section, flags_table, measurements_table, write_page
from photoz_torch.report.results import Run, ScoredRun, UnscoredRun
from photoz_torch.report.style import styled


def _if_mixed(results: ScoredRun, lrg: np.ndarray | None) -> np.ndarray | None:
    """LRGs are drawn apart among nearby galaxies, if there are both they and others."""
    if results.near_far and lrg is not None and 0.02 < lrg.mean() < 0.98:
        return lrg
    return None


def _residual_plots(results: ScoredRun, rows: Rows, known: np.ndarray) -> list[Plot]:
    plots = [point_plots.residual_trend(rows)]
    if known.sum() < point_plots.FEW_ROWS:
        return plots
    plots.append(point_plots.residual_slices(rows))
    features, near_far = results.score.features, results.near_far
    if features.photometry.bands:
        mag, band = features.reference_mag[known], features.photometry.reference
        divide = float(np.nanmedian(mag))
        if near_far and band == "r" and 0.02 < np.mean(mag < MAIN_SAMPLE_LIMIT) < 0.999:
            divide = MAIN_SAMPLE_LIMIT
        lrg = _if_mixed(results, results.tested_lrg)
        lrg = None if lrg is None else lrg[known]
        boundary = near_far.limits.boundary if near_far else None
        plots.append(point_plots.residual_groups(rows, mag, band, divide, lrg, boundary))
    return [*plots, point_plots.failures(rows)]


def _search_plots(results: ScoredRun) -> list[Plot]:
    plots = []
    if results.search and results.mean_surface is not None:
        plots.append(training_plots.surface(results.mean_surface, results.search, results.repeats))
    if results.search and results.search["kind"] == "genetic":
        plots.append(training_plots.generations(results.search["history"]))
    return plots


def _score_sections(run: ScoredRun) -> tuple[Plot, list[Section]]:
    """The figure that leads the report, and the sections on the scores."""
    score = run.score
    known = has_both_redshifts(score.rows)
    rows = {name: values[known] for name, values in score.rows.items()}

    # The picture that leads is of what the model is judged by.
    plots = [point_plots.against_truth(rows)]
    if classifier := run.model.diagnostics().classifier:
        place = 0 if run.model.objective == ACCURACY.name else 1
        plots.insert(place, point_plots.routing(rows, score.confusions[classifier.name]))
    lead, *plots = plots + _residual_plots(run, rows, known)
    constant = run.model.predictor_.constant_flags
    telling = without(score.flags, constant)
    of_pdf = [
        pdf_plots.calibration(rows, score),
        pdf_plots.stacked(score.nz),
        pdf_plots.examples(rows, score.pdf[known]),
        pdf_plots.quality_cuts(rows | {"flags": rows["flags"] & ~constant}),
    ]
    results = [tables.all_metrics(run), *tables.analyses(run), tables.other_estimates(run)]
    return lead, [
        Section("All results", tables=[*results, flags_table(telling, score.row_count)]),
        *classes.sections(score.classes),
        Section("Redshifts", plots=plots),
        Section("p(z)", [], [nz.true_bias(score.bins)] if score.bins else [], of_pdf),
    ]


def _topic_section(topic: Topic, run: Run) -> Section:
    plots = []
    if topic.simulated_colors is not None:
        plots.append(data_plots.simulated_colors(topic.simulated_colors, run.catalogue))
    return Section(topic.title, topic.points, topic.tables, plots)


def _sections(run: Run) -> list[Section]:
    description, on_data = run.model.describe(), prose.about_data(run.data)
    data_tables = [measurements_table(run.data.measurements)] if run.data.measurements else []
    headline, on_spectra, scores = [], [], list[Section]()
    on_training = training_plots.of_stages(description.stages)
    if isinstance(run, ScoredRun):
        (lead, scores), selected = _score_sections(run), run.selected
        headline.append(tables.headline(run))
        on_data += prose.about_rows(run)
        lrg = _if_mixed(run, selected.lrg)
        on_spectra.append(data_plots.redshifts(selected.features, selected.z, lrg))
        on_training += _search_plots(run)
    else:
        assert isinstance(run, UnscoredRun)
        flags = run.columns["flags"]
        lead = data_plots.predictions(run.catalogue, run.columns["z_phot"], flags)
        counts = without(count_flags(flags), run.model.predictor_.constant_flags)
        data_tables.append(flags_table(counts, len(flags)))
    return [
        Section("Summary", [*run.failure, *prose.about_choices(run)], headline, [lead]),
        Section("What to worry about", [*run.failure, *run.concerns]),
        Section("The data", on_data, data_tables, on_spectra),
        *scores,
        *(_topic_section(topic, run) for topic in description.topics),
        Section("The model", prose.about_model(run.model), plots=on_training),
    ]


def write_report(folder: Path, run: Run) -> list[Plot]:
    """Write `report.html` and the figure files, and return the figures."""
    with styled(run.data.simulated):
        sections = _sections(run)
    title = f"{type(run.model).__name__} on {run.data.description}"
    if not isinstance(run, ScoredRun):
        title += ", without spectra: unvalidated"
    write_page(folder / "report.html", title, sections, run.data.simulated)
    return [plot for section in sections for plot in section.plots]
