"""Which rows of a dataset are the same object, and so belong on one side of a split."""

import numpy as np
import pyarrow as pa

from photoz_torch.catalog.column_types import ruined_id
from photoz_torch.catalog.columns import has_column, locate
from photoz_torch.catalog.sky import degrees
from photoz_torch.datasets import Dataset
from photoz_torch.errors import PhotozError
from photoz_torch.evaluation.splits import find_objects, id_codes
from photoz_torch.photometry import Features
from photoz_torch.photometry.scaling import robust_scaling

_CHANCE_AGREEMENT_BANDS = 4  # with fewer, different objects share their rounded magnitudes
# In units of the catalogue's scatter: two measurements of one object usually differ by less than
# the first in most colours, and hardly ever by more than the second.
_ALIKE, _DIFFERENT = 0.3, 1.25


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
