"""Whether a catalogue holds the objects that a model was trained on, which would flatter it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from photoz_torch.photometry.features import Features

_KEPT = 2048
_LEAST_KEPT = 256  # by any release; a shorter list is of all the training rows


def _as_numbers(fingerprints: Sequence[str]) -> np.ndarray:
    return np.array([int(value, 16) for value in fingerprints], np.uint64)


def smallest_fingerprints(features: Features, earlier: Sequence[str] = ()) -> list[str]:
    """A random choice of these rows and `earlier` ones, which any catalogue would make alike."""
    known = _as_numbers(earlier)
    smallest = np.union1d(features.fingerprints(), known)[:_KEPT]
    if len(known) >= _LEAST_KEPT:  # beyond their last, the earlier rows are not known
        smallest = smallest[smallest <= known.max()]
    return [f"{value:x}" for value in smallest.tolist()]


def count_shared(features: Features, provenance: Mapping[str, Any]) -> np.ndarray:
    """How many rows have a fingerprint that a model has kept, and how many could have had one.

    The ratio of the two estimates the share of `features` that were its training rows.
    """
    known, fingerprints = _as_numbers(provenance.get("fingerprints", ())), features.fingerprints()
    if len(known) >= _LEAST_KEPT:
        fingerprints = fingerprints[fingerprints <= known.max()]
    return np.array([np.isin(fingerprints, known).sum(), len(fingerprints)])


def training_share(features: Features, provenance: Mapping[str, Any]) -> float:
    shared, comparable = count_shared(features, provenance)
    return float(shared / max(comparable, 1))
