"""The part of a report on the simulated objects that a model learned from."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from photoz_torch.estimators import Estimator
from photoz_torch.estimators.declarations import SimulationRecord
from photoz_torch.photometry import Features
from photoz_torch.report.page import Plot, Section, Table
from photoz_torch.report.style import BLUE, RED, finish, literal, panels

_COLUMNS, _MOST_PANELS, _POINTS = 3, 12, 2000


def about(model: Estimator) -> list[str]:
    if (record := model.simulation_) is None:
        return []
    shares = ", ".join(f"{share:.0%} {family}" for family, share in record.families.items())
    spectra = f"{record.spectra:,} spectra" if record.spectra else "no spectra"
    return [
        f"The model learned from simulated objects ({shares}), and from {spectra}. The simulation "
        f"was fitted to the colours of {record.real_rows:,} real objects."
    ]


def zero_points(record: SimulationRecord, bands: Sequence[str]) -> Table:
    rows = []
    columns = bands, record.filters, record.centres, record.zero_points, record.error_scales
    for band, name, centre, offset, scale in zip(*columns, strict=True):
        rows.append([band, name, f"{centre:,.0f}", f"{offset:+.3f}", f"{scale:.2f}"])
    note = (
        "A zero point is the catalogue's magnitude less the simulation's, from their median. It "
        "also takes up flaws of the templates. The error scale is the noise found, over the "
        "stated errors."
    )
    return Table(
        "Fitted zero points",
        ["band", "filter", "angstroms", "zero point", "error scale"],
        rows,
        note,
    )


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


def colors(record: SimulationRecord, real: Features) -> Plot:
    """Each colour against the next, and the last against the magnitude."""
    names = [literal(name) for name in real.feature_set.coverage_terms]
    points = real.thinned(_POINTS).colors_and_mag
    shown = np.unique(np.linspace(0, len(names) - 2, _MOST_PANELS).round().astype(int))
    columns = 2 if len(shown) == 4 else min(len(shown), _COLUMNS)
    figure, axes = panels(columns, -(-len(shown) // columns), height=2.8)
    sample = _as_bright_as(points, record.sample)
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
        "ones, such as stars, get redshifts that mean nothing."
    )
    return finish(figure, "simulated_colors", "Simulated and real colours", caption)


def sections(model: Estimator, real: Features) -> list[Section]:
    """One, or none for a model that learned from spectra alone."""
    if (record := model.simulation_) is None:
        return []
    if classes := model.object_classes_:  # the record is of the commonest with redshifts
        real = real.thinned(10 * _POINTS)
        likeliest = classes.probabilities(model.predict_columns(real)).argmax(1)
        is_so = likeliest == classes.labels.index(classes.with_redshifts[0])
        real = real[is_so] if is_so.any() else real
    table = zero_points(record, model.photometry_.bands)
    return [Section("The simulation", [], [table], [colors(record, real)])]
