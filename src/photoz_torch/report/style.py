"""One look for all figures.

The colours are Okabe and Ito's, which stay apart under colour blindness.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from io import BytesIO
from itertools import pairwise
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from photoz_torch.report.page import Plot

BLUE, RED, GREEN, ORANGE, SKY, PURPLE, GREY = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#E69F00",
    "#56B4E9",
    "#CC79A7",
    "#666666",
)
COLORS = (BLUE, RED, GREEN, ORANGE, SKY, PURPLE)
Z_SPEC, Z_PHOT, DZ = (
    r"$z_\mathrm{spec}$",
    r"$z_\mathrm{phot}$",
    r"$z_\mathrm{phot} - z_\mathrm{spec}$",
)

_STYLE: dict[Any, Any] = {
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.prop_cycle": cycler(color=COLORS) + cycler(ls=["-", "--", "-.", ":", "-", "--"]),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "image.cmap": "cividis",
}
_simulated: ContextVar[bool] = ContextVar("simulated", default=False)


@contextmanager
def styled(simulated: bool = False) -> Iterator[None]:
    """Figures drawn inside say if their data is simulated: they travel without their page."""
    token = _simulated.set(simulated)
    try:
        with matplotlib.rc_context(_STYLE):
            yield
    finally:
        _simulated.reset(token)


def literal(text: str) -> str:
    """A user's name for something, safe from Matplotlib's maths."""
    return text.replace("$", r"\$")


def panels(
    columns: int, rows: int = 1, height: float = 3.3, left: float = 0.8, **options: Any
) -> tuple[Figure, list[Axes]]:
    """A figure with fixed margins in inches. Automatic layout would double a report's time."""
    width, total = (6.0 if columns == 1 else 9.0), height * rows
    figure = Figure((width, total), dpi=110)
    gaps = {"wspace": 0.85 / (width / columns - 0.85), "hspace": 0.85 / (height - 0.85)}
    figure.subplots_adjust(left / width, 0.55 / total, 1 - 0.2 / width, 1 - 0.4 / total, **gaps)
    axes = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for ax in axes:
        ax.locator_params(nbins=5)
    return figure, axes


def finish(figure: Figure, name: str, title: str, caption: str) -> Plot:
    if _simulated.get():
        figure.text(0.995, 0.995, "simulated data", ha="right", va="top", color=RED, fontsize=9)
    png = BytesIO()
    figure.savefig(png, format="png", pil_kwargs={"compress_level": 3})
    return Plot(name, title, caption, png.getvalue())


def bins_of(x: np.ndarray, edges: np.ndarray, least: int = 10) -> list[tuple[float, np.ndarray]]:
    """The mean and the mask of each bin that holds at least `least` values."""
    masks = [(x >= low) & (x < high) for low, high in pairwise(edges)]
    return [(float(x[mask].mean()), mask) for mask in masks if mask.sum() >= least]


def span(*arrays: np.ndarray) -> tuple[float, float]:
    """Axis limits that a few wild values cannot stretch."""
    low, high = np.nanquantile(np.concatenate(arrays), [0.0005, 0.9995])
    margin = 0.04 * (high - low) + 1e-3
    return float(low - margin), float(high + margin)
