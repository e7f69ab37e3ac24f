"""Training, validation and test rows, with every object on one side only."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from photoz_torch.catalog.column_types import NULL_WORDS, ArrowColumn
from photoz_torch.catalog.sky import same_place
from photoz_torch.errors import PhotozError, check_number

_SAME_PLACE_ARCSEC = 1.0
_PLACEHOLDER_IDS = (*NULL_WORDS, "nan", "0", "-1", "-9", "-99", "-999", "-9999", "-99999")


class Split(NamedTuple):
    """Masks over the rows."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray

    @property
    def fitted(self) -> np.ndarray:
        """The rows that the final model learns from."""
        return self.train | self.validation

    def sizes(self) -> dict[str, int]:
        return {name: int(part.sum()) for name, part in self._asdict().items()}


class Fold(NamedTuple):
    """Masks of the rows to fit and to validate on, and the weights of the former."""

    train: np.ndarray
    validation: np.ndarray
    weight: np.ndarray | None = None


def id_codes(ids: ArrowColumn) -> np.ndarray:
    """A number for each distinct ID, and -1 for a gap or a placeholder such as 0."""
    text = pc.utf8_trim_whitespace(
        pa.chunked_array([ids] if isinstance(ids, pa.Array) else ids).cast(pa.string())
    )
    is_placeholder = pc.is_in(pc.utf8_lower(text), pa.array(_PLACEHOLDER_IDS))
    known = pc.if_else(is_placeholder, None, text).combine_chunks()
    return np.array(known.dictionary_encode().indices.fill_null(-1), np.int64)


def find_objects(
    fingerprints: np.ndarray, ids: ArrowColumn | None = None, position: Sequence[np.ndarray] = ()
) -> np.ndarray:
    """Number the objects. Rows are one if they share their magnitudes, an ID or a place.

    Args:
        fingerprints: From `Features.fingerprints`.
        ids: The ID column.
        position: RA and Dec in degrees. (0, 0) and (-1, -1) are placeholders.
    """
    rows = len(fingerprints)
    keys = [np.unique(fingerprints, return_inverse=True)[1]]
    if ids is not None:
        keys.append(id_codes(ids))
    if position:
        ra, dec = position
        is_placeholder = (ra == dec) & np.isin(ra, (0, -1))
        keys.append(same_place(np.where(is_placeholder, np.nan, ra), dec, _SAME_PLACE_ARCSEC))
    # A graph in which each row is linked to one further node for each of its keys.
    members, hubs = [], []
    for number, key in enumerate(keys, 1):
        members.append(np.flatnonzero(key >= 0))
        hubs.append(key[key >= 0] + number * rows)
    ends = np.concatenate(members), np.concatenate(hubs)
    nodes = rows * (len(keys) + 1)
    links = coo_array((np.ones(len(ends[0]), bool), ends), shape=(nodes, nodes))
    return connected_components(links, directed=False)[1][:rows]


def _ranks(objects: np.ndarray, seed: int) -> np.ndarray:
    """Each row's object's place, from 0 to 1, in a random order of the objects."""
    distinct, inverse = np.unique(objects, return_inverse=True)
    return ((np.random.default_rng(seed).permutation(len(distinct)) + 0.5) / max(len(distinct), 1))[
        inverse
    ]


def check_fractions(validation: float, test: float) -> None:
    if validation == 0:
        raise PhotozError(
            "split.validation cannot be 0, and need not be: the saved model learns from those "
            "rows too. With split.test=0 it learns from all"
        )
    check_number("split.validation", validation, 0.01, 0.9)
    check_number("split.test", test, 0 if test == 0 else 0.01, 0.9)
    if validation + test > 0.95:
        raise PhotozError(
            f"split.validation and split.test leave no rows to train on: {validation} + {test}"
        )


def split_objects(
    objects: np.ndarray,
    seed: int = 0,
    validation: float = 0.2,
    test: float = 0.2,
    fixed: np.ndarray | None = None,
) -> Split:
    """A random split by object.

    Args:
        objects: From `find_objects`.
        seed: Of the random order.
        validation, test: The shares of the objects.
        fixed: A mask of the test rows. Only the others are then divided, in the same ratio.
    """
    check_fractions(validation, test)
    rank = _ranks(objects, seed)
    if fixed is None:
        fixed, held = rank < test, rank < test + validation
    else:
        held = rank < validation / (1 - test)
    return Split(~fixed & ~held, ~fixed & held, fixed)


def fold_numbers(objects: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Each row's fold. An object's rows share one."""
    return (_ranks(objects, seed) * folds).astype(int)
