"""p(z) on a grid, as a file that the qp package opens as an `interp` ensemble."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from photoz_torch.catalog.column_types import Chunks
from photoz_torch.files import atomic

# For a row without a redshift. RAIL's bins leave it out, whereas NaN would ruin its statistics.
NO_REDSHIFT = -99.0


def _with_marked_gaps(chunk: pa.Table) -> pa.Table:
    place = chunk.column_names.index("z_phot")
    z_phot = np.nan_to_num(chunk["z_phot"].to_numpy(), nan=NO_REDSHIFT)
    return chunk.set_column(place, "z_phot", [z_phot])


def _describe_grid(file: Any, grid: np.ndarray) -> None:
    file["meta/pdf_name"] = np.array([b"interp"])
    file["meta/pdf_version"] = np.array([0])
    file["meta/xvals"] = grid[None]
    file["meta/norm"] = np.array([False])  # or qp would divide a row of zeros by its sum


def write_densities(
    path: Path,
    grid: np.ndarray,
    densities: np.ndarray,
    ancillary: Mapping[str, np.ndarray],
    provenance: Mapping,
) -> None:
    """A few rows that are all at hand, (rows, points)."""
    from photoz_torch.catalog.hdf5 import created  # late: h5py is slow to import

    with atomic(path) as scratch, created(scratch, provenance) as file:
        _describe_grid(file, grid)
        file["data/yvals"] = densities
        for name, values in ancillary.items():
            file[f"ancil/{name}"] = values


def write_qp(
    path: Path,
    grid: np.ndarray,
    schema: pa.Schema,
    chunks: Chunks,
    identifier: str | None,
    provenance: Mapping,
) -> None:
    """Stream chunks whose p(z) is in `yvals`. Other columns are ancillary, `identifier` as `id`."""
    from photoz_torch.catalog.hdf5 import add_columns, created  # late: h5py is slow to import

    special = {"yvals": "data/yvals", identifier: "ancil/id"}
    path.parent.mkdir(parents=True, exist_ok=True)
    # The provenance stays at the root: qp would pass anything under /meta to its constructor.
    with atomic(path) as scratch, created(scratch, provenance) as file:
        _describe_grid(file, grid)
        add_columns(
            file,
            {name: special.get(name, f"ancil/{name}") for name in schema.names},
            schema,
            lambda: map(_with_marked_gaps, chunks()),
        )
