"""The report on a model that has seen no spectra, and so has no scores."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from photoz_torch.estimators import Estimator
from photoz_torch.evaluation.concerns import about_simulation
from photoz_torch.evaluation.experiment import Experiment
from photoz_torch.evaluation.selection import DataSummary
from photoz_torch.outputs import UNVALIDATED, Flag, about_flags, count_flags
from photoz_torch.photometry import Features
from photoz_torch.report import counts, prose, simulation, training_plots
from photoz_torch.report.page import Plot, Section, write_page
from photoz_torch.report.results import data_json, model_json
from photoz_torch.report.style import BLUE, Z_PHOT, finish, literal, panels, span, styled

_PREDICTED_ROWS = 15_000


@dataclass(frozen=True)
class UnvalidatedResults:
    """The results of `photoz train` without spectra.

    Attributes:
        model: The fitted model.
        data: What was read.
        real: Some rows of the target, or else of the data.
        columns: The model's output for them.
        concerns: What to worry about.
        overrides: The options of the command line.
    """

    model: Estimator
    data: DataSummary
    real: Features
    columns: dict[str, np.ndarray]
    concerns: list[str]
    overrides: dict[str, str]

    @classmethod
    def of(cls, model: Estimator, experiment: Experiment, overrides: dict[str, str]) -> Self:
        spectra = experiment.spectra
        real = experiment.target or spectra.features[spectra.selected]
        real = real.thinned(_PREDICTED_ROWS)
        columns = model.predict_columns(real)
        flags = count_flags(columns["flags"]) | {Flag.SIMULATION_ONLY.key: 0}  # said at the top
        concerns = [
            UNVALIDATED,
            *spectra.summary.mismatches,
            *about_simulation(model.simulation_, model.photometry_.bands),
            *about_flags(flags, len(real)),
            "Stars are not simulated. Any in the catalogue get the redshifts of galaxies.",
        ]
        return cls(model, spectra.summary, real, columns, concerns, overrides)

    def to_json(self) -> dict[str, Any]:
        return {
            "data": data_json(self.data),
            "model": model_json(self.model),
            "validated": False,
            "overrides": self.overrides,
            "concerns": self.concerns,
        }


def _predictions(results: UnvalidatedResults) -> Plot:
    figure, (counted, by_mag) = panels(2)
    z, band = results.columns["z_phot"], literal(results.real.recipe.reference)
    counted.stairs(*np.histogram(z[np.isfinite(z)], np.linspace(*span(z), 51)), color="black")
    counted.set(xlabel=Z_PHOT, ylabel="objects a bin")
    by_mag.plot(results.real.reference_mag, z, ".", ms=2, mew=0, alpha=0.6, color=BLUE)
    by_mag.set(xlabel=f"{band} (mag)", ylabel=Z_PHOT, ylim=span(z))
    caption = f"Predictions for {len(z):,} rows of the catalogue. No spectrum has checked them."
    return finish(figure, "predictions", "Unvalidated redshifts", caption)


def write_unvalidated_report(folder: Path, results: UnvalidatedResults) -> list[Plot]:
    """Write `report.html` and the figure files, and return the figures."""
    model, data = results.model, results.data
    flags = counts.flags(count_flags(results.columns["flags"]), len(results.real))
    with styled(data.simulated):
        sections = [
            Section("What to worry about", results.concerns, plots=[_predictions(results)]),
            *simulation.sections(model, results.real),
            Section(
                "The data", prose.about_data(data), [counts.measurements(data.measurements), flags]
            ),
            Section(
                "The model",
                simulation.about(model) + prose.about_model(model),
                plots=[training_plots.progress(model.stages())],
            ),
        ]
    title = f"{type(model).__name__} on {data.description}, without spectra: unvalidated"
    write_page(folder / "report.html", title, sections, data.simulated)
    return [plot for section in sections for plot in section.plots]
