"""Whether a catalogue holds the objects that a model was trained on, which would flatter it."""

import numpy as np

from photoz_torch.photometry import Features

_KEPT = 256


def smallest_fingerprints(features: Features) -> list[str]:
    """A random choice of the rows, which any catalogue would make in the same way."""
    return [f"{value:x}" for value in np.unique(features.fingerprints())[:_KEPT].tolist()]


def count_shared(features: Features, trained: list[str]) -> np.ndarray:
    """How many rows are among the `trained` fingerprints, and how many could have been.

    The ratio of the two estimates the share of `features` that were training rows.
    """
    known = np.array([int(value, 16) for value in trained], np.uint64)
    fingerprints = features.fingerprints()
    if len(known) == _KEPT:
        fingerprints = fingerprints[fingerprints <= known.max()]
    return np.array([np.isin(fingerprints, known).sum(), len(fingerprints)])
