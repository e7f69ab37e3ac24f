"""Random parts of a catalogue of any size: each row gets a key, and the smallest keys are kept.

A `Sampler` draws its keys. A `Subsample` takes the rows' fingerprints, so that it does not depend
on their order; and by the smallest of those, a model notices its training rows in a catalogue.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import pyarrow as pa

from photoz_torch.catalog.columns import numbers
from photoz_torch.photometry.features import Features
from photoz_torch.photometry.photometry import Photometry

_SLACK = 1.25  # times the sample's size may be held, so that thinning is rare
ROWS = 4000
_KEPT = 2048
_LEAST_KEPT = 256  # by any release; a shorter list is of all the training rows
_MANY_SEEN = 0.01


def smallest_keys(keys: np.ndarray, most: int) -> np.ndarray:
    """The rows of the smallest distinct keys, in ascending order.

    >>> smallest_keys(np.array([7, 3, 3, 5]), 2).tolist()
    [1, 3]
    """
    # Sorting all of them is only needed if most are repeats.
    candidates = np.arange(len(keys))
    if len(keys) > 2 * most:
        low = np.flatnonzero(keys <= np.partition(keys, 2 * most)[2 * most])
        if len(np.unique(keys[low])) >= most:
            candidates = low
    return candidates[np.unique(keys[candidates], return_index=True)[1][:most]]


class Sampler:
    """Draws at most `most` rows of each stratum, and keeps them in the order in which they came.

    >>> sampler = Sampler(most=3)
    >>> for first in (0, 10):
    ...     sampler.add(np.arange(first, first + 10))
    >>> sampler.columns()
    [array([ 3, 11, 13])]
    """

    def __init__(self, most: int, strata: int = 1, seed: int = 0) -> None:
        self.most = most
        self._rng = np.random.default_rng(seed)
        self._limits = np.ones(strata)  # no row with a larger key can be among those kept
        self._pieces: list[list[Any]] = []  # each is the keys, the strata, and the columns
        self._held = np.zeros(strata, int)

    def add(self, *columns: np.ndarray | Features | pa.Table, strata: Any = 0) -> None:
        """Offer more rows, with the number of each one's stratum if there are several."""
        keys = self._rng.random(len(columns[0]))
        strata = np.broadcast_to(strata, keys.shape)
        self._pieces.append(self._below_limits([keys, strata, *columns]))
        self._held += np.bincount(self._pieces[-1][1], minlength=len(self._held))
        if self._held.max() > _SLACK * self.most:
            self._thin()

    def pieces(self) -> list[list[Any]]:
        """The columns of each call of `add`, with the rows that are drawn."""
        self._thin()
        return [piece[2:] for piece in self._pieces]

    def columns(self) -> list[Any]:
        """Each array or `Features` in one piece."""
        return [_joined(parts) for parts in zip(*self.pieces(), strict=True)]

    def _below_limits(self, piece: list[Any]) -> list[Any]:
        keys, strata, *_ = piece
        kept = keys <= self._limits[strata]
        return [each.filter(kept) if isinstance(each, pa.Table) else each[kept] for each in piece]

    def _thin(self) -> None:
        keys, strata = (_joined([piece[place] for piece in self._pieces]) for place in (0, 1))
        for stratum in np.flatnonzero(self._held > self.most):
            own = keys[strata == stratum]
            self._limits[stratum] = own[smallest_keys(own, self.most)[-1]]
        self._pieces = [self._below_limits(piece) for piece in self._pieces]
        self._held = self._held.clip(max=self.most)


def _joined(parts: Sequence[Any]) -> Any:
    return Features.concatenate(parts) if isinstance(parts[0], Features) else np.concatenate(parts)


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
    def take(cls, features: Features, table: pa.Table | None, photometry: Photometry) -> Self:
        """For `features` read from an Arrow `table`, if that is still at hand."""
        fingerprints = features.fingerprints()
        rows = smallest_keys(fingerprints, ROWS)
        chosen = features[rows]
        written = np.full(chosen.mags.shape, np.nan)
        if table is not None:
            chosen_table = table.take(rows)
            for slot, name in enumerate(photometry.mag_columns):
                written[:, slot] = numbers(chosen_table, name)
            written[~chosen.measurements.detected] = np.nan
        return cls(fingerprints[rows], chosen.mags, chosen.mag_errors, written)

    def __add__(self, other: Self) -> Self:
        arrays = []
        for field in fields(self):
            arrays.append(np.concatenate([getattr(self, field.name), getattr(other, field.name)]))
        rows = smallest_keys(arrays[0], ROWS)
        return type(self)(*(array[rows] for array in arrays))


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
