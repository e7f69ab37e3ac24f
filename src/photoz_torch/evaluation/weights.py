"""Weights from the density of objects in colour and magnitude, never from redshifts."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logit

from photoz_torch.catalog.source import Source
from photoz_torch.datasets.files import describe_files
from photoz_torch.errors import PhotozError
from photoz_torch.estimators.arguments import target_rows
from photoz_torch.neighbors import NeighborSearch
from photoz_torch.photometry import Features
from photoz_torch.photometry.reader import Reader
from photoz_torch.photometry.sampling import Sampler
from photoz_torch.photometry.scaling import robust_scaling
from photoz_torch.photometry.stream import Stream

_NEIGHBORS = 20
_CAP = 10  # no row counts for more than this many typical ones
_VOUCHED_RATIO = 10  # spectra speak for a target that is up to this many times as dense
_FAINTEST_RANK = 3  # and as faint as the third faintest of them: one or two would show nothing
LARGEST_WEIGHT = 50
_FOLDS, _CLASSIFIED_ROWS, _STEPS = 3, 30_000, 250
_DEPTH_BLUR = 0.25  # in ln(error): so slight a difference does not set two catalogues apart
TARGET_ROWS = 200_000


def even_weights(features: Features) -> np.ndarray:
    """The inverse of the local density, so that sparse regions count too."""
    centre, scale = robust_scaling(features.colors_and_mag)
    x = np.nan_to_num((features.colors_and_mag - centre) / scale)
    radius = NeighborSearch(x).query(x, min(_NEIGHBORS + 1, len(x)))[0][:, -1] + 1e-12
    weight = np.exp(
        (x.shape[1] * np.log(radius / np.median(radius))).clip(-np.log(_CAP), np.log(_CAP))
    )
    return weight / weight.mean()


def _coordinates(spectra: Features, target: Features, rng: np.random.Generator) -> np.ndarray:
    """The colours, a magnitude and the depth, of both sets in turn."""
    x = np.vstack([spectra.colors_and_mag, target.colors_and_mag])
    errors = [
        np.ma.log(np.ma.masked_invalid(rows.measurements.error)) for rows in (spectra, target)
    ]
    shared = (errors[0].count(0) > len(spectra) / 2) & (errors[1].count(0) > len(target) / 2)
    if shared.any():
        both = np.ma.vstack(errors)[:, shared]
        depth = (both - both.mean(0)).mean(1).filled(np.nan)
        x = np.column_stack([x, depth + _DEPTH_BLUR * rng.standard_normal(len(x))])
    return np.where(np.isnan(x).all(0), 0, x)


def density_ratios(
    spectra: Features, target: Features, weights: Sequence[np.ndarray] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """The target's density over the spectra's: at each spectrum, and at each row of the target.

    These are the odds of a classifier that tells the two apart, and has not seen that row.
    The `weights`, if any, are those of the two sets.
    """
    # Imported late, since few runs need them.
    from scipy.stats import rankdata
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.linear_model import LogisticRegression

    if min(len(spectra), len(target)) < _FOLDS:
        return np.ones(len(spectra)), np.ones(len(target))
    rng = np.random.default_rng(0)
    x = _coordinates(spectra, target, rng)
    in_target = np.arange(len(x)) >= len(spectra)
    weight = (
        np.concatenate([each / each.mean() for each in weights]) if weights else np.ones(len(x))
    )
    # Many more rows of one set would only let the trees isolate single rows of the other.
    most = min(max(5 * min(len(spectra), len(target)), 2000), _CLASSIFIED_ROWS)
    rank = np.concatenate([rng.permutation(len(rows)) for rows in (spectra, target)])
    # The trees would bin the values anyway, and with weights they are slow at it.
    steps = np.floor(_STEPS * rankdata(x, axis=0, nan_policy="omit") / len(x))
    log_odds = np.empty(len(x))
    for fold in range(_FOLDS):
        scored = rank % _FOLDS == fold
        rows = ~scored & (rank < most)
        trees = HistGradientBoostingClassifier(
            max_iter=60, max_depth=3, min_samples_leaf=40, l2_regularization=5, early_stopping=False
        )
        trees.fit(steps[rows], in_target[rows], weight[rows])
        log_odds[scored] = trees.decision_function(steps[scored])
    # Trees understate how steeply spectra thin out. A last linear fit restores that.
    centre, scale = robust_scaling(x)
    x = np.column_stack([log_odds, np.arcsinh(np.nan_to_num((x - centre) / scale / 3))])
    rows = rank < most
    log_odds = LogisticRegression().fit(x[rows], in_target[rows], weight[rows]).decision_function(x)
    ratio = np.exp(log_odds - logit(np.average(in_target[rows], weights=weight[rows])))
    return ratio[~in_target], ratio[in_target]


def target_weights(features: Features, target: Features) -> np.ndarray:
    """Weights, averaging 1, that make some rows resemble a target where they can.

    Args:
        features: The rows to weigh, from `model.features`.
        target: The catalogue to resemble, likewise.
    """
    ratio = density_ratios(features, target)[0].clip(max=LARGEST_WEIGHT)
    return ratio / ratio.mean()


class TargetOverlap(NamedTuple):
    """The part of a target that some spectra can speak for: where they are not far rarer than it.

    Attributes:
        weight: Makes the spectra resemble that part, and is 0 for those outside it.
        vouched: A mask of the target's rows.
    """

    weight: np.ndarray
    vouched: np.ndarray

    @classmethod
    def of(cls, spectra: Features, target: Features, tested: np.ndarray | None = None) -> Self:
        """All the `spectra` help to find the weights, though only those `tested` may be scored."""
        of_spectra, of_target = density_ratios(spectra, target)
        weight = np.where(of_spectra <= _VOUCHED_RATIO, of_spectra, 0)
        vouched = of_target <= _VOUCHED_RATIO
        if spectra.photometry.bands:  # trees that see few spectra cannot tell where they end
            mags = spectra.reference_mag if tested is None else spectra.reference_mag[tested]
            faintest = np.sort(mags[np.isfinite(mags)])[-_FAINTEST_RANK:].min(initial=np.inf)
            vouched &= ~(target.reference_mag > faintest)
            weight[spectra.reference_mag > faintest] = 0
        return cls(weight, vouched)


def read_target(sources: Sequence[Source], training: Features, seed: int = 0) -> Features:
    """A random part of the usable rows of a catalogue of any size, read as the training set was."""
    sampler = Sampler(TARGET_ROWS, seed=seed)
    for chunk in Stream(Reader(training.photometry, training.feature_set), sources):
        sampler.add(target_rows(chunk.features, training))
    (rows,) = sampler.columns()
    if not len(rows):
        raise PhotozError(f"the target catalogue {describe_files(sources)} has no usable rows")
    return rows
