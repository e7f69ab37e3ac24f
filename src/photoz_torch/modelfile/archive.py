"""The model file: a zip of `model.json` and `.npy` arrays. Nothing in it is unpickled."""

import hashlib
import json
import logging
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields
from importlib.metadata import version
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from photoz_torch import __version__
from photoz_torch.errors import PhotozError
from photoz_torch.estimators import Estimator, build
from photoz_torch.estimators.class_ensemble import ClassEnsemble
from photoz_torch.estimators.classes import Classes
from photoz_torch.estimators.declarations import SimulationRecord
from photoz_torch.files import atomic, write_text
from photoz_torch.modelfile.migration import STEPS
from photoz_torch.nn.device import pick_device
from photoz_torch.nn.mixture_network import NetworkFactory
from photoz_torch.photometry import Photometry
from photoz_torch.photometry.coverage import Coverage
from photoz_torch.photometry.encoding import Encoding
from photoz_torch.photometry.filters import Filter
from photoz_torch.run_folder import MODEL

log = logging.getLogger(__name__)

FORMAT = 4
SHIPPED = {"sdss": Path(__file__).with_name("sdss.photoz")}
MAX_UNPACKED_BYTES = 2 << 30
MAX_JSON_BYTES = 16 << 20

_RECORDS = {
    "photometry": Photometry,
    "coverage": Coverage,
    "encoding": Encoding,
    "simulation": SimulationRecord,
    "filter": Filter,
    "classes": Classes,
}
# These describe the machine, and do not change the results.
_LOCAL_SETTINGS = ("device", "search", "checkpoint", "trainer")


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """JSON in which an estimator has a `kind`, and any other object one key that names its type."""
    if isinstance(value, Estimator):
        settings, state = value.get_params(deep=False), value.learned_state()
        for name in _LOCAL_SETTINGS:
            settings.pop(name, None)
        state.pop("provenance_", None)
        state.pop("fingerprints_", None)
        return {
            "kind": value.kind,
            "settings": _each(settings, arrays),
            "state": _each(state, arrays),
        }
    for name, record in _RECORDS.items():
        if isinstance(value, record):
            return {
                name: _each(
                    {field.name: getattr(value, field.name) for field in fields(record)}, arrays
                )
            }
    if callable(value):  # a user's own network: its name is kept for a message, and never imported
        function = getattr(value, "func", value)
        return {"code": getattr(function, "__name__", type(function).__name__)}
    if isinstance(value, PathLike):
        return str(value)
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": f"{len(arrays) - 1}.npy"}
    if isinstance(value, Mapping):
        return {"dict": _each(value, arrays)}
    if isinstance(value, list | tuple):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": str(value)}
    return value.item() if isinstance(value, np.generic) else value


def _each(values: Mapping[str, Any], arrays: list[np.ndarray]) -> dict[str, Any]:
    return {name: _encode(value, arrays) for name, value in values.items()}


def to_bytes(model: Estimator, with_fingerprints: bool = False) -> bytes:
    """The model file's content. It holds no dates, so one model always gives the same bytes.

    The fingerprints tell which objects had spectra. They are for copies that are not to be shared,
    and for models that hold those objects anyway.
    """
    with_fingerprints |= model.holds_training_rows
    check_is_fitted(model)
    arrays: list[np.ndarray] = []
    document = {
        "format": FORMAT,
        "versions": {
            "photoz-torch": __version__,
            **{name: version(name) for name in ("torch", "numpy")},
        },
        "provenance": model.provenance_,
        "fingerprints": list(model.fingerprints_) if with_fingerprints else [],
        "estimator": _encode(model, arrays),
    }
    if sum(array.nbytes for array in arrays) > MAX_UNPACKED_BYTES - MAX_JSON_BYTES:
        raise PhotozError(f"the model is larger than the limit of {MAX_UNPACKED_BYTES >> 30} GB")
    content = BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(
            zipfile.ZipInfo("model.json"), json.dumps(document, indent=1), zipfile.ZIP_DEFLATED
        )
        for index, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{index}.npy"), "w") as member:
                np.save(member, array, allow_pickle=False)
    return content.getvalue()


def save(model: Estimator, path: str | PathLike) -> None:
    """Write a model file, whole or not at all.

    Args:
        model: A fitted estimator.
        path: By convention, the name ends in `.photoz`.
    """
    with atomic(Path(path)) as scratch:
        scratch.write_bytes(to_bytes(model))
    warn_of_training_rows(model, path)


def warn_of_training_rows(model: Estimator, place: str | PathLike) -> None:
    if model.holds_training_rows:
        message = "%s holds every training row's colours and redshift: sharing it shares them."
        log.warning(message, place)


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def fingerprints_path(model_file: Path) -> Path:
    return model_file.with_suffix(".fingerprints.json")


def save_fingerprints(model: Estimator, model_file: Path) -> None:
    """Beside the model's file, where `load` finds them and sharing that file leaves them behind."""
    record = {"model": checksum(model_file.read_bytes()), "fingerprints": model.fingerprints_}
    write_text(fingerprints_path(model_file), json.dumps(record))


def _fingerprints_beside(model_file: Path) -> list[str]:
    """None if they are missing, or another model's."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        record = json.loads(fingerprints_path(model_file).read_bytes())
        if record["model"] == checksum(model_file.read_bytes()):
            return list(record["fingerprints"])
    return []


def is_saved_in(model: Estimator, content: bytes) -> bool:
    """Whether a model file holds what `model` has learned. Settings such as priors may differ."""

    def learned(each: Estimator) -> tuple[Any, list[bytes]]:
        arrays: list[np.ndarray] = []
        return _encode(each, arrays)["state"], [array.tobytes() for array in arrays]

    network = model.get_params(deep=False).get("network")
    return learned(model) == learned(_open(BytesIO(content), "of the run", "cpu", network))


def _decode(
    value: Any, arrays: dict[str, np.ndarray], device: str, network: NetworkFactory | None
) -> Any:
    def each(values: dict[str, Any]) -> dict[str, Any]:
        return {name: _decode(item, arrays, device, network) for name, item in values.items()}

    if isinstance(value, list):
        return [_decode(item, arrays, device, network) for item in value]
    if not isinstance(value, dict):
        return value
    if "kind" in value:
        kind, settings = value["kind"], each(value["settings"])
        model = ClassEnsemble(**settings) if kind == ClassEnsemble.kind else build(kind, **settings)
        return model.set_if_known(device=device).restore(each(value["state"]) | {"provenance_": {}})
    ((tag, content),) = value.items()
    if tag == "array":
        return arrays.pop(content)  # once each, or a small file could ask for any amount of work
    if tag == "code":
        if network is None:
            raise PhotozError(
                f"it was trained with a network of your own, and holds no code; open it in Python "
                f"with load(path, network={content})"
            )
        return network
    if tag == "float":
        return float(content)
    if tag == "dict":
        return each(content)
    return _RECORDS[tag](**each(content))


def _read(archive: zipfile.ZipFile, device: str, network: NetworkFactory | None) -> Estimator:
    if any(name.endswith("/data.pkl") for name in archive.namelist()):
        raise PhotozError("it is a checkpoint of torch or Lightning; give the run's model.photoz")
    unpacked = sum(member.file_size for member in archive.infolist())
    if unpacked > MAX_UNPACKED_BYTES or archive.getinfo("model.json").file_size > MAX_JSON_BYTES:
        raise PhotozError(
            f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GB, "
            f"or {MAX_JSON_BYTES >> 20} MB of JSON"
        )
    document = json.loads(archive.read("model.json"))
    if document["format"] not in (*STEPS, FORMAT):
        raise PhotozError(
            f"it has format {document['format']!r} and this release reads up to {FORMAT}; "
            "upgrade photoz-torch"
        )
    arrays = {}
    for name in archive.namelist():
        if name.endswith(".npy"):
            arrays[name] = np.load(BytesIO(archive.read(name)), allow_pickle=False)
    for earlier in range(document["format"], FORMAT):
        STEPS[earlier](document, arrays)
    model: Estimator = _decode(document["estimator"], arrays, device, network)
    model.provenance_ = dict(document["provenance"])
    model.fingerprints_ = list(document["fingerprints"])
    model.self_test()
    return model


def model_path(path: str | PathLike) -> Path:
    """The file itself, that of a run folder, or else the shipped model of this name."""
    file = Path(path, MODEL) if Path(path).is_dir() else Path(path)
    return SHIPPED[str(path)] if str(path) in SHIPPED and not file.is_file() else file


def load(
    path: str | PathLike, device: str = "cpu", network: NetworkFactory | None = None
) -> Estimator:
    """Open a model file of this release or of an earlier one.

    Args:
        path: The file, the run folder that holds it, or `"sdss"` for the shipped model.
        device: Where to predict: `"cpu"`, `"cuda"`, `"cuda:N"` or `"auto"`.
        network: For an ensemble that was trained with a `network` of your own, the same again.
    """
    path = model_path(path)
    if not path.is_file():
        raise PhotozError(f"there is no model file {path}")
    model = _open(path, str(path), device, network)
    model.fingerprints_ = model.fingerprints_ or _fingerprints_beside(path)
    return model


def from_bytes(content: bytes, device: str = "cpu") -> Estimator:
    """The model that `to_bytes` wrote."""
    return _open(BytesIO(content), "that was given", device)


def _open(
    file: Path | BytesIO, name: str, device: str, network: NetworkFactory | None = None
) -> Estimator:
    pick_device(device)
    try:
        with zipfile.ZipFile(file) as archive:
            return _read(archive, device, network)
    except PhotozError as error:
        raise PhotozError(f"cannot use the model {name}: {error}") from error
    except (
        *(zipfile.BadZipFile, zlib.error, EOFError, OSError, MemoryError),
        *(ValueError, LookupError, TypeError, AttributeError, RuntimeError, ArithmeticError),
    ) as error:
        raise PhotozError(
            f"the file {name} is damaged, or is not a model file ({type(error).__name__}: {error})"
        ) from error
