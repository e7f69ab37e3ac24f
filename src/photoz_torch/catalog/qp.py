"""p(z) on a grid, as a file that the qp package opens as an `interp` ensemble."""

import json
from collections.abc import Mapping
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa

from photoz_torch.catalog.plain import measure
from photoz_torch.catalog.values import Chunks
from photoz_torch.files import atomic


def write_qp(
    path: Path, grid: np.ndarray, schema: pa.Schema, chunks: Chunks, identifier: str | None, provenance: Mapping
) -> None:
    """Stream chunks with the vector column `yvals`; the other columns become ancillary data, `identifier` as `id`."""
    columns, rows = measure(schema, chunks)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic(path) as scratch, scratch.open("w+b") as raw, h5py.File(raw, "w") as file:
        file.attrs["photoz"] = json.dumps(provenance)  # qp would pass anything under /meta to its constructor
        file["meta/pdf_name"] = np.array([b"interp"])
        file["meta/pdf_version"] = np.array([0])
        file["meta/xvals"] = grid[None]
        special = {"yvals": "data/yvals", identifier: "ancil/id"}
        places = {name: special.get(name, f"ancil/{name}") for name in schema.names}
        for column in columns:
            file.create_dataset(places[column.name], (rows, *column.shape), column.dtype)
        start = 0
        for chunk in chunks():
            for column in columns:
                file[places[column.name]][start : start + len(chunk)] = column.values(chunk)
            start += len(chunk)
