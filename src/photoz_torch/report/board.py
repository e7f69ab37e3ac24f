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
from photoz_torch.report.results import RunResults, shown_settings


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


def _curves(results: RunResults) -> dict[str, np.ndarray]:
    series = {}
    for name, stage in results.model.stages().items():
        for quantity, values in stage.history.items():
            series[f"{name}/{quantity}"] = values
        for group, values in stage.alpha_history.items():
            series[f"{name}/alpha/{group}"] = values
    return series


def _searches(results: RunResults) -> dict[str, np.ndarray]:
    series, search = {}, results.search or {}
    for quantity, values in search.get("history", {}).items():
        series[f"genetic/{quantity}"] = np.array(values)
    for index, power in enumerate(search.get("powers", ())):
        series[f"var(dz) against k/p = {power}"] = np.array(search["surface"])[:, index]
    return series


def _scores(results: RunResults) -> dict[str, float]:
    """HParams shows the first few tags in alphabetical order, hence the capitals."""
    parts = {"test": results.score.overall}
    if results.validation:
        parts["validation"] = results.validation.figures
    scores = {f"{part}/{name}": x for part in parts for name, x in parts[part].items()}
    part, objective = list(parts)[-1], results.details.get("objective", "")
    if results.validation:
        scores[f"Objective/{objective}"] = results.validation.figures[objective]
    for name in results.model.headline_metrics:
        if name in parts[part] and not (results.validation and name == objective):
            scores[f"Summary/{part} {name}"] = parts[part][name]
    return scores


def write_board(folder: Path, results: RunResults, plots: Sequence[Plot], curves: bool) -> None:
    """Add the scores and figures, and the networks' `curves` if they were not logged live."""
    with SummaryWriter(str(folder)) as writer:
        for tag, values in (_searches(results) | (_curves(results) if curves else {})).items():
            for step, value in enumerate(values, 1):
                writer.add_scalar(tag, value, step)
        for tag, score in _scores(results).items():
            writer.add_scalar(tag, score, 0)
    write_figures(folder, plots)


def write_figures(folder: Path, plots: Sequence[Plot]) -> None:
    """Add the figures, and mark the run as finished."""
    with SummaryWriter(str(folder)) as writer:
        for plot in plots:
            writer.add_image(plot.name, imread(BytesIO(plot.png))[..., :3], dataformats="HWC")
        writer.file_writer.add_summary(hparams({}, {})[2])
