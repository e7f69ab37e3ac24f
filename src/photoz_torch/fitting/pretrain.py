"""The recipes with filters: networks that learn from simulated objects, and from any spectra."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from photoz_torch.errors import PhotozError
from photoz_torch.fitted.networks import Networks
from photoz_torch.fitted.simulation import Simulation, SpectraRegion
from photoz_torch.fitting.distil import distil
from photoz_torch.fitting.ensemble import FEW_ROWS, EnsembleSettings, EnsembleTrainer
from photoz_torch.fitting.inputs import Fit, FitOptions, TrainingSet, effective_rows
from photoz_torch.fitting.supervised import check_no_empty_column, fit_supervised
from photoz_torch.nn import MixtureNetwork
from photoz_torch.photometry import Features
from photoz_torch.photometry.encoding import Encoding
from photoz_torch.simulation import Simulated, Simulator
from photoz_torch.training import EnsembleModule, PhotometryData
from photoz_torch.training.data import SimulatedData, SimulatedRows

log = logging.getLogger(__name__)

# Simulated rows are plentiful, so one network cannot overfit, and an ensemble would add nothing.
_ON_SIMULATION: dict[str, Any] = {
    "members": 1,
    "epochs": 10,
    "batch_size": 1024,
    "learning_rate": 0.02,
}
_MEMBERS, _COMPONENTS, _HIDDEN = 4, 12, 64
_LEAST_STEPS = 20  # about so many in an epoch, however few the spectra
_REACH = 0.999  # the quantile of the simulated redshifts that a grid for p(z) must cover
_FULL_PACE_ROWS, _SLOWEST_PACE = 3000, 0.25  # few spectra must not undo the pretraining
_LEAST_TARGET_ROWS, _MOST_TARGET_ROWS = 200, 50_000  # a smaller target gets less than half
_SAMPLE_ROWS = 3000
_WORTH_IN_SPECTRA = 1000  # of the simulation, should the model be fine-tuned


def fit_without_spectra(rows: TrainingSet, settings: EnsembleSettings, options: FitOptions) -> Fit:
    """A supervised fit to objects that are simulated to look like the rows and the target."""
    simulator = _simulator(rows.features, rows.weight, rows.target, settings, options)
    drawn = simulator.draw(settings.simulated_rows, options.seed)
    simulated = _as_rows(drawn, rows)
    log.info("learning from %s simulated objects", f"{len(drawn.z):,}")

    defaults = _ON_SIMULATION | {"components": _COMPONENTS, "hidden": _HIDDEN, "noise": 0}
    left_open: dict[str, Any] = {
        name: x for name, x in defaults.items() if getattr(settings, name) is None
    }
    networks = fit_supervised(simulated, replace(settings, **left_open), options)
    quantiles = np.append(networks.redshifts.quantiles[:-1], _ends(simulated.inside().z)[1])
    networks = replace(
        networks,
        redshifts=replace(networks.redshifts, quantiles=quantiles, rows=_WORTH_IN_SPECTRA),
        ensemble=replace(networks.ensemble, chosen={}),  # no spectrum had a say in that
        spectra_region=SpectraRegion(),
    )
    return Fit(networks, [_head([simulator], drawn, 0, SpectraRegion())], [simulated])


def fit_with_spectra(rows: TrainingSet, settings: EnsembleSettings, options: FitOptions) -> Fit:
    """Pretrain one network. Its copies then learn from spectra and simulated rows together."""
    seed, inside = options.seed, rows.inside()
    cut = rows[~rows.in_range & ~np.isnan(rows.z)]  # they help to fit the simulation
    spectra = Features.concatenate([inside.features, cut.features])
    weight = np.append(inside.weight, np.ones(len(cut)))
    base = _simulator(spectra, weight, rows.target, settings, options)
    first = _as_rows(base.draw(settings.simulated_rows, seed), rows).inside()

    like = Features.concatenate([base.survey.rows, first.features[:_SAMPLE_ROWS]])
    encoding = Encoding.fit(like, inside.features.slots_with_errors(), settings.bands)
    trainer, data = _spectra_data(inside, settings, options, encoding)
    network, history = _pretrain(first, trainer)

    simulators = _team_simulators(base, data, cut.z)
    each = -(-settings.simulated_rows // len(simulators))
    drawn = [simulator.draw(each, seed + 1 + team) for team, simulator in enumerate(simulators)]
    by_team = [_as_rows(objects, rows).inside() for objects in drawn]
    region = SpectraRegion(options.coverage_of(inside.features))
    data.simulated = [SimulatedRows(x.features, x.z, ~region.outside(x.features)) for x in by_team]

    log.info("learning from spectra and simulated objects together")
    network.resize_to(data.members)
    network.make_room_for(inside.z)
    count = effective_rows(inside.weight)
    pace = max(_SLOWEST_PACE, count / (count + _FULL_PACE_ROWS))
    module = EnsembleModule(network, trainer.sizes.learning_rate, settings.weight_decay, pace)
    ensemble = trainer.train_and_calibrate(module, data)

    redshifts = inside.redshifts().including(_ends(by_team[0].z), _WORTH_IN_SPECTRA)
    networks = Networks(redshifts, ensemble, spectra_region=region, pretraining=history)
    samples = [inside.features, rows.target, by_team[0].features]
    head = _head(simulators, drawn[0], len(inside), region)
    return Fit(distil(networks, samples, settings, options), [head], [_as_rows(drawn[0], rows)])


def _simulator(
    features: Features,
    weight: np.ndarray,
    target: Features,
    settings: EnsembleSettings,
    options: FitOptions,
) -> Simulator:
    """Fitted to the colours of the `features`, which come first in its rows, and the target's."""
    assert settings.filters is not None
    target = target.thinned(_MOST_TARGET_ROWS)
    rows = Features.concatenate([features, target])
    if not len(features):
        raise PhotozError("no row has any usable photometry")
    check_no_empty_column(rows)
    if len(target) and features.slots_with_errors() and not target.slots_with_errors():
        raise PhotozError(
            "the target has no errors, from which to simulate its noise: give it the same error "
            "columns as the training set, or train without errors (data.mag_err=null)"
        )
    weight = weight / weight.mean()
    if len(target):  # many spectra must not crowd it out
        weight *= min(1, max(len(target), _LEAST_TARGET_ROWS) / len(features))
    weight = np.concatenate([weight, np.ones(len(target))])
    log.info("fitting a simulated population to the colours of %s objects", f"{len(rows):,}")
    simulator = Simulator(settings.filters, rows, settings.families, weight)
    return simulator.fitted_to_colors(options.seed)


def _as_rows(drawn: Simulated, like: TrainingSet) -> TrainingSet:
    features, (low, high) = drawn.features, like.z_range
    rows = TrainingSet(features, drawn.z, np.ones(len(drawn.z)), features[:0], like.z_range)
    if rows.in_range.mean() < 0.01:
        raise PhotozError(
            f"hardly any simulated object lies at {low:g} <= z < {high:g}: widen the range, or "
            "leave out the filters"
        )
    return rows


def _ends(simulated_z: np.ndarray) -> np.ndarray:
    return np.quantile(simulated_z, [0, _REACH])


def _spectra_data(
    rows: TrainingSet, settings: EnsembleSettings, options: FitOptions, encoding: Encoding
) -> tuple[EnsembleTrainer, SimulatedData]:
    """It settles the model's shape, and divides the spectra into folds."""
    sizes = settings.sizes(rows.weight)
    sizes = replace(
        sizes,
        members=settings.members or _MEMBERS,
        components=settings.components or _COMPONENTS,
        batch_size=settings.batch_size or max(1, min(sizes.batch_size, len(rows) // _LEAST_STEPS)),
    )
    trainer, teams = EnsembleTrainer(settings, sizes, options, encoding), {}
    if settings.members is None and len(rows) < FEW_ROWS:
        # A team of two for each member that is kept, so that every row is held out once.
        teams = {"members": 2 * _MEMBERS, "held_out": 1 / _MEMBERS}
    return trainer, trainer.data(SimulatedData, rows.features, rows.z, rows.weight, **teams)


def _pretrain(rows: TrainingSet, main: EnsembleTrainer) -> tuple[MixtureNetwork, dict]:
    """One network that has learned these simulated rows, and its history."""
    log.info("learning from %s simulated objects", f"{len(rows):,}")
    sizes = replace(main.sizes, **_ON_SIMULATION)
    trainer = replace(main, sizes=sizes, options=main.options.for_part("pretraining"))
    data = trainer.data(PhotometryData, rows.features, rows.z, None, noise_levels=[0], trust=0)
    network = trainer.network(data, rows.z, takes_trust=True)
    return network, trainer.train(EnsembleModule(network, sizes.learning_rate), data)


def _team_simulators(base: Simulator, data: SimulatedData, cut_z: np.ndarray) -> list[Simulator]:
    """Each is fitted without its team's fold, so that the fold stays a fair test."""
    log.info("fitting the simulation to the %s spectra", f"{len(data.z):,}")
    z = np.full(len(base.survey), np.nan)
    z[: len(data.z) + len(cut_z)] = np.concatenate([data.z.numpy(), cut_z])
    simulators = []
    for team, weight in enumerate(data.training_weights):
        weight = np.pad(weight, (0, len(z) - len(weight)), constant_values=1)
        simulators.append(base.fitted_to_spectra(z, weight, data.seed + team))
    return simulators


def _head(
    simulators: Sequence[Simulator], drawn: Simulated, spectra: int, region: SpectraRegion
) -> Simulation:
    filters = simulators[0].filters
    families, counts = np.unique(drawn.family[: 10 * _SAMPLE_ROWS], return_counts=True)
    return Simulation(
        bands=list(drawn.features.photometry.bands),
        filters=[each.name for each in filters],
        centres=np.array([each.centre for each in filters]),
        zero_points=np.mean([each.zero_points for each in simulators], axis=0),
        error_scales=np.mean([each.error_scales for each in simulators], axis=0),
        families=dict(zip(families, (counts / counts.sum()).tolist(), strict=True)),
        real_rows=len(simulators[0].survey),
        spectra=spectra,
        spectra_region=region,
        sample=drawn.features[:_SAMPLE_ROWS].colors_and_mag.astype(np.float32),
    )
