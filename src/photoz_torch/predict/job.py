"""Predict for many files, so that a job which is stopped can be taken up again."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import Any

from photoz_torch.catalog.columns import has_column, locate
from photoz_torch.catalog.read import (
    Paths,
    all_names,
    name_line_in_errors,
    read_chunks,
    stored_names,
    with_gaps,
)
from photoz_torch.catalog.source import Source, total_rows
from photoz_torch.catalog.write import check_format, check_free, write_table
from photoz_torch.errors import PhotozError
from photoz_torch.estimators import Estimator
from photoz_torch.estimators.saving import to_bytes
from photoz_torch.files import discard_parts, work_folder
from photoz_torch.modelfile.archive import checksum
from photoz_torch.photometry import Photometry
from photoz_torch.photometry.inspection import Inspection
from photoz_torch.photometry.stream import Stream, find_photometry
from photoz_torch.predict.assemble import assemble, check_stripe_folder
from photoz_torch.predict.chunk import (
    Request,
    check_grid,
    copied_name,
    default_grid,
    described,
    predict_chunk,
)
from photoz_torch.predict.cluster import run_on_cluster
from photoz_torch.predict.parts import JobPart, Record, piece_rows, plan, run_parts
from photoz_torch.threads import chunk_threads

log = logging.getLogger(__name__)


@dataclass
class Summary:
    """What a job wrote, and what it noticed.

    Attributes:
        rows: All rows.
        clean: Those without a flag, but for any that the model gives every row.
        flags: The number of rows with each flag.
        measurements: For each magnitude or flux column, how many values of each kind it held.
        mismatches: What seems to be wrong with the catalogue's photometry, in words.
        ruined_id: An example, if the IDs were rounded before they were read.
        seen_in_training: An estimate of the share of the rows that trained the model.
    """

    rows: int = 0
    clean: int = 0
    flags: Counter[str] = field(default_factory=Counter)
    measurements: dict[str, dict[str, int]] = field(default_factory=dict)
    mismatches: list[str] = field(default_factory=list)
    ruined_id: str | None = None
    seen_in_training: float = 0.0


def _summary(parts: Sequence[JobPart]) -> Summary:
    counts: Counter[str] = Counter()
    ruined = None
    for part in parts:
        record = Record.load(part.record_file)
        counts.update(record.counts)
        ruined = ruined or record.ruined_id or None
    rows, clean = counts.pop("rows"), counts.pop("clean")
    return Summary(rows, clean, counts, ruined_id=ruined)


def _inspections(parts: Sequence[JobPart]) -> Iterator[tuple[Path | None, Inspection]]:
    """One for each file. Small files that share a part have no path, and are checked already."""
    for path, own in groupby(
        parts, lambda x: x.spans[0].source.path if len(x.spans) == 1 else None
    ):
        inspections = (Record.load(part.record_file).inspection for part in own)
        yield path, sum(inspections, next(inspections))


def with_trained_id(model: Estimator, sources: Sequence[Source]) -> tuple[list[Source], str | None]:
    """The training set's ID column, if any input has it. It is empty for those that do not."""
    name = model.provenance_.get("id")
    if not name or not has_column(all_names(sources), name):
        return list(sources), None
    for source in sources:
        if not has_column(source.names, name):
            log.warning("%s has no column %s, so its rows get no ID", source.path, name)
    return with_gaps(sources, [name]), name


def _copied_columns(model: Estimator, sources: Sequence[Source], request: Request) -> list[str]:
    """The names of the columns to copy, as the first file spells them."""
    copied = stored_names(sources[0], request.copied)
    if len({copied_name(model, request, name).lower() for name in copied}) < len(copied):
        raise PhotozError(f"two of the copied columns would get one name: {', '.join(copied)}")
    for name in request.copied:
        if locate(sources[0].names, name)[1] is not None:
            raise PhotozError(f"only whole columns can be copied, not {name}")
    for name in copied:
        if copied_name(model, request, name) != name:
            log.info(
                "the input column %s is written as %s", name, copied_name(model, request, name)
            )
    return copied


def _check_outputs(
    output: Path, pdf: Path | None, request: Request, inputs: Sequence[Path], overwrite: bool
) -> None:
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


def _try_format(
    model: Estimator, source: Source, request: Request, copied: Sequence[str], file: Path
) -> None:
    """Write no rows in the output's format, so that a column which it cannot hold shows now."""
    photometry = model.reader(request.photometry).photometry_for(source.names)
    empty = next(read_chunks(source, [*photometry.columns, *copied], 0, 0)).slice(0, 0)
    features = model.features(empty, photometry)
    write_table(file, predict_chunk(model, empty, features, replace(request, grid=None), copied))
    file.unlink()


def _provenance(model: Estimator, photometry: Photometry, digest: str) -> dict[str, Any]:
    return {
        "photoz-torch": version("photoz-torch"),
        "model": model.kind,
        "model_sha256": digest,
        "inputs": photometry.columns,
        "training": model.provenance_,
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
    """Write one row for each input row, in order, and compare the catalogue with the training set.

    Args:
        model: A fitted model.
        inputs: Files, globs or folders.
        output: A Parquet, FITS, HDF5 or CSV file; with `request.position`, a folder of stripes.
        request: How to read the inputs, and what to copy from them.
        pdf: An HDF5 file for p(z) on a grid, which qp opens.
        overwrite: Whether to replace earlier outputs. An input is never replaced.
        cluster: A Dask scheduler's address, or a number of local workers.
        protect: Further files that count as inputs.
        progress: Gets the rows of each step, and their total if that is known.
    """
    output, pdf_path = Path(output).absolute(), Path(pdf) if pdf else None
    request = request or Request()
    request = replace(request, grid=(request.grid or default_grid(model)) if pdf else None)
    model.check_absent_bands(request.absent)
    written_as = request.photometry or model.photometry_
    sources = find_photometry(inputs, written_as, request.files, request.absent)
    photometry = model.reader(request.photometry).photometry_for(sources[0].names)
    if not request.id:
        sources, trained_id = with_trained_id(model, sources)
        request = replace(request, id=trained_id)
    stream = Stream(model.reader(request.photometry), sources, request.copied)
    copied = _copied_columns(model, sources, request)
    if request.grid:
        check_grid(model, request.grid[0])
    protected = [*protect, *(source.path for source in sources)]
    _check_outputs(output, pdf_path, request, protected, overwrite)

    digest = checksum(to_bytes(model))
    job = {
        "model": digest,
        "way of reading": repr((written_as, request.absent, request.files)),
        "set of columns": [
            copied,
            request.id,
            request.position,
            request.mixture,
            [*request.p_above],
        ],
        "p(z) grid": request.grid,
    }
    total = total_rows(sources)

    def advance(rows: int) -> None:
        progress(rows, total)

    with work_folder(output, job, overwrite) as folder, name_line_in_errors(sources):
        suffix = ".fits" if request.position else output.suffix
        _try_format(model, sources[0], request, copied, folder / f"trial{suffix}")
        parts = plan(sources, folder, piece_rows(request))
        # A file that is given twice is predicted once.
        waiting = list({part.file: part for part in parts if not part.file.exists()}.values())
        if done := [part for part in parts if part.file.exists()]:
            log.info("resuming: %d of %d parts are already done", len(done), len(parts))
            advance(_summary(done).rows)
        if cluster is not None:
            device = model.options.device
            file = folder / f"{digest}.photoz"
            content = to_bytes(model, with_fingerprints=True)
            run_on_cluster(waiting, file, content, device, request, copied, cluster, advance)
        else:
            with chunk_threads() as threads:
                run_parts(waiting, model, request, copied, threads, advance)
        try:
            findings = stream.judge(_inspections(parts))
        except PhotozError:
            discard_parts(folder)  # they are wrong, and would stand in the way of the right command
            raise

        summary = _summary(parts)
        summary.measurements = findings.measurements
        summary.mismatches = findings.mismatches
        summary.seen_in_training = findings.seen_in_training
        provenance = _provenance(model, photometry, digest) | {"mismatches": summary.mismatches}
        assemble(parts, output, pdf_path, request, described(model, request), provenance)
        return summary
