"""Which rows are one object, and training, validation and test rows that keep them together."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from photoz_torch.catalog.column_types import NULL_WORDS, ArrowColumn, ruined_id
from photoz_torch.catalog.columns import has_column, locate
from photoz_torch.catalog.labels import LEAST_ROWS
from photoz_torch.catalog.sky import degrees, same_place
from photoz_torch.datasets import Dataset
from photoz_torch.errors import PhotozError, check_number
from photoz_torch.photometry import Features
from photoz_torch.photometry.scaling import robust_scaling

NEVER_HELD_OUT = -1  # in place of a fold's number
_SAME_PLACE_ARCSEC = 1.0
_PLACEHOLDER_IDS = (*NULL_WORDS, "nan", "0", "-1", "-9", "-99", "-999", "-9999", "-99999")
_CHANCE_AGREEMENT_BANDS = 4  # with fewer, different objects share their rounded magnitudes
# In units of the catalogue's scatter: two measurements of one object usually differ by less than
# the first in most colours, and hardly ever by more than the second.
_ALIKE, _DIFFERENT = 0.3, 1.25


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


def fold_numbers(
    objects: np.ndarray, folds: int, seed: int, classes: np.ndarray | None = None
) -> np.ndarray:
    """Each row's fold. An object's rows share one.

    Some fold would not know a rare class, so its objects are `NEVER_HELD_OUT`.
    """
    number = (_ranks(objects, seed) * folds).astype(int)
    for label in np.unique(classes) if classes is not None else ():
        own = classes == label
        if own.sum() < LEAST_ROWS or np.ptp(number[own]) == 0:
            number[np.isin(objects, objects[own])] = NEVER_HELD_OUT
    return number


def number_objects(
    dataset: Dataset,
    features: Features,
    z: np.ndarray,
    id_column: str | None,
    position_columns: tuple[str, str],
) -> tuple[np.ndarray, list[str]]:
    """A number that the rows of one object share, and notes on what could not be used."""
    table, notes = dataset.table, []
    ids = None
    if id_column:
        ids = table[locate(table.column_names, id_column)[0]]
        if pa.types.is_nested(ids.type):
            raise PhotozError(f"the ID column {id_column!r} must have one value a row")
        if example := ruined_id(ids):
            notes.append(
                f"IDs such as {example} have been rounded, probably by a spreadsheet, so they are "
                "not used to find repeats."
            )
            ids = None
    if ids is not None and dataset.own_test_file and dataset.test is not None:
        codes = id_codes(ids)
        by_chance = _shared_by_chance(codes, features, dataset.test)
        if len(by_chance):
            notes.append(
                f"The training and test files give {len(by_chance):,} of the same IDs to objects "
                "with other photometry. Those do not count as repeats."
            )
        renumbered = dataset.test & np.isin(codes, by_chance)
        ids = pa.array(2 * codes + renumbered + 1, mask=codes < 0)

    position = []
    if all(name and has_column(table.column_names, name) for name in position_columns):
        try:
            position = [degrees(table, name) for name in position_columns]
        except PhotozError:
            notes.append("The positions are not decimal, so they are not used to find repeats.")

    fingerprints = features.fingerprints()
    if features.mags.shape[1] < _CHANCE_AGREEMENT_BANDS:
        fingerprints ^= z.round(3).view(np.uint64)
    # Rows with no magnitudes at all would look like one object.
    blank = np.isnan(features.inputs).all(1)
    fingerprints[blank] = np.flatnonzero(blank)
    return find_objects(fingerprints, ids, position), notes


def _shared_by_chance(codes: np.ndarray, features: Features, test: np.ndarray) -> np.ndarray:
    """The IDs that the two files give to different objects, as when both count from 1."""
    shared, in_training, in_test = np.intersect1d(codes[~test], codes[test], return_indices=True)
    x = features.colors_and_mag / robust_scaling(features.colors_and_mag)[1]
    first, second = x[~test][in_training][shared >= 0], x[test][in_test][shared >= 0]
    shared = shared[shared >= 0]

    def agree(first: np.ndarray, second: np.ndarray, within: float) -> np.ndarray:
        distance = np.abs(first - second)
        return (distance > within).sum(1) <= (distance <= within).sum(1)

    # Some different objects look alike too. If no more pairs do than that, none is a repeat.
    rows = np.random.default_rng(0).integers(len(x), size=(2, 10_000))
    expected = len(shared) * agree(x[rows[0]], x[rows[1]], _ALIKE).mean()
    if agree(first, second, _ALIKE).sum() < min(expected + 4 * expected**0.5, 0.9 * len(shared)):
        return shared
    # A doubtful pair counts as a repeat: that costs a training row, where the reverse would leak.
    return shared[~agree(first, second, _DIFFERENT)]
