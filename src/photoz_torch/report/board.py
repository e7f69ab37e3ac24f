"""A run in TensorBoard. The networks' curves come from Lightning's logger while they train."""

from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.image import imread
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from photoz_torch.estimators import Estimator
from photoz_torch.evaluation.selection import DataSummary
from photoz_torch.report.page import Plot
from photoz_torch.report.results import Run, ScoredRun, shown_settings


def board_settings(model: Estimator, data: DataSummary) -> dict[str, Any]:
    settings = {f"model.{name}": value for name, value in shown_settings(model).items()}
    return settings | {"model": model.kind, "data": data.description}


def start_board(folder: Path, settings: Mapping[str, Any]) -> None:
    """Give the run its row in the HParams tab.

    No list of columns is written: TensorBoard would take one run's list for all runs under its
    folder. Without any, it shows the settings of every run, and first those that differ.
    """
    plain = {name: x if isinstance(x, int | float) else str(x) for name, x in settings.items()}
    _columns, session_start, _session_end = hparams(plain, {})
    with SummaryWriter(str(folder)) as writer:
        writer.file_writer.add_summary(session_start)


def _curves(results: Run) -> dict[str, np.ndarray]:
    series = {}
    for name, stage in results.model.describe().stages.items():
        for quantity, values in stage.history.items():
            series[f"{name}/{quantity}"] = values
    return series


def _searches(results: ScoredRun) -> dict[str, np.ndarray]:
    series, search = {}, results.search or {}
    for quantity, values in search.get("history", {}).items():
        series[f"genetic/{quantity}"] = np.array(values)
    for index, power in enumerate(search.get("powers", ())):
        series[f"var(dz) against k/p = {power}"] = np.array(search["surface"])[:, index]
    return series


def _scores(results: ScoredRun) -> dict[str, float]:
    """HParams shows the first few tags in alphabetical order, hence the capitals."""
    parts = {"test": results.score.overall}
    if results.validation:
        parts["validation"] = results.validation.figures
    scores = {f"{part}/{name}": x for part in parts for name, x in parts[part].items()}
    part, objective = list(parts)[-1], results.details.get("objective", "")
    if results.validation:
        scores[f"Objective/{objective}"] = results.validation.figures[objective]
    for name in results.model.headline:
        if name in parts[part] and not (results.validation and name == objective):
            scores[f"Summary/{part} {name}"] = parts[part][name]
    return scores


def write_board(folder: Path, run: Run, plots: Sequence[Plot], curves: bool) -> None:
    """Finish the run: its scores and figures, and its `curves` if they were not logged live."""
    series = _curves(run) if curves else {}
    with SummaryWriter(str(folder)) as writer:
        if isinstance(run, ScoredRun):
            series |= _searches(run)
            for tag, score in _scores(run).items():
                writer.add_scalar(tag, score, 0)
        for tag, values in series.items():
            for step, value in enumerate(values, 1):
                writer.add_scalar(tag, value, step)
        for plot in plots:
            writer.add_image(plot.name, imread(BytesIO(plot.png))[..., :3], dataformats="HWC")
        writer.file_writer.add_summary(hparams({}, {})[2])
