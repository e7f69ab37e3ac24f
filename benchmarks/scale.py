"""The commands on few rows and on many, resampled from gg. Needs 12 GB of scratch space."""

import argparse
import compileall
import contextlib
import io
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.csv as pacsv
import pyarrow.parquet as pq
from common import Scorecard, benchmark_set, in_new_process, resampled, timed

import photoz_torch
from photoz_torch import (
    ColorRedshiftRelation,
    MixtureEnsemble,
    NeighborsRegressor,
    TwoStepRegressor,
    load,
    save,
)
from photoz_torch.catalog.write import write_chunks, write_table
from photoz_torch.datasets.simulated import simulated_quasars

_PHOTOZ = "import sys; from photoz_torch.cli.main import main; sys.exit(main())"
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


def rewrite(source, target, use_dictionary=False):
    """pyarrow's default is with dictionaries; without, it is at its fastest for these columns."""
    with (
        pq.ParquetFile(source) as file,
        pq.ParquetWriter(target, file.schema_arrow, use_dictionary=use_dictionary) as writer,
    ):
        for batch in file.iter_batches(MILLION):
            writer.write_batch(batch)


def rewrite_csv(source, target):
    with pacsv.open_csv(source) as reader, pacsv.CSVWriter(target, reader.schema) as writer:
        for batch in reader:
            writer.write_batch(batch)


def predict(folder, source, *options, model="ensemble"):
    """The whole command's seconds, and its peak memory in GB."""
    output = folder / f"out{source.suffix or '.parquet'}"
    words = "predict", folder / f"{model}.photoz", source, "-o", output, *options
    _, seconds, peak = in_new_process(_PHOTOZ, *words)
    output.unlink()
    return seconds, peak


def some_rows(folder, rows):
    if not (folder / "million.parquet").exists():
        make_catalogue(folder / "million.parquet", 1, with_redshifts=True)
    return pq.read_table(folder / "million.parquet")[:rows]


def written(folder, rows, name="some.parquet"):
    write_table(folder / name, some_rows(folder, rows))
    return folder / name


def in_turn(*jobs, repeats=5):
    """The median seconds of each. They take turns, so that a slow spell falls on all alike."""
    return np.median([[timed(job)[1] for job in jobs] for _ in range(repeats)], axis=0)


def formats(card, folder):
    for suffix, millions in (("parquet", 30), ("fits", 10), ("csv", 10)):
        source, copy = folder / f"in.{suffix}", folder / f"copy.{suffix}"
        make_catalogue(source, 3)
        small_peak = predict(folder, source)[1]
        make_catalogue(source, millions)
        seconds, peak = predict(folder, source)
        label = f"{suffix}, {millions} million rows"
        card.add(f"{label}: seconds", seconds)
        card.add(f"{label}: peak GB", peak, most=1)
        card.add(f"{label}: that over the peak at 3 million", peak / small_peak, most=1.2)
        for name, copier in COPIERS.get(suffix, {}).items():
            baseline = timed(partial(copier, source, copy), 3 if suffix == "parquet" else 1)[1]
            card.add(f"{label}: seconds for pyarrow's {name}", baseline)
            card.add(
                f"{label}: in times its {name}",
                seconds / baseline,
                most=6 if name == "copy" else None,
            )
            copy.unlink()
        if suffix != "fits":
            card.add(f"{label}: seconds on two workers", predict(folder, source, "--workers", 2)[0])
        source.unlink()


def with_pdf(card, folder):
    source = written(folder, MILLION)
    for option in (["--mixture"], ["--pdf", folder / "pdf.hdf5"], []):
        seconds, peak = predict(folder, source, *option)
        card.add(f"a million rows {''.join(option[:1])}: seconds", seconds)
        card.add(f"a million rows {''.join(option[:1])}: peak GB", peak, most=1)
    (folder / "pdf.hdf5").unlink()
    pdf = load(folder / "ensemble.photoz").predict_pdf(some_rows(folder, 1))
    stored = sum(column.nbytes for column in pdf.to_columns().values())
    card.add("--mixture: bytes a row", stored, most=200)


def binning(card, folder):
    """`photoz nz` with new spectra, so that no fold is fitted."""
    table, z = benchmark_set("gg")[1]
    write_table(folder / "spectra.parquet", pa.table(table | {"redshift": z}))
    source, options = (
        folder / "in.parquet",
        ("--spectra", folder / "spectra.parquet", "--overwrite"),
    )
    for millions in (1, 10):
        make_catalogue(source, millions)
        words = "nz", folder / "ensemble.photoz", source, "-o", folder / "nz", *options
        _, seconds, peak = in_new_process(_PHOTOZ, *words)
        card.add(f"nz, {millions} million rows: seconds", seconds)
        card.add(f"nz, {millions} million rows: peak GB", peak)
    card.add("nz, 10 million rows: in times predict", seconds / predict(folder, source)[0])
    source.unlink()


def small_jobs(card, folder):
    # As pip has done for torch, and does for us in any install but an editable one.
    compileall.compile_dir(Path(photoz_torch.__file__).parent, quiet=1)
    help_command = [Path(sys.executable).with_name("photoz"), "--help"]
    helping, importing, predicting = in_turn(
        partial(subprocess.run, help_command, capture_output=True, check=True),
        partial(in_new_process, "import torch"),
        partial(predict, folder, written(folder, 40)),
        repeats=9,
    )
    card.add("photoz --help: seconds", helping, most=1)
    card.add("40 rows: seconds", predicting)
    card.add("40 rows: in times import torch", predicting / importing, most=1.4)
    for suffix, each in (("parquet", 10), ("parquet", 300), ("csv", 300), ("fits", 300)):
        tiles, table = folder / f"{suffix}_{each}", some_rows(folder, 1000 * each)
        for number in range(1000):
            write_table(tiles / f"{number}.{suffix}", table.slice(number * each, each))
        one = written(folder, len(table), f"one.{suffix}")
        many, single = in_turn(
            partial(predict, folder, tiles), partial(predict, folder, one), repeats=3
        )
        label = f"1,000 {suffix} files of {each} rows: in times one file"
        card.add(label, many / single, most=2 if suffix == "parquet" else None)


def evaluating(card, folder):
    def evaluate(source):
        words = "evaluate", folder / "ensemble.photoz", source, "-o", folder / "check"
        return in_new_process(_PHOTOZ, *words, "--overwrite")[1:]

    jobs = []
    for source in (written(folder, 300_000), written(folder, 2000, "few.parquet")):
        jobs += [partial(evaluate, source), partial(predict, folder, source)]
    scoring, predicting, scoring_few, predicting_few = in_turn(*jobs, repeats=3)
    figures = scoring_few - predicting_few
    card.add("evaluate, 300,000 rows: seconds", scoring)
    card.add("that in times predict", scoring / predicting)
    card.add("the same without the figures' fixed cost", (scoring - figures) / predicting, most=2)
    make_catalogue(folder / "in.parquet", 5, with_redshifts=True)
    seconds, peak = evaluate(folder / "in.parquet")
    card.add("evaluate, 5 million rows: seconds", seconds)
    card.add("evaluate, 5 million rows: peak GB", peak, most=1)


def methods(card, folder):
    fit, _ = benchmark_set("gg")
    models = {
        "two-step": TwoStepRegressor(),
        "knn": NeighborsRegressor(),
        "czr": ColorRedshiftRelation(),
    }
    for name, model in models.items():
        save(model.fit(*fit), folder / f"{name}.photoz")
    for name, tolerance in (("merged", 1e-9), ("whole", 0)):
        model = load(folder / "ensemble.photoz").set_params(tolerance=tolerance)
        save(model, folder / f"{name}.photoz")
    few, many = written(folder, 40, "few.parquet"), written(folder, MILLION)
    for name in ("ensemble", "merged", "whole", *models):
        start, seconds = (predict(folder, source, model=name)[0] for source in (few, many))
        card.add(f"{name}: seconds for 40 rows", start)
        card.add(f"{name}: further seconds for a million", seconds - start)
        one_row = partial(load(folder / f"{name}.photoz").predict_columns, some_rows(folder, 1))
        card.add(f"{name}: milliseconds for one row in Python", 1000 * timed(one_row, 9)[1])


def integrations(card, folder):
    """On one thread."""
    import dask
    import lsdb
    import torch

    from photoz_torch.integrations.lsdb import add_redshifts
    from photoz_torch.integrations.rail import PhotozTorchEstimator

    torch.set_num_threads(1)
    dask.config.set(scheduler="synchronous")
    path, frame = folder / "ensemble.photoz", some_rows(folder, 300_000).to_pandas()
    model, rng = load(path), np.random.default_rng(0)
    frame["ra"], frame["dec"] = rng.uniform(0, 60, (2, len(frame)))
    catalog = lsdb.from_dataframe(frame, margin_threshold=None)
    table = {name: frame[name].to_numpy() for name in frame}

    def stage():
        options = {"model": path, "hdf5_groupname": "", "zmax": 0.6, "nzbins": 301}
        with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()):
            PhotozTorchEstimator.make_stage(name="estimate", **options).estimate(table)

    jobs = {
        "predict_columns": lambda: model.predict_columns(frame),
        "LSDB": lambda: add_redshifts(catalog, model).compute(),
        "predict_all and a grid": lambda: model.predict_all(frame)[1].on_grid(
            np.linspace(0, 0.6, 301)
        ),
        "the RAIL stage": stage,
        "simulating as many quasars": lambda: simulated_quasars(len(frame)),
    }
    for name, seconds in zip(jobs, in_turn(*jobs.values(), repeats=3), strict=True):
        card.add(f"300,000 rows in Python, {name}: seconds", seconds)


COPIERS = {
    "parquet": {
        "copy": partial(rewrite, use_dictionary=True),
        "copy without dictionaries": rewrite,
    },
    "csv": {"copy as CSV": rewrite_csv},
}
PARTS = {
    part.__name__: part
    for part in (small_jobs, evaluating, binning, with_pdf, methods, integrations, formats)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    arguments, card = parser.parse_args(), Scorecard("scale")
    with TemporaryDirectory() as scratch:
        save(MixtureEnsemble().fit(*benchmark_set("gg")[0]), Path(scratch, "ensemble.photoz"))
        for name in arguments.parts:
            PARTS[name](card, Path(scratch))
    card.finish()
