"""Fitting the mixture ensemble with filters: first to simulated objects, then to any spectra."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from photoz_torch.errors import PhotozError
from photoz_torch.estimators.arguments import check_no_empty_column, effective_rows
from photoz_torch.estimators.declarations import SimulationRecord
from photoz_torch.photometry import Features
from photoz_torch.photometry.coverage import Coverage
from photoz_torch.photometry.encoding import Encoding
from photoz_torch.simulation import Simulated, Simulator
from photoz_torch.training import EnsembleModule
from photoz_torch.training.supplements import SimulatedData, SimulatedRows

if TYPE_CHECKING:
    from photoz_torch.estimators.ensemble import MixtureEnsemble

log = logging.getLogger(__name__)

Ensemble = TypeVar("Ensemble", bound="MixtureEnsemble")

# Simulated rows are plentiful, so one network cannot overfit, and an ensemble would add nothing.
_ON_SIMULATION = {"epochs": 10, "batch_size": 1024, "learning_rate": 0.02}
_MEMBERS, _COMPONENTS = 4, 12
_FEW_SPECTRA = 1000  # with fewer, every one is held out by some team
_LEAST_STEPS = 10  # in an epoch of spectra
_FULL_PACE_ROWS, _SLOWEST_PACE = 3000, 0.25  # few spectra must not undo the pretraining
_MOST_TARGET_ROWS = 50_000
_SAMPLE_ROWS = 3000
_WORTH_IN_SPECTRA = 1000  # of the simulation, should the model be fine-tuned


def _simulator(
    model: "MixtureEnsemble", spectra: Features, weight: np.ndarray, target: Features
) -> Simulator:
    """Fitted to the colours of the spectra, which come first among its rows, and of the target."""
    assert model.filters is not None
    target = target[:: len(target) // _MOST_TARGET_ROWS + 1]
    rows = Features.concatenate([spectra, target])
    if not len(rows):
        raise PhotozError("no row has any usable photometry")
    check_no_empty_column(rows)
    if 0 < len(target) < len(spectra):  # many spectra must not crowd the target out
        weight = weight * max(len(target), _SAMPLE_ROWS) / max(len(spectra), _SAMPLE_ROWS)
    weight = np.concatenate([weight, np.ones(len(target))])
    log.info("fitting a simulated population to the colours of %s objects", f"{len(rows):,}")
    return Simulator(model.filters, rows, weight=weight).fitted_to_colors(int(model.random_state))


def _record(
    simulators: Sequence[Simulator], drawn: Simulated, spectra: int, coverage: Coverage
) -> SimulationRecord:
    filters = simulators[0].filters
    families, counts = np.unique(drawn.family[: 10 * _SAMPLE_ROWS], return_counts=True)
    return SimulationRecord(
        filters=[each.name for each in filters],
        centres=np.array([each.centre for each in filters]),
        zero_points=np.mean([each.zero_points for each in simulators], axis=0),
        error_scales=np.mean([each.error_scales for each in simulators], axis=0),
        families=dict(zip(families, (counts / counts.sum()).tolist(), strict=True)),
        real_rows=len(simulators[0].survey),
        spectra=spectra,
        sample=drawn.features[:_SAMPLE_ROWS].colors_and_mag.astype(np.float32),
        coverage=coverage,
    )


def fit_without_spectra(
    model: Ensemble, rows: Features, z_range: Sequence[float] | None
) -> Ensemble:
    """An ordinary fit, to objects that are simulated to look like `rows`."""
    simulator = _simulator(model, rows[:0], np.ones(0), rows)
    drawn = simulator.draw(model.simulated_rows, int(model.random_state))
    log.info("learning from %s simulated objects", f"{len(drawn.z):,}")
    given = model.get_params(deep=False)
    defaults = _ON_SIMULATION | {
        "members": 1,
        "components": _COMPONENTS,
        "hidden": 64,
        "noise": 0.0,
    }
    settings = given | {name: value for name, value in defaults.items() if given[name] is None}
    plain = type(model)(**settings | {"filters": None}).fit(
        drawn.features, drawn.z, z_range=z_range
    )

    model._start_anew(rows.recipe)
    model.restore(plain.learned_state())
    model.chosen_ = {}  # it was chosen on simulated rows
    model.simulation_ = _record([simulator], drawn, 0, model.coverage_)
    model.rows_seen_ = _WORTH_IN_SPECTRA
    return model


def _within(drawn: Simulated, z_range: Sequence[float]) -> tuple[Features, np.ndarray]:
    inside = (drawn.z >= z_range[0]) & (drawn.z < z_range[1])
    if inside.mean() < 0.01:
        raise PhotozError(
            f"hardly any simulated object lies at {z_range[0]:g} <= z < {z_range[1]:g}: widen the "
            "range, or leave out the filters"
        )
    return drawn.features[inside], drawn.z[inside]


def _team_simulators(base: Simulator, data: SimulatedData) -> list[Simulator]:
    """Each is fitted without its team's fold, so that the fold stays a fair test."""
    others = np.zeros(len(base.survey) - len(data.z))
    z = np.concatenate([data.z.numpy(), others * np.nan])
    log.info("fitting it to the %s spectra", f"{len(data.z):,}")
    simulators = []
    for team, weight in enumerate(data.training_weights):
        simulators.append(base.fitted_to_spectra(z, np.append(weight, others), data.seed + team))
    return simulators


def fit_with_spectra(
    model: "MixtureEnsemble",
    target: Features,
    features: Features,
    z: np.ndarray,
    weight: np.ndarray,
) -> None:
    """Pretrain one network. Its copies then learn from spectra and simulated rows together."""
    seed, rows, settings = int(model.random_state), effective_rows(weight), model.settings_
    base = _simulator(model, features, weight, target)
    like = Features.concatenate([base.survey.rows, base.draw(_SAMPLE_ROWS, seed).features])
    model.encoding_ = Encoding.fit(like, model.error_slots_)

    settings["members"] = members = model.members or _MEMBERS
    settings["components"] = model.components or _COMPONENTS
    if model.batch_size is None:
        settings["batch_size"] = max(1, min(settings["batch_size"], len(z) // (2 * _LEAST_STEPS)))
    share = {}
    if model.members is None and len(z) < _FEW_SPECTRA:
        members, share = 2 * members, {"held_out": 1 / members}
    data = model._data(features, z, weight, members, SimulatedData, **share)

    simulators = _team_simulators(base, data)
    each = -(-model.simulated_rows // len(simulators))
    drawn = [simulator.draw(each, seed + team) for team, simulator in enumerate(simulators)]
    spectra_coverage = Coverage.fit(features, model.outside_fraction, seed)
    data.simulated = []
    for objects, redshifts in (_within(part, model.z_range_) for part in drawn):
        data.simulated.append(SimulatedRows(objects, redshifts, ~spectra_coverage.outside(objects)))
    simulated = Features.concatenate([part.features for part in data.simulated])
    simulated_z = np.concatenate([part.z for part in data.simulated])

    log.info("learning from %s simulated objects", f"{len(simulated):,}")
    network = model._new_network(data.inputs, simulated_z, 1, trust=True)
    model.pretraining_history_ = model._optimize(
        EnsembleModule(network, _ON_SIMULATION["learning_rate"]),
        model._data(
            simulated,
            simulated_z,
            None,
            1,
            batch_size=_ON_SIMULATION["batch_size"],
            noise_levels=[0],
            trust=0.0,
        ),
        int(_ON_SIMULATION["epochs"]),
        "pretraining",
    )
    log.info("learning from the spectra too")
    network.resize_to(members)
    network.make_room_for(z)
    pace = max(_SLOWEST_PACE, rows / (rows + _FULL_PACE_ROWS))
    model._train(EnsembleModule(network, settings["learning_rate"], model.weight_decay, pace), data)

    coverage = Coverage.fit(simulated, model.outside_fraction, seed)
    record = _record(simulators, drawn[0], len(z), coverage)
    model.simulation_ = replace(record, spectra_coverage=spectra_coverage)
    model.rows_seen_ += _WORTH_IN_SPECTRA
