"""One experiment: split, choose settings on validation rows, refit, and score on the test rows."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from photoz_torch.errors import PhotozError, check_choice, check_count
from photoz_torch.estimators import Estimator
from photoz_torch.evaluation.folds import FitArguments, Folds, quietly
from photoz_torch.evaluation.metrics import LOG_EVIDENCE, Figures, Spread, bootstrap
from photoz_torch.evaluation.score import (
    Confusion,
    Score,
    measure,
    score,
    score_rows,
    target_shares,
)
from photoz_torch.evaluation.selection import Spectra, describe_cuts
from photoz_torch.evaluation.splits import (
    NEVER_HELD_OUT,
    Fold,
    Split,
    check_fractions,
    fold_numbers,
    split_objects,
)
from photoz_torch.evaluation.weights import TargetOverlap, even_weights
from photoz_torch.photometry import Features
from photoz_torch.photometry.inspection import Inspector
from photoz_torch.photometry.sampling import Subsample
from photoz_torch.placeholders import is_redshift

log = logging.getLogger(__name__)


class Search(Protocol):
    """A choice of settings or features on validation rows."""

    def check(self, model: Estimator) -> None:
        """Refuse bad settings, before any data is read."""

    def __call__(
        self, model: Estimator, features: Features, z: np.ndarray, folds: Sequence[Fold], seed: int
    ) -> tuple[Estimator, Features, Any]:
        """The unfitted model and the features that won, and a record with the key `chosen`."""


@dataclass(frozen=True, kw_only=True)
class SplitPlan:
    """How rows are divided.

    Attributes:
        seed: Of the main split; the repeats take the following ones.
        validation, test: The shares of the objects. A test file stays one even if `test` is 0.
        folds: If given, the training and validation rows are cross-validated in this many parts.
        repeats: More than one adds that many random splits.
        validate: Whether a fit to the training rows is scored on the validation rows.
    """

    seed: int = 0
    validation: float = 0.2
    test: float = 0.2
    folds: int | None = None
    repeats: int = 1
    validate: bool = False

    def __post_init__(self) -> None:
        check_count("split.seed", self.seed, 0, 2**31)
        check_fractions(self.validation, self.test)
        if self.folds is not None:
            check_count("split.folds", self.folds, 2, 100)
        check_count("split.repeats", self.repeats, 1, 1000)
        check_choice("split.validate", self.validate, (True, False))


@dataclass(frozen=True)
class Trained:
    """A fitted model, and how it came about.

    Attributes:
        model: Fitted to the training and validation rows together.
        unfitted: The model as the search chose it.
        features: All rows' inputs, as the search chose them.
        split: The selected rows of each part.
        fitted_rows: The rows that the model saw, those outside its redshift range included.
        search: The search's record, if there was one.
    """

    model: Estimator
    unfitted: Estimator
    features: Features
    split: Split
    fitted_rows: np.ndarray
    search: Mapping[str, Any] | None


@dataclass(frozen=True)
class Validation:
    """Scores on rows that were held out from a fit.

    Attributes:
        figures, errors: The metrics of all those rows together, and their standard errors.
        rows_checksum: Tells whether two runs had the same rows.
        folds: If every fitted row was held out in turn, the models that did so.
        held_out: A mask over the data: the rows that were scored.
        rows: The held-out rows' output columns, true redshifts and density scores.
    """

    figures: Figures
    errors: Figures
    rows_checksum: str
    folds: Folds | None
    held_out: np.ndarray
    rows: dict[str, np.ndarray]


@dataclass(frozen=True)
class Repeats:
    """Test scores over random splits.

    Attributes:
        splits: Their number.
        same_test_rows: Whether a test file stayed the test set in each.
        spread: Of the metrics, and of the settings that a search chose.
        searches: Each split's record of its search, if there was one.
    """

    splits: int
    same_test_rows: bool
    spread: Spread
    searches: list[Mapping[str, Any]]


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """An unfitted model and the spectra to try it on.

    Attributes:
        model: It is never changed; copies of it are fitted.
        spectra: The rows.
        plan: How they are divided.
        even: Whether weights even out the training set's density.
        target: The catalogue that is to be predicted.
        search: Chooses settings or features on validation rows.
        init_from: A fitted model that every fit goes on from.
    """

    model: Estimator
    spectra: Spectra
    plan: SplitPlan = SplitPlan()
    even: bool = False
    target: Features | None = None
    search: Search | None = None
    init_from: Estimator | None = None

    @property
    def has_spectra(self) -> bool:
        return self.spectra.summary.redshift_column is not None

    @property
    def has_test_rows(self) -> bool:
        return self.plan.test > 0 or self.spectra.dataset.own_test_file

    def with_test_rows(self) -> Experiment:
        """The same with the default share held out. It stands in for one that has none to score."""
        validation = min(self.plan.validation, 0.7)
        return replace(self, plan=replace(self.plan, test=SplitPlan.test, validation=validation))

    def _split_all_rows(self, repeat: int | None = None) -> Split:
        """Rows are split before any cut, so that experiments share their test rows."""
        dataset, plan = self.spectra.dataset, self.plan
        keeps_test_rows = dataset.own_test_file or (repeat is None and self.has_test_rows)
        fixed = dataset.test if keeps_test_rows else None
        seed = plan.seed + (repeat or 0)
        return split_objects(self.spectra.objects, seed, plan.validation, plan.test, fixed)

    def split(self, repeat: int | None = None) -> Split:
        """The selected rows of the main split, or of a random one."""
        split = Split(*(part & self.spectra.selected for part in self._split_all_rows(repeat)))
        if not all(part.any() for part in (split if self.has_test_rows else split[:2])):
            counts = ", ".join(f"{count} {name}" for name, count in split.sizes().items())
            raise PhotozError(
                f"too few distinct objects are left to split: {counts} rows (removed: "
                f"{describe_cuts(self.spectra.summary.cuts)}). Rows that share an ID, a position "
                "or their magnitudes count as one object"
            )
        return split

    def weights(self, rows: np.ndarray) -> np.ndarray:
        """Made from the mask `rows` alone. Those outside the range of redshifts are not evened."""
        weight, selected = self.spectra.weight.copy(), rows & self.spectra.selected
        if self.even:
            weight[selected] *= even_weights(self.spectra.features[selected])
        return weight[rows]

    def arguments(self, features: Features, rows: np.ndarray) -> FitArguments:
        """For a fit to the mask `rows`."""
        spectra = self.spectra
        return FitArguments(
            features=features[rows],
            z=spectra.z[rows] if self.has_spectra else None,
            classes=spectra.classes_of(rows),
            weight=self.weights(rows),
            objects=spectra.objects[rows],
            z_range=spectra.z_range,
            target=self.target,
            init_from=self.init_from,
        )

    def fit(self, model: Estimator, features: Features, rows: np.ndarray) -> Estimator:
        """A copy of `model`, fitted to some selected rows. It learns no range of redshifts."""
        return replace(self.arguments(features, rows), z_range=None).fit(model)

    def _with_cut_rows(self, selected: np.ndarray) -> np.ndarray:
        """With those that their redshifts removed, so that a model learns to flag their like."""
        cut = self.spectra.outside_z_range | self.spectra.stars
        return selected | (self._split_all_rows().fitted & cut)

    def _scored(self, model: Estimator, features: Features, rows: np.ndarray) -> dict[str, Any]:
        spectra = self.spectra
        return score_rows(model, features[rows], spectra.z[rows], spectra.classes_of(rows))[0]

    def _measure(self, model: Estimator, features: Features, rows: np.ndarray) -> Figures:
        return measure(model, self._scored(model, features, rows))

    def _fold_rows(self, split: Split) -> list[tuple[np.ndarray, np.ndarray]]:
        """Masks of the rows to fit and to validate on."""
        if self.plan.folds is None:
            return [(split.train, split.validation)]
        rows, number = self._with_cut_rows(split.fitted), np.zeros(len(split.fitted), int)
        objects, classes = self.spectra.objects[rows], self.spectra.classes_of(rows)
        number[rows] = fold_numbers(objects, self.plan.folds, self.plan.seed, classes)
        held_out = (split.fitted & (number == fold) for fold in range(self.plan.folds))
        return [(split.fitted & ~own, own) for own in held_out]

    def _choose(self, split: Split) -> tuple[Estimator, Features, Mapping[str, Any] | None]:
        spectra = self.spectra
        if self.search is None:
            return self.model, spectra.features, None
        with quietly():
            pairs = self._fold_rows(split)
            folds = [Fold(train, held_out, self.weights(train)) for train, held_out in pairs]
            return self.search(self.model, spectra.features, spectra.z, folds, self.plan.seed)

    def train(self, **settings: Any) -> Trained:
        """Search, and then fit the model to keep. The `settings` are for that last fit alone."""
        if not self.has_spectra:
            features, none = self.spectra.features, np.zeros_like(self.spectra.selected)
            fitted = self.arguments(features, self.spectra.selected).fit(self.model, **settings)
            return Trained(fitted, self.model, features, Split(none, none, none), none, None)
        split = self.split()
        log.info("split: %s rows", ", ".join(f"{n:,} {name}" for name, n in split.sizes().items()))
        model, features, found = self._choose(split)
        log.info("fitting the training and validation rows together")
        rows = self._with_cut_rows(split.fitted)
        fitted = self.arguments(features, rows).fit(model, **settings)
        return Trained(fitted, model, features, split, rows, found)

    def _score_for_target(
        self, model: Estimator, features: Features, rows: np.ndarray, target: Features
    ) -> Score:
        """With the accuracy to expect on the part of the target that the test `rows` vouch for."""
        spectra = self.spectra
        # All spectra that are drawn as the test rows are help to find the weights.
        alike = rows if spectra.dataset.own_test_file else spectra.selected
        tested = rows & is_redshift(spectra.z)
        weight, vouched = TargetOverlap.of(spectra.features[alike], target, tested[alike])
        weight = weight[rows[alike]] * vouched.any()
        result = score(model, features, spectra.z[rows], weight, spectra.classes_of(rows))
        assert result.target is not None
        shares = target_shares(model, target)
        shares["vouched"] = float(vouched.mean()) if result.target_errors else 0.0
        return replace(result, target=result.target | shares)

    def test(self, trained: Trained) -> Score:
        """The model's results on the test rows."""
        model, z, rows = trained.model, self.spectra.z, trained.split.test
        features = trained.features[rows]
        if self.target is None:
            result = score(model, features, z[rows], classes=self.spectra.classes_of(rows))
        else:
            result = self._score_for_target(model, features, rows, self.target)
        if not model.predictor_.range_heads:
            return result

        # Whether it recognises objects outside its range shows on test rows that the cuts removed.
        rows = rows | (self._split_all_rows().test & self.spectra.outside_z_range)
        columns = self._scored(model, trained.features, rows)
        confusions = dict(result.confusions)
        for head in model.predictor_.range_heads:
            confusions[head.side] = Confusion.of(head.boundary, columns)
        return replace(result, confusions=confusions)

    def test_file_mismatches(self, trained: Trained) -> list[str]:
        """What seems to be wrong with the photometry of a separate test file."""
        dataset = self.spectra.dataset
        if not dataset.own_test_file or dataset.test is None:
            return []
        inspector, rows = Inspector(trained.model.reader()), trained.split.test
        inspection = inspector.inspect(trained.features[rows], dataset.table.filter(rows))
        return [f"In the test file: {text}" for text in inspector.mismatches(inspection.subsample)]

    def target_mismatches(self, trained: Trained) -> list[str]:
        """Likewise for the target. A simulation adapts to both, so the spectra are the measure."""
        model = trained.model
        region = model.predictor_.spectra_coverage
        if self.target is None or region is None:
            return []
        subsample = Subsample.take(self.target, None, model.photometry_)
        found = Inspector(replace(model.reader(), coverage=region)).mismatches(subsample)
        return [f"In the target catalogue: {text}" for text in found]

    def validate(self, trained: Trained) -> Validation | None:
        """Scores of fits to the training rows on the validation rows, if the plan asks for them."""
        if not self.plan.validate and self.plan.folds is None:
            return None
        features, plan, folds = trained.features, self.plan, None
        if plan.folds is None:
            log.info("fitting the training rows, to score the validation rows")
            models = [self.fit(trained.unfitted, features, trained.split.train)]
            number = np.where(trained.split.validation, 0, NEVER_HELD_OUT)
        else:
            arguments = self.arguments(features, trained.fitted_rows)
            folds = arguments.fit_folds(trained.unfitted, plan.folds, plan.seed)
            models, number = folds.models, np.full(len(features), NEVER_HELD_OUT)
            number[trained.fitted_rows] = folds.number
        held_out = self.spectra.selected & (number != NEVER_HELD_OUT)

        # A fold may lack a column of the saved model's, for want of rows beyond its range.
        empty = self._scored(trained.model, features, np.zeros_like(held_out))
        rows = {name: np.zeros(held_out.sum(), values.dtype) for name, values in empty.items()}
        for fold, model in enumerate(models):
            columns = self._scored(model, features, held_out & (number == fold))
            for name, values in rows.items():
                values[number[held_out] == fold] = columns.get(name, np.nan)

        figures = measure(trained.model, rows)
        errors = bootstrap(lambda which: measure(trained.model, rows, which), int(held_out.sum()))
        if trained.model.diagnostics().has_evidence:
            stages = [stage for model in models for stage in model.describe().stages.values()]
            total = sum(stage.learned["log_evidence"] for stage in stages)
            figures[LOG_EVIDENCE.name] = total / len(models)
        checksum = hashlib.sha256(self.spectra.z[held_out].tobytes()).hexdigest()
        return Validation(figures, errors, checksum, folds, held_out, rows)

    def repeat(self) -> Repeats | None:
        """Test scores over random splits, if the plan asks for them.

        Each split chooses its own settings: another's validation rows are this one's test rows.
        """
        if self.plan.repeats == 1:
            return None
        results, searches = [], []
        for repeat in range(self.plan.repeats):
            log.info("random split %d of %d", repeat + 1, self.plan.repeats)
            split = self.split(repeat)
            model, features, found = self._choose(split)
            with quietly():
                fitted = self.fit(model, features, split.fitted)
            results.append(self._measure(fitted, features, split.test))
            if found is not None:
                results[-1] |= found["chosen"]
                searches.append(found)
        same_test_rows = self.spectra.dataset.own_test_file
        return Repeats(self.plan.repeats, same_test_rows, Spread.of(results), searches)
