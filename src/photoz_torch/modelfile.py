"""The model file: a zip of `model.json` and `.npy` arrays. Nothing in it is unpickled or imported."""

import json
import zipfile
import zlib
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
from photoz_torch.estimators.coverage import Coverage
from photoz_torch.estimators.encoding import Encoding
from photoz_torch.files import atomic
from photoz_torch.nn.device import pick_device
from photoz_torch.photometry import Photometry

FORMAT = 1
MAX_UNPACKED_BYTES = 2 << 30
MAX_JSON_BYTES = 16 << 20

_RECORDS = {"photometry": Photometry, "coverage": Coverage, "encoding": Encoding}
_LOCAL_SETTINGS = ("device", "search", "checkpoint")  # they describe the machine, and do not change the results


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """JSON in which every object has one key that says what it is, except an estimator, which has a `kind`."""
    if isinstance(value, Estimator):
        settings = {k: v for k, v in value.get_params(deep=False).items() if k not in _LOCAL_SETTINGS}
        state = {k: v for k, v in vars(value).items() if k.endswith("_") and k != "provenance_"}
        return {"kind": value.kind, "settings": _each(settings, arrays), "state": _each(state, arrays)}
    for name, record in _RECORDS.items():
        if isinstance(value, record):
            return {name: _each({field.name: getattr(value, field.name) for field in fields(record)}, arrays)}
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": f"{len(arrays) - 1}.npy"}
    if isinstance(value, dict):
        return {"dict": _each(value, arrays)}
    if isinstance(value, list | tuple):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": str(value)}
    return value.item() if isinstance(value, np.generic) else value


def _each(values: dict[str, Any], arrays: list[np.ndarray]) -> dict[str, Any]:
    return {name: _encode(value, arrays) for name, value in values.items()}


def to_bytes(model: Estimator) -> bytes:
    """The model file's content. It holds no dates, so one model always gives the same bytes."""
    check_is_fitted(model)
    arrays: list[np.ndarray] = []
    document = {
        "format": FORMAT,
        "versions": {"photoz-torch": __version__, **{name: version(name) for name in ("torch", "numpy")}},
        "provenance": getattr(model, "provenance_", {}),
        "estimator": _encode(model, arrays),
    }
    if sum(array.nbytes for array in arrays) > MAX_UNPACKED_BYTES - MAX_JSON_BYTES:
        raise PhotozError(f"the model is larger than the limit of {MAX_UNPACKED_BYTES >> 30} GB")
    content = BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(zipfile.ZipInfo("model.json"), json.dumps(document, indent=1), zipfile.ZIP_DEFLATED)
        for index, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{index}.npy"), "w") as member:
                np.save(member, array, allow_pickle=False)
    return content.getvalue()


def save(model: Estimator, path: str | PathLike) -> None:
    """Write a fitted estimator, with its `provenance_` if it has one. The file appears whole or not at all."""
    with atomic(Path(path)) as scratch:
        scratch.write_bytes(to_bytes(model))


def _decode(value: Any, archive: zipfile.ZipFile, unread: set[str], device: str) -> Any:
    def each(values: dict[str, Any]) -> dict[str, Any]:
        return {name: _decode(item, archive, unread, device) for name, item in values.items()}

    if isinstance(value, list):
        return [_decode(item, archive, unread, device) for item in value]
    if not isinstance(value, dict):
        return value
    if "kind" in value:
        model = build(value["kind"], **each(value["settings"]))
        if "device" in model.get_params(deep=False):
            model.set_params(device=device)
        model.__dict__.update({name: item for name, item in each(value["state"]).items() if name.endswith("_")})
        return model
    ((tag, content),) = value.items()
    if tag == "array":
        unread.remove(content)  # once each, or a small file could ask for any amount of memory
        return np.load(BytesIO(archive.read(content)), allow_pickle=False)
    if tag == "float":
        return float(content)
    return each(content) if tag == "dict" else _RECORDS[tag](**each(content))


def _read(archive: zipfile.ZipFile, device: str) -> Estimator:
    unpacked = sum(member.file_size for member in archive.infolist())
    if unpacked > MAX_UNPACKED_BYTES or archive.getinfo("model.json").file_size > MAX_JSON_BYTES:
        raise PhotozError(
            f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GB, or {MAX_JSON_BYTES >> 20} MB of JSON"
        )
    document = json.loads(archive.read("model.json"))
    if document["format"] != FORMAT:
        raise PhotozError(f"it has format {document['format']!r} and this release reads {FORMAT}; upgrade photoz-torch")
    model: Estimator = _decode(document["estimator"], archive, set(archive.namelist()), device)
    model.provenance_ = dict(document["provenance"])
    model.self_test()
    return model


def model_path(path: str | PathLike) -> Path:
    return Path(path, "model.photoz") if Path(path).is_dir() else Path(path)


def load(path: str | PathLike, device: str = "cpu") -> Estimator:
    """Open a model file, or the one in a run folder, to predict on `device`."""
    pick_device(device)
    path = model_path(path)
    if not path.is_file():
        raise PhotozError(f"there is no model file {path}")
    try:
        with zipfile.ZipFile(path) as archive:
            return _read(archive, device)
    except PhotozError as error:
        raise PhotozError(f"cannot use the model {path}: {error}") from error
    except (
        *(zipfile.BadZipFile, zlib.error, EOFError, OSError, MemoryError),
        *(ValueError, LookupError, TypeError, AttributeError, RuntimeError, ArithmeticError),
    ) as error:
        raise PhotozError(f"{path} is damaged, or is not a model file ({type(error).__name__}: {error})") from error
