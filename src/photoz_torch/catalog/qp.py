"""p(z) on a grid, as a file that the qp package opens as an `interp` ensemble."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from photoz_torch.catalog.column_types import Chunks
from photoz_torch.catalog.hdf5 import add_columns, created
from photoz_torch.files import atomic


def write_qp(
    path: Path,
    grid: np.ndarray,
    schema: pa.Schema,
    chunks: Chunks,
    identifier: str | None,
    provenance: Mapping,
) -> None:
    """Stream chunks whose p(z) is in `yvals`. Other columns are ancillary, `identifier` as `id`."""
    special = {"yvals": "data/yvals", identifier: "ancil/id"}
    path.parent.mkdir(parents=True, exist_ok=True)
    # The provenance stays at the root: qp would pass anything under /meta to its constructor.
    with atomic(path) as scratch, created(scratch, provenance) as file:
        file["meta/pdf_name"] = np.array([b"interp"])
        file["meta/pdf_version"] = np.array([0])
        file["meta/xvals"] = grid[None]
        add_columns(
            file,
            {name: special.get(name, f"ancil/{name}") for name in schema.names},
            schema,
            chunks,
        )
