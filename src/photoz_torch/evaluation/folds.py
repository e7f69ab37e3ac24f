"""Fitting a model again and again: to some rows, or without each fold of them in turn."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from photoz_torch.errors import check_count
from photoz_torch.estimators import Estimator
from photoz_torch.evaluation.splits import fold_numbers
from photoz_torch.photometry import Features

log = logging.getLogger(__name__)

_PROGRESS = ("estimators", "fitting", "training")  # the loggers of a fit
_FOLDS, _FOLDS_WITH_FILTERS = 5, 3  # each of those takes a minute


class Folds(NamedTuple):
    """For each row, the `number` of the one of the `models` that has never seen it."""

    number: np.ndarray
    models: list[Estimator]


@dataclass(frozen=True)
class FitArguments:
    """All that it takes to fit a model.

    Attributes:
        features, z, classes, weight, z_range, target, init_from: As `fit` takes them.
        objects: A number that the repeats of one object share.
    """

    features: Features
    z: np.ndarray | None
    classes: np.ndarray | None
    weight: np.ndarray
    objects: np.ndarray
    z_range: Sequence[float] | None = None
    target: Features | None = None
    init_from: Estimator | None = None

    def fit(self, model: Estimator, rows: Any = slice(None), **settings: Any) -> Estimator:
        """A copy of `model`, fitted to some rows with any of these `settings` that it has."""
        model = clone(model).set_if_known(**settings)
        z = None if self.z is None else self.z[rows]
        more: dict[str, Any] = {} if self.classes is None else {"classes": self.classes[rows]}
        arguments = self.weight[rows], self.z_range, self.init_from, self.target
        model.fit(self.features[rows], z, *arguments, **more)
        return model.set_if_known(checkpoint=None, trainer=None)

    def fit_folds(self, model: Estimator, count: int | None = None, seed: int = 0) -> Folds:
        """A copy of `model` for each fold, fitted to the others."""
        if count is None:
            count = _FOLDS_WITH_FILTERS if model.learns_without_spectra else _FOLDS
        check_count("folds", count, 2, 100)
        number, models = fold_numbers(self.objects, count, seed, self.classes), []
        for fold in range(count):
            log.info("fitting the model again, without fold %d of %d", fold + 1, count)
            # Seeds of their own show the model's variance. A student would cost more than it saves.
            own_seed = (model.random_state + fold + 1) % 2**32
            with quietly():
                models.append(self.fit(model, number != fold, random_state=own_seed, tolerance=0))
        return Folds(number, models)


@contextmanager
def quietly() -> Iterator[None]:
    """Without the networks' progress, for fits that are one of many."""
    loggers = [logging.getLogger(f"photoz_torch.{name}") for name in _PROGRESS]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
