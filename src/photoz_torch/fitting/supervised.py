"""The plain recipe: mixture-density networks that learn from spectra."""

import numpy as np

from photoz_torch.errors import PhotozError
from photoz_torch.fitted.networks import Networks
from photoz_torch.fitting.distil import distil
from photoz_torch.fitting.ensemble import EnsembleSettings, EnsembleTrainer
from photoz_torch.fitting.inputs import FitOptions, TrainingSet
from photoz_torch.photometry import Features
from photoz_torch.photometry.encoding import Encoding
from photoz_torch.training import EnsembleModule, PhotometryData

_VERY_FEW_ROWS = 500


def fit_supervised(rows: TrainingSet, settings: EnsembleSettings, options: FitOptions) -> Networks:
    rows = rows.inside()
    features, sizes = rows.features, settings.sizes(rows.weight)
    check_no_empty_column(features)
    encoding = Encoding.fit(features, features.slots_with_errors(), settings.bands)
    trainer = EnsembleTrainer(settings, sizes, options, encoding)

    members = sizes.members
    if settings.members is None and len(rows) < _VERY_FEW_ROWS:
        members *= 2  # so that every row is held out once, to calibrate. Half of them are kept
    data = trainer.data(PhotometryData, features, rows.z, rows.weight, members=members)
    network = trainer.network(data, rows.z)
    module = EnsembleModule(network, sizes.learning_rate, settings.weight_decay)
    networks = Networks(rows.redshifts(), trainer.train_and_calibrate(module, data))
    return distil(networks, [features, rows.target], settings, options)


def check_no_empty_column(features: Features) -> None:
    photometry = features.photometry
    for name, column in zip(
        [*photometry.mag_columns, *photometry.extra], features.inputs.T, strict=True
    ):
        if np.isnan(column).all():
            raise PhotozError(f"the column {name!r} is missing in every training row; leave it out")
