"""From the parts of a model to JSON and arrays, and back. Nothing is unpickled or imported.

Any value that JSON lacks is an object with one key, which names its type.
"""

from collections.abc import Mapping
from dataclasses import fields
from os import PathLike
from typing import Any

import numpy as np

from photoz_torch.errors import PhotozError
from photoz_torch.fitted.parts import Part
from photoz_torch.nn.ensemble import NetworkFactory
from photoz_torch.photometry import Photometry
from photoz_torch.photometry.coverage import Coverage
from photoz_torch.photometry.encoding import BandEncoding, Encoding
from photoz_torch.photometry.filters import Filter
from photoz_torch.photometry.survey import Noise

type Arrays = dict[str, np.ndarray]  # by file name

NOT_SAVED = {"saved": False}  # the metadata of a part's field that the file leaves out

_RECORDS: dict[type, str] = {
    Photometry: "photometry",
    Coverage: "coverage",
    BandEncoding: "bands",
    Encoding: "encoding",
    Filter: "filter",
    Noise: "noise",
}


def _parts(base: type[Part] = Part) -> dict[str, type]:
    """Every kind of part that the program has defined, by name."""
    found: dict[str, type] = {base.__name__: base}
    for kind in base.__subclasses__():
        found |= _parts(kind)
    return found


def encode(value: Any, arrays: Arrays) -> Any:
    """`value` as JSON. Its arrays are added to `arrays`."""
    if isinstance(value, Part) or type(value) in _RECORDS:
        saved = [each.name for each in fields(value) if each.metadata != NOT_SAVED]
        tag = _RECORDS.get(type(value), type(value).__name__)
        return {tag: {name: encode(getattr(value, name), arrays) for name in saved}}
    if callable(value):  # a user's own network: its name is kept for a message, and never imported
        function = getattr(value, "func", value)
        return {"code": getattr(function, "__name__", type(function).__name__)}
    if isinstance(value, PathLike):
        return str(value)
    if isinstance(value, np.ndarray):
        arrays[name := f"{len(arrays)}.npy"] = value
        return {"array": name}
    if isinstance(value, Mapping):
        return {"dict": {name: encode(item, arrays) for name, item in value.items()}}
    if isinstance(value, list | tuple):
        return [encode(item, arrays) for item in value]
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": str(value)}
    return value.item() if isinstance(value, np.generic) else value


def decode(value: Any, arrays: Arrays, network: NetworkFactory | None) -> Any:
    if isinstance(value, list):
        return [decode(item, arrays, network) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag == "array":
        return arrays.pop(content)  # once each, or a small file could ask for any amount of work
    if tag == "float":
        return float(content)
    if tag == "code":
        if network is None:
            raise PhotozError(
                f"it was trained with a network of your own, and holds no code; open it in Python "
                f"with load(path, network={content})"
            )
        return network
    kinds = {"dict": dict} | {name: kind for kind, name in _RECORDS.items()} | _parts()
    if tag not in kinds:
        raise PhotozError(f"it has a part {tag!r}; in Python, import that class before you load it")
    return kinds[tag](**{name: decode(item, arrays, network) for name, item in content.items()})
