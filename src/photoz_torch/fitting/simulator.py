"""Fitting a simulator to the rows of a fit and to its target, and the heads that keep it."""

import logging
from dataclasses import replace

import numpy as np
import torch

from photoz_torch.catalog.labels import STAR
from photoz_torch.errors import PhotozError
from photoz_torch.fitted import Density
from photoz_torch.fitted.fit_check import Cells, FitCheck
from photoz_torch.fitted.populations import SavedPopulations
from photoz_torch.fitted.simulation import Simulation, SpectraRegion
from photoz_torch.fitting.ensemble import EnsembleSettings
from photoz_torch.fitting.inputs import Fit, FitOptions, TrainingSet
from photoz_torch.fitting.supervised import check_no_empty_column
from photoz_torch.photometry import Features
from photoz_torch.simulation import Simulated, Simulator
from photoz_torch.simulation.population import COARSE_STEPS, STEPS
from photoz_torch.simulation.search import Table

log = logging.getLogger(__name__)

SAMPLE_ROWS = 3000
_LEAST_TARGET_ROWS, _MOST_TARGET_ROWS = 200, 50_000  # a smaller target gets less than half
_TYPICAL_OBJECTS, _IN_DOUBT = 2000, 0.015  # the second is a share of the simulated rows
_RAREST_CELL = 1e-6  # of a population, at the magnitude at which it is commonest
_MOST_UNEXPLAINED = 0.3  # of the real rows


def fit_simulator(
    rows: TrainingSet,
    settings: EnsembleSettings,
    options: FitOptions,
    ruled_out: dict[str, np.ndarray] | None = None,
) -> Simulator:
    """Its real rows are the `rows`, then their stars, and then the target.

    `ruled_out` says, for any class of the simulation, which of the `rows` are not of it.
    """
    assert settings.filters is not None
    target, stars = rows.target.thinned(_MOST_TARGET_ROWS), rows.stars or rows.features[:0]
    real = Features.concatenate([rows.features, stars, target])
    if not len(rows):
        raise PhotozError("no row has any usable photometry")
    check_no_empty_column(real)
    if len(target) and rows.features.slots_with_errors() and not target.slots_with_errors():
        raise PhotozError(
            "the target has no errors, from which to simulate its noise: give it the same error "
            "columns as the training set, or train without errors (data.mag_err=null)"
        )
    weight = np.append(rows.weight, np.ones(len(stars)))
    if len(target):  # many spectra must not crowd it out
        weight *= min(1, max(len(target), _LEAST_TARGET_ROWS) / len(weight))
    weight = np.append(weight, np.ones(len(target)))

    masks = {}
    for label, own in (ruled_out or {}).items():
        of_stars = np.full(len(stars), label != STAR)
        masks[label] = np.concatenate([own, of_stars, np.zeros(len(target), bool)])
    log.info("fitting a simulation to the colours of %s objects", f"{len(real):,}")
    simulator = Simulator(settings.filters, real, settings.families, weight, masks)
    simulator = simulator.fitted_to_colors(options.seed, padded(rows.z, len(real), np.nan))
    if as_rows(simulator.draw(SAMPLE_ROWS, options.seed, {STAR: 0}), rows).in_range.mean() < 0.01:
        raise PhotozError(
            f"hardly any simulated object lies at {rows.z_range[0]:g} <= z < {rows.z_range[1]:g}: "
            "widen the range, or leave out the filters"
        )
    return simulator


def padded(values: np.ndarray, length: int, fill: float) -> np.ndarray:
    """For all of a simulator's real rows."""
    return np.pad(values, (0, length - len(values)), constant_values=fill)


def as_rows(drawn: Simulated, like: TrainingSet) -> TrainingSet:
    z = np.where(drawn.z > 0, drawn.z, np.nan)
    return TrainingSet(drawn.features, z, np.ones(len(z)), drawn.features[:0], like.z_range)


def with_simulation(
    density: Density,
    simulator: Simulator,
    rows: TrainingSet,
    region: SpectraRegion,
    settings: EnsembleSettings,
    options: FitOptions,
) -> Fit:
    """The `density`, with the heads and the sample of any model that has filters."""
    drawn = simulator.draw(settings.simulated_rows, options.seed + 1)
    head = _simulation_head(simulator, drawn, int(rows.in_range.sum()), region)
    return Fit(density, [head, _fit_check(simulator, drawn)], as_rows(drawn, rows))


def _simulation_head(
    simulator: Simulator, drawn: Simulated, spectra: int, region: SpectraRegion
) -> Simulation:
    families, counts = np.unique(drawn.family[: 10 * SAMPLE_ROWS], return_counts=True)
    return Simulation(
        bands=list(drawn.features.photometry.bands),
        filters=[each.name for each in simulator.filters],
        centres=np.array([each.centre for each in simulator.filters]),
        zero_points=simulator.zero_points,
        other_zero_points=simulator.other_zero_points,
        error_scales=simulator.error_scales,
        families=dict(zip(families, (counts / counts.sum()).tolist(), strict=True)),
        real_rows=len(simulator.survey),
        spectra=spectra,
        spectra_region=region,
        sample=drawn.features[:SAMPLE_ROWS].colors_and_mag.astype(np.float32),
    )


@torch.no_grad()
def _fit_check(simulator: Simulator, drawn: Simulated) -> FitCheck:
    model, count = simulator.population, min(_TYPICAL_OBJECTS, len(drawn.z) // 2)
    typical, others = drawn.true_flux[:count], drawn.features[count : count + 4 * SAMPLE_ROWS]
    check = FitCheck(
        populations=SavedPopulations.of(simulator),
        bands=torch.stack(model.bands).numpy(),
        cells=[_cells(table) for table in Table.all_of(model, simulator.magnitude_bins())],
        typical=(typical / typical.max(1, keepdims=True)).astype(np.float32),
        doubt=0.0,
    )
    return replace(check, doubt=float(np.quantile(check.distance(others), 1 - _IN_DOUBT)))


def _cells(table: Table) -> Cells:
    log_prior = table.log_prior.flatten(1)
    kept = log_prior.softmax(1).amax(0) > _RAREST_CELL
    mean, scatter = (part[:, COARSE_STEPS].flatten(0, 1)[kept] for part in table.colors)
    z = table.population.redshift(torch.arange(STEPS)[COARSE_STEPS] + 0.5)
    return Cells(
        mean=mean.numpy(),
        scatter=scatter.half().numpy(),
        z=z.repeat(len(table.colors.mean))[kept].numpy(),
        log_prior=log_prior[:, kept].half().numpy(),
        covariance=table.covariance.numpy(),
    )


def check_explained(simulator: Simulator, options: FitOptions) -> None:
    """Without spectra, there is nothing else to learn from."""
    check = _fit_check(simulator, simulator.draw(1000, options.seed))
    if (
        share := check.best_fits(simulator.survey.rows.thinned(1000))[0].mean()
    ) > _MOST_UNEXPLAINED:
        raise PhotozError(
            f"no galaxy, quasar or star explains the colours of {share:.0%} of the rows. Check the "
            "filters, the units and the errors, and that all bands have the same aperture"
        )
