"""Training, validation and test rows, with every object on one side only."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from photoz_torch.catalog.sky import same_place
from photoz_torch.catalog.values import Column, is_text
from photoz_torch.errors import PhotozError, check_number


class Split(NamedTuple):
    """Masks over the rows."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


class Fold(NamedTuple):
    """Masks of the rows to fit and to validate on, and the weights of the former."""

    train: np.ndarray
    validation: np.ndarray
    weight: np.ndarray | None = None


def _codes(key: np.ndarray | Column) -> np.ndarray:
    """A number for each distinct value, and -1 for a gap."""
    key = pa.chunked_array([key]).combine_chunks() if isinstance(key, np.ndarray | pa.Array) else key.combine_chunks()
    if is_text(key.type):
        key = pc.if_else(pc.equal(pc.utf8_trim_whitespace(key), ""), None, key)
    return np.array(key.dictionary_encode().indices.fill_null(-1))


def find_objects(
    fingerprints: np.ndarray, ids: Column | None = None, position: Sequence[np.ndarray] = ()
) -> np.ndarray:
    """Number the objects: rows are one if they share their magnitudes, an ID, or a place within an arcsecond."""
    rows = len(fingerprints)
    keys = [_codes(fingerprints)]
    for codes in [
        *([] if ids is None else [_codes(ids)]),
        *([same_place(position[0], position[1], 1.0)] if position else []),
    ]:
        # A value that very many rows share, such as 0, is a placeholder.
        keys.append(np.where(np.bincount(codes + 1)[codes + 1] > max(50, rows / 20), -1, codes))
    member = np.concatenate([np.flatnonzero(key >= 0) for key in keys])
    hub = np.concatenate([key[key >= 0] + rows * (i + 1) for i, key in enumerate(keys)])
    links = coo_array((np.ones(len(member), bool), (member, hub)), shape=(rows * (len(keys) + 1),) * 2)
    return connected_components(links, directed=False)[1][:rows]


def _ranks(objects: np.ndarray, seed: int) -> np.ndarray:
    """Each row's object's place, from 0 to 1, in a random order of the objects."""
    distinct, inverse = np.unique(objects, return_inverse=True)
    return ((np.random.default_rng(seed).permutation(len(distinct)) + 0.5) / max(len(distinct), 1))[inverse]


def split_objects(
    objects: np.ndarray, seed: int = 0, validation: float = 0.2, test: float = 0.2, fixed: np.ndarray | None = None
) -> Split:
    """A random split by object. With a `fixed` test mask, only the other rows are divided, in the same ratio."""
    check_number("split.validation", validation, 0.01, 0.9)
    check_number("split.test", test, 0.01, 0.9)
    if validation + test > 0.95:
        raise PhotozError(f"split.validation and split.test leave no rows to train on: {validation} + {test}")
    rank = _ranks(objects, seed)
    if fixed is None:
        fixed, held = rank < test, rank < test + validation
    else:
        held = rank < validation / (1 - test)
    return Split(~fixed & ~held, ~fixed & held, fixed)


def k_folds(objects: np.ndarray, rows: np.ndarray, folds: int, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Training and validation masks that divide the mask `rows` into `folds` parts by object."""
    fold = np.full(len(rows), -1)
    fold[rows] = _ranks(objects[rows], seed) * folds
    return [(rows & (fold != index), fold == index) for index in range(folds)]
