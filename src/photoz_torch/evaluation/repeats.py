"""Which rows of a dataset are the same object, and so belong on one side of a split."""

import numpy as np
import pyarrow as pa

from photoz_torch.catalog.column_types import ArrowColumn, ruined_id
from photoz_torch.catalog.columns import has_column, locate
from photoz_torch.catalog.sky import degrees
from photoz_torch.datasets import Dataset
from photoz_torch.errors import PhotozError
from photoz_torch.evaluation.splits import find_objects, id_codes
from photoz_torch.photometry import Features
from photoz_torch.photometry.scaling import robust_scaling

_CHANCE_AGREEMENT_BANDS = 4  # with fewer, different objects share their rounded magnitudes
# Two measurements of one object differ by far less than two objects, which differ by about 1.
_SAME_OBJECT_IN_SIGMA = 0.3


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
    test = dataset.test if dataset.own_test_file else None
    if ids is not None and test is not None and _numbered_apart(ids, features, test):
        notes.append(
            "The training and test files give the same IDs to objects with other photometry, so "
            "IDs are only compared within each."
        )
        codes = id_codes(ids)
        ids = pa.array(2 * codes + test + 1, mask=codes < 0)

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


def _numbered_apart(ids: ArrowColumn, features: Features, test: np.ndarray) -> bool:
    """Whether the two files have separate ID schemes, as when both count from 1."""
    codes = id_codes(ids)
    shared, in_training, in_test = np.intersect1d(codes[~test], codes[test], return_indices=True)
    scaled = features.inputs / robust_scaling(features.inputs)[1]
    distance = np.abs(scaled[~test][in_training] - scaled[test][in_test])[shared >= 0]
    distance = distance[np.isfinite(distance)]
    return bool(len(distance) and np.median(distance) > _SAME_OBJECT_IN_SIGMA)
