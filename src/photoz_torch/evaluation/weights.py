"""Training weights from the density of objects in colour and magnitude. No redshift enters them."""

from collections.abc import Callable

import numpy as np

from photoz_torch.catalog.read import Paths, find_sources, naming, read_chunks
from photoz_torch.errors import PhotozError
from photoz_torch.estimators.inputs import robust_scaling
from photoz_torch.features import Features, extract
from photoz_torch.nn.search import NeighborSearch
from photoz_torch.photometry import Photometry

_NEIGHBORS = 20
_CAP = 10  # no row counts for more than this many typical ones
_FLOOR = 0.02  # rows unlike the target still teach a little
TARGET_ROWS = 200_000


def _scaler(features: Features) -> Callable[[Features], np.ndarray]:
    centre, scale = robust_scaling(features.locus)
    return lambda rows: np.nan_to_num((rows.locus - centre) / scale)


def even_weights(features: Features) -> np.ndarray:
    """The inverse of the local density, within a factor of 10 of its median, so that sparse regions count too."""
    x = _scaler(features)(features)
    radius = NeighborSearch(x).query(x, min(_NEIGHBORS + 1, len(x)))[0][:, -1] + 1e-12
    weight = np.exp((x.shape[1] * np.log(radius / np.median(radius))).clip(-np.log(_CAP), np.log(_CAP)))
    return weight / weight.mean()


def target_weights(features: Features, target: Features) -> np.ndarray:
    """Weights that make `features` resemble `target`: each target object gives a share to its nearest rows."""
    scaled = _scaler(features)
    _, index = NeighborSearch(scaled(features)).query(scaled(target), max(1, min(_NEIGHBORS, len(features) // 50)))
    counts = np.bincount(index.ravel(), minlength=len(features))
    return (1 - _FLOOR) * counts / counts.mean() + _FLOOR


def read_target(paths: Paths, recipe: Photometry, seed: int = 0) -> Features:
    """A random sample of the usable rows of a catalogue of any size."""
    rng = np.random.default_rng(seed)
    keys, sample = np.empty(0), None
    for source in find_sources(paths, recipe.mag_columns):
        with naming(source.path):
            recipe.check_columns(source.names)
        for chunk in read_chunks(source, recipe.columns):
            with naming(source.path):
                new = extract(chunk, recipe)
            new = new[np.isfinite(new.locus).any(1) & ~new.foreign]
            keys = np.append(keys, rng.random(len(new)))
            best = np.argsort(keys)[:TARGET_ROWS]
            keys, sample = keys[best], (new if sample is None else sample.joined(new))[best]
    if sample is None or not len(sample):
        raise PhotozError(f"the target catalogue {paths} has no usable rows")
    return sample
