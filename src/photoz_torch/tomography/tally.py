"""One pass over a catalogue of any size: sums over all its rows, and a sample of each bin."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from photoz_torch.errors import PhotozError
from photoz_torch.estimators import Estimator
from photoz_torch.evaluation.selection import apply_cuts, describe_cuts
from photoz_torch.outputs import count_flags
from photoz_torch.photometry import Features
from photoz_torch.photometry.sampling import Sampler
from photoz_torch.placeholders import MAX_REDSHIFT

SAMPLE_ROWS, LEAST_OF_A_BIN = 60_000, 4000
_CELL = 1e-4  # bins of equal numbers are made of cells of z_phot this wide
_FINE_EDGES = (_CELL * np.arange(-1, round(MAX_REDSHIFT / _CELL) + 1)).round(6)
_OUTSIDE = "z_phot outside the bins"


class Tally(NamedTuple):
    """What some rows of a catalogue add to the whole.

    Attributes:
        cells, terms, features: Of the rows that count: their cells, and (5, rows) terms of `Sums`.
        left_out: The number of rows that each cut removed.
        flags: The number of predicted rows with each flag, and of all under `rows`.
    """

    cells: np.ndarray
    terms: np.ndarray
    features: Features
    left_out: dict[str, int]
    flags: dict[str, int]


class Sums(NamedTuple):
    """Over the rows of each cell or bin. A row's chance of having no redshift is `star_weight`."""

    rows: np.ndarray
    weight: np.ndarray
    z: np.ndarray
    z_squared: np.ndarray
    star_weight: np.ndarray


@dataclass(frozen=True)
class Binned:
    """A catalogue in bins.

    Attributes:
        edges: Of the bins.
        sums: Over all the rows of each.
        features, weight: A random sample, which reaches beyond the bins.
        stands_for: The number of rows that each of the sample stands for.
        left_out: The number of rows that each cut removed.
        flags: The number of predicted rows with each flag, and of all under `rows`.
    """

    edges: np.ndarray
    sums: Sums
    features: Features
    weight: np.ndarray
    stands_for: np.ndarray
    left_out: dict[str, int]
    flags: dict[str, int]


def tally(
    model: Estimator,
    bins: int | np.ndarray,
    features: Features,
    weight: np.ndarray,
    cuts: dict[str, np.ndarray],
) -> Tally:
    """Predict some rows, given their weights, and which of them pass each of the user's cuts."""
    wanted, left_out = apply_cuts(cuts | {"no positive weight": np.isfinite(weight) & (weight > 0)})
    features, weight = features[wanted], weight[wanted]
    columns, pdf = model.predict_all(features)
    chance = model.predictor_.classes.redshift_probability(columns)
    cuts = {
        "no redshift": np.isfinite(columns["z_phot"]),
        "likely stars": model.predictor_.classes.star_probability(columns) <= 0.5,
        "likely of another class without redshifts": chance >= 0.5,
    }
    kept, more = apply_cuts(cuts)

    (mean, std), counted = pdf.moments(), weight * chance
    moments = counted * mean, counted * (mean**2 + std**2)
    terms = np.array(Sums(np.ones(len(weight)), counted, *moments, weight - counted))
    cells = cell_numbers(_cell_edges(bins), columns["z_phot"][kept])
    flags = count_flags(columns["flags"]) | {"rows": len(weight)}
    return Tally(cells, terms[:, kept], features[kept], left_out | more, flags)


def cell_numbers(edges: np.ndarray, z_phot: np.ndarray) -> np.ndarray:
    """From 0, below the first edge. `z_phot` is rounded as `photoz predict` writes it."""
    return np.searchsorted(edges, z_phot.astype(np.float32), side="right")


def _equal_numbers(rows: np.ndarray, bins: int) -> np.ndarray:
    """The numbers of the edges that divide the cells' `rows` most evenly."""
    below = np.cumsum(rows)
    filled = np.flatnonzero(rows)
    inner = [np.abs(below - below[-1] * part / bins).argmin() for part in range(1, bins)]
    return np.unique(np.clip([filled[0] - 1, *inner, filled[-1]], 0, len(rows) - 2))


def _cell_edges(bins: int | np.ndarray) -> np.ndarray:
    """Of the cells to sum in. The edges of bins of equal numbers are not known until the end."""
    return _FINE_EDGES if isinstance(bins, int) else bins


def _strata(bins: int | np.ndarray) -> tuple[np.ndarray, int]:
    """Each cell's stratum, and the rows to sample of a stratum."""
    if isinstance(bins, int):
        return np.zeros(len(_FINE_EDGES) + 1, int), max(SAMPLE_ROWS, LEAST_OF_A_BIN * bins)
    return np.arange(len(bins) + 1), max(SAMPLE_ROWS // (len(bins) - 1), LEAST_OF_A_BIN)


def in_bins(
    tallies: Iterable[Tally], bins: int | np.ndarray, advance: Callable[[int], None]
) -> Binned:
    """Add up a catalogue's tallies. `advance` gets the number of rows of each."""
    edges, (stratum_of_cell, most) = _cell_edges(bins), _strata(bins)
    sums = np.zeros((len(Sums._fields), len(edges) + 1))
    sampler = Sampler(most, strata=stratum_of_cell[-1] + 1)
    left_out: Counter[str] = Counter()
    flags: Counter[str] = Counter()
    for each in tallies:
        for total, values in zip(sums, each.terms, strict=True):
            total += np.bincount(each.cells, values, len(total))
        strata = stratum_of_cell[each.cells]
        sampler.add(each.features, Sums(*each.terms).weight, strata, strata=strata)
        left_out.update(each.left_out)
        flags.update(each.flags)
        advance(len(each.cells) + sum(each.left_out.values()))

    features, weight, strata = sampler.columns()
    if not len(weight) + left_out.total():
        raise PhotozError("the catalogue has no rows")
    if not len(weight):
        raise PhotozError(f"no row is left to put in a bin (removed: {describe_cuts(left_out)})")
    chosen = _equal_numbers(sums[0], bins) if isinstance(bins, int) else np.arange(len(edges))
    of_bins = Sums(*np.add.reduceat(sums, chosen + 1, axis=1)[:, :-1])
    left_out[_OUTSIDE] = round(sums[0].sum() - of_bins.rows.sum())
    stands_for = np.bincount(stratum_of_cell, sums[0])[strata] / np.bincount(strata)[strata]
    return Binned(edges[chosen], of_bins, features, weight, stands_for, dict(left_out), dict(flags))
