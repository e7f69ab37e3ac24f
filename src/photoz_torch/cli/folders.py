"""What `train` and `evaluate` leave in a run folder."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from photoz_torch.cli import console
from photoz_torch.errors import PhotozError
from photoz_torch.estimators import Estimator
from photoz_torch.evaluation.selection import DataSummary
from photoz_torch.files import write_text
from photoz_torch.report import counts, prose, tables
from photoz_torch.report.board import write_board
from photoz_torch.report.results import RunResults
from photoz_torch.report.run import write_report

MODEL, CONFIG, PREDICTIONS = "model.photoz", "config.yaml", "predictions.parquet"
RESULTS = ("metrics.json", PREDICTIONS, "report.html", "figures", "tensorboard")


def check_unused(
    folder: Path, names: Iterable[str], overwrite: bool, how: str = "--overwrite"
) -> None:
    if folder.exists() and not folder.is_dir():
        raise PhotozError(f"{folder} is not a folder")
    taken = [name for name in names if (folder / name).exists()]
    if taken and not overwrite:
        raise PhotozError(f"{folder} already holds {taken[0]}; choose another folder, or add {how}")


def check_config_is_ours(folder: Path, config: dict[str, Any]) -> None:
    """Users have files of this name too.

    An earlier run's lies beside its model, and has our keys.
    """
    path = folder / CONFIG
    if not path.exists():
        return
    try:
        found = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError:
        found = None
    if not (
        isinstance(found, dict) and found.keys() == config.keys() and (folder / MODEL).exists()
    ):
        raise PhotozError(
            f"{path} is not an earlier run's, and is never overwritten; move it, or choose another "
            "folder"
        )


def mark_unfinished(folder: Path) -> None:
    """Before a run is overwritten: remove what would pass for a description of the new one."""
    for name in ("metrics.json", "report.html", PREDICTIONS):
        (folder / name).unlink(missing_ok=True)
    for path in folder.glob("tensorboard/events.out.tfevents.*"):
        path.unlink()


def write_json(path: Path, document: Any) -> None:
    # Through a first pass, so that NaN and infinity become null: JSON has no words for them.
    text = json.dumps(document, default=lambda array: array.tolist())
    record = json.loads(text, parse_constant=lambda word: None)
    write_text(path, json.dumps(record, indent=1) + "\n")


def predictions_provenance(model: Estimator, data: DataSummary) -> dict[str, Any]:
    about_data = {"description": data.description, "simulated": data.simulated}
    return {"model": model.kind, "data": about_data}


def show_data(data: DataSummary) -> None:
    console.say(prose.about_data(data))
    if data.measurements:
        console.show(counts.measurements(data.measurements))
        console.say([""])


def write_results(folder: Path, results: RunResults, report: bool) -> None:
    """Print the results and write them. `metrics.json` comes last, and so marks a finished run."""
    for table in [tables.headline(results), *tables.analyses(results)]:
        console.show(table)
    console.say(["", *prose.about_choices(results), "To keep in mind:"])
    console.say(f"- {text}" for text in results.concerns)

    plots = write_report(folder, results) if report else []
    write_board(folder / "tensorboard", results, plots)
    write_json(folder / "metrics.json", results.to_json())
    last = f"Report: {folder / 'report.html'}" if report else f"Results: {folder / 'metrics.json'}"
    console.say([last])
