"""Whether a catalogue holds the objects that a model was trained on, which would flatter it."""

from collections.abc import Sequence

import numpy as np

from photoz_torch.photometry.features import Features

_KEPT = 2048
_LEAST_KEPT = 256  # by any release; a shorter list is of all the training rows
_MANY_SEEN = 0.01


def _as_numbers(fingerprints: Sequence[str]) -> np.ndarray:
    return np.array([int(value, 16) for value in fingerprints], np.uint64)


def smallest_fingerprints(features: Features, earlier: Sequence[str] = ()) -> list[str]:
    """A random choice of these rows and `earlier` ones, which any catalogue would make alike."""
    known = _as_numbers(earlier)
    smallest = np.union1d(features.fingerprints(), known)[:_KEPT]
    if len(known) >= _LEAST_KEPT:  # beyond their last, the earlier rows are not known
        smallest = smallest[smallest <= known.max()]
    return [f"{value:x}" for value in smallest.tolist()]


def count_shared(features: Features, kept: Sequence[str]) -> np.ndarray:
    """How many rows have a fingerprint that a model has `kept`, and how many could have had one."""
    if not kept:
        return np.zeros(2, int)
    known, fingerprints = _as_numbers(kept), features.fingerprints()
    if len(known) >= _LEAST_KEPT:
        fingerprints = fingerprints[fingerprints <= known.max()]
    return np.array([np.isin(fingerprints, known).sum(), len(fingerprints)])


def share_of(counts: np.ndarray) -> float:
    """From `count_shared`, an estimate of the share of the rows that trained the model."""
    shared, comparable = counts
    return float(shared / max(comparable, 1))


def training_share(features: Features, kept: Sequence[str]) -> float:
    return share_of(count_shared(features, kept))


def about_seen_rows(share: float) -> list[str]:
    if share <= _MANY_SEEN:
        return []
    return [
        f"About {share:.0%} of these rows trained the model. Their redshifts look better than "
        "those of new objects will be."
    ]
