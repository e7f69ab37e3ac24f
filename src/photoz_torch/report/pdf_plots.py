"""Figures of p(z). `rows` holds the scored rows that have a redshift."""

import numpy as np

from photoz_torch.evaluation.metrics import ONE_SIGMA, Rows, interval_coverage, point_metrics
from photoz_torch.evaluation.nz import StackedNz
from photoz_torch.evaluation.score import Score
from photoz_torch.pdf import Mixture
from photoz_torch.report.page import Plot
from photoz_torch.report.style import BLUE, GREY, RED, finish, literal, panels


def calibration(rows: Rows, score: Score) -> Plot:
    bins, counts = score.by_magnitude, score.pit_histogram
    figure, axes = panels(3 if bins else 2, height=3.0)
    axes[0].stairs(
        counts / counts.mean(),
        np.linspace(0, 1, len(counts) + 1),
        color=BLUE,
        lw=1.5,
        baseline=None,
    )
    axes[0].axhspan(
        1 - counts.mean() ** -0.5, 1 + counts.mean() ** -0.5, color=GREY, alpha=0.2, lw=0
    )
    axes[0].set(xlabel="PIT", ylabel="density", ylim=(0, 1.3 * counts.max() / counts.mean()))
    levels = np.linspace(0, 1, 41)
    axes[1].plot(levels, levels, color="black", lw=0.6, ls="-")
    axes[1].plot(
        levels, [interval_coverage(rows["pit"], level) for level in levels], color=BLUE, ls="-"
    )
    axes[1].set(xlabel="probability of the interval", ylabel="coverage")
    if bins:
        centres = [part.median for part in bins]
        sizes = np.array([part.figures["rows"] for part in bins])
        band = score.features.photometry.reference
        for name, level, color, marker in (("68", ONE_SIGMA, BLUE, "o"), ("95", 0.95, RED, "s")):
            measured = [part.figures[f"coverage_{name}"] for part in bins]
            error = np.sqrt(level * (1 - level) / sizes)
            axes[2].errorbar(
                centres, measured, error, fmt=marker, ms=4, color=color, label=f"{name}%"
            )
            axes[2].axhline(level, color=color, lw=0.6)
        axes[2].set(xlabel=f"{literal(band)} (mag)", ylabel="coverage")
        axes[2].legend(ncols=2, loc="lower left", bbox_to_anchor=(0, 1), borderpad=0)
    caption = (
        "If p(z) is calibrated, the PIT (the probability below the true redshift) is flat within "
        "the grey band's "
        "noise, and each central interval holds the truth as often as it claims. A U shape means "
        "p(z) is too narrow."
    )
    return finish(figure, "calibration", "Calibration", caption)


def stacked(nz: StackedNz) -> Plot:
    figure, (ax,) = panels(1)
    edges = np.array(nz["edges"])
    ax.stairs(nz["true"], edges, fill=True, color=GREY, alpha=0.3, label="spectroscopic")
    ax.plot((edges[1:] + edges[:-1]) / 2, nz["stacked"], "o-", ms=2.5, lw=1, label="stacked p(z)")
    ax.set(xlabel="z", ylabel="n(z)")
    ax.legend(ncols=2, loc="lower left", bbox_to_anchor=(0, 1))
    caption = "Of the test rows. For a catalogue's n(z), with errors, run photoz nz."
    return finish(figure, "stacked_nz", "The redshift distribution", caption)


def examples(rows: Rows, pdf: Mixture) -> Plot:
    figure, axes = panels(3, 2, height=2.2)
    levels = (0.05, 0.25, 0.5, 0.75, 0.9, 0.99)
    chosen = np.argsort(rows["z_err"])[(np.array(levels) * len(pdf)).astype(int)]
    for ax, level, row in zip(axes, levels, chosen, strict=True):
        truth, z_phot = rows["z_spec"][row], rows["z_phot"][row]
        z = pdf[row].quantile(np.linspace(0.002, 0.998, 250))[0]
        density = pdf[row].on_grid(z)[0]
        low, high = z[density > 0.005 * density.max()][
            [0, -1]
        ]  # faint tails would crowd out the rest
        grid = np.linspace(min(low, truth), max(high, truth), 300)
        ax.fill_between(grid, pdf[row].on_grid(grid)[0], color=BLUE, alpha=0.5, lw=0)
        ax.axvline(truth, color=RED)
        ax.axvline(z_phot, color="black", ls="--", lw=1)
        ax.set(
            title=f"z_err at percentile {100 * level:.0f}",
            xlabel="z",
            ylabel="p(z)",
            ylim=(0, None),
        )
        ax.locator_params(nbins=3)
    caption = (
        "Chosen by the width of p(z), not by success. The solid line is the true redshift, the "
        "dashed one z_phot. Faint tails, which can make z_err large, are not drawn."
    )
    return finish(figure, "examples", "Some distributions", caption)


def quality_cuts(rows: Rows) -> Plot:
    figure, axes = panels(2)
    order = np.argsort(rows["z_err"], kind="stable")
    for label, ranked in (
        ("cut on z_err", order),
        ("flags = 0, then z_err", order[rows["flags"][order] == 0]),
    ):
        sizes = np.unique(np.linspace(0.1 * len(ranked), len(ranked), 16).astype(int))
        found = [
            point_metrics(rows["z_phot"][ranked[:n]], rows["z_spec"][ranked[:n]])
            for n in sizes
            if n >= 10
        ]
        for ax, name in zip(axes, ("nmad", "rms"), strict=True):
            ax.plot([m["rows"] / len(order) for m in found], [m[name] for m in found], label=label)
            ax.set(xlabel="fraction of objects kept", ylabel=name.upper())
    axes[0].legend(loc="upper left")
    caption = (
        "What is gained by keeping only the most certain objects. Any such cut also changes "
        "which objects are left."
    )
    return finish(figure, "quality_cuts", "Accuracy against the fraction kept", caption)
