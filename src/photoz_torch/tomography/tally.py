"""One pass over a catalogue of any size: sums over all its rows, and a sample of each bin."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from photoz_torch.errors import PhotozError
from photoz_torch.estimators import Estimator
from photoz_torch.evaluation.selection import apply_cuts, describe_cuts
from photoz_torch.outputs import Flag
from photoz_torch.photometry import Features
from photoz_torch.placeholders import MAX_REDSHIFT
from photoz_torch.threads import chunk_threads, map_in_order

SAMPLE_ROWS, _LEAST_OF_A_BIN = 60_000, 4000
_CELL = 1e-4  # bins of equal numbers are made of cells of z_phot this wide
_CELLS = round(MAX_REDSHIFT / _CELL)
_OUTSIDE = "z_phot outside the bins"


class Piece(NamedTuple):
    """Some rows of a catalogue, their weights, and which pass each of the user's cuts."""

    features: Features
    weight: np.ndarray
    cuts: dict[str, np.ndarray]


class Sums(NamedTuple):
    """Over the rows of each cell or bin. A row's chance of having no redshift is `star_weight`."""

    rows: np.ndarray
    weight: np.ndarray
    z: np.ndarray
    z_squared: np.ndarray
    star_weight: np.ndarray


@dataclass(frozen=True)
class Sample:
    """Rows with random keys, and the stratum of each: a bin, or what lies below or above all."""

    keys: np.ndarray
    strata: np.ndarray
    weight: np.ndarray
    features: Features

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(*(getattr(self, each.name)[rows] for each in fields(self)))

    def joined(self, other: Self) -> Self:
        arrays = (
            (getattr(self, name), getattr(other, name)) for name in ("keys", "strata", "weight")
        )
        features = Features.concatenate([self.features, other.features])
        keys, strata, weight = map(np.concatenate, arrays)
        return type(self)(keys, strata, weight, features)

    def thinned(self, most: int) -> Self:
        """The rows of the smallest keys, at most so many in each stratum."""
        order = np.argsort(self.strata + self.keys)
        strata = self.strata[order]
        return self[order[np.arange(len(order)) - np.searchsorted(strata, strata) < most]]


@dataclass(frozen=True)
class Binned:
    """A catalogue in bins.

    Attributes:
        edges: Of the bins.
        sums: Over all the rows of each.
        features, weight: A random sample, which reaches beyond the bins.
        stands_for: The number of rows that each of the sample stands for.
        left_out: The number of rows that each cut removed.
    """

    edges: np.ndarray
    sums: Sums
    features: Features
    weight: np.ndarray
    stands_for: np.ndarray
    left_out: dict[str, int]


def _predict(
    model: Estimator, cells: np.ndarray, piece: Piece
) -> tuple[np.ndarray, np.ndarray, Features, dict[str, int]]:
    """The cells, terms of `Sums` and features of the rows that count; and what was cut."""
    weighed = {"no positive weight": np.isfinite(piece.weight) & (piece.weight > 0)}
    wanted, left_out = apply_cuts(piece.cuts | weighed)
    features, weight = piece.features[wanted], piece.weight[wanted]
    columns, pdf = model.predict_all(features)
    cuts, chance = {"no redshift": np.isfinite(columns["z_phot"])}, np.ones(len(weight))
    if classes := model.object_classes_:
        chance = classes.redshift_probability(columns)
        cuts["likely stars"] = columns["flags"] & Flag.LIKELY_STAR == 0
        cuts["likely of another class without redshifts"] = chance >= 0.5
    kept, more = apply_cuts(cuts)

    (mean, std), counted = pdf.moments(), weight * chance
    moments = counted * mean, counted * (mean**2 + std**2)
    terms = Sums(np.ones(len(weight)), counted, *moments, weight - counted)
    places = cell_numbers(cells, columns["z_phot"][kept])
    return places, np.array(terms)[:, kept], features[kept], left_out | more


def cell_numbers(edges: np.ndarray, z_phot: np.ndarray) -> np.ndarray:
    """From 0, below the first edge. `z_phot` is rounded as `photoz predict` writes it."""
    return np.searchsorted(edges, z_phot.astype(np.float32), side="right")


def _equal_numbers(rows: np.ndarray, bins: int) -> np.ndarray:
    """The numbers of the edges that divide the cells' `rows` most evenly."""
    below = np.cumsum(rows)
    filled = np.flatnonzero(rows)
    inner = [np.abs(below - below[-1] * part / bins).argmin() for part in range(1, bins)]
    return np.unique(np.clip([filled[0] - 1, *inner, filled[-1]], 0, len(rows) - 2))


def _cells(bins: int | np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """The edges of the cells to sum in, each one's stratum, and the rows to sample of a stratum."""
    if isinstance(bins, int):  # their edges are not known until the end
        edges = (_CELL * np.arange(-1, _CELLS + 1)).round(6)
        return edges, np.zeros(len(edges) + 1, int), max(SAMPLE_ROWS, _LEAST_OF_A_BIN * bins)
    return bins, np.arange(len(bins) + 1), max(SAMPLE_ROWS // (len(bins) - 1), _LEAST_OF_A_BIN)


def in_bins(
    model: Estimator,
    pieces: Iterable[Piece],
    bins: int | np.ndarray,
    advance: Callable[[int], None],
) -> Binned:
    """Predict every row. `advance` gets the number of rows of each step."""
    cells, stratum_of_cell, most = _cells(bins)
    sums, rng = np.zeros((len(Sums._fields), len(cells) + 1)), np.random.default_rng(0)
    sample, limits = None, np.ones(stratum_of_cell[-1] + 1)
    left_out: Counter[str] = Counter()

    with chunk_threads() as threads:
        results = map_in_order(lambda piece: _predict(model, cells, piece), pieces, threads)
        for places, terms, features, counts in results:
            for total, values in zip(sums, terms, strict=True):
                total += np.bincount(places, values, len(total))
            new = Sample(rng.random(len(places)), stratum_of_cell[places], terms[1], features)
            new = new[new.keys < limits[new.strata]]
            sample = (new if sample is None else sample.joined(new)).thinned(most)
            for stratum in np.flatnonzero(np.bincount(sample.strata) == most):
                limits[stratum] = sample.keys[sample.strata == stratum].max()
            left_out.update(counts)
            advance(len(places) + sum(counts.values()))

    if sample is None or not len(sample.keys) + left_out.total():
        raise PhotozError("the catalogue has no rows")
    if not len(sample.keys):
        raise PhotozError(f"no row is left to put in a bin (removed: {describe_cuts(left_out)})")
    chosen = _equal_numbers(sums[0], bins) if isinstance(bins, int) else np.arange(len(cells))
    of_bins = Sums(*np.add.reduceat(sums, chosen + 1, axis=1)[:, :-1])
    left_out[_OUTSIDE] = round(sums[0].sum() - of_bins.rows.sum())
    stands_for = np.bincount(stratum_of_cell, sums[0])[sample.strata]
    stands_for /= np.bincount(sample.strata)[sample.strata]
    return Binned(
        cells[chosen], of_bins, sample.features, sample.weight, stands_for, dict(left_out)
    )
