"""Figures of z_phot against the truth. `rows` holds the scored rows that have a redshift."""

import numpy as np
from matplotlib.axes import Axes
from scipy.ndimage import gaussian_filter

from photoz_torch.evaluation.metrics import Rows, clipped_sigma
from photoz_torch.evaluation.score import Confusion
from photoz_torch.report.page import Plot
from photoz_torch.report.style import (
    BLUE,
    DZ,
    GREY,
    RED,
    SKY,
    Z_PHOT,
    Z_SPEC,
    bins_of,
    finish,
    literal,
    panels,
    span,
)

FEW_ROWS = 300  # too few for densities and histograms, so each is drawn
_NAMES = {"z_phot": "z_phot", "z_phot_corr": "z_phot_corr (corrected)"}


def _estimates(rows: Rows) -> dict[str, np.ndarray]:
    return {label: rows[name] for name, label in _NAMES.items() if name in rows}


def _residual_edges(dz: np.ndarray) -> np.ndarray:
    return np.linspace(-1, 1, 41) * max(3 * np.quantile(np.abs(dz), 0.8), 1e-3)


def _binned(z: np.ndarray, dz: np.ndarray, bins: int) -> np.ndarray:
    """The rows: mean redshift, mean residual and sigma_3 of each bin."""
    found = bins_of(z, np.linspace(*span(z), bins + 1))
    return (
        np.array([(centre, dz[mask].mean(), clipped_sigma(dz[mask])[0]) for centre, mask in found])
        .reshape(-1, 3)
        .T
    )


def _density(ax: Axes, z: np.ndarray, z_phot: np.ndarray, limits: tuple[float, float]) -> None:
    ax.plot(limits, limits, color="black", lw=0.7, ls="-", zorder=2.5)
    ax.set(xlim=limits, ylim=limits, xlabel=Z_SPEC, ylabel=Z_PHOT, aspect="equal")
    if len(z) < FEW_ROWS:
        ax.plot(z, z_phot, "o", ms=4, mew=0, color=BLUE, alpha=0.7)
        return
    edges = np.linspace(*limits, 91)
    density = gaussian_filter(np.histogram2d(z_phot, z, (edges, edges))[0], 1.0)
    density /= density.max() + 1e-12
    cell = [np.digitize(values, edges[1:-1]) for values in (z_phot, z)]
    sparse = np.flatnonzero(density[cell[0], cell[1]] < 0.03)[:20_000]
    ax.plot(z[sparse], z_phot[sparse], ".", ms=2.5, mew=0, color=GREY, alpha=0.6)
    centres = (edges[1:] + edges[:-1]) / 2
    shades = ["#d6e8f5", "#aed2eb", "#7fb8de", "#4f9bcc", "#237ab5", "#075689"]
    ax.contourf(
        centres, centres, density, [0.02, 0.05, 0.1, 0.2, 0.4, 0.7, 1.01], colors=shades, zorder=2
    )
    centre, bias, sigma = _binned(z, z_phot - z, 10)
    ax.errorbar(centre, centre + bias, sigma, fmt="o", ms=3.5, color=RED, capsize=2, zorder=3)


def against_truth(rows: Rows) -> Plot:
    z, estimates = rows["z_spec"], _estimates(rows)
    figure, axes = panels(len(estimates), height=4.5)
    for ax, (label, z_phot) in zip(axes, estimates.items(), strict=True):
        _density(ax, z, z_phot, span(z, rows["z_phot"]))
        ax.set_title(rf"{label}: $\sigma_3$ = {clipped_sigma(z_phot - z)[0]:.4f}")
    caption = "Islands away from the line are catastrophic failures."
    if len(z) >= FEW_ROWS:
        caption = (
            "Contours at 2, 5, 10, 20, 40 and 70% of the peak density, with single objects outside "
            f"them. The marks give the mean and sigma_3 in bins of true redshift. {caption}"
        )
    return finish(figure, "z_phot_z_spec", "Photometric against spectroscopic redshift", caption)


def residual_slices(rows: Rows) -> Plot:
    z = rows["z_spec"]
    figure, axes = panels(3, 2, height=2.3)
    cuts = np.linspace(np.quantile(z, 0.001), np.quantile(z, 0.999), 7)
    edges = _residual_edges(rows["z_phot"] - z)
    for ax, low, high in zip(axes, cuts[:-1], cuts[1:], strict=True):
        inside = (z >= low) & (z <= high)
        for (label, z_phot), color, line in zip(
            _estimates(rows).items(), (BLUE, RED), ("-", "--"), strict=False
        ):
            ax.stairs(
                np.histogram((z_phot - z)[inside], edges)[0],
                edges,
                color=color,
                ls=line,
                label=label.split()[0],
            )
        ax.axvline(0, color="black", lw=0.6)
        ax.set_ylim(0, max(ax.get_ylim()[1], 1))
        ax.set(title=f"{low:.2f} < z < {high:.2f}", xlabel="z_phot - z_spec", ylabel="objects")
        ax.locator_params(nbins=3)
    if "z_phot_corr" in rows:
        axes[0].legend(fontsize=7, handlelength=1.2, loc="upper left", borderpad=0)
    caption = (
        "A slice of true redshift is off centre at either end of the range even for an ideal "
        "estimator."
    )
    return finish(figure, "residual_slices", "Residuals in slices of redshift", caption)


def residual_trend(rows: Rows) -> Plot:
    z, dz = rows["z_spec"], rows["z_phot"] - rows["z_spec"]
    figure, axes = panels(2)
    for ax, x, label in zip(axes, (z, rows["z_phot"]), (Z_SPEC, Z_PHOT), strict=True):
        ax.axhline(0, color="black", lw=0.6)
        ax.set(xlabel=label, ylabel=DZ)
        if len(z) < FEW_ROWS:
            ax.plot(x, dz, "o", ms=4, mew=0, color=BLUE, alpha=0.7)
            continue
        centre, bias, sigma = _binned(x, dz, 18)
        for width, alpha in ((2, 0.3), (1, 0.7)):
            band = bias - width * sigma, bias + width * sigma
            ax.fill_between(
                centre, *band, color=SKY, alpha=alpha, lw=0, label=rf"{width} $\sigma_3$"
            )
        ax.plot(centre, bias, color=BLUE, label="mean")
        if "z_phot_corr" in rows:
            corrected = rows["z_phot_corr"]
            ax.plot(
                *_binned(x if x is z else corrected, corrected - z, 18)[:2],
                color=RED,
                ls="--",
                label="mean, corrected",
            )
    if len(z) >= FEW_ROWS:
        axes[0].legend(loc="lower left", ncols=2)
    caption = (
        "Only bins of z_phot (right) can be made for objects without spectra, so that is the "
        "bias a user meets."
    )
    return finish(figure, "residual_trend", "Residuals against redshift", caption)


def residual_groups(
    rows: Rows,
    mag: np.ndarray,
    band: str,
    divide: float,
    lrg: np.ndarray | None,
    boundary: float | None,
) -> Plot:
    z, dz = rows["z_spec"], rows["z_phot"] - rows["z_spec"]
    band = literal(band)
    splits = [{f"{band} < {divide:.1f}": mag < divide, f"{band} > {divide:.1f}": mag >= divide}]
    splits += [] if lrg is None else [{"other": ~lrg, "LRG": lrg}]
    sides = (
        {"": np.ones(len(z), bool)}
        if boundary is None
        else {"near": z <= boundary, "far": z > boundary}
    )
    sides = {name: side for name, side in sides.items() if side.mean() > 0.02}
    cases = [(name, side, split) for split in splits for name, side in sides.items()]
    figure, axes = panels(min(len(cases), 2), -(-len(cases) // 2), height=2.8)
    edges = _residual_edges(dz)
    for ax, (name, side, split) in zip(axes, cases, strict=True):
        for (label, group), color, line in zip(
            split.items(), (BLUE, RED), ("-", "--"), strict=True
        ):
            if (count := (side & group).sum()) >= 5:
                text = (
                    f"{label}: {count:,} objects, sigma_3 {clipped_sigma(dz[side & group])[0]:.4f}"
                )
                share = np.histogram(dz[side & group], edges)[0] / count
                ax.stairs(share, edges, color=color, ls=line, label=text)
        ax.set(title=name, xlabel=DZ, ylabel="fraction", ylim=(0, 1.4 * ax.get_ylim()[1]))
        if ax.patches:
            ax.legend(loc="upper left", borderpad=0)
    caption = "Each group is normalised to its own size. Near and far are by true redshift."
    return finish(figure, "residual_groups", "Residuals by brightness and type", caption)


def failures(rows: Rows) -> Plot:
    size = np.abs(rows["z_phot"] - rows["z_spec"])
    figure, (ax,) = panels(1)
    counts, edges = np.histogram(size, 50, (0, max(size.max(), 1e-3)))
    ax.stairs(counts, edges, fill=True, color=BLUE)
    ax.set(yscale="log", ylim=(0.7, 1.5 * counts.max()), xlabel=f"|{DZ}|", ylabel="objects a bin")
    caption = (
        "A smooth decline means scattered outliers; a bump means a group of objects that fail in "
        "the same way."
    )
    return finish(figure, "absolute_errors", "The size of the errors", caption)


def routing(rows: Rows, confusion: Confusion) -> Plot:
    z, matrix, boundary = rows["z_spec"], confusion.counts, confusion.boundary
    figure, (left, right) = panels(2)
    share = matrix / np.maximum(matrix.sum(0), 1)
    left.imshow(share, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(matrix):
        color = "white" if share[row, column] > 0.5 else "black"
        left.text(
            column,
            row,
            f"{count:,}\n{share[row, column]:.1%}",
            ha="center",
            va="center",
            color=color,
        )
    left.set_xticks([0, 1], boundary.classes)
    left.set_yticks([0, 1], boundary.classes)
    left.set(xlabel="by spectrum", ylabel="by the classifier")
    wrong = (rows[boundary.column] > 0.5) != boundary.is_across(z)
    found = bins_of(z, np.linspace(*span(z), 26), least=5)
    right.plot(
        [centre for centre, _ in found],
        [100 * wrong[mask].mean() for _, mask in found],
        "o-",
        ms=3.5,
    )
    right.axvline(boundary.z, color="black", lw=0.6)
    right.set(xlabel=Z_SPEC, ylabel="misclassified (%)")
    caption = "Mistakes should gather at the boundary, where they do the least harm."
    return finish(figure, "classifier", "The near/far classifier", caption)
