"""The part of a report on the classes."""

from itertools import cycle

import numpy as np

from photoz_torch.description import Table
from photoz_torch.evaluation.classes import ClassScore
from photoz_torch.report.page import Plot, Section
from photoz_torch.report.style import COLORS, finish, literal, panels
from photoz_torch.report.tables import cell, label

_BY_CLASS = ("rows", "nmad", "outliers", "bias", "coverage_68")
_LEVELS = np.array([0, 0.05, 0.2, 0.4, 0.6, 0.8, 0.95, 1.001])
_LEAST_ROWS = 10  # for a class's metrics, or for a step of probability


def _share(value: float) -> str:
    return "" if np.isnan(value) else f"{value:.1%}"


def confusion(score: ClassScore) -> Table:
    rows = []
    for name, counts, purity in zip(score.labels, score.confusion, score.purity, strict=True):
        rows.append([f"called {name}", *(f"{count:,}" for count in counts), _share(purity)])
    rows.append(["completeness", *map(_share, score.completeness), ""])
    commonest = score.confusion.sum(0).max() / max(score.confusion.sum(), 1)
    note = (
        f"Each object is called its likeliest class. Always naming the commonest would be right "
        f"for {commonest:.1%}. Purity holds only for this mix of classes."
    )
    if score.unknown:
        listed = ", ".join(f"{name} ({count:,})" for name, count in list(score.unknown.items())[:8])
        note += f" The model lacks the classes {listed}, which are left out here."
    return Table("Classes", ["", *(f"truly {name}" for name in score.labels), "purity"], rows, note)


def redshifts(score: ClassScore) -> Table:
    rows = []
    for name, part in score.redshifts.items():
        shown = part if part["rows"] >= _LEAST_ROWS else {"rows": part["rows"]}
        rows.append([name, *(cell(shown, metric) for metric in _BY_CLASS)])
    note = (
        "These are of z_phot and p(z) as they are written, for which the true class is not known."
    )
    return Table("Redshifts by true class", ["", *map(label, _BY_CLASS)], rows, note)


def _curves(score: ClassScore) -> Plot:
    figure, (left, right) = panels(2)
    right.plot([0, 1], [0, 1], color="black", lw=0.6, ls="-")
    for (number, name), color in zip(enumerate(score.labels), cycle(COLORS), strict=False):
        is_so, p = score.truth == number, score.probabilities[:, number]
        if not is_so.any():
            continue
        left.plot(*score.curve(number), color=color, ls="-", lw=1.2, label=f" {literal(name)}")
        left.plot(score.completeness[number], score.purity[number], "o", color=color)
        steps = np.digitize(p, _LEVELS)
        groups = [steps == step for step in np.flatnonzero(np.bincount(steps) >= _LEAST_ROWS)]
        stated = np.array([p[rows].mean() for rows in groups])
        error = np.sqrt(stated * (1 - stated) / [rows.sum() for rows in groups])
        found = [is_so[rows].mean() for rows in groups]
        right.errorbar(stated, found, error, fmt="o", ms=4, lw=1, color=color)
    left.set(xlabel="completeness", ylabel="purity", xlim=(0, 1.02), ylim=(0, 1.03))
    left.legend(loc="lower left")
    right.set(xlabel="probability of the class", ylabel="share that are of it")
    caption = (
        "Left: as the cut on a class's probability is lowered; the dots are for the likeliest "
        "class. Right: calibrated probabilities lie on the line."
    )
    return finish(figure, "classes", "Purity, completeness and calibration", caption)


def sections(score: ClassScore | None) -> list[Section]:
    """One, or none if there are no classes to score."""
    if score is None or not len(score.truth):
        return []
    return [Section("Classes", [], [confusion(score), redshifts(score)], [_curves(score)])]
