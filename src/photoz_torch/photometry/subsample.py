"""A few thousand rows that stand for a catalogue of any size."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import pyarrow as pa

from photoz_torch.catalog.columns import numbers
from photoz_torch.photometry.features import Features
from photoz_torch.photometry.recipe import Photometry
from photoz_torch.photometry.sampling import smallest_keys

ROWS = 4000


@dataclass(frozen=True)
class Subsample:
    """The distinct rows with the smallest fingerprints.

    That is a random choice which does not depend on the rows' order, or on their division into
    files. The subsample of a catalogue is the sum of those of its parts.

    Attributes:
        fingerprints: (n,), ascending.
        mags: (n, M), the magnitudes as the model sees them.
        mag_errors: (n, M), their errors.
        written: (n, M), the detected values as the catalogue wrote them, and NaN elsewhere.
    """

    fingerprints: np.ndarray
    mags: np.ndarray
    mag_errors: np.ndarray
    written: np.ndarray

    @classmethod
    def take(cls, features: Features, table: pa.Table | None, recipe: Photometry) -> Self:
        """For the `features` that `recipe` read from an Arrow `table`, if that is still at hand."""
        fingerprints = features.fingerprints()
        rows = smallest_keys(fingerprints, ROWS)
        chosen = features[rows]
        written = np.full(chosen.mags.shape, np.nan)
        if table is not None:
            chosen_table = table.take(rows)
            for slot, name in enumerate(recipe.mag_columns):
                written[:, slot] = numbers(chosen_table, name)
            written[~chosen.measurements.detected] = np.nan
        return cls(fingerprints[rows], chosen.mags, chosen.mag_errors, written)

    def __add__(self, other: Self) -> Self:
        arrays = []
        for field in fields(self):
            arrays.append(np.concatenate([getattr(self, field.name), getattr(other, field.name)]))
        rows = smallest_keys(arrays[0], ROWS)
        return type(self)(*(array[rows] for array in arrays))
