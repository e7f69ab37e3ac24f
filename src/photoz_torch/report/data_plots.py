"""Figures of the data itself."""

from itertools import pairwise

import numpy as np

from photoz_torch.outputs import Flag
from photoz_torch.photometry import Features
from photoz_torch.placeholders import is_redshift
from photoz_torch.report.page import Plot
from photoz_torch.report.style import BLUE, RED, Z_PHOT, Z_SPEC, finish, literal, panels, span

POINTS = 15_000
_COLUMNS, _MOST_PANELS, _COLOR_POINTS = 3, 12, 2000


def redshifts(features: Features, z: np.ndarray, lrg: np.ndarray | None) -> Plot:
    known = is_redshift(z)
    features, z, lrg = features[known], z[known], None if lrg is None else lrg[known]
    figure, axes = panels(2 if features.photometry.bands else 1)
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
    if features.photometry.bands:
        shown = np.random.default_rng(0).random(len(z)) < POINTS / len(z)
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
            xlabel=f"{literal(features.photometry.reference)} (mag)", ylabel=Z_SPEC, ylim=span(z)
        )
        if lrg is not None:
            axes[1].legend(markerscale=5, loc="upper left")
    caption = (
        "The selected objects. A model knows nothing of the parts of this plane that they leave "
        "empty."
    )
    return finish(figure, "redshifts", "Redshifts and magnitudes", caption)


def predictions(features: Features, z: np.ndarray, flags: np.ndarray) -> Plot:
    is_star = flags & Flag.LIKELY_STAR > 0
    shown = ~is_star | is_star.all()
    features, z = features[shown], z[shown]
    figure, (counted, by_mag) = panels(2)
    band = literal(features.photometry.reference)
    counted.stairs(*np.histogram(z[np.isfinite(z)], np.linspace(*span(z), 51)), color="black")
    counted.set(xlabel=Z_PHOT, ylabel="objects a bin")
    by_mag.plot(features.reference_mag, z, ".", ms=2, mew=0, alpha=0.6, color=BLUE)
    by_mag.set(xlabel=f"{band} (mag)", ylabel=Z_PHOT, ylim=span(z))
    caption = (
        f"Predictions for {len(z):,} rows of the catalogue, without {np.sum(~shown):,} likely "
        "stars. No spectrum has checked them."
    )
    return finish(figure, "predictions", "Unvalidated redshifts", caption)


def _as_bright_as(real: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """The part of the `sample` that has the real rows' magnitudes, which are the last column."""
    mags = real[np.isfinite(real[:, -1]), -1]
    if not len(mags):
        return sample
    edges = np.quantile(mags, np.linspace(0, 1, 11))
    parts = [
        sample[(sample[:, -1] >= low) & (sample[:, -1] < high)] for low, high in pairwise(edges)
    ]
    return np.concatenate([part[: max(len(real), 500) // 10] for part in parts])


def simulated_colors(sample: np.ndarray, real: Features) -> Plot:
    """Each colour against the next, and the last against the magnitude."""
    names = [literal(name) for name in real.feature_set.coverage_terms]
    points = real.thinned(_COLOR_POINTS).colors_and_mag
    shown = np.unique(np.linspace(0, len(names) - 2, _MOST_PANELS).round().astype(int))
    columns = 2 if len(shown) == 4 else min(len(shown), _COLUMNS)
    figure, axes = panels(columns, -(-len(shown) // columns), height=2.8)
    sample = _as_bright_as(points, sample)
    for ax, first in zip(axes, shown, strict=False):
        limits = []
        for column in (first, first + 1):
            values = np.concatenate([points[:, column], sample[:, column]])
            low, high = np.quantile(np.nan_to_num(values, nan=np.nanmedian(values)), [0.005, 0.995])
            limits.append((low - 0.1 * (high - low) - 0.01, high + 0.1 * (high - low) + 0.01))
        size = 2.5 if len(points) > 500 else 5
        for rows, color, label in ((sample, RED, "simulated"), (points, BLUE, "real")):
            x, y = rows[:, first], rows[:, first + 1]
            ax.plot(x, y, ".", ms=size, mew=0, alpha=0.5, color=color, label=label)
        ax.set(xlabel=names[first], ylabel=names[first + 1], xlim=limits[0], ylim=limits[1])
    for ax in axes[len(shown) :]:
        ax.set_visible(False)
    axes[0].legend(ncols=2, markerscale=4, loc="lower left", bbox_to_anchor=(0, 1))
    caption = (
        "At the same magnitudes, the two should overlap. Real objects away from the simulated "
        "ones get redshifts that mean nothing."
    )
    return finish(figure, "simulated_colors", "Simulated and real colours", caption)
