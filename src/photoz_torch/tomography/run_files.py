"""The training set and the folds' models, as a run folder keeps them for `photoz nz`.

Both are `.npz` files without pickles. Each names the model file that it belongs to by its checksum.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self
from zipfile import BadZipFile

import numpy as np

from photoz_torch.errors import PhotozError
from photoz_torch.estimators import Estimator
from photoz_torch.evaluation.experiment import Experiment, Trained, Validation
from photoz_torch.files import atomic
from photoz_torch.modelfile import checksum, from_bytes, is_saved_in, model_path, to_bytes
from photoz_torch.photometry import Features, Measurements
from photoz_torch.run_folder import FOLDS, SPECTRA
from photoz_torch.tomography.held_out import LEAST_SPECTRA, TrainingSet

log = logging.getLogger(__name__)

MOST_SPECTRA = 100_000  # they fix a bin's mean far better than any survey asks
_MOST_TARGET_ROWS = 50_000
_PER_ROW = ("z", "weight", "fit_weight", "objects")


class _Run(NamedTuple):
    """A model file, and the checksum of the model that was meant, which another may replace."""

    model_file: Path
    checksum: str

    @classmethod
    def of(cls, model_file: Path) -> Self:
        return cls(model_file, checksum(model_file.read_bytes()))

    def write(self, name: str, arrays: dict[str, Any]) -> None:
        with atomic(self.model_file.with_name(name)) as scratch, scratch.open("wb") as file:
            np.savez(file, model=self.checksum, **arrays)

    def read(self, name: str) -> dict[str, np.ndarray] | None:
        """None if there is no such file, or if it is another model's."""
        path = self.model_file.with_name(name)
        try:
            with np.load(path) as arrays:
                return dict(arrays) if arrays.get("model") == self.checksum else None
        except FileNotFoundError:
            return None
        except (BadZipFile, ValueError, EOFError) as error:
            raise PhotozError(f"{path} is damaged ({error}); remove it, or train again") from error


def _of_features(prefix: str, features: Features) -> dict[str, np.ndarray]:
    rows = features.measurements
    return {prefix + field.name: getattr(rows, field.name) for field in fields(rows)}


def _features(prefix: str, arrays: Mapping[str, np.ndarray], model: Estimator) -> Features:
    rows = Measurements(*(arrays[prefix + field.name] for field in fields(Measurements)))
    return Features.of(rows, model.feature_set)


def _of_model(model: Estimator) -> np.ndarray:
    return np.frombuffer(to_bytes(model, with_fingerprints=True), np.uint8)


def _kept_rows(trained: Trained) -> np.ndarray:
    """The numbers of the fitted rows, or of evenly spaced ones."""
    rows = np.flatnonzero(trained.fitted_rows)
    return rows[:: len(rows) // (MOST_SPECTRA + 1) + 1]


def save_spectra(model_file: Path, experiment: Experiment, trained: Trained) -> None:
    """The training set. It never holds a test row."""
    spectra, rows = experiment.spectra, _kept_rows(trained)
    fit_weight = np.zeros(len(spectra.z))
    fit_weight[trained.fitted_rows] = experiment.fit_weights(trained.fitted_rows)
    values = spectra.z, spectra.weight, fit_weight, spectra.objects
    arrays = {name: each[rows] for name, each in zip(_PER_ROW, values, strict=True)}
    arrays |= _of_features("", trained.features[rows])
    if spectra.classes is not None:
        arrays["classes"] = spectra.classes[rows].astype(str)
    if experiment.target:
        arrays |= _of_features("target_", experiment.target.thinned(_MOST_TARGET_ROWS))
    if experiment.init_from:
        arrays["init_from"] = _of_model(experiment.init_from)
    _Run.of(model_file).write(SPECTRA, arrays)


def save_validation(model_file: Path, trained: Trained, validation: Validation) -> None:
    """The folds of `split.folds`."""
    rows = _kept_rows(trained)
    fold = validation.fold_of_row[rows]
    # Rows outside the range of redshifts teach no network their redshifts, so any may take them.
    fold = np.where(fold < 0, rows % len(validation.models), fold)
    _save_folds(_Run.of(model_file), fold, validation.models)


def _save_folds(run: _Run, fold: np.ndarray, models: Sequence[Estimator]) -> None:
    arrays = {f"model_{number}": _of_model(model) for number, model in enumerate(models)}
    run.write(FOLDS, arrays | {"fold": fold, "folds": len(models)})


def load_folds(
    model: Estimator, folder: str | PathLike
) -> tuple[TrainingSet, np.ndarray, list[Estimator]] | None:
    """A run's training set and its folds, which are fitted now if they have not been."""
    model_file, device = model_path(folder), model.get_params(deep=False).get("device", "cpu")
    if not model_file.with_name(SPECTRA).is_file():
        return None
    content = model_file.read_bytes()
    if not is_saved_in(model, content):
        raise PhotozError(f"{model_file} is another model now; load it again, or give its own run")
    run = _Run(model_file, checksum(content))
    arrays = run.read(SPECTRA)
    if arrays is None or len(np.unique(arrays["objects"])) < LEAST_SPECTRA:
        return None
    z, weight, fit_weight, objects = (arrays[name] for name in _PER_ROW)
    classes = arrays["classes"].astype(object) if "classes" in arrays else None
    rows = TrainingSet(_features("", arrays, model), z, classes, weight, fit_weight, objects)
    if "init_from" in arrays:
        rows = replace(rows, init_from=from_bytes(arrays["init_from"].tobytes(), device))
    if saved := run.read(FOLDS):
        contents = (saved[f"model_{number}"].tobytes() for number in range(saved["folds"]))
        return rows, saved["fold"], [from_bytes(content, device) for content in contents]

    if "target_flux" in arrays:
        rows = replace(rows, target=_features("target_", arrays, model))
    fold, models = rows.fit_folds(model)
    try:
        if _Run.of(model_file) == run:  # it may have been trained again meanwhile
            _save_folds(run, fold, models)
    except OSError as error:  # the run may be a colleague's
        log.warning("The folds could not be kept for next time: %s", error)
    return rows, fold, models
