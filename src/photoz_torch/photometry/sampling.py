"""A random sample of rows that come in pieces, in bounded memory.

Each row gets a key, and those with the smallest keys are kept.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from photoz_torch.photometry.features import Features

_SLACK = 1.25  # times the sample's size may be held, so that thinning is rare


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
