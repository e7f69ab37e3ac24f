"""What `train` and `evaluate` leave in a run folder."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from photoz_torch.cli import console
from photoz_torch.errors import PhotozError
from photoz_torch.estimators import Estimator
from photoz_torch.evaluation.selection import DataSummary
from photoz_torch.files import write_text
from photoz_torch.fitting.inputs import RESULT_CHANGING_ARGUMENTS
from photoz_torch.report import classes, nz, prose, tables
from photoz_torch.report.board import write_board
from photoz_torch.report.page import measurements_table
from photoz_torch.report.results import Run, ScoredRun
from photoz_torch.report.run import write_report
from photoz_torch.run_folder import (
    BOARD,
    CONFIG,
    MODEL,
    OUT_OF_FOLD,
    PREDICTIONS,
    RESULTS,
    UNFINISHED,
)

_IN_EVERY_CONFIG = {"seed", "data", "selection", "split", "model"}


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

    An earlier run's lies beside its model, and has our keys or an earlier release's.
    """
    path = folder / CONFIG
    if not path.exists():
        return
    try:
        found = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError:
        found = None
    keys = found.keys() if isinstance(found, dict) else set()
    if not (_IN_EVERY_CONFIG <= keys <= config.keys() and (folder / MODEL).exists()):
        raise PhotozError(
            f"{path} is not an earlier run's, and is never overwritten; move it, or choose another "
            "folder"
        )


def config_text(config: dict[str, Any]) -> str:
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True)


def _identity(config: dict[str, Any]) -> str:
    """A run may be resumed with other callbacks or devices, which leave its result as it is."""
    trainer = {
        name: x for name, x in config["trainer"].items() if name in RESULT_CHANGING_ARGUMENTS
    }
    return config_text(config | {"trainer": trainer})


def check_free_or_resumable(folder: Path, config: dict[str, Any]) -> bool:
    """Refuse a folder that holds another run. Returns whether this very run was stopped in it."""
    check_config_is_ours(folder, config)
    started = folder / UNFINISHED / CONFIG
    if started.is_file() and started.read_text(encoding="utf-8") == _identity(config):
        return True
    if any(started.parent.glob("*.ckpt")) and not config["overwrite"]:
        raise PhotozError(
            f"{folder} holds a stopped run with other options, which are in {started}; repeat its "
            "command to finish it, choose another folder, or add overwrite=true"
        )
    # A run that was stopped before its first checkpoint has nothing to lose.
    names = [name for name in (MODEL, *RESULTS) if name != BOARD or not started.is_file()]
    check_unused(folder, names, config["overwrite"], "overwrite=true")
    return False


@contextmanager
def checkpoints(folder: Path, config: dict[str, Any]) -> Iterator[Path]:
    """Yields the folder for a run's checkpoints, which stays only if the run can be resumed."""
    unfinished = folder / UNFINISHED
    unfinished.mkdir(exist_ok=True)
    write_text(unfinished / CONFIG, _identity(config))

    def remove() -> None:
        for path in (*unfinished.glob("*.ckpt"), unfinished / CONFIG):
            path.unlink()
        with suppress(OSError):
            unfinished.rmdir()

    try:
        yield unfinished
    except PhotozError:
        awaits_report = (folder / MODEL).exists() and not (folder / "metrics.json").exists()
        if not awaits_report and not any(unfinished.glob("*.ckpt")):
            remove()
        raise
    remove()


def _board_files(folder: Path) -> set[Path]:
    return {*(folder / BOARD).glob("events.out.tfevents.*"), *(folder / BOARD).glob("hparams.yaml")}


@contextmanager
def new_board(folder: Path) -> Iterator[None]:
    """What the block logs replaces the earlier run's TensorBoard, unless the block is refused."""
    earlier = unwanted = _board_files(folder)
    try:
        yield
    except PhotozError:
        unwanted = _board_files(folder) - earlier
        raise
    finally:
        for path in unwanted:
            path.unlink()
        with suppress(OSError):
            (folder / BOARD).rmdir()  # only if it is empty


def mark_unfinished(folder: Path) -> None:
    """Before a run is overwritten: remove what would pass for a description of the new one."""
    for name in ("metrics.json", "report.html", PREDICTIONS, OUT_OF_FOLD):
        (folder / name).unlink(missing_ok=True)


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
        console.show(measurements_table(data.measurements))
        console.say([""])


def write_results(folder: Path, run: Run, report: bool, curves: bool) -> None:
    """Print the results and write them. `metrics.json` comes last, and so marks a finished run."""
    shown = [table for topic in run.model.describe().topics for table in topic.tables]
    if isinstance(run, ScoredRun):
        shown += [tables.headline(run), *tables.analyses(run)]
        if by_class := run.score.classes:
            shown += [classes.confusion(by_class), classes.redshifts(by_class)]
        if run.details.get("bins") is not None:
            shown.append(nz.true_bias(run.score.bins))
    console.say(run.failure)
    for table in shown:
        console.show(table)
    console.say(["", *prose.about_choices(run), "To keep in mind:"])
    console.say(f"- {text}" for text in (*run.failure, *run.concerns))

    write_board(folder / BOARD, run, write_report(folder, run) if report else [], curves)
    write_json(folder / "metrics.json", run.to_json())
    last = f"Report: {folder / 'report.html'}" if report else f"Results: {folder / 'metrics.json'}"
    console.say([last])
