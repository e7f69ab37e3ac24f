"""The training set and the folds' models, as a run folder keeps them for `photoz nz`.

Both are `.npz` files without pickles. Each names the model file that it belongs to by its checksum.
"""

import logging
from collections.abc import Mapping
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self
from zipfile import BadZipFile

import numpy as np

from photoz_torch.errors import PhotozError
from photoz_torch.estimators import Estimator
from photoz_torch.estimators.saving import from_bytes, is_saved_in, to_bytes
from photoz_torch.evaluation.folds import FitArguments, Folds
from photoz_torch.files import atomic
from photoz_torch.modelfile.archive import checksum, model_path
from photoz_torch.photometry import Features, Measurements
from photoz_torch.run_folder import FOLDS, SPECTRA

log = logging.getLogger(__name__)

LEAST_SPECTRA = 20  # fewer cannot even say how wrong a model's errors are
MOST_SPECTRA = 100_000  # they fix a bin's mean far better than any survey asks
_MOST_TARGET_ROWS = 50_000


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
    return Features.of(rows, model.predictor_.feature_set)


def _of_model(model: Estimator) -> np.ndarray:
    return np.frombuffer(to_bytes(model, with_fingerprints=True), np.uint8)


def _kept(rows: int) -> slice:
    """All of so many rows, or evenly spaced ones."""
    return slice(None, None, rows // (MOST_SPECTRA + 1) + 1)


def save_spectra(model_file: Path, rows: FitArguments, weight: np.ndarray) -> None:
    """The training set, with the `weight` of each row as a spectrum. It never holds a test row."""
    kept = _kept(len(weight))
    per_row = {"z": rows.z, "weight": weight, "fit_weight": rows.weight, "objects": rows.objects}
    if rows.classes is not None:
        per_row["classes"] = rows.classes.astype(str)
    arrays = {name: np.asarray(values)[kept] for name, values in per_row.items()}
    arrays |= _of_features("", rows.features[kept])
    if rows.target:
        arrays |= _of_features("target_", rows.target.thinned(_MOST_TARGET_ROWS))
    if rows.init_from:
        arrays["init_from"] = _of_model(rows.init_from)
    _Run.of(model_file).write(SPECTRA, arrays)


def save_folds(model_file: Path, folds: Folds) -> None:
    """Those of the training set that `save_spectra` got."""
    arrays = {f"model_{number}": _of_model(model) for number, model in enumerate(folds.models)}
    number = folds.number[_kept(len(folds.number))]
    _Run.of(model_file).write(FOLDS, arrays | {"fold": number, "folds": len(folds.models)})


def _read_spectra(
    model: Estimator, folder: str | PathLike
) -> tuple[_Run, dict[str, np.ndarray]] | None:
    model_file = model_path(folder)
    if not model_file.with_name(SPECTRA).is_file():
        return None
    content = model_file.read_bytes()
    if not is_saved_in(model, content):
        raise PhotozError(f"{model_file} is another model now; load it again, or give its own run")
    run = _Run(model_file, checksum(content))
    return (run, arrays) if (arrays := run.read(SPECTRA)) else None


def load_spectra(model: Estimator, folder: str | PathLike) -> tuple[Features, np.ndarray] | None:
    """The training rows and their redshifts as they were listed, if the run has kept them."""
    found = _read_spectra(model, folder)
    return found and (_features("", found[1], model), found[1]["z"])


def load_folds(
    model: Estimator, folder: str | PathLike
) -> tuple[FitArguments, np.ndarray, Folds] | None:
    """What `save_spectra` got, and the folds, which are fitted now if they have not been."""
    found = _read_spectra(model, folder)
    if found is None or len(np.unique(found[1]["objects"])) < LEAST_SPECTRA:
        return None

    (run, arrays), device = found, model.options.device
    old = arrays.get("init_from")
    rows = FitArguments(
        features=_features("", arrays, model),
        z=arrays["z"],
        classes=arrays["classes"].astype(object) if "classes" in arrays else None,
        weight=arrays["fit_weight"],
        objects=arrays["objects"],
        z_range=model.z_range_,
        target=_features("target_", arrays, model) if "target_flux" in arrays else None,
        init_from=None if old is None else from_bytes(old.tobytes(), device),
    )
    if saved := run.read(FOLDS):
        contents = (saved[f"model_{number}"].tobytes() for number in range(saved["folds"]))
        models = [from_bytes(content, device) for content in contents]
        return rows, arrays["weight"], Folds(saved["fold"], models)

    log.info("the errors need more fits, each nearly as long as the training")
    folds = rows.fit_folds(model, seed=model.random_state)
    try:
        if _Run.of(run.model_file) == run:  # it may have been trained again meanwhile
            save_folds(run.model_file, folds)
    except OSError as error:  # the run may be a colleague's
        log.warning("The folds could not be kept for next time: %s", error)
    return rows, arrays["weight"], folds
