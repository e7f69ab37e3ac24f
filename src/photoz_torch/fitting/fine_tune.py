"""Teaching trained networks new rows."""

from dataclasses import replace

import numpy as np

from photoz_torch.fitted.networks import Ensemble, Networks
from photoz_torch.fitting.distil import distil
from photoz_torch.fitting.ensemble import FEW_ROWS, EnsembleSettings, EnsembleTrainer
from photoz_torch.fitting.inputs import FitOptions, TrainingSet, effective_rows
from photoz_torch.fitting.supervised import fit_supervised
from photoz_torch.nn import MixtureNetwork
from photoz_torch.nn.ensemble import EnsembleNetwork
from photoz_torch.training import FineTuningModule, PhotometryData

_HELD_OUT = 0.25  # an old model needs fewer rows to learn from, and more to be judged on
_SHAPE = ("members", "components", "layers", "hidden")


def fit_networks(
    rows: TrainingSet, settings: EnsembleSettings, options: FitOptions, old: Networks | None
) -> Networks:
    """From spectra alone: anew, or going on from `old` networks."""
    return (
        fine_tune(rows, settings, options, old) if old else fit_supervised(rows, settings, options)
    )


def fine_tune(
    rows: TrainingSet, settings: EnsembleSettings, options: FitOptions, old: Networks
) -> Networks:
    rows, network = rows.inside(), old.ensemble.weights.build(MixtureNetwork)
    network.make_room_for(rows.z)
    ensemble = train_on(network, old.ensemble, old.redshifts.rows, rows, rows.z, settings, options)
    region = old.spectra_region
    region = region and region.joined_with(options.coverage_of(rows.features))
    networks = Networks(rows.redshifts(old), ensemble, spectra_region=region)

    before, now = old.ensemble.weights.state, ensemble.weights.state
    if all(np.array_equal(now[name], before[name]) for name in now):
        return replace(networks, gaussians=old.gaussians, student=old.student)
    return distil(networks, [rows.features], settings, options, rehearse=True)


def train_on(
    network: EnsembleNetwork,
    old: Ensemble,
    old_rows: float,
    rows: TrainingSet,
    y: np.ndarray,
    settings: EnsembleSettings,
    options: FitOptions,
) -> Ensemble:
    """Teach the `network` of an `old` ensemble the rows' redshifts or classes, `y`."""
    sizes = replace(settings.sizes(rows.weight), **{name: old.settings[name] for name in _SHAPE})
    if settings.noise is None and len(rows) < FEW_ROWS:
        # So few rows could not choose as well as the old ones did.
        settings = replace(settings, noise=old.settings["noise"])
    trainer = EnsembleTrainer(settings, sizes, options, old.encoding)
    trust = 1.0 if network.trust is None else float(network.trust)
    data = trainer.data(
        PhotometryData, rows.features, y, rows.weight, held_out=_HELD_OUT, trust=trust
    )
    module = FineTuningModule(
        network.train(),
        effective_rows(rows.weight),
        old_rows,
        len(old.encoding.centre),
        sizes.learning_rate,
        settings.weight_decay,
    )
    ensemble = trainer.train_and_calibrate(module, data)
    return replace(ensemble, chosen=ensemble.chosen | {"kept_share": module.kept_share})
