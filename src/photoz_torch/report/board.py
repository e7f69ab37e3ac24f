"""A run in TensorBoard."""

from collections.abc import Sequence
from io import BytesIO
from pathlib import Path

import numpy as np
from matplotlib.image import imread
from torch.utils.tensorboard import SummaryWriter

from photoz_torch.estimators import Estimator
from photoz_torch.evaluation.experiment import networks
from photoz_torch.report.page import Plot
from photoz_torch.report.tables import Results


def _series(model: Estimator, results: Results) -> dict[str, np.ndarray]:
    series = {}
    for stage, network in networks(model).items():
        for name, values in network.history_.items():
            if name != "alpha":
                series[f"{stage}/{name}"] = values
                continue
            groups = [*network.relevance_, "hidden biases", "output weights", "output bias"] if network.ard else ["all"]
            series |= {f"{stage} alpha/{group}": column for group, column in zip(groups, values.T, strict=True)}
    search = results.get("search", {})
    series |= {f"genetic/{name}": np.array(values) for name, values in search.get("history", {}).items()}
    if "surface" in search:
        by_power = zip(search["powers"], np.array(search["surface"]).T, strict=True)
        series |= {f"var(dz) against k/p = {power}": column for power, column in by_power}
    return series


def write_board(folder: Path, model: Estimator, results: Results, plots: Sequence[Plot]) -> None:
    """Each run of a sweep is one row of the HParams tab."""
    parts = {"test": results["test"]["all"], "validation": results.get("validation", {})}
    scores = {f"{part}/{name}": value for part, values in parts.items() for name, value in values.items()}
    settings = {f"model.{name}": value for name, value in results["model"]["settings"].items()}
    settings = results.get("overrides", {}) | settings | {"data": results["data"]["description"]}
    with SummaryWriter(str(folder)) as writer:
        for tag, values in _series(model, results).items():
            for step, value in enumerate(values, 1):
                writer.add_scalar(tag, value, step)
        for plot in plots:
            writer.add_image(plot.name, imread(BytesIO(plot.png))[..., :3], dataformats="HWC")
        plain = {name: value if isinstance(value, int | float) else str(value) for name, value in settings.items()}
        writer.add_hparams(plain, scores, run_name=".")
