"""Networks for p(z) that learn from simulated objects, and from any spectra."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from photoz_torch.catalog.labels import GALAXY, QUASAR, STAR
from photoz_torch.fitted.networks import Networks
from photoz_torch.fitted.parts import TrainingRedshifts
from photoz_torch.fitted.simulation import SpectraRegion
from photoz_torch.fitting.distil import distil
from photoz_torch.fitting.ensemble import FEW_ROWS, EnsembleSettings, EnsembleTrainer
from photoz_torch.fitting.inputs import FitOptions, TrainingSet, effective_rows
from photoz_torch.fitting.simulator import SAMPLE_ROWS, as_rows, padded
from photoz_torch.nn import MixtureNetwork
from photoz_torch.photometry import Features
from photoz_torch.photometry.encoding import Encoding
from photoz_torch.simulation import Simulator
from photoz_torch.simulation.redshifted import SLICE_FLOORS
from photoz_torch.training import EnsembleModule
from photoz_torch.training.boosted import BoostedData, BoostedModule, Boosts
from photoz_torch.training.data import SimulatedData, SimulatedRows

log = logging.getLogger(__name__)

# Simulated rows are plentiful, so one network cannot overfit, and an ensemble would add nothing.
ON_SIMULATION: dict[str, Any] = {
    "members": 1,
    "epochs": 10,
    "batch_size": 1024,
    "learning_rate": 0.02,
}
_MEMBERS, _COMPONENTS, _HIDDEN = 4, 12, 64
_LEAST_STEPS = 20  # about so many in an epoch, however few the spectra
_REACH = 0.999  # the quantile of the simulated redshifts that a grid for p(z) must cover
_FULL_PACE_ROWS, _SLOWEST_PACE = 3000, 0.25  # few spectra must not undo the pretraining
# Each slice beyond this redshift is boosted to this share of the rows.
_BOOSTED_FROM, _LEAST_SLICE, _LARGEST_BOOST = 2.5, 0.035, 100.0
_WORTH_IN_SPECTRA = 1000  # of the simulation, should the model be fine-tuned


def _boosts(simulator: Simulator) -> Boosts:
    shares = np.sum([x for label, x in simulator.slice_shares.items() if label != STAR], 0)
    factors = np.clip(_LEAST_SLICE * shares.sum() / shares, 1, _LARGEST_BOOST)
    floors = np.array(SLICE_FLOORS)
    return Boosts(floors, np.where(floors > _BOOSTED_FROM, factors, 1))


def _with_redshifts(
    simulator: Simulator, count: int, seed: int, like: TrainingSet, factors: ArrayLike = 1
) -> TrainingSet:
    """Simulated galaxies and quasars, in the range of the rows `like`."""
    drawn = simulator.draw(count, seed, {GALAXY: factors, QUASAR: factors, STAR: 0})
    return as_rows(drawn, like).inside()


def _on_simulation(
    rows: TrainingSet, boosts: Boosts, trainer: EnsembleTrainer, **of_network: Any
) -> tuple[BoostedModule, BoostedData]:
    log.info("learning from %s simulated objects", f"{len(rows):,}")
    data = trainer.data(BoostedData, rows.features, rows.z, None, trust=0, boosts=boosts)
    network = trainer.network(data, rows.z, **of_network)
    pace = trainer.sizes.learning_rate, trainer.settings.weight_decay
    return BoostedModule(network, boosts, *pace), data


def fit_without_spectra(
    rows: TrainingSet, simulator: Simulator, settings: EnsembleSettings, options: FitOptions
) -> Networks:
    boosts = _boosts(simulator)
    drawn = _with_redshifts(simulator, settings.simulated_rows, options.seed, rows, boosts.factors)
    defaults = ON_SIMULATION | {"components": _COMPONENTS, "hidden": _HIDDEN, "noise": 0}
    left_open: dict[str, Any] = {
        name: x for name, x in defaults.items() if getattr(settings, name) is None
    }
    settings = replace(settings, **left_open)
    encoding = Encoding.fit(drawn.features, drawn.features.slots_with_errors())
    trainer = EnsembleTrainer(settings, settings.sizes(drawn.weight), options, encoding)
    ensemble = trainer.train_and_calibrate(*_on_simulation(drawn, boosts, trainer))

    levels, weight = np.linspace(0, 1, 33), 1 / boosts.at(drawn.z)
    quantiles = np.quantile(drawn.z, levels, weights=weight, method="inverted_cdf")
    quantiles[-1] = _ends(drawn.z)[1]
    networks = Networks(
        TrainingRedshifts(quantiles, rows.lower, _WORTH_IN_SPECTRA),
        replace(ensemble, chosen={}),  # no spectrum had a say in that
        spectra_region=SpectraRegion(),
    )
    return distil(networks, [drawn.features], settings, options)


def fit_with_spectra(
    rows: TrainingSet, base: Simulator, settings: EnsembleSettings, options: FitOptions
) -> tuple[Networks, Simulator]:
    """Pretrain one network. Its copies then learn from spectra and simulated rows together.

    Also gives the simulator `base`, as it was fitted to most of the spectra.
    """
    seed, inside, boosts = options.seed, rows.inside(), _boosts(base)
    first = _with_redshifts(base, settings.simulated_rows, seed, rows, boosts.factors)
    like = Features.concatenate([base.survey.rows, first.features[:SAMPLE_ROWS]])
    encoding = Encoding.fit(like, inside.features.slots_with_errors(), settings.bands)
    trainer, data = _spectra_data(inside, settings, options, encoding)
    network, history = _pretrain(first, boosts, trainer)

    simulators = _team_simulators(base, data, rows)
    each = -(-settings.simulated_rows // len(simulators))
    by_team = [_with_redshifts(x, each, seed + 1 + team, rows) for team, x in enumerate(simulators)]
    region = SpectraRegion(options.coverage_of(inside.features))
    data.simulated = [SimulatedRows(x.features, x.z, ~region.outside(x.features)) for x in by_team]

    log.info("learning from spectra and simulated objects together")
    network.resize_to(data.members)
    network.make_room_for(inside.z)
    count = effective_rows(inside.weight)
    pace = max(_SLOWEST_PACE, count / (count + _FULL_PACE_ROWS))
    module = EnsembleModule(network, trainer.sizes.learning_rate, settings.weight_decay, pace)
    ensemble = trainer.train_and_calibrate(module, data)

    redshifts = inside.redshifts().including(_ends(first.z), _WORTH_IN_SPECTRA)
    networks = Networks(redshifts, ensemble, spectra_region=region, pretraining=history)
    samples = [inside.features, rows.target, by_team[0].features]
    return distil(networks, samples, settings, options), simulators[0]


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


def _pretrain(
    rows: TrainingSet, boosts: Boosts, main: EnsembleTrainer
) -> tuple[MixtureNetwork, dict]:
    """One network that has learned these simulated rows, and its history."""
    trainer = replace(
        main,
        settings=replace(main.settings, noise=0, weight_decay=None),
        sizes=replace(main.sizes, **ON_SIMULATION),
        options=main.options.for_part("pretraining"),
    )
    module, data = _on_simulation(rows, boosts, trainer, takes_trust=True)
    assert isinstance(module.network, MixtureNetwork)
    return module.network, trainer.train(module, data)


def _team_simulators(base: Simulator, data: SimulatedData, rows: TrainingSet) -> list[Simulator]:
    """Each is fitted without its team's fold, so that the fold stays a fair test."""
    log.info("fitting the simulation to the %s spectra", f"{len(data.z):,}")
    z, simulators = padded(rows.z, len(base.survey), np.nan), []
    for team, own in enumerate(data.training_weights):
        weight = np.ones(len(z))  # rows outside the range help too
        weight[np.flatnonzero(rows.in_range)] = own
        simulators.append(base.fitted_to_spectra(z, weight, data.seed + team))
    return simulators
