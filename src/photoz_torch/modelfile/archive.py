"""The model file: a zip of `model.json` and `.npy` arrays."""

import hashlib
import json
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from photoz_torch.errors import PhotozError
from photoz_torch.files import write_text
from photoz_torch.fitted import Predictor
from photoz_torch.modelfile.documents import Arrays, decode, encode
from photoz_torch.modelfile.migration import STEPS
from photoz_torch.nn.ensemble import NetworkFactory
from photoz_torch.run_folder import MODEL

FORMAT = 6
SHIPPED = {"sdss": Path(__file__).with_name("sdss.photoz")}
MAX_UNPACKED_BYTES = 2 << 30
MAX_JSON_BYTES = 16 << 20


@dataclass(frozen=True)
class SavedModel:
    """What a file holds: an estimator's `kind` and `settings`, and all that it has learned."""

    kind: str
    settings: dict[str, Any]
    predictor: Predictor
    provenance: dict[str, Any]
    fingerprints: Sequence[str]


def to_bytes(model: SavedModel) -> bytes:
    """The file's content. It holds no dates, so one model always gives the same bytes."""
    arrays: Arrays = {}
    document = {
        "format": FORMAT,
        "versions": {name: version(name) for name in ("photoz-torch", "torch", "numpy")},
        "provenance": model.provenance,
        "fingerprints": list(model.fingerprints),
        "estimator": {
            "kind": model.kind,
            "settings": encode(model.settings, arrays)["dict"],
            "state": encode(model.predictor, arrays),
        },
    }
    if sum(array.nbytes for array in arrays.values()) > MAX_UNPACKED_BYTES - MAX_JSON_BYTES:
        raise PhotozError(f"the model is larger than the limit of {MAX_UNPACKED_BYTES >> 30} GB")
    content = BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        text = json.dumps(document, indent=1)
        archive.writestr(zipfile.ZipInfo("model.json"), text, zipfile.ZIP_DEFLATED)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w") as member:
                np.save(member, array, allow_pickle=False)
    return content.getvalue()


def from_bytes(content: bytes, network: NetworkFactory | None = None) -> SavedModel:
    return _unpacked(zipfile.ZipFile(BytesIO(content)), network)


def _unpacked(archive: zipfile.ZipFile, network: NetworkFactory | None) -> SavedModel:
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
    estimator = document["estimator"]
    return SavedModel(
        kind=estimator["kind"],
        settings=decode({"dict": estimator["settings"]}, arrays, network),
        predictor=decode(estimator["state"], arrays, network),
        provenance=dict(document["provenance"]),
        fingerprints=list(document["fingerprints"]),
    )


def model_path(path: str | PathLike) -> Path:
    """The file itself, that of a run folder, or else the shipped model of this name."""
    file = Path(path, MODEL) if Path(path).is_dir() else Path(path)
    return SHIPPED[str(path)] if str(path) in SHIPPED and not file.is_file() else file


def read(path: str | PathLike, network: NetworkFactory | None = None) -> SavedModel:
    """A model file of this release or of an earlier one, with any fingerprints beside it."""
    path = model_path(path)
    if not path.is_file():
        raise PhotozError(f"there is no model file {path}")
    with naming(path), zipfile.ZipFile(path) as archive:
        model = _unpacked(archive, network)
    return replace(model, fingerprints=model.fingerprints or _fingerprints_beside(path))


@contextmanager
def naming(name: object) -> Iterator[None]:
    """Whatever goes wrong while the block opens a model is put down to this file."""
    try:
        yield
    except PhotozError as error:
        raise PhotozError(f"cannot use the model {name}: {error}") from error
    except (
        *(zipfile.BadZipFile, zlib.error, EOFError, OSError, MemoryError),
        *(ValueError, LookupError, TypeError, AttributeError, RuntimeError, ArithmeticError),
    ) as error:
        raise PhotozError(
            f"the file {name} is damaged, or is not a model file ({type(error).__name__}: {error})"
        ) from error


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def fingerprints_path(model_file: Path) -> Path:
    return model_file.with_suffix(".fingerprints.json")


def save_fingerprints(fingerprints: Sequence[str], model_file: Path) -> None:
    """Beside the model's file, where `load` finds them and sharing that file leaves them behind."""
    record = {"model": checksum(model_file.read_bytes()), "fingerprints": fingerprints}
    write_text(fingerprints_path(model_file), json.dumps(record))


def _fingerprints_beside(model_file: Path) -> list[str]:
    """None if they are missing, or another model's."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        record = json.loads(fingerprints_path(model_file).read_bytes())
        if record["model"] == checksum(model_file.read_bytes()):
            return list(record["fingerprints"])
    return []
