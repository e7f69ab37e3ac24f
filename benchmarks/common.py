"""The benchmark sets, and a scorecard that sets each figure beside its target."""

import json
import subprocess
import sys
import time
from copy import copy
from dataclasses import fields
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml
from scipy.integrate import cumulative_trapezoid

from photoz_torch import MixtureEnsemble, Photometry
from photoz_torch.catalog import read_table
from photoz_torch.catalog.columns import numbers
from photoz_torch.datasets import load_dataset
from photoz_torch.datasets.selections import lrg_by_colors
from photoz_torch.evaluation.metrics import density_metrics
from photoz_torch.photometry import read_features

CONF = Path(__file__).parents[1] / "conf" / "data"
RESULTS = Path(__file__).parent / "results"


class Rows(NamedTuple):
    table: dict  # the bands and err_%, with 99 for a non-detection
    z: np.ndarray

    def where(self, rows):
        return Rows({name: column[rows] for name, column in self.table.items()}, self.z[rows])


def _rail_example():
    import rail.core

    folder = Path(rail.core.__file__).parents[1] / "examples_data" / "testdata"
    files = [folder / f"test_dc2_{part}_9816.hdf5" for part in ("training", "validation")]
    table = read_table(files)
    return table, np.arange(len(table)) >= len(read_table(files[0], ["redshift"]))


def benchmark_set(name):
    """The training and test rows of gg, lrg, qso, or lsst, which is RAIL's simulated example."""
    if name == "lsst":
        table, test = _rail_example()
        photometry, z = (
            Photometry(bands="ugrizy", mag="mag_%_lsst", mag_err="mag_err_%_lsst"),
            numbers(table, "redshift"),
        )
    else:
        dataset = load_dataset("sdss_quasars" if name == "qso" else "sdss_galaxies")
        table, test, z = dataset.table, dataset.test, numbers(dataset.table, "z")
        photometry = (
            Photometry(mag="%_mag", mag_err="sig_%_mag")
            if name == "qso"
            else Photometry(mag="dered_%")
        )
    features = read_features(table, photometry)
    keep = z < 0.5 if name in ("gg", "lrg") else np.ones(len(z), bool)
    if name == "lrg":
        keep &= lrg_by_colors(features)
    columns = {}
    for place, (band, error) in enumerate(
        zip(photometry.bands, photometry.error_columns.values(), strict=True)
    ):
        columns |= {
            band: np.nan_to_num(features.mags[:, place], nan=99),
            f"err_{band}": numbers(table, error),
        }
    return Rows(columns, z).where(keep & ~test), Rows(columns, z).where(keep & test)


def photometry_of(name):
    options = yaml.safe_load((CONF / f"{name}.yaml").read_text())
    known = {field.name for field in fields(Photometry)} & options.keys()
    return Photometry(**{key: options[key] for key in known})


def deep_set(name):
    """The features and redshifts of a named set's training rows, and those of its test rows."""
    dataset, options = load_dataset(name), yaml.safe_load((CONF / f"{name}.yaml").read_text())
    features = MixtureEnsemble(photometry=photometry_of(name)).training_features(dataset.table)
    z = numbers(dataset.table, options["redshift"])
    return [
        (features[rows & (z > 0.002)], z[rows & (z > 0.002)])
        for rows in (~dataset.test, dataset.test)
    ]


def evenly(count, rows):
    """The numbers of at most `count` evenly spaced rows."""
    count = min(count, rows)
    return np.arange(count) * rows // count


def grid_metrics(density, grid, z):
    """One scoring for all methods, from densities on the grid.

    Also returns the mean, median and mode.
    """
    cdf = cumulative_trapezoid(density, grid, initial=0)
    at_truth, pit = (
        np.array([np.interp(x, grid, row) for x, row in zip(z, rows, strict=True)])
        for rows in (density, cdf)
    )
    cde = np.trapezoid(density**2, grid) - 2 * at_truth
    metrics = density_metrics(
        {"pit": pit, "cde": cde, "log_p": np.zeros(len(z)), "crps": np.zeros(len(z))}
    )
    median = np.array([np.interp(0.5, row, grid) for row in cdf])
    return metrics, [np.trapezoid(density * grid, grid), median, grid[density.argmax(1)]]


def given_up(model, X, z):
    """The share of the whole ensemble's CDE loss that the model's shortcuts cost, and its error."""
    pdfs = model.predict_pdf(X), copy(model).set_params(tolerance=0).predict_pdf(X)
    ours, whole = (pdf.squared_integral() - 2 * pdf.pdf(z) for pdf in pdfs)
    excess = (ours - whole)[np.isfinite(whole)] / abs(np.nanmean(whole))
    return excess.mean(), excess.std() / len(excess) ** 0.5


def resampled(rows, count, rng):
    """`count` rows drawn with replacement, with each magnitude's own noise added."""
    drawn = rows.where(rng.integers(len(rows.z), size=count))
    for band in "ugriz":
        drawn.table[band] += np.minimum(drawn.table[f"err_{band}"], 0.3) * rng.standard_normal(
            count
        )
    return drawn


def timed(function, repeats=1):
    """The result, and the median time."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return result, float(np.median(seconds))


# VmHWM starts afresh in a new program; ru_maxrss would inherit this process's peak.
_PEAK = (
    "import atexit; atexit.register(lambda: "
    "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]))\n"
)


def in_new_process(code, *arguments):
    """Run Python code, on Linux.

    Returns the words it printed, its seconds, and its peak memory in GB.
    """
    command = [sys.executable, "-c", _PEAK + code, *map(str, arguments)]
    done, seconds = timed(
        lambda: subprocess.run(
            command, check=True, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parent
        )
    )
    *words, peak = done.stdout.split()
    return words, seconds, int(peak) * 1024 / 1e9


def train(folder, *overrides):
    """Run `photoz train`, and return its metrics."""
    command = [
        sys.executable,
        "-m",
        "photoz_torch",
        "train",
        f"hydra.run.dir='{folder}'",
        "overwrite=true",
        *overrides,
    ]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return json.loads((Path(folder) / "metrics.json").read_text())


class Scorecard:
    def __init__(self, name):
        self.name, self.figures, self.missed = name, {}, []

    def add(self, label, value, *, least=None, most=None):
        met = (least is None or value >= least) and (most is None or value <= most)
        target = " and ".join(
            f"{word} {limit:g}"
            for word, limit in ((">=", least), ("<=", most))
            if limit is not None
        )
        print(f"{label:<62}{value:>12.5g}  {target}{'' if met else '  MISSED'}", flush=True)
        self.figures[label] = float(value)
        self.missed += [] if met else [label]

    def add_shortcuts(self, label, model, X, z):
        share, error = given_up(model, X, z)
        self.add(
            f"{label}: % that the student expects to give up", 100 * (model.mismatch_ or np.nan)
        )
        self.add(f"{label}: % of the CDE loss given up", 100 * share, most=0.5)
        self.add(f"{label}: its error", 100 * error)

    def finish(self):
        """Save the figures, and exit with 1 if a target was missed."""
        RESULTS.mkdir(exist_ok=True)
        (RESULTS / f"{self.name}.json").write_text(json.dumps(self.figures, indent=1))
        sys.exit(f"missed: {'; '.join(self.missed)}" if self.missed else 0)
