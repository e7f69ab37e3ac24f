"""Naming what is wrong with a catalogue's photometry, by comparing it with the training set.

A catalogue may hold other kinds of object than the training set, in other numbers and at other
magnitudes, and still be measured correctly. So the Gaussians of the training set's coverage may
take any weights here, and all bands may shift together. A fault is named only if undoing it puts
the catalogue's colours back onto those Gaussians, and no such freedom does.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal, NamedTuple, Self

import numpy as np

from photoz_torch.photometry.coverage import ROWS_PER_COMPONENT, Coverage
from photoz_torch.photometry.features import Features, FeatureSet, combine
from photoz_torch.photometry.photometry import Photometry
from photoz_torch.photometry.sampling import Subsample
from photoz_torch.photometry.scaling import column_quantiles
from photoz_torch.photometry.systems import TYPICAL_VEGA_OFFSETS

_LEAST_ROWS, _LEAST_BANDS = 20, 3
_FIT_ROWS, _FIT_ITERATIONS = 2000, 25
_SCREENING_ROWS, _SCREENING_ITERATIONS = 200, 8
_FURTHEST_SWAP = 5  # bands apart
_STRAY_SIGMAS = 4.0  # of chi-squared: a row that is further from every Gaussian lies on none

# What it takes to name a fault. Sound but selected parts of SDSS, VVDS and DES (the faintest, the
# bluest, the nearest) stay below these.
_SIGNIFICANT = 7.0  # nats, about 3.7 sigma
_MOST_STRAYS = 0.25
_SMALLEST_OFFSET = 0.06  # mag, in one band
_OFFSET_PER_MAG = 0.04  # more for each magnitude by which the catalogue is brighter or fainter
_LARGE_GAIN = 0.6  # nats a row, for a fault in several bands


def repeated_values(subsample: Subsample, photometry: Photometry) -> list[str]:
    """Names any value that far more objects share than its rounding explains."""
    found = []
    for slot, column in enumerate(photometry.mag_columns):
        written = subsample.written[~np.isnan(subsample.written[:, slot]), slot]
        values, counts = np.unique(written, return_counts=True)
        if not len(values):
            continue
        top = counts.argmax()
        neighbours = np.append(counts[max(top - 5, 0) : top], counts[top + 1 : top + 6])
        usual = neighbours.mean() if len(neighbours) else 1
        if counts[top] >= 3 + 5 * usual:
            found.append(
                f"The value {values[top]:.6g} fills {counts[top] / len(subsample.mags):.1%} of "
                f"the column {column}, and is read as a measurement. If it is a placeholder, "
                f"state it as undetected or unobserved, as in --undetected "
                f"{photometry.slots[slot].band}={values[top]:.7g}."
            )
    return found


class _Fault(NamedTuple):
    """One way in which a catalogue could be wrong."""

    kind: Literal["none", "one offset", "swap", "offsets"]
    order: np.ndarray  # the column that holds each band
    offsets: np.ndarray  # each band's magnitudes less the training set's
    free: tuple[int, ...] = ()  # the bands whose offsets may differ from the others'


class _Fit(NamedTuple):
    fault: _Fault
    log_likelihood: float  # a row, once the fault is undone
    strays: float  # the share of rows that then lie on none of the Gaussians


@dataclass(frozen=True)
class _Gaussians:
    """The coverage's mixture, over the magnitudes of some bands."""

    means: np.ndarray  # (K, B)
    roots: np.ndarray  # (K, B, B): takes a row less the mean to unit coordinates
    weights: np.ndarray  # (K,), in the training set

    @classmethod
    def of(cls, coverage: Coverage, feature_set: FeatureSet, bands: np.ndarray) -> Self:
        # The coordinates that involve the first magnitude type alone give its magnitudes.
        photometry = feature_set.photometry
        from_mags = combine(np.eye(len(photometry.slots)), feature_set.coverage_terms).T
        first_type = ~from_mags[:, len(photometry.bands) :].any(1)
        to_mags = np.zeros((len(bands), len(from_mags)))
        to_mags[:, first_type] = np.linalg.inv(from_mags[first_type, : len(photometry.bands)])[
            bands
        ]
        weights, means, from_unit = coverage.gaussians()
        spread = to_mags @ from_unit
        roots = np.linalg.inv(np.linalg.cholesky(spread @ spread.transpose(0, 2, 1)))
        return cls(means @ to_mags.T, roots, weights)

    def fit(self, mags: np.ndarray, fault: _Fault, iterations: int) -> _Fit:
        """The weights and the fault's offsets, by expectation-maximisation."""
        mags, bands = mags[:, fault.order], mags.shape[1]
        directions = np.column_stack([np.ones(bands), np.eye(bands)[:, list(fault.free)]])
        moves = self.roots @ directions
        log_norm = np.log(np.diagonal(self.roots, axis1=1, axis2=2)).sum(1)
        cutoff = bands + _STRAY_SIGMAS * np.sqrt(2 * bands)
        # A flat background takes the strays, so that they do not pull on the fit.
        log_floor = self.weights @ (log_norm + np.log(self.weights)) - cutoff / 2
        unshifted = self.roots @ (mags.T - self.means[..., None])  # (K, B, N)
        offsets, weights = fault.offsets, self.weights
        for _ in range(iterations):
            residuals = unshifted - (self.roots @ offsets)[..., None]
            distance = np.einsum("kbn,kbn->kn", residuals, residuals)
            log_height = log_norm + np.log(weights) - log_floor
            density = np.exp(np.maximum(log_height[:, None] - distance / 2, -30))
            total = 1 + density.sum(0)
            share = density / total
            counts = share.sum(1)
            # The small prior keeps a Gaussian alive while the offsets are still far off.
            weights = (counts + self.weights) / (counts.sum() + 1)
            curvature = np.einsum("k,kbi,kbj->ij", counts, moves, moves)
            pull = np.einsum("kbi,kb->i", moves, (residuals @ share[..., None])[..., 0])
            offsets = offsets + directions @ np.linalg.lstsq(curvature, pull)[0]
        strays = float(np.mean(distance.min(0) > cutoff))
        return _Fit(fault._replace(offsets=offsets), float(np.log(total).mean()), strays)


def _vega_offsets(names: Sequence[str]) -> np.ndarray:
    """Vega less AB magnitude, NaN for an unknown band."""
    return -np.array([TYPICAL_VEGA_OFFSETS.get(name.lower(), np.nan) for name in names])


def _faults(mags: np.ndarray, gaussians: _Gaussians, names: Sequence[str]) -> Iterator[_Fault]:
    """Each possible fault, with a few guesses at its offsets."""
    bands = np.arange(len(names))
    gap = np.median(mags, axis=0) - gaussians.weights @ gaussians.means
    vega = np.nan_to_num(_vega_offsets(names))
    yield _Fault("offsets", bands, gap, tuple(bands[1:]))
    for shift in (0.0, float(np.median(gap))):
        common = np.full(len(bands), shift)
        yield _Fault("none", bands, common)
        for band in range(len(bands)):
            own = np.where(bands == band, gap[band] - np.median(np.delete(gap, band)), 0)
            yield _Fault("one offset", bands, common, (band,))
            yield _Fault("one offset", bands, common + own, (band,))
        for first, second in combinations(bands, 2):
            if second - first <= _FURTHEST_SWAP:
                order = bands.copy()
                order[[first, second]] = second, first
                yield _Fault("swap", order, common)
        yield _Fault("swap", bands[::-1], common)
        for offsets in (common, common + vega, common - vega):
            yield _Fault("offsets", bands, offsets, tuple(bands[1:]))


def _best_of_each_kind(
    mags: np.ndarray, gaussians: _Gaussians, names: Sequence[str]
) -> dict[str, _Fit]:
    """All faults are tried on a few rows, and the likeliest of each kind on many."""
    screened: dict[str, list[_Fit]] = {}
    for fault in _faults(mags, gaussians, names):
        fit = gaussians.fit(mags[:_SCREENING_ROWS], fault, _SCREENING_ITERATIONS)
        screened.setdefault(fault.kind, []).append(fit)
    best = {}
    for kind, fits in screened.items():
        fits.sort(key=lambda fit: -fit.log_likelihood)
        finalists = fits[: 3 if kind in ("none", "one offset") else 1]
        refits = [gaussians.fit(mags, fit.fault, _FIT_ITERATIONS) for fit in finalists]
        best[kind] = max(refits, key=lambda fit: fit.log_likelihood)
    return best


class _Mismatch(NamedTuple):
    """A fault in words, and what undoing it would take from each band's magnitudes."""

    text: str
    offsets: dict[str, float]


def _verdict(
    fits: dict[str, _Fit], rows: float, names: Sequence[str], noise: np.ndarray
) -> _Mismatch | None:
    """The simplest fault that explains the catalogue.

    Args:
        fits: The best of each kind.
        rows: The effective number of rows in the comparison.
        names: The bands.
        noise: Each one's median error, or 0.
    """
    gain = {kind: fit.log_likelihood - fits["none"].log_likelihood for kind, fit in fits.items()}
    # Each free offset gains about half a nat by chance.
    gain["offsets"] -= len(names) / rows
    best = max(gain.values())

    def explains(kind: str, least_gain: float = 0.0) -> bool:
        enough = gain[kind] >= max(least_gain, _SIGNIFICANT / rows, 0.75 * best)
        return enough and fits[kind].strays <= _MOST_STRAYS

    if explains("swap", _LARGE_GAIN) and gain["swap"] >= gain["one offset"]:
        order = fits["swap"].fault.order
        moved = [name for place, name in enumerate(names) if order[place] != place]
        if len(moved) > 2:
            return _Mismatch(f"The bands {', '.join(moved)} seem to be in reverse order.", {})
        return _Mismatch(f"The bands {moved[0]} and {moved[1]} seem to be swapped.", {})

    offsets = fits["offsets"].fault.offsets
    if explains("offsets", _LARGE_GAIN) and (vega := _as_vega(offsets, names)):
        return vega
    if explains("one offset"):
        fault = fits["one offset"].fault
        (band,) = fault.free
        common = np.delete(fault.offsets, band)[0]
        # Magnitudes pile up at the survey's depth, so a noisy band seems offset when it is not.
        smallest = max(_SMALLEST_OFFSET, 0.8 * noise[band]) + _OFFSET_PER_MAG * abs(common)
        if abs(fault.offsets[band] - common) > smallest:
            return _one_offset(names[band], fault.offsets[band] - common)
    # Far from the training magnitudes, colours may differ for real.
    elif explains("offsets", _LARGE_GAIN) and abs(np.median(offsets)) < 0.5:
        relative = offsets - np.median(offsets)
        if np.ptp(relative) > 2 * _SMALLEST_OFFSET:
            text = "Several bands seem to be offset from the training set's."
            return _Mismatch(text, dict(zip(names, relative, strict=True)))
    return None


def _as_vega(offsets: np.ndarray, names: Sequence[str]) -> _Mismatch | None:
    """Colours alone are compared: the catalogue may also be brighter or fainter."""
    vega = _vega_offsets(names)
    known = np.isfinite(vega)
    if known.sum() < _LEAST_BANDS:
        return None
    found, expected = offsets[known] - offsets[known].mean(), vega[known] - vega[known].mean()
    for sign, here, there in ((1, "Vega", "AB"), (-1, "AB", "Vega")):
        if np.linalg.norm(found - sign * expected) < 0.3 * np.linalg.norm(expected):
            measured = offsets - offsets[known].mean() + sign * vega[known].mean()
            text = (
                f"As they are read, these seem to be {here} magnitudes, and the training set's "
                f"{there}."
            )
            return _Mismatch(text, dict(zip(names, measured, strict=True)))
    return None


def _one_offset(name: str, offset: float) -> _Mismatch:
    text = (
        f"The band {name} seems to be {abs(offset):.2f} mag "
        f"{'fainter' if offset > 0 else 'brighter'} than in the training set, for objects of the "
        "same other colours"
    )
    (vega,) = _vega_offsets([name])
    if abs(vega) > 0.5 and abs(offset - vega) < 0.15:
        text += ", as a Vega magnitude would be"
    return _Mismatch(f"{text}.", {name: offset})


def _with_advice(mismatch: _Mismatch, photometry: Photometry) -> str:
    if not mismatch.offsets:
        return f"{mismatch.text} Check the columns' names and order (--mag)."
    totals = []
    for band, offset in mismatch.offsets.items():
        totals.append(f"{band}={round(photometry.ab_offset(band) - offset, 2) + 0:.2f}")
    return (
        f"{mismatch.text} Check the calibration and the extinction: unless these are objects of "
        f"another kind, about --ab-offsets {','.join(totals)} would put it right."
    )


def _comparable(mags: np.ndarray, coverage: Coverage) -> tuple[np.ndarray, np.ndarray] | None:
    """The bands that most rows have, and complete rows of them. None if there are too few."""
    bands = np.flatnonzero(2 * np.isfinite(mags).sum(0) > len(mags))
    mags = mags[np.isfinite(mags[:, bands]).all(1)][:_FIT_ROWS, bands]
    if len(mags) < _LEAST_ROWS or len(bands) < _LEAST_BANDS or not len(coverage.log_height):
        return None
    return bands, mags


def offsets_by_colors(features: Features, coverage: Coverage) -> np.ndarray:
    """Each band's offset from the training set's, by the colours. 0 unless it is clear."""
    photometry, feature_set = features.photometry, features.feature_set
    none = np.zeros(len(photometry.bands))
    thinned = features.mags[:: len(features) // _FIT_ROWS + 1, : len(photometry.bands)]
    if (comparable := _comparable(thinned, coverage)) is None:
        return none
    bands, mags = comparable
    names = [photometry.bands[band] for band in bands.tolist()]
    fits = _best_of_each_kind(mags, _Gaussians.of(coverage, feature_set, bands), names)
    gain = len(mags) * (fits["offsets"].log_likelihood - fits["none"].log_likelihood)
    if gain < _SIGNIFICANT + len(bands) or fits["offsets"].strays > _MOST_STRAYS:
        return none
    found = fits["offsets"].fault.offsets
    by_band = dict(zip(names, found - np.median(found), strict=True))
    return np.array([by_band.get(band, 0.0) for band in photometry.bands])


def miscalibrations(
    subsample: Subsample,
    coverage: Coverage,
    feature_set: FeatureSet,
    photometry: Photometry,
    peers: float = 1,
) -> list[str]:
    """Names an offset band, swapped bands or Vega magnitudes, if there are the rows to tell.

    Args:
        subsample: Of the catalogue.
        coverage, feature_set: The model's.
        photometry: How the catalogue was read.
        peers: If it was picked as the oddest of several files, about how many those were.
    """
    first_type = subsample.mags[:, : len(photometry.bands)]
    if (comparable := _comparable(first_type, coverage)) is None:
        return []
    bands, mags = comparable
    gaussians = _Gaussians.of(coverage, feature_set, bands)
    names = [photometry.bands[band] for band in bands.tolist()]
    training_rows = ROWS_PER_COMPONENT * len(coverage.centre) * len(coverage.log_height)
    effective_rows = 1 / (1 / len(mags) + 1 / training_rows)
    (noise,) = column_quantiles(subsample.mag_errors[:, bands], [0.5])
    effective_rows /= (
        1 + np.log(peers) / _SIGNIFICANT
    )  # the oddest of many files looks odd by chance
    verdict = _verdict(_best_of_each_kind(mags, gaussians, names), effective_rows, names, noise)
    return [_with_advice(verdict, photometry)] if verdict else []
