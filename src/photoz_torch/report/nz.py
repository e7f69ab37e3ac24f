"""The page of `photoz nz`, and the true bias of bins for the other reports."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

import numpy as np

from photoz_torch.description import Table
from photoz_torch.evaluation.nz import TrueBin
from photoz_torch.evaluation.selection import describe_cuts
from photoz_torch.report.page import Plot, Section, write_page
from photoz_torch.report.style import BLUE, COLORS, GREY, RED, finish, panels, styled
from photoz_torch.tomography import Bin, Tomography

FIGURES = ("nz", "nz_checks", "nz_means")
_MOST_PANELS, _SPECTRA_STEPS = 12, 30
_REQUIRED = 0.002  # times 1 + z: what Euclid, and LSST in its first year, ask of a bin's mean


def _number(value: float | None, error: float | None = None, form: str = ".4f") -> str:
    if value is None:
        return ""
    return f"{value:{form}}" if error is None else f"{value:{form}} ± {error:.4f}"


def _name(number: int, part: Bin | TrueBin) -> str:
    return f"{number}: {part.low:g} to {part.high:g}"


def summary(result: Tomography) -> list[str]:
    rows = sum(part.rows for part in result.bins)
    lines = [f"{rows:,} objects are in the bins. Left out: {describe_cuts(result.left_out)}."]
    if result.spectra:
        how = f"cross-validated in {result.folds} folds" if result.folds else "new to the model"
        lines.append(f"The corrections and errors come from {result.spectra:,} spectra, {how}.")
    return lines


def tables(result: Tomography) -> list[Table]:
    main, checks = [], []
    for number, part in enumerate(result.bins, 1):
        mean, width = _number(part.mean, part.mean_error), _number(part.width, part.width_error)
        shares = [_number(share, form=".1%") for share in (part.unlike_spectra, part.stars)]
        main.append([_name(number, part), f"{part.rows:,}", mean, width, *shares])
        found = (part.stack, part.weighted_spectra)
        figures = [_number(getattr(x, name, None)) for name in ("mean", "width") for x in found]
        checks.append([str(number), *figures, _number(part.effective_spectra, form=",.0f")])
    header = ["bin of z_phot", "objects", "mean z", "width", "like no spectrum", "stars"]
    shown = [place for place in range(6) if place < 4 or any(row[place] for row in main)]
    rows = [[row[place] for place in shown] for row in main]
    note = "The width is the standard deviation of the true redshifts."
    first = Table("Tomographic bins", [header[place] for place in shown], rows, note)
    if not result.spectra:
        return [first]
    header = ["bin", "mean: stack", "spectra", "width: stack", "spectra", "effective spectra"]
    note = (
        "The stack is the mean p(z) as it is. The spectra are the bin's own, weighted to resemble "
        "it (DIR); they are the noisier check."
    )
    return [first, Table("Cross-checks", header, checks, note)]


def _range(z: np.ndarray, densities: Sequence[np.ndarray]) -> tuple[float, float]:
    ends = [np.interp([0.003, 0.99], np.cumsum(nz) / nz.sum(), z) for nz in densities]
    low, high = np.min(ends), np.max(ends)
    return max(0, low - 0.08 * (high - low) - z[1]), high + 0.08 * (high - low) + z[1]


def _overview(result: Tomography) -> Plot:
    figure, (ax,) = panels(1, height=3.6)
    z, densities = result.z, []
    for (number, part), color in zip(enumerate(result.bins, 1), cycle(COLORS), strict=False):
        if part.nz is None:
            continue
        densities.append(part.nz)
        ax.plot(z, part.nz, color=color, ls="-", lw=1.3)
        ax.annotate(
            str(number), (z[part.nz.argmax()], 1.03 * part.nz.max()), ha="center", color=color
        )
        if part.realisations is not None:
            band = np.quantile(part.realisations, [0.16, 0.84], axis=0)
            ax.fill_between(z, *band, color=color, alpha=0.25, lw=0)
    highest = 1.12 * np.max(densities)
    ax.set(xlabel="z", ylabel="n(z)", xlim=_range(z, densities), ylim=(0, highest))
    caption = "Each has an area of 1."
    if result.spectra:
        caption += " The bands hold 68% of the realisations."
    return finish(figure, "nz", "The redshift distribution of each bin", caption)


def _cross_checks(result: Tomography) -> Plot:
    filled = [pair for pair in enumerate(result.bins, 1) if pair[1].rows][:_MOST_PANELS]
    columns = 2 if len(filled) == 4 else min(len(filled), 3)
    figure, axes = panels(columns, -(-len(filled) // columns), height=2.8)
    for ax, (number, part) in zip(axes, filled, strict=False):
        assert part.nz is not None and part.stack is not None
        z, (low, high) = result.z, _range(result.z, [part.nz, part.stack.nz])
        if part.weighted_spectra:  # few spectra need coarser steps than the grid's
            step = max(1, round((high - low) / z[1] / _SPECTRA_STEPS))
            edges = z[::step] - z[1] / 2
            mass = np.histogram(z, edges, weights=part.weighted_spectra.nz / step)[0]
            ax.stairs(mass, edges, fill=True, color=GREY, alpha=0.3, label="spectra")
        ax.plot(z, part.stack.nz, color=RED, ls="--", lw=1.2, label="stack")
        ax.plot(z, part.nz, color=BLUE, ls="-", lw=1.3, label="corrected")
        ax.set(title=f"bin {_name(number, part)}", xlabel="z", ylabel="n(z)", xlim=(low, high))
        ax.set_ylim(0, 1.2 * ax.get_ylim()[1])
    for ax in axes[len(filled) :]:
        ax.set_visible(False)
    axes[0].legend(loc="upper center", ncols=3, columnspacing=1, handlelength=1.4, borderpad=0)
    caption = "The three should agree, within the noise of the spectra."
    return finish(figure, "nz_checks", "Against the stack and the weighted spectra", caption)


def _means(result: Tomography) -> Plot:
    figure, (ax,) = panels(1, left=0.95)
    ax.axhspan(-_REQUIRED, _REQUIRED, color=GREY, alpha=0.15, lw=0)
    for number, part in enumerate(result.bins, 1):
        if part.mean is None or part.mean_error is None:
            continue
        scale = 1 + part.mean
        ax.errorbar(number, 0, part.mean_error / scale, fmt="o", color=BLUE, label="corrected")
        checks = (
            (part.stack, -0.1, "s", RED, "stack"),
            (part.weighted_spectra, 0.1, "^", GREY, "weighted spectra"),
        )
        for check, offset, marker, color, label in checks:
            if check:
                ax.plot(
                    number + offset,
                    (check.mean - part.mean) / scale,
                    marker,
                    color=color,
                    label=label,
                )
    ax.set(xlabel="bin", ylabel="(mean - corrected) / (1 + z)", xlim=(0.5, len(result.bins) + 0.5))
    ax.locator_params(axis="x", integer=True, nbins=12)
    handles = {label: handle for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)}
    ax.legend(handles.values(), handles, ncols=3, loc="lower left", bbox_to_anchor=(0, 1))
    caption = f"The grey band is {_REQUIRED} (1 + z), which Euclid requires."
    return finish(figure, "nz_means", "The mean redshifts", caption)


def _correlations(result: Tomography) -> Table:
    assert result.covariance is not None
    count = len(result.bins)
    errors = np.sqrt(result.covariance.diagonal()[:count])
    correlation = result.covariance[:count, :count] / np.outer(errors, errors)
    rows = []
    for number, values in enumerate(correlation, 1):
        rows.append([str(number), *("" if np.isnan(x) else f"{x:.2f}" for x in values)])
    note = "nz.json has the covariance of the means and the widths."
    return Table("Correlation of the means", ["bin", *(row[0] for row in rows)], rows, note)


def write_report(path: Path, result: Tomography, catalogue: str, simulated: bool) -> None:
    main, *checks = tables(result)
    has_rows = any(part.rows for part in result.bins)
    with styled(simulated):
        sections = [
            Section("Summary", summary(result), [main], [_overview(result)] if has_rows else []),
            Section("What to worry about", result.concerns),
        ]
        if result.spectra and has_rows:
            plots = [_cross_checks(result), _means(result)]
            sections.append(Section("Checks", [], [*checks, _correlations(result)], plots))
    write_page(path, f"n(z) of {catalogue}", sections, simulated)


def true_bias(bins: Sequence[TrueBin]) -> Table:
    header = ["bin of z_phot", "objects", "true mean z", "bias of the stack", "width", "true width"]
    note = (
        "A bias is the estimated mean less the true one. The stack is the mean p(z); its error "
        "only says how well these rows measure that bias."
    )
    rows = []
    for number, part in enumerate(bins, 1):
        bias = _number(part.stack_bias, part.noise, "+.4f")
        widths = _number(part.stack_width), _number(part.true_width)
        rows.append([_name(number, part), f"{part.rows:,}", _number(part.true_mean), bias, *widths])
    if any(part.mean is not None for part in bins):
        header.append("bias of photoz nz")
        note += " The last column has the error that photoz nz states, which should cover it."
        for row, part in zip(rows, bins, strict=True):
            row.append(_number(part.bias, part.mean_error, "+.4f"))
    return Table("The mean redshift of bins", header, rows, note)
