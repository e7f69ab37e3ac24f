"""Predict for many files, so that a job which is stopped can be taken up again."""

import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

from photoz_torch import __version__
from photoz_torch.catalog.columns import has_column, locate
from photoz_torch.catalog.read import Paths, find_sources, naming, read_chunks, stored_names
from photoz_torch.catalog.source import Source
from photoz_torch.catalog.values import ruined_id
from photoz_torch.catalog.write import check_format, check_free, write_table
from photoz_torch.errors import PhotozError
from photoz_torch.estimators import Estimator
from photoz_torch.files import work_folder
from photoz_torch.flags import count_flags
from photoz_torch.modelfile import to_bytes
from photoz_torch.predict.assemble import assemble, check_stripe_folder
from photoz_torch.predict.chunk import Request, check_grid, default_grid, output_name, predict_chunk
from photoz_torch.predict.cluster import run_on_cluster
from photoz_torch.predict.parts import Part, chunk_threads, plan, read_back, run_part

log = logging.getLogger(__name__)


@dataclass
class Summary:
    rows: int = 0
    clean: int = 0
    flags: Counter[str] = field(default_factory=Counter)
    ruined_id: str | None = None


def _summarize(parts: Sequence[Part], request: Request) -> Summary:
    summary = Summary()
    for chunk in (chunk for part in parts for chunk in read_back(part.file)):
        flags = chunk["flags"].to_numpy()
        summary.rows += len(flags)
        summary.clean += int((flags == 0).sum())
        summary.flags.update(count_flags(flags))
        if request.id and not summary.ruined_id:
            summary.ruined_id = ruined_id(chunk[0][:1000])
    return summary


def _check_outputs(output: Path, pdf: Path | None, request: Request, inputs: Sequence[Path], overwrite: bool) -> None:
    if request.position:
        check_stripe_folder(output, inputs, overwrite)
    else:
        check_format(output)
        check_free(output, inputs, overwrite)
    if pdf:
        if pdf.suffix != ".hdf5":
            raise PhotozError(f"qp only opens a p(z) file whose name ends in .hdf5; got {pdf.name}")
        if output.resolve() in (pdf.resolve(), *pdf.resolve().parents):
            raise PhotozError("the p(z) file must be apart from the output")
        check_free(pdf, inputs, overwrite)


def _rehearse(model: Estimator, source: Source, request: Request, names: Sequence[str], file: Path) -> None:
    """Write no rows in the output's format, so that a column which it cannot hold is found now and not at the end."""
    chunk = next(read_chunks(source, [*model.photometry_.columns, *names], 0, 0))
    write_table(file, predict_chunk(model, chunk.slice(0, 0), replace(request, grid=None), names))
    file.unlink()


def _provenance(model: Estimator, digest: str) -> dict[str, Any]:
    trained = {key: value for key, value in getattr(model, "provenance_", {}).items() if key != "sketch"}
    inputs = model.photometry_.columns
    return {
        "photoz-torch": __version__,
        "model": model.kind,
        "model_sha256": digest,
        "inputs": inputs,
        "training": trained,
    }


def predict_files(
    model: Estimator,
    inputs: Paths,
    output: str | PathLike,
    request: Request | None = None,
    *,
    pdf: str | PathLike | None = None,
    overwrite: bool = False,
    cluster: str | int | None = None,
    protect: Sequence[Path] = (),
    progress: Callable[[int, int | None], None] = lambda rows, total: None,
) -> Summary:
    """Write one row for each input row, in order. With `request.position`, `output` is a folder of stripes.

    `progress` gets each step's rows and the total, if that is known. Files in `protect` count as inputs.
    """
    output, pdf_path, request = Path(output).absolute(), Path(pdf) if pdf else None, request or Request()
    request = replace(request, grid=(request.grid or default_grid(model)) if pdf else None)
    sources = find_sources(inputs, model.photometry_.mag_columns)
    trained_id = getattr(model, "provenance_", {}).get("id")
    if not request.id and trained_id and all(has_column(source.names, trained_id) for source in sources):
        request = replace(request, id=trained_id)
    for source in sources:
        with naming(source.path):
            model.photometry_.check_columns(source.names)
        stored_names(source, request.copied)
    names = stored_names(sources[0], request.copied)
    if len({output_name(name).lower() for name in names}) < len(names):
        raise PhotozError(f"two of the copied columns would get the same name: {', '.join(names)}")
    if elements := [name for name in request.copied if locate(sources[0].names, name)[1] is not None]:
        raise PhotozError(f"only whole columns can be copied, not {elements[0]}")
    if request.grid:
        check_grid(model, request.grid[0])
    for name in names:
        if output_name(name) != name:
            log.info("the input column %s is written as %s", name, output_name(name))
    _check_outputs(output, pdf_path, request, [*protect, *(source.path for source in sources)], overwrite)

    content = to_bytes(model)
    digest = hashlib.sha256(content).hexdigest()
    job = {"model": digest, "set of columns": [names, request.id, request.position], "p(z) grid": request.grid}
    total = None if any(source.rows is None for source in sources) else sum(source.rows or 0 for source in sources)
    with work_folder(output, job, overwrite) as folder:
        _rehearse(model, sources[0], request, names, folder / f"trial{'.fits' if request.position else output.suffix}")
        parts = plan(sources, folder)
        waiting = list({part.file: part for part in parts if not part.file.exists()}.values())
        if done := [part for part in parts if part.file.exists()]:
            log.info("resuming: %d of %d parts are already done", len(done), len(parts))
            progress(_summarize(done, request).rows, total)
        if cluster is not None:
            device, file = getattr(model, "device", "cpu"), folder / f"{digest}.photoz"
            run_on_cluster(waiting, file, content, device, request, names, cluster, lambda n: progress(n, total))
        else:
            with chunk_threads() as threads:
                for part in waiting:
                    run_part(part, model, request, names, threads, lambda n: progress(n, total))
        assemble([part.file for part in parts], output, pdf_path, request, _provenance(model, digest))
        return _summarize(parts, request)
