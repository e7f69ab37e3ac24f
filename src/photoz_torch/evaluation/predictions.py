"""The table of scored rows that a run leaves."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from photoz_torch.catalog.column_types import ArrowColumn
from photoz_torch.catalog.columns import to_arrow
from photoz_torch.estimators import Estimator
from photoz_torch.estimators.names import output_name
from photoz_torch.evaluation.classes import TRUE_CLASS
from photoz_torch.evaluation.metrics import CLASS_COLUMNS, SCORE_COLUMNS
from photoz_torch.evaluation.score import Z_SPEC
from photoz_torch.outputs import Column, descriptions

ROW = Column("row", "row number in the data, from 0")
_ADDED = (Z_SPEC, *SCORE_COLUMNS, TRUE_CLASS, *CLASS_COLUMNS, ROW)


def prediction_descriptions(model: Estimator) -> dict[str, str]:
    return descriptions((*model.output_columns(), *_ADDED))


def predictions_table(
    rows: Mapping[str, np.ndarray], row_numbers: np.ndarray, ids: Mapping[str, ArrowColumn]
) -> pa.Table:
    """The ID column if `ids` has one, then the scored `rows`, then their numbers in the data."""
    added = [*rows, *descriptions(_ADDED)]
    columns = {output_name(name, added): column for name, column in ids.items()}
    columns |= {name: to_arrow(x) if x.dtype == object else x for name, x in rows.items()}
    return pa.table(columns | {ROW.name: row_numbers})
