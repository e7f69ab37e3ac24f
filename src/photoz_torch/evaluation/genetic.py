"""The binary genetic search for features of Ball et al. (2007)."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress
from typing import Any

import numpy as np
from sklearn.base import clone

from photoz_torch.errors import check_count, check_number
from photoz_torch.estimators import Estimator
from photoz_torch.evaluation.splits import Fold
from photoz_torch.features import Features

log = logging.getLogger(__name__)

Bits = tuple[bool, ...]


@dataclass(frozen=True, kw_only=True)
class GeneticSearch:
    """Chooses the features with the least var(dz) on validation rows, for any estimator.

    For n features the defaults are the paper's: 2 n log10(n) individuals and 3 n log10(n) generations.
    A bit flips with probability `mutation`, by default 1 / n.
    """

    population: int | None = None
    generations: int | None = None
    tournament: int = 2
    mutation: float | None = None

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

    def evolve(self, cost: Callable[[Bits], float], bits: int, seed: int) -> tuple[Bits, dict[str, Any]]:
        """The cheapest bit string found, and the history. `cost` is called once a string, and never with no bit set."""
        size, generations = self.sizes(bits)
        mutation = 1 / max(bits, 2) if self.mutation is None else self.mutation
        check_count("search.tournament", self.tournament)
        check_number("search.mutation", mutation, 0, 1)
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
                log.info("generation %d: best var(dz) %.5g with %d features", generation + 1, costs.min(), best.sum())
            entrants = rng.integers(size, size=(2, (size + 1) // 2, self.tournament))
            mothers, fathers = population[np.take_along_axis(entrants, costs[entrants].argmin(2)[..., None], 2)[..., 0]]
            head = np.arange(bits) < rng.integers(1, max(bits, 2), size=(len(mothers), 1))
            children = np.vstack([np.where(head, mothers, fathers), np.where(head, fathers, mothers)])[:size]
            population = children ^ (rng.random(children.shape) < mutation)
            population[0] = best  # the best so far always survives
        return tuple(best.tolist()), {"history": history, "evaluated": cost.cache_info().currsize}

    def __call__(
        self, model: Estimator, features: Features, z: np.ndarray, folds: Sequence[Fold], seed: int
    ) -> tuple[Estimator, Features, dict[str, Any]]:
        names = features.recipe.feature_names

        def cost(bits: Bits) -> float:
            subset, variances = features.only(list(compress(names, bits))), []
            for train, validation, weight in folds:
                fitted = clone(model).set_params(outside_fraction=0).fit(subset[train], z[train], weight)
                variances.append(np.nanvar(fitted.predict_redshift(subset[validation]) - z[validation]))
            return float(np.mean(variances))

        best, record = self.evolve(cost, len(names), seed)
        kept = list(compress(names, best))
        result = {"kind": "genetic", "chosen": {"features": len(kept)}, "kept": kept, "all": names, **record}
        return model, features.only(kept), result
