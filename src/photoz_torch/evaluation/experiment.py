"""One experiment: split, choose settings on validation rows, refit, and score on the test rows."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from photoz_torch.errors import PhotozError, check_count, check_range
from photoz_torch.estimators import Estimator, TwoStepRegressor
from photoz_torch.evaluation import metrics
from photoz_torch.evaluation.genetic import GeneticSearch
from photoz_torch.evaluation.grid import GridSearch
from photoz_torch.evaluation.sample import Sample
from photoz_torch.evaluation.score import Score, score, score_rows
from photoz_torch.evaluation.splits import Fold, Split, k_folds, split_objects
from photoz_torch.evaluation.weights import even_weights, target_weights
from photoz_torch.features import Features

log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    model: Estimator
    split: Split
    score: Score
    results: dict[str, Any]


@contextmanager
def quietly() -> Iterator[None]:
    """Without the networks' progress, for fits that are one of many."""
    loggers = [logging.getLogger(f"photoz_torch.{name}") for name in ("nn", "estimators")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


@dataclass(frozen=True, kw_only=True)
class Experiment:
    model: Estimator
    sample: Sample
    seed: int = 0
    validation: float = 0.2
    test: float = 0.2
    folds: int | None = None  # cross-validate over the training and validation rows
    repeats: int = 1  # more than one adds that many random splits
    validate: bool = False  # also score a fit to the training rows on the validation rows
    even: bool = False
    target: Features | None = None
    search: GridSearch | GeneticSearch | None = None
    checkpoint: str | None = None  # for the final fit, if the model can resume

    def _distant(self) -> np.ndarray:
        """Rows that the selection removed, but from which a two-step model learns what lies beyond its range."""
        if not isinstance(self.model, TwoStepRegressor):
            return np.zeros_like(self.sample.beyond)
        check_range("far_range", self.model.far_range)
        return self.sample.beyond & (self.sample.z > self.model.far_range[1])

    def split(self, repeat: int | None = None) -> Split:
        """The main split, or a random one. Rows are split before any cut, so that experiments share their test rows."""
        check_count("seed", self.seed, 0, 2**31)
        sample = self.sample
        fixed = sample.dataset.test if repeat is None or sample.dataset.own_test_file else None
        whole = split_objects(sample.objects, self.seed + (repeat or 0), self.validation, self.test, fixed)
        extra = self._distant()
        split = Split(
            whole.train & (sample.selected | extra),
            whole.validation & (sample.selected | extra),
            whole.test & sample.selected,
        )
        if not all(part.any() for part in split):
            counts = ", ".join(f"{part.sum()} {name}" for name, part in split._asdict().items())
            removed = "; ".join(f"{reason}: {count:,}" for reason, count in sample.cuts.items() if count) or "no cuts"
            raise PhotozError(f"too few distinct objects are left to split: {counts} rows ({removed})")
        return split

    def weights(self, rows: np.ndarray) -> np.ndarray:
        """Made from `rows` alone."""
        features, weight = self.sample.features[rows], self.sample.weight[rows]
        if self.even:
            weight = weight * even_weights(features)
        return weight if self.target is None else weight * target_weights(features, self.target)

    def fit(self, model: Estimator, features: Features, rows: np.ndarray) -> Estimator:
        return clone(model).fit(features[rows], self.sample.z[rows], self.weights(rows))

    def measure(self, model: Estimator, features: Features, rows: np.ndarray) -> metrics.Metrics:
        scored, _ = score_rows(model, features[rows], self.sample.z[rows])
        result = metrics.all_metrics(scored)
        if "p_far" in scored:
            result["accuracy"] = metrics.classification(scored["p_far"], scored["z_spec"] > model.boundary)["accuracy"]
        return result

    def _folds(self, split: Split) -> list[Fold]:
        pairs = [(split.train, split.validation)]
        if self.folds is not None:
            check_count("split.folds", self.folds, 2, 100)
            pairs = k_folds(self.sample.objects, split.train | split.validation, self.folds, self.seed)
        return [Fold(train, held & self.sample.selected, self.weights(train)) for train, held in pairs]

    def _choose(self, split: Split) -> tuple[Estimator, Features, dict[str, Any]]:
        if self.search is None:
            return self.model, self.sample.features, {}
        with quietly():
            return self.search(self.model, self.sample.features, self.sample.z, self._folds(split), self.seed)

    def _validate(self, model: Estimator, features: Features, split: Split) -> metrics.Metrics:
        results = []
        for train, held, _ in self._folds(split):
            fitted = self.fit(model, features, train)
            evidence = log_evidence(fitted)
            results.append(self.measure(fitted, features, held) | ({"log_evidence": sum(evidence)} if evidence else {}))
        return metrics.mean_and_std(results)["mean"]

    def _repeat(self) -> dict[str, Any]:
        """Each split chooses its own settings: another's validation rows are this one's test rows."""
        results, surfaces = [], []
        for repeat in range(self.repeats):
            log.info("random split %d of %d", repeat + 1, self.repeats)
            split = self.split(repeat)
            model, features, found = self._choose(split)
            fitted = self.fit(model, features, split.train | split.validation)
            results.append(self.measure(fitted, features, split.test) | found.get("chosen", {}))
            surfaces += [found["surface"]] if "surface" in found else []
        summary = {
            "splits": self.repeats,
            "same_test_rows": self.sample.dataset.own_test_file,
            **metrics.mean_and_std(results),
        }
        return summary | ({"surface": np.mean(surfaces, axis=0).tolist()} if surfaces else {})

    def _against_all_features(self, split: Split, z_phot: np.ndarray) -> dict[str, Any]:
        features, z = self.sample.features, self.sample.z[split.test]
        with quietly():
            full = self.fit(self.model, features, split.train | split.validation).predict_redshift(features[split.test])

        def gain(rows: np.ndarray) -> metrics.Metrics:
            return {"gain": float(np.nanvar((full - z)[rows]) - np.nanvar((z_phot - z)[rows]))}

        value, error = gain(np.arange(len(z)))["gain"], metrics.bootstrap(gain, len(z))["gain"]
        return {
            "var_dz_all": float(np.nanvar(full - z)),
            "gain": value,
            "gain_error": error,
            "significant": value > 2 * error,
        }

    def _beyond(self, model: TwoStepRegressor, split: Split) -> dict[str, Any]:
        sample = self.sample
        whole = split_objects(sample.objects, self.seed, self.validation, self.test, sample.dataset.test)
        rows = split.test | (whole.test & self._distant())
        p = model.predict_columns(sample.features[rows])["p_beyond"]
        return {"boundary": model.far_range[1]} | metrics.classification(p, sample.z[rows] > model.far_range[1])

    def run(self) -> Outcome:
        check_count("split.repeats", self.repeats, 1, 1000)
        split = self.split()
        results: dict[str, Any] = {
            "split": {name: int((part & self.sample.selected).sum()) for name, part in split._asdict().items()}
        }
        log.info("split: %s rows", ", ".join(f"{count:,} {name}" for name, count in results["split"].items()))
        model, features, found = self._choose(split)
        if self.validate or self.folds is not None:
            log.info("fitting the training rows, to score the validation rows")
            results["validation"] = self._validate(model, features, split)
            held = (split.validation | split.train if self.folds else split.validation) & self.sample.selected
            results["validation_rows"] = hashlib.sha256(self.sample.z[held].tobytes()).hexdigest()
        log.info("fitting the training and validation rows together")
        if "checkpoint" in model.get_params(deep=False):
            model = clone(model).set_params(checkpoint=self.checkpoint)
        fitted = self.fit(model, features, split.train | split.validation)

        test = features[split.test]
        weight = None if self.target is None else target_weights(test, self.target)
        scored = score(fitted, test, self.sample.z[split.test], weight)
        results["test"] = scored.metrics
        if self.target is not None:
            scored.metrics["target"]["outside_coverage"] = float(fitted.coverage_.outside(self.target).mean())
        if isinstance(fitted, TwoStepRegressor) and fitted.beyond_ is not None:
            scored.metrics["beyond"] = self._beyond(fitted, split)
        if isinstance(self.search, GeneticSearch):
            found |= self._against_all_features(split, scored.rows["z_phot"])
        if found:
            results["search"] = found
        if self.repeats > 1:
            with quietly():
                results["repeats"] = self._repeat()
        return Outcome(fitted, split, scored, results)


def networks(model: Estimator) -> dict[str, Any]:
    """The trained networks of a model, by name."""
    stages = {name.rstrip("_"): part for name, part in vars(model).items() if name.endswith("_")}
    return {name: part for name, part in ({"network": model} | stages).items() if hasattr(part, "history_")}


def log_evidence(model: Estimator) -> list[float]:
    return [network.log_evidence_ for network in networks(model).values() if hasattr(network, "log_evidence_")]
