"""Fitting the mixture ensemble with filters: first to simulated objects, then to any spectra.

This is one branch of `MixtureEnsemble.fit`, and so calls that class's private methods.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from photoz_torch.errors import PhotozError, check_range
from photoz_torch.estimators.arguments import OtherRows, check_no_empty_column, effective_rows
from photoz_torch.estimators.declarations import SimulationRecord
from photoz_torch.nn import MixtureNetwork
from photoz_torch.photometry import Features
from photoz_torch.photometry.coverage import Coverage
from photoz_torch.photometry.encoding import Encoding
from photoz_torch.simulation import Simulated, Simulator
from photoz_torch.simulation.kinds import FAMILIES
from photoz_torch.training import EnsembleModule
from photoz_torch.training.supplements import SimulatedData, SimulatedRows

if TYPE_CHECKING:
    from photoz_torch.estimators.ensemble import MixtureEnsemble

log = logging.getLogger(__name__)


# Simulated rows are plentiful, so one network cannot overfit, and an ensemble would add nothing.
_ON_SIMULATION = {"epochs": 10, "batch_size": 1024, "learning_rate": 0.02}
_MEMBERS, _COMPONENTS = 4, 12
_FEW_SPECTRA = 1000  # with fewer, every one is held out by some team
_LEAST_STEPS = 20  # about so many in an epoch, however few the spectra
_REACH = 0.999  # the quantile of the simulated redshifts that a grid for p(z) must cover
_FULL_PACE_ROWS, _SLOWEST_PACE = 3000, 0.25  # few spectra must not undo the pretraining
_LEAST_TARGET_ROWS, _MOST_TARGET_ROWS = 200, 50_000  # a smaller target gets less than half
_SAMPLE_ROWS = 3000
_WORTH_IN_SPECTRA = 1000  # of the simulation, should the model be fine-tuned


def _simulator(
    model: MixtureEnsemble, features: Features, weight: np.ndarray, target: Features
) -> Simulator:
    """Fitted to the colours of the `features`, which come first in its rows, and the target's."""
    assert model.filters is not None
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
    simulator = Simulator(model.filters, rows, model._families or FAMILIES, weight)
    return simulator.fitted_to_colors(int(model.random_state))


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
    model: MixtureEnsemble,
    features: Features,
    weight: np.ndarray,
    target: Features,
    z_range: Sequence[float] | None,
) -> None:
    """An ordinary fit, to objects that are simulated to look like the `features` and the target."""
    simulator = _simulator(model, features, weight, target)
    drawn = simulator.draw(model.simulated_rows, int(model.random_state))
    z = _within(drawn, z_range or (0, np.inf))[1]
    log.info("learning from %s simulated objects", f"{len(drawn.z):,}")
    given = model.get_params(deep=False)
    defaults = _ON_SIMULATION | {"members": 1, "components": _COMPONENTS, "hidden": 64, "noise": 0}
    settings = given | {name: value for name, value in defaults.items() if given[name] is None}
    plain = type(model)(**settings | {"filters": None})
    plain.fit(drawn.features, drawn.z, z_range=z_range)

    model._start_anew(features.recipe)
    model.restore(plain.learned_state())
    # These were of simulated rows.
    model.chosen_, model.provenance_, model.fingerprints_ = {}, {"rows": 0}, ()
    model.simulation_ = _record([simulator], drawn, 0, model.coverage_)
    model.rows_seen_ = _WORTH_IN_SPECTRA
    model.z_quantiles_[-1] = np.quantile(z, _REACH)


def _within(drawn: Simulated, z_range: Sequence[float]) -> tuple[Features, np.ndarray]:
    check_range("z_range", tuple(z_range))
    inside = (drawn.z >= z_range[0]) & (drawn.z < z_range[1])
    if inside.mean() < 0.01:
        raise PhotozError(
            f"hardly any simulated object lies at {z_range[0]:g} <= z < {z_range[1]:g}: widen the "
            "range, or leave out the filters"
        )
    return drawn.features[inside], drawn.z[inside]


def _spectra_data(
    model: MixtureEnsemble, features: Features, z: np.ndarray, weight: np.ndarray
) -> SimulatedData:
    """It settles the model's shape, and divides the spectra into folds."""
    settings = model.settings_
    settings["members"] = model.members or _MEMBERS
    settings["components"] = model.components or _COMPONENTS
    if model.batch_size is None:
        settings["batch_size"] = max(1, min(settings["batch_size"], len(z) // _LEAST_STEPS))
    if model.members is None and len(z) < _FEW_SPECTRA:
        # A team of two for each member that is kept, so that every row is held out once.
        return model._data(features, z, weight, 2 * _MEMBERS, SimulatedData, held_out=1 / _MEMBERS)
    return model._data(features, z, weight, settings["members"], SimulatedData)


def _pretrained(model: MixtureEnsemble, features: Features, z: np.ndarray) -> MixtureNetwork:
    """One network that has learned these simulated rows."""
    log.info("learning from %s simulated objects", f"{len(z):,}")
    options = {"batch_size": _ON_SIMULATION["batch_size"], "noise_levels": [0], "trust": 0}
    data = model._data(features, z, None, 1, **options)
    network = model._new_network(data.inputs, z, trust=True, members=1)
    module = EnsembleModule(network, _ON_SIMULATION["learning_rate"])
    epochs = int(_ON_SIMULATION["epochs"])
    with model._optimized(module, data, epochs, "pretraining") as history:
        model.pretraining_history_ = history
    return network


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


def _fit_range_models(
    model: MixtureEnsemble, spectra: Features, spectra_z: np.ndarray, drawn: Simulated
) -> None:
    """Anew, with simulated rows: spectra alone cannot show what faint distant objects are like."""
    features = Features.concatenate([spectra, drawn.features])
    z, (low, high) = np.concatenate([spectra_z, drawn.z]), model.z_range_
    rows = features, z, np.ones(len(z))
    model.beyond_ = model._fit_range_model("beyond", high, z >= high, None, *rows)
    model.below_ = model._fit_range_model("below", low, z < low, None, *rows)


def fit_range_models(
    model: MixtureEnsemble, spectra: Features, z: np.ndarray, target: Features
) -> None:
    """For a model with classes, from one simulation of all that have redshifts."""
    low, high = model.z_range_
    if low <= 0 and high == np.inf:
        return
    seed, simulator = int(model.random_state), _simulator(model, spectra, np.ones(len(z)), target)
    known = np.pad(z, (0, len(simulator.survey) - len(z)), constant_values=np.nan)
    drawn = simulator.fitted_to_spectra(known, seed=seed).draw(model.simulated_rows // 2, seed)
    _fit_range_models(model, spectra, z, drawn)


def fit_with_spectra(
    model: MixtureEnsemble,
    others: OtherRows,
    features: Features,
    z: np.ndarray,
    weight: np.ndarray,
) -> None:
    """Pretrain one network. Its copies then learn from spectra and simulated rows together."""
    seed, spectra = int(model.random_state), Features.concatenate([features, others.cut])
    base = _simulator(model, spectra, np.append(weight, np.ones(len(others.cut))), others.target)
    simulated, simulated_z = _within(base.draw(model.simulated_rows, seed), model.z_range_)
    like = Features.concatenate([base.survey.rows, simulated[:_SAMPLE_ROWS]])
    model.encoding_ = Encoding.fit(like, model.error_slots_)
    data = _spectra_data(model, features, z, weight)
    network = _pretrained(model, simulated, simulated_z)

    simulators = _team_simulators(base, data, others.cut_z)
    each = -(-model.simulated_rows // len(simulators))
    drawn = [simulator.draw(each, seed + 1 + team) for team, simulator in enumerate(simulators)]
    if not model._is_inner:  # a model with classes learns its range once, for all of them
        _fit_range_models(model, spectra, np.append(z, others.cut_z), drawn[0])
    spectra_coverage = Coverage.fit(features, model.outside_fraction, seed)
    data.simulated = []
    for objects, redshifts in (_within(part, model.z_range_) for part in drawn):
        data.simulated.append(SimulatedRows(objects, redshifts, ~spectra_coverage.outside(objects)))

    log.info("learning from spectra and simulated objects together")
    network.resize_to(data.members)
    network.make_room_for(z)
    rows = effective_rows(weight)
    pace = max(_SLOWEST_PACE, rows / (rows + _FULL_PACE_ROWS))
    module = EnsembleModule(network, model.settings_["learning_rate"], model.weight_decay, pace)
    simulated, simulated_z, _ = data.simulated[0]
    with model._trained(module, data):
        model._distil([features, others.target, simulated])

    record = _record(
        simulators, drawn[0], len(z), Coverage.fit(simulated, model.outside_fraction, seed)
    )
    model.simulation_ = replace(record, spectra_coverage=spectra_coverage)
    model.rows_seen_ += _WORTH_IN_SPECTRA
    model.z_quantiles_[0] = min(z.min(), simulated_z.min())
    model.z_quantiles_[-1] = max(z.max(), np.quantile(simulated_z, _REACH))
