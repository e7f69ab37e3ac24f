"""Estimators to model files, and back."""

import logging
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from photoz_torch.estimators import Estimator, build
from photoz_torch.files import atomic
from photoz_torch.modelfile import archive
from photoz_torch.nn.ensemble import NetworkFactory
from photoz_torch.tensors import pick_device

log = logging.getLogger(__name__)

# These describe the machine, and do not change the results.
_LOCAL_SETTINGS = ("device", "search", "checkpoint", "trainer")


def _plain_settings(model: Estimator) -> dict[str, Any]:
    """As `build` takes them."""
    settings = {}
    for name, value in model.get_params(deep=False).items():
        if isinstance(value, Estimator):
            settings[name] = {"kind": value.kind} | _plain_settings(value)
        elif name not in _LOCAL_SETTINGS:
            settings[name] = value
    return settings


def to_bytes(model: Estimator, with_fingerprints: bool = False) -> bytes:
    """The model file's content.

    The fingerprints tell which objects had spectra. They are for copies that are not to be shared,
    and for models that hold those objects anyway.
    """
    saved = replace(model.snapshot(), settings=_plain_settings(model))
    if not (with_fingerprints or model.holds_training_rows):
        saved = replace(saved, fingerprints=[])
    return archive.to_bytes(saved)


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


def load(
    path: str | PathLike, device: str = "cpu", network: NetworkFactory | None = None
) -> Estimator:
    """Open a model file of this release or of an earlier one.

    Args:
        path: The file, the run folder that holds it, or `"sdss"` for the shipped model.
        device: Where to predict: `"cpu"`, `"cuda"`, `"cuda:N"` or `"auto"`.
        network: For an ensemble that was trained with a `network` of your own, the same again.
    """
    pick_device(device)
    saved = archive.read(path, network)
    with archive.naming(archive.model_path(path)):
        return _restored(saved, device)


def from_bytes(content: bytes, device: str = "cpu") -> Estimator:
    """The model that `to_bytes` wrote."""
    pick_device(device)
    with archive.naming("that was given"):
        return _restored(archive.from_bytes(content), device)


def _restored(saved: archive.SavedModel, device: str) -> Estimator:
    model = build(saved.kind, **saved.settings).set_if_known(device=device).adopt(saved)
    model.predictor_.self_test(model.options)
    return model


def is_saved_in(model: Estimator, content: bytes) -> bool:
    """Whether a model file holds what `model` has learned. Settings such as priors may differ."""
    with archive.naming("of the run"):
        saved = archive.from_bytes(content, getattr(model, "network", None))
    ours = replace(saved, predictor=model.predictor_)
    return archive.to_bytes(ours) == archive.to_bytes(saved)
