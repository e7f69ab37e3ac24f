"""`predict` and `evaluate` on millions of rows, resampled from gg. Needs 12 GB of scratch space."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.csv as pacsv
import pyarrow.parquet as pq
from common import Scorecard, benchmark_set, in_new_process, resampled, timed, train

from photoz_torch.catalog.write import write_chunks

_PHOTOZ = "import sys; from photoz_torch.cli.main import main; sys.exit(main(sys.argv[1:]))"
MILLION = 1_000_000


def make_catalogue(path, millions, with_redshifts=False):
    rows = benchmark_set("gg")[0]

    def chunks():
        for index in range(millions):
            drawn, z = resampled(rows, MILLION, np.random.default_rng(index))
            drawn |= {"redshift": z} if with_redshifts else {}
            ids = 1237645876861272065 + index * MILLION + np.arange(MILLION)
            yield pa.table(
                {"objID": ids}
                | {name: values.round(5).astype(np.float32) for name, values in drawn.items()}
            )

    write_chunks(path, next(chunks()).schema, chunks, {}, {})


def rewrite(source, target):
    """Without dictionaries, which is pyarrow at its fastest for these columns."""
    with (
        pq.ParquetFile(source) as file,
        pq.ParquetWriter(target, file.schema_arrow, use_dictionary=False) as writer,
    ):
        for batch in file.iter_batches(MILLION):
            writer.write_batch(batch)


def rewrite_csv(source, target):
    with pacsv.open_csv(source) as reader, pacsv.CSVWriter(target, reader.schema) as writer:
        for batch in reader:
            writer.write_batch(batch)


def predict(folder, source, *options):
    output = folder / f"out{source.suffix}"
    _, seconds, peak = in_new_process(
        _PHOTOZ, "predict", folder / "run", source, "-o", output, "--mag", "%", *options
    )
    output.unlink()
    return seconds, peak


def formats(card, folder):
    for suffix in ("parquet", "fits", "csv"):
        source, peaks = folder / f"in.{suffix}", []
        for millions in (3, 30):
            make_catalogue(source, millions)
            seconds, peak = predict(folder, source)
            peaks.append(peak)
            card.add(f"{suffix}, {millions} million rows: seconds", seconds)
            card.add(f"{suffix}, {millions} million rows: peak GB", peak, most=1)
        card.add(f"{suffix}: growth of the peak", peaks[1] / peaks[0], most=1.2)
        if suffix == "parquet":
            baseline = timed(lambda source=source: rewrite(source, folder / "copy.parquet"))[1]
            (folder / "copy.parquet").unlink()
            card.add("pyarrow reads and rewrites that file: seconds", baseline)
            card.add("parquet, 30 million rows: in units of that", seconds / baseline, most=12)
        if suffix == "csv":
            baseline = timed(lambda source=source: rewrite_csv(source, folder / "copy.csv"))[1]
            (folder / "copy.csv").unlink()
            card.add("pyarrow reads and rewrites that CSV file: seconds", baseline)
            card.add("csv, 30 million rows: in units of that", seconds / baseline)
        source.unlink()


def with_pdf(card, folder):
    peaks = []
    for millions in (1, 4):
        make_catalogue(folder / "in.parquet", millions)
        seconds, peak = predict(folder, folder / "in.parquet", "--pdf", folder / "pdf.hdf5")
        (folder / "pdf.hdf5").unlink()
        peaks.append(peak)
        card.add(f"with --pdf, {millions} million rows: seconds", seconds)
        card.add(f"with --pdf, {millions} million rows: peak GB", peak, most=1)
    card.add("with --pdf: growth of the peak", peaks[1] / peaks[0], most=1.2)


def evaluating(card, folder):
    """With the ensemble, which has the most columns and the largest p(z)."""
    train(folder / "pdf", "+experiment=lrg_pdf", "data=sdss_galaxies", "report=false")
    make_catalogue(folder / "in.parquet", 5, with_redshifts=True)
    words = "evaluate", folder / "pdf", folder / "in.parquet", "-o", folder / "check"
    _, seconds, peak = in_new_process(_PHOTOZ, *words, "--mag", "%", "--redshift", "redshift")
    card.add("evaluate, 5 million rows: seconds", seconds)
    card.add("evaluate, 5 million rows: peak GB", peak, most=1)


if __name__ == "__main__":
    card = Scorecard("scale")
    command = [Path(sys.executable).with_name("photoz"), "--help"]
    card.add(
        "photoz --help: seconds",
        timed(lambda: subprocess.run(command, capture_output=True, check=True), 5)[1],
        most=1,
    )
    with TemporaryDirectory() as scratch:
        train(Path(scratch, "run"), "+experiment=gg", "data=sdss_galaxies", "report=false")
        formats(card, Path(scratch))
        with_pdf(card, Path(scratch))
        evaluating(card, Path(scratch))
    card.finish()
