"""Whether a catalogue holds the objects that a model was trained on, which would flatter it."""

import numpy as np

from photoz_torch.features import Features

_SKETCH = 256


def sketch(features: Features) -> list[str]:
    """The smallest fingerprints: a random sample of the rows that any catalogue draws in the same way."""
    return [f"{value:x}" for value in np.unique(features.fingerprints())[:_SKETCH].tolist()]


def shared_fraction(features: Features, trained: list[str]) -> float:
    """An estimate of the fraction of `features` that were among the sketched rows."""
    known = np.array([int(value, 16) for value in trained], np.uint64)
    prints = features.fingerprints()
    comparable = prints if len(known) < _SKETCH else prints[prints <= known.max()]
    return float(np.isin(comparable, known).mean()) if len(comparable) else 0.0
