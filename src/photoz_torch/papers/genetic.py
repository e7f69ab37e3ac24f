"""The binary genetic search for features of Ball et al. (2007)."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress
from typing import Any, Literal, TypedDict

import numpy as np
from sklearn.base import clone

from photoz_torch.errors import check_count, check_number
from photoz_torch.estimators import Estimator
from photoz_torch.evaluation.experiment import Experiment, Trained
from photoz_torch.evaluation.folds import quietly
from photoz_torch.evaluation.metrics import Figures, bootstrap
from photoz_torch.evaluation.splits import Fold
from photoz_torch.photometry import Features

log = logging.getLogger(__name__)

type Bits = tuple[bool, ...]


class GeneticResult(TypedDict):
    kind: Literal["genetic"]
    chosen: dict[str, int]  # the number of features
    kept: list[str]
    all: list[str]
    history: dict[str, list[float]]  # the best and the mean var(dz) of each generation
    evaluated: int


@dataclass(frozen=True)
class Gain:
    """What the chosen features gain over all of them, in var(dz) on the test rows."""

    var_dz_all: float
    gain: float
    gain_error: float
    significant: bool


@dataclass(frozen=True, kw_only=True)
class GeneticSearch:
    """Chooses the features with the least var(dz) on validation rows, for any estimator.

    Args:
        population: The individuals. For n features the paper's default is 2 n log10(n).
        generations: The paper's default is 3 n log10(n).
        tournament: How many individuals compete to be a parent.
        mutation: The probability that a bit flips; by default 1 / n.
    """

    population: int | None = None
    generations: int | None = None
    tournament: int = 2
    mutation: float | None = None

    def check(self, model: Estimator) -> None:
        """Refuse bad settings. Any model will do."""
        self.sizes(2)
        check_count("search.tournament", self.tournament)
        if self.mutation is not None:
            check_number("search.mutation", self.mutation, 0, 1)

    def sizes(self, bits: int) -> tuple[int, int]:
        """The numbers of individuals and of generations.

        >>> GeneticSearch().sizes(16), GeneticSearch().sizes(21)
        ((39, 58), (56, 83))
        """
        scale = bits * math.log10(bits)
        population = max(round(2 * scale), 4) if self.population is None else self.population
        generations = max(round(3 * scale), 4) if self.generations is None else self.generations
        check_count("search.population", population, 2)
        check_count("search.generations", generations)
        return population, generations

    def evolve(
        self, cost: Callable[[Bits], float], bits: int, seed: int
    ) -> tuple[Bits, dict[str, Any]]:
        """The cheapest bit string found, and a record of the search.

        `cost` is called once for each string, and never with no bit set.
        """
        size, generations = self.sizes(bits)
        mutation = 1 / max(bits, 2) if self.mutation is None else self.mutation
        rng, cost = np.random.default_rng(seed), cache(cost)
        population = rng.random((size, bits)) < 0.5
        population[0] = True  # the choice to beat
        history: dict[str, list[float]] = {"best": [], "mean": []}
        for generation in range(generations):
            empty = np.flatnonzero(~population.any(1))
            population[empty, rng.integers(bits, size=len(empty))] = True
            costs = np.array([cost(tuple(individual)) for individual in population.tolist()])
            best = population[costs.argmin()].copy()
            history["best"].append(float(costs.min()))
            history["mean"].append(float(costs.mean()))
            if generation % 5 == 0:
                log.info(
                    "generation %d: best var(dz) %.5g with %d features",
                    generation + 1,
                    costs.min(),
                    best.sum(),
                )
            children = _children(population, costs, self.tournament, rng)
            population = children ^ (rng.random(children.shape) < mutation)
            population[0] = best  # the best so far always survives
        return tuple(best.tolist()), {"history": history, "evaluated": cost.cache_info().currsize}

    def __call__(
        self, model: Estimator, features: Features, z: np.ndarray, folds: Sequence[Fold], seed: int
    ) -> tuple[Estimator, Features, GeneticResult]:
        """Returns the same unfitted model, the best features, and the record."""
        self.check(model)
        names = features.names

        def cost(bits: Bits) -> float:
            subset, variances = features.only(list(compress(names, bits))), []
            for train, validation, weight in folds:
                fitted = clone(model).set_if_known(outside_fraction=0, checkpoint=None)
                fitted.fit(subset[train], z[train], weight)
                dz = fitted.predict_redshift(subset[validation]) - z[validation]
                variances.append(np.nanvar(dz))
            return float(np.mean(variances))

        best, record = self.evolve(cost, len(names), seed)
        kept = list(compress(names, best))
        result = GeneticResult(
            kind="genetic",
            chosen={"features": len(kept)},
            kept=kept,
            all=names,
            history=record["history"],
            evaluated=record["evaluated"],
        )
        return model, features.only(kept), result


def _children(
    population: np.ndarray, costs: np.ndarray, tournament: int, rng: np.random.Generator
) -> np.ndarray:
    """As many again, by tournaments and one-point crossover."""
    size, bits = population.shape
    entrants = rng.integers(size, size=(2, (size + 1) // 2, tournament))
    winners = np.take_along_axis(entrants, costs[entrants].argmin(2)[..., None], 2)[..., 0]
    mothers, fathers = population[winners]
    head = np.arange(bits) < rng.integers(1, max(bits, 2), size=(len(mothers), 1))
    return np.vstack([np.where(head, mothers, fathers), np.where(head, fathers, mothers)])[:size]


def gain_over_all_features(experiment: Experiment, trained: Trained) -> Gain:
    """Fit the model to all features too, and compare the two on the same test rows."""
    features, test = experiment.spectra.features, trained.split.test
    z = experiment.spectra.z[test]
    with quietly():
        full_model = experiment.fit(experiment.model, features, trained.split.fitted)
    dz_all = full_model.predict_redshift(features[test]) - z
    dz_kept = trained.model.predict_redshift(trained.features[test]) - z

    def gain(rows: np.ndarray) -> Figures:
        return {"gain": float(np.nanvar(dz_all[rows]) - np.nanvar(dz_kept[rows]))}

    value, error = gain(np.arange(len(z)))["gain"], bootstrap(gain, len(z))["gain"]
    return Gain(float(np.nanvar(dz_all)), value, error, significant=value > 2 * error)
