"""From a job's finished parts to its output files."""

import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from photoz_torch.catalog.column_types import conform, settle_schema
from photoz_torch.catalog.qp import write_qp
from photoz_torch.catalog.write import check_free, is_csv, write_chunks
from photoz_torch.errors import PhotozError
from photoz_torch.predict.chunk import GRID_COLUMNS, Request
from photoz_torch.predict.parts import JobPart, read_back, schemas_of

_STRIPE_FILE = re.compile(r"stripe_(\d+|none)\.fits")
_GROUP_ROWS = 1 << 16


def check_stripe_folder(folder: Path, inputs: Sequence[Path], overwrite: bool) -> None:
    if folder.exists() and (
        not folder.is_dir() or not all(_STRIPE_FILE.fullmatch(f.name) for f in folder.iterdir())
    ):
        raise PhotozError(
            f"--by-stripe needs a folder of its own, and {folder} holds something else"
        )
    for file in folder.glob("*"):
        check_free(file, inputs, overwrite)


def _regrouped(chunks: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Small chunks joined, since each becomes a row group."""
    held: list[pa.Table] = []
    for chunk in filter(len, chunks):
        held.append(chunk)
        if sum(map(len, held)) >= _GROUP_ROWS:
            yield pa.concat_tables(held)
            held = []
    if held:
        yield pa.concat_tables(held)


def _write_stripes(
    folder: Path,
    schema: pa.Schema,
    chunks: Iterable[pa.Table],
    descriptions: Mapping[str, str],
    provenance: Mapping,
) -> None:
    """One pass deals the rows out by stripe; each heap then becomes a FITS file."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    with ExitStack() as stack:
        heaps = {}
        for chunk in chunks:
            stripes = chunk["stripe"].to_numpy()
            for number in np.unique(stripes).tolist():
                if number not in heaps:
                    heaps[number] = stack.enter_context(
                        pa.ipc.new_stream(str(folder / str(number)), schema)
                    )
                heaps[number].write_table(chunk.filter(stripes == number))
    for number in heaps:
        heap = folder / str(number)
        name = f"stripe_{number:02d}.fits" if number else "stripe_none.fits"
        write_chunks(folder / name, schema, partial(read_back, heap), descriptions, provenance)
        heap.unlink()


def assemble(
    parts: Sequence[JobPart],
    output: Path,
    pdf: Path | None,
    request: Request,
    descriptions: Mapping[str, str],
    provenance: Mapping,
) -> None:
    """The table is built in the work folder and moved last, so it exists only once all is done."""
    files = [part.file for part in parts]
    schemas = [schema for part in parts for schema in schemas_of(part)]
    identifier = schemas[0].names[:1] if request.id else []
    settled = settle_schema(
        schemas, lambda: (chunk for file in files for chunk in read_back(file)), identifier
    )

    def chunks(schema: pa.Schema, as_typed: bool = False) -> Iterator[pa.Table]:
        for file in files:
            for chunk in read_back(file):
                chunk = conform(chunk, schema, as_typed)
                if pdf and "yvals" not in schema.names:
                    # A copy, or a small column would keep its whole chunk of p(z) in memory.
                    chunk = chunk.take(np.arange(len(chunk)))
                yield chunk

    schema = pa.schema(field for field in settled if field.name not in GRID_COLUMNS)
    staged = files[0].with_name(f"output{output.suffix}")
    if request.position:
        _write_stripes(staged, schema, _regrouped(chunks(schema)), descriptions, provenance)
    else:
        rows = partial(chunks, schema, is_csv(output))
        write_chunks(staged, schema, lambda: _regrouped(rows()), descriptions, provenance)
    if pdf and request.grid:
        wanted = pa.schema(
            settled.field(name) for name in (*identifier, *GRID_COLUMNS, "z_phot", "flags")
        )
        write_qp(
            pdf,
            np.linspace(0, *request.grid),
            wanted,
            partial(chunks, wanted),
            request.id and identifier[0],
            provenance,
        )
    if output.is_dir():
        output.rename(files[0].with_name("replaced"))
    staged.replace(output)
