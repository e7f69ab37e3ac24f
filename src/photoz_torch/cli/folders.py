"""What `train` and `evaluate` leave in a run folder."""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from photoz_torch.catalog import write_table
from photoz_torch.cli import console
from photoz_torch.errors import PhotozError
from photoz_torch.estimators import Estimator
from photoz_torch.evaluation.experiment import networks
from photoz_torch.evaluation.sample import Sample
from photoz_torch.evaluation.score import Score
from photoz_torch.files import write_text
from photoz_torch.predict.chunk import DESCRIPTIONS, output_name
from photoz_torch.report import prose
from photoz_torch.report.board import write_board
from photoz_torch.report.run import write_report
from photoz_torch.report.tables import Results, main_tables

RESULTS = ("metrics.json", "predictions.parquet", "report.html", "figures", "tensorboard")
_SCORES = {
    "z_spec": "true redshift",
    "pit": "probability below the true redshift",
    "log_p": "log of p(z) at the true redshift",
    "cde": "this row's CDE loss",
    "crps": "continuous ranked probability score",
    "row": "row number in the data, from 0",
}


def check_unused(folder: Path, names: Iterable[str], overwrite: bool, how: str = "--overwrite") -> None:
    if folder.exists() and not folder.is_dir():
        raise PhotozError(f"{folder} is not a folder")
    if not overwrite and (taken := [name for name in names if (folder / name).exists()]):
        raise PhotozError(f"{folder} already holds {taken[0]}; choose another folder, or add {how}")


def mark_unfinished(folder: Path) -> None:
    """Before a run is overwritten: remove what would pass for a description of the new one."""
    for name in ("metrics.json", "report.html"):
        (folder / name).unlink(missing_ok=True)
    shutil.rmtree(folder / "tensorboard", ignore_errors=True)


def write_json(path: Path, document: Any) -> None:
    # Through a first pass, so that NaN and infinity become null: JSON has no words for them.
    plain = json.loads(json.dumps(document, default=lambda value: value.tolist()), parse_constant=lambda word: None)
    write_text(path, json.dumps(plain, indent=1) + "\n")


def _describe(model: Estimator) -> Results:
    settings = {
        name.replace("__", "."): value
        for name, value in model.get_params().items()
        if not isinstance(value, Estimator)
        and value is not None
        and not name.endswith(("photometry", "checkpoint", "__device", "__random_state", "__outside_fraction"))
    }
    learned = ("log_evidence_", "gamma_", "beta_", "relevance_")
    stages = {
        stage: {name.rstrip("_"): getattr(network, name) for name in learned if hasattr(network, name)}
        for stage, network in networks(model).items()
    }
    return {"kind": model.kind, "settings": settings, "networks": stages}


def write_results(
    folder: Path, model: Estimator, sample: Sample, test: np.ndarray, score: Score, results: Results, report: bool
) -> None:
    """Print the results and write them. `metrics.json` comes last, and so marks a finished run."""
    results = {"data": sample.summary(), "model": _describe(model), **results}
    results["concerns"] = prose.concerns(results)
    for table in main_tables(results):
        console.show(table)
    console.say(["", *prose.about_choices(results), "To keep in mind:", *(f"- {text}" for text in results["concerns"])])

    columns = {output_name(sample.ids[0], _SCORES): sample.ids[1].filter(test)} if sample.ids else {}
    predictions = pa.table(columns | score.rows | {"row": np.flatnonzero(test)})
    provenance = {"model": model.kind, "data": {key: results["data"][key] for key in ("description", "simulated")}}
    folder.mkdir(parents=True, exist_ok=True)
    mark_unfinished(folder)
    write_table(folder / "predictions.parquet", predictions, DESCRIPTIONS | _SCORES, provenance)
    plots = write_report(folder, model, sample, test, score, results) if report else []
    write_board(folder / "tensorboard", model, results, plots)
    write_json(folder / "metrics.json", results)
    console.say([f"Report: {folder / 'report.html'}" if report else f"Results: {folder / 'metrics.json'}"])
