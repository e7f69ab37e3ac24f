"""Figures of the data itself."""

import numpy as np

from photoz_torch.photometry import Features
from photoz_torch.placeholders import is_redshift
from photoz_torch.report.page import Plot
from photoz_torch.report.style import BLUE, RED, Z_SPEC, finish, literal, panels, span

_POINTS = 15_000


def redshifts(features: Features, z: np.ndarray, lrg: np.ndarray | None) -> Plot:
    known = is_redshift(z)
    features, z, lrg = features[known], z[known], None if lrg is None else lrg[known]
    figure, axes = panels(2 if features.recipe.bands else 1)
    edges = np.linspace(*span(z), 51)
    axes[0].stairs(np.histogram(z, edges)[0], edges, color="black", label="all")
    groups = [("all", BLUE, np.ones(len(z), bool))]
    if lrg is not None:
        groups = [("other", BLUE, ~lrg), ("LRG", RED, lrg)]
        for (label, color, rows), line in zip(groups, ("--", ":"), strict=True):
            axes[0].stairs(
                np.histogram(z[rows], edges)[0], edges, color=color, ls=line, lw=1.5, label=label
            )
        axes[0].legend()
    axes[0].set(xlabel=Z_SPEC, ylabel="objects a bin")
    if features.recipe.bands:
        shown = np.random.default_rng(0).random(len(z)) < _POINTS / len(z)
        mag = features.reference_mag
        for label, color, rows in groups:
            axes[1].plot(
                mag[rows & shown],
                z[rows & shown],
                ".",
                ms=2,
                mew=0,
                alpha=0.6,
                color=color,
                label=label,
            )
        axes[1].set(
            xlabel=f"{literal(features.recipe.reference)} (mag)", ylabel=Z_SPEC, ylim=span(z)
        )
        if lrg is not None:
            axes[1].legend(markerscale=5, loc="upper left")
    caption = (
        "The selected objects. A model knows nothing of the parts of this plane that they leave "
        "empty."
    )
    return finish(figure, "redshifts", "Redshifts and magnitudes", caption)
