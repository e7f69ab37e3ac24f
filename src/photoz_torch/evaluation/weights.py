"""Training weights from the density of objects in colour and magnitude, never from redshifts."""

from collections.abc import Callable, Sequence

import numpy as np

from photoz_torch.catalog.read import name_file_in_errors, name_line_in_errors, read_chunks
from photoz_torch.catalog.source import Source
from photoz_torch.datasets.files import describe_files
from photoz_torch.errors import PhotozError
from photoz_torch.neighbors import NeighborSearch
from photoz_torch.photometry import Features, read_measurements
from photoz_torch.photometry.census import Census
from photoz_torch.photometry.error_columns import with_available_errors
from photoz_torch.photometry.scaling import robust_scaling

_NEIGHBORS = 20
_CAP = 10  # no row counts for more than this many typical ones
_FLOOR = 0.02  # rows unlike the target still teach a little
TARGET_ROWS = 200_000


def _scaler(features: Features) -> Callable[[Features], np.ndarray]:
    centre, scale = robust_scaling(features.colors_and_mag)
    return lambda rows: np.nan_to_num((rows.colors_and_mag - centre) / scale)


def even_weights(features: Features) -> np.ndarray:
    """The inverse of the local density, so that sparse regions count too."""
    x = _scaler(features)(features)
    radius = NeighborSearch(x).query(x, min(_NEIGHBORS + 1, len(x)))[0][:, -1] + 1e-12
    weight = np.exp(
        (x.shape[1] * np.log(radius / np.median(radius))).clip(-np.log(_CAP), np.log(_CAP))
    )
    return weight / weight.mean()


def target_weights(features: Features, target: Features) -> np.ndarray:
    """Weights that make some rows resemble a target: each of its objects credits its nearest rows.

    Args:
        features: The rows to weigh, from `model.features`.
        target: The catalogue to resemble, likewise.
    """
    scaled = _scaler(features)
    _, index = NeighborSearch(scaled(features)).query(
        scaled(target), max(1, min(_NEIGHBORS, len(features) // 50))
    )
    counts = np.bincount(index.ravel(), minlength=len(features))
    return (1 - _FLOOR) * counts / counts.mean() + _FLOOR


def read_target(sources: Sequence[Source], training: Features, seed: int = 0) -> Features:
    """A random part of the usable rows of a catalogue of any size, read as the training set was."""
    rng = np.random.default_rng(seed)
    keys, kept = np.empty(0), training[:0]
    for source in sources:
        recipe = with_available_errors(training.recipe, [source.names])
        with name_file_in_errors(source.path):
            recipe.check_columns(source.names)
        censuses = []
        for chunk in read_chunks(source, recipe.columns):
            with name_line_in_errors([source]), name_file_in_errors(source.path):
                new = Features.of(read_measurements(chunk, recipe), training.feature_set)
            censuses.append(Census.take(new, chunk, recipe))
            new = new[np.isfinite(new.colors_and_mag).any(1)]
            keys = np.append(keys, rng.random(len(new)))
            smallest = np.argsort(keys)[:TARGET_ROWS]
            keys, kept = keys[smallest], Features.concatenate([kept, new])[smallest]
        with name_file_in_errors(source.path):
            sum(censuses[1:], censuses[0]).check(recipe, needs_errors=False)
    if not len(kept):
        raise PhotozError(f"the target catalogue {describe_files(sources)} has no usable rows")
    return kept
