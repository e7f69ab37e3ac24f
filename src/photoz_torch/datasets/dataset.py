"""A table, and the story of where its rows came from."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa


@dataclass(frozen=True)
class Dataset:
    table: pa.Table
    description: str
    simulated: bool = False
    test: np.ndarray | None = None  # the test rows, if the split is fixed
    z_max: float = np.inf  # rows from here on are no part of the set; they only show a model what lies beyond it
    cuts: dict[str, int] = field(default_factory=dict)  # rows already removed, by reason
    own_test_file: bool = False
