"""The report on one model."""

from pathlib import Path

import numpy as np

from photoz_torch.datasets.selections import MAIN_SAMPLE_LIMIT
from photoz_torch.estimators import Estimator
from photoz_torch.evaluation.experiment import networks
from photoz_torch.evaluation.sample import Sample
from photoz_torch.evaluation.score import Score
from photoz_torch.report import data_plots, pdf_plots, point_plots, prose, tables, training_plots
from photoz_torch.report.page import Plot, Section, write_page
from photoz_torch.report.style import styled
from photoz_torch.report.tables import Results


def _mixed(lrg: np.ndarray | None) -> np.ndarray | None:
    return lrg if lrg is not None and 0.02 < lrg.mean() < 0.98 else None


def _point_plots(rows: dict[str, np.ndarray], score: Score, known: np.ndarray, lrg: np.ndarray | None) -> list[Plot]:
    plots = [point_plots.against_truth(rows), point_plots.residual_trend(rows), point_plots.residual_slices(rows)]
    if score.features.recipe.bands:
        mag, band = score.features.reference_mag[known], score.features.recipe.reference
        sdss = band == "r" and 0.02 < np.mean(mag < MAIN_SAMPLE_LIMIT) < 0.999 and "near_far_limits" in score.metrics
        divide = MAIN_SAMPLE_LIMIT if sdss else float(np.nanmedian(mag))
        boundary = score.metrics.get("near_far_limits", [None] * 3)[1]
        plots.append(point_plots.residual_groups(rows, mag, band, divide, _mixed(lrg), boundary))
    plots.append(point_plots.failures(rows))
    return plots + ([point_plots.routing(rows, score.metrics["classifier"])] if "p_far" in rows else [])


def _training_plots(model: Estimator, results: Results) -> list[Plot]:
    trained = networks(model)
    bayesian = {name: network for name, network in trained.items() if hasattr(network, "relevance_")}
    plots = [
        draw(found)
        for draw, found in ((training_plots.relevance, bayesian), (training_plots.progress, trained))
        if found
    ]
    if search := results.get("search"):
        plots.append(
            training_plots.surface(results) if search["kind"] == "grid" else training_plots.generations(search)
        )
    return plots


def write_report(
    folder: Path, model: Estimator, sample: Sample, test: np.ndarray, score: Score, results: Results
) -> list[Plot]:
    """Write `report.html` and the figure files, and return the figures. `test` masks the scored rows of `sample`."""
    data, metrics = results["data"], results["test"]
    known = np.isfinite(score.rows["z_phot"])
    rows = {name: values[known] for name, values in score.rows.items()}
    recipe = score.features.recipe
    lrg = sample.lrg if "near_far_limits" in metrics else None
    split = ", ".join(f"{count:,} {name}" for name, count in results["split"].items())
    fitted = (
        " The model was fitted to the training and validation rows together." if "train" in results["split"] else ""
    )
    about = [*prose.about_data(data), f"Rows: {split}.{fitted}", *prose.about_choices(results)]
    settings = ", ".join(f"{name} = {value}" for name, value in results["model"]["settings"].items())
    first, *others = tables.main_tables(results)

    with styled(data["simulated"]):
        selected = sample.selected
        overview = data_plots.redshifts(
            sample.features[selected], sample.z[selected], None if lrg is None else _mixed(lrg[selected])
        )
        density = [
            pdf_plots.calibration(rows, metrics, recipe.reference if recipe.bands else None),
            pdf_plots.stacked(metrics["nz"]),
            pdf_plots.examples(rows, score.pdf[known]),
            pdf_plots.quality_cuts(rows),
        ]
        points = _point_plots(rows, score, known, None if lrg is None else lrg[test][known])
        sections = [
            Section("The data", about),
            Section("Results", tables=[first]),
            Section("What to worry about", results["concerns"]),
            Section(
                "More results",
                tables=[*others, tables.other_estimates(metrics), tables.flags(metrics["flags"], len(known))],
            ),
            Section("Redshifts", plots=[overview, *points]),
            Section("p(z)", plots=density),
            Section("The model", [f"Settings: {settings}."], plots=_training_plots(model, results)),
        ]
    write_page(folder / "report.html", f"{type(model).__name__} on {data['description']}", sections, data["simulated"])
    return [plot for section in sections for plot in section.plots]
