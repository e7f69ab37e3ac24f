"""A run in TensorBoard."""

from collections.abc import Sequence
from io import BytesIO
from pathlib import Path

import numpy as np
from matplotlib.image import imread
from torch.utils.tensorboard import SummaryWriter

from photoz_torch.report.page import Plot
from photoz_torch.report.results import RunResults


def _series(results: RunResults) -> dict[str, np.ndarray]:
    series = {}
    for name, stage in results.model.stages().items():
        for quantity, values in stage.history.items():
            series[f"{name}/{quantity}"] = values
        for group, values in stage.alpha_history.items():
            series[f"{name} alpha/{group}"] = values
    search = results.search or {}
    for quantity, values in search.get("history", {}).items():
        series[f"genetic/{quantity}"] = np.array(values)
    for index, power in enumerate(search.get("powers", ())):
        series[f"var(dz) against k/p = {power}"] = np.array(search["surface"])[:, index]
    return series


def write_board(folder: Path, results: RunResults, plots: Sequence[Plot]) -> None:
    """Each run of a sweep is one row of the HParams tab."""
    scores = {f"test/{name}": value for name, value in results.score.overall.items()}
    if results.validation:
        scores |= {f"validation/{name}": x for name, x in results.validation.figures.items()}
    settings = dict(results.details.get("overrides", {}), data=results.data.description)
    for name, value in results.settings.items():
        settings[f"model.{name}"] = value if isinstance(value, int | float) else str(value)
    with SummaryWriter(str(folder)) as writer:
        for tag, values in _series(results).items():
            for step, value in enumerate(values, 1):
                writer.add_scalar(tag, value, step)
        for plot in plots:
            writer.add_image(plot.name, imread(BytesIO(plot.png))[..., :3], dataformats="HWC")
        writer.add_hparams(settings, scores, run_name=".")
