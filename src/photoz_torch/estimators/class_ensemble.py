"""The classifier inside a mixture ensemble that has classes."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from torch import Tensor

from photoz_torch.blocks import map_blocks
from photoz_torch.estimators.ensemble import MOST_COMPONENTS, MixtureEnsemble
from photoz_torch.nn.class_network import CLASS_SPACING, ClassNetwork
from photoz_torch.photometry import Features
from photoz_torch.photometry.encoding import Encoding

_NETWORK_ROWS = 4096
_ROWS_A_SLICE, _MOST_SLICES = 100, 12
_WEAK_ERROR = 0.5  # mag. A band with a smaller one counts in full, however unusual that error is


class ClassEnsemble(MixtureEnsemble):
    """Networks that tell classes apart.

    A class with redshifts is cut into slices of redshift, which the networks learn as classes of
    their own. That teaches them more from each row, and lowered the log loss by 3% on DESI.

    The errors are not among the inputs. They tell galaxies from point sources, but only as one
    pipeline writes them, and people scale them and add floors.

    Attributes:
        slice_classes_: The number of each slice's class.
        slice_floors_: The redshift at which each begins.
    """

    kind = "class_ensemble"
    uses_errors = False
    _network_class = ClassNetwork
    slice_classes_: np.ndarray
    slice_floors_: np.ndarray

    def fit_classes(
        self,
        features: Features,
        numbers: np.ndarray,
        z: np.ndarray,
        weight: np.ndarray,
        old: ClassEnsemble | None,
    ) -> Self:
        """Learn the class `numbers`, which count from 0. `z` is NaN where a row has no redshift."""
        classes, floors = (old.slice_classes_, old.slice_floors_) if old else _slices(numbers, z)
        rng, slices = np.random.default_rng(self.random_state), np.empty(len(z), int)
        for number in np.unique(numbers):
            rows, own = numbers == number, np.flatnonzero(classes == number)
            by_redshift = own[np.searchsorted(floors[own][1:], z[rows], side="right")]
            slices[rows] = np.where(np.isnan(z[rows]), rng.choice(own, rows.sum()), by_redshift)
        self.set_params(components=len(classes)).fit(features, slices, weight, init_from=old)
        self.slice_classes_, self.slice_floors_ = classes, floors
        return self

    def _new_encoding(self, features: Features) -> Encoding:
        encoding = super()._new_encoding(features)
        return replace(encoding, weak_error=encoding.weak_error.clip(min=_WEAK_ERROR))

    def _targets(self, features: Features, y: Any) -> tuple[np.ndarray, float]:
        return CLASS_SPACING * np.asarray(y, float), -np.inf

    def log_probabilities(self, features: Features) -> np.ndarray:
        """(rows, classes), for the mix of classes that it was trained on."""
        x = self._encoded(features)
        network = self._ready(self.parameters_, self.settings_["members"], x)
        assert isinstance(network, ClassNetwork)
        sizes = np.bincount(self.slice_classes_).tolist()

        def on_block(block: Tensor) -> list[Tensor]:
            return [network.log_probabilities(block.T, sizes)]

        return map_blocks(on_block, [x], _NETWORK_ROWS)[0].cpu().numpy().T


def _slices(numbers: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each slice's class and its lowest redshift. A class's slices hold equally many rows."""
    classes, floors = [], []
    most = min(_MOST_SLICES, MOST_COMPONENTS // (numbers.max() + 1))
    for number in range(numbers.max() + 1):
        own = z[(numbers == number) & ~np.isnan(z)]
        count = int(np.clip(len(own) // _ROWS_A_SLICE, 1, most))
        classes += [number] * count
        floors += [0.0, *(np.quantile(own, place / count) for place in range(1, count))]
    return np.array(classes), np.array(floors)
