"""Whether a catalogue holds the objects that a model was trained on, which would flatter it."""

from collections.abc import Sequence

import numpy as np

from photoz_torch.photometry import Features

_KEPT = 256


def _as_numbers(fingerprints: Sequence[str]) -> np.ndarray:
    return np.array([int(value, 16) for value in fingerprints], np.uint64)


def smallest_fingerprints(features: Features, earlier: Sequence[str] = ()) -> list[str]:
    """A random choice of these rows and `earlier` ones, which any catalogue would make alike."""
    smallest = np.union1d(features.fingerprints(), _as_numbers(earlier))[:_KEPT]
    return [f"{value:x}" for value in smallest.tolist()]


def count_shared(features: Features, trained: list[str]) -> np.ndarray:
    """How many rows are among the `trained` fingerprints, and how many could have been.

    The ratio of the two estimates the share of `features` that were training rows.
    """
    known = _as_numbers(trained)
    fingerprints = features.fingerprints()
    if len(known) == _KEPT:
        fingerprints = fingerprints[fingerprints <= known.max()]
    return np.array([np.isin(fingerprints, known).sum(), len(fingerprints)])
