"""The Bayesian multi-layer perceptrons of D'Abrusco et al. (2007)."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from os import PathLike
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from photoz_torch.errors import PhotozError, check_choice, check_count, check_number
from photoz_torch.estimators.arguments import as_vector, per_row, scored_rows
from photoz_torch.estimators.base import Estimator, Regressor, explain_shared_arguments, learned
from photoz_torch.estimators.diagnostics import Diagnostics, near_far_boundary
from photoz_torch.fitted import Predictor
from photoz_torch.fitting.inputs import Fit, FitOptions, TrainerArguments, TrainingSet
from photoz_torch.outputs import P_FAR
from photoz_torch.photometry import Features, Photometry
from photoz_torch.tensors import pick_device


@dataclass(eq=False, repr=False)
class BayesianNetwork(Estimator):
    """What the two share: a hidden layer of tanh units, with weight decay set by the evidence.

    Their recipes are imported late, since they load Lightning.
    """

    inherited: ClassVar[tuple[str, ...]] = ("hidden", "ard")

    log_evidence_ = learned("density.network.log_evidence")
    gamma_ = learned("density.network.gamma")
    alpha_ = learned("density.network.alpha")
    relevance_ = learned("density.network.relevance")
    history_ = learned("density.network.history")

    hidden: int = 24
    _: KW_ONLY
    ard: bool = True
    max_rounds: int = 60
    tol: float = 1e-3
    trainer: TrainerArguments = None
    checkpoint: str | PathLike | None = None
    device: str = "cpu"
    photometry: Photometry | None = None
    outside_fraction: float = 0.01
    random_state: int = 0

    def check_settings(self) -> None:
        super().check_settings()
        check_count("hidden", self.hidden)
        check_count("max_rounds", self.max_rounds)
        check_number("tol", self.tol, 0)
        check_choice("ard", self.ard, (True, False))
        if self.trainer is not None:
            from photoz_torch.training.evidence import EvidenceModule
            from photoz_torch.training.trainer import make_trainer

            EvidenceModule.check_trainer(make_trainer(self.trainer, pick_device(self.device)))


@explain_shared_arguments
class BayesianMLPRegressor(Regressor, BayesianNetwork):
    """The Bayesian tanh network of D'Abrusco et al. (2007), for the redshift.

    p(z) is one Gaussian, whose variance is the noise 1 / `beta_` plus that from the uncertainty of
    the weights. A row needs every band.

    Args:
        hidden: The number of tanh units.
        ard: Whether each input has its own weight decay, which gives its relevance.
        max_rounds: The most rounds of minimising and of updating the evidence.
        tol: Training ends once a round gains less than this, in nats a row.

    Attributes:
        log_evidence_: The log probability of the training data under the model.
        gamma_: The effective number of weights.
        alpha_: The weight decay of each group of weights.
        relevance_: Each feature's share of 1 / alpha, by name.
        history_: The loss, evidence and so on after each round.
        beta_: The inverse variance of the noise in redshift.

    Example:
        >>> from photoz_torch.datasets import load_dataset
        >>> table = load_dataset("sample").table[::10]
        >>> model = BayesianMLPRegressor(hidden=4, max_rounds=3).fit(table, table["redshift"])
        >>> model.predict(table[:3]).shape
        (3,)
    """

    kind = "mlp"
    objective = "sigma_3"
    headline = ("sigma_3", "bias", "nmad", "outliers", "coverage_68")
    beta_ = learned("density.beta")

    def diagnostics(self) -> Diagnostics:
        return Diagnostics(has_evidence=True)

    def fit_parts(self, rows: TrainingSet, options: FitOptions, old: Predictor | None) -> Fit:
        from photoz_torch.fitting.bayesian import BayesianSettings, fit_redshift

        return Fit(fit_redshift(rows, self.settings_as(BayesianSettings), options, old))

    def predict_variance(self, X: Any) -> np.ndarray:
        """The variance of each row's p(z)."""
        return self._on_usable(X, lambda rows, _: self._density.variance(rows.values, self.device))


@explain_shared_arguments
@dataclass(eq=False, repr=False)
class BayesianMLPClassifier(ClassifierMixin, BayesianNetwork):
    """The Bayesian tanh network of D'Abrusco et al. (2007), for two classes.

    Its p(z) is coarse: a Gaussian for each class's redshifts, weighted by the probabilities.
    A row needs every band.

    Args:
        hidden: The number of tanh units.
        threshold: If given, `y` is the redshift, and class 1 lies above this. Otherwise `y` holds
            two labels, and NaN or None for a row without one.
        ard: Whether each input has its own weight decay, which gives its relevance.
        max_rounds: The most rounds of minimising and of updating the evidence.
        tol: Training ends once a round gains less than this, in nats a row.

    Attributes:
        log_evidence_: The log probability of the training data under the model.
        gamma_: The effective number of weights.
        alpha_: The weight decay of each group of weights.
        relevance_: Each feature's share of 1 / alpha, by name.
        history_: The loss, evidence and so on after each round.
        classes_: The two labels.

    Example:
        >>> from photoz_torch.datasets import load_dataset
        >>> table = load_dataset("sample").table[::10]
        >>> model = BayesianMLPClassifier(4, threshold=0.1, max_rounds=3)
        >>> model = model.fit(table, table["redshift"])
        >>> model.predict(table[:3]).shape
        (3,)
    """

    kind = "mlp_classifier"
    columns = (P_FAR,)
    objective = "accuracy"
    headline = ("accuracy",)
    inherited = (*BayesianNetwork.inherited, "threshold")
    classes_ = learned("density.labels")

    hidden: int = 18
    _: KW_ONLY
    threshold: float | None = None
    tol: float = 1e-4

    def check_settings(self) -> None:
        super().check_settings()
        check_number("threshold", self.boundary)

    def diagnostics(self) -> Diagnostics:
        classifier = near_far_boundary(self.boundary)
        return Diagnostics(classifier=classifier, has_evidence=True)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        z_range: Sequence[float] | None = None,
        init_from: Estimator | str | PathLike | None = None,
        target: Any = None,
    ) -> Self:
        """As `Estimator.fit`, but without a `threshold`, `y` holds labels."""
        old = self.inherit(init_from)
        before: Any = old and old.predictor.density
        labels = before.labels if old else np.array([0, 1])
        if self.threshold is None:
            y = as_vector("y", y)
            labels = labels if old else np.array(np.unique(np.asarray(y)[_has_label(y)]).tolist())
            if len(labels) != 2:
                raise PhotozError(
                    "Only binary classification is supported. The classifier needs two classes, "
                    f"or continuous redshifts and a threshold; got {len(labels)} classes"
                )
            y = _class_numbers(y, labels)
        self._fit_rows(self._training_set(X, y, sample_weight, z_range, old, target), old)
        self.predictor_ = replace(self.predictor_, density=replace(self._density, labels=labels))
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _training_y(self, features: Features, y: Any) -> tuple[np.ndarray, float]:
        if self.threshold is None:
            return per_row("y", y, len(features)), 0.0
        return super()._training_y(features, y)

    @property
    def boundary(self) -> float:
        """Where class 1 begins: the threshold, or halfway between the labels 0 and 1."""
        return 0.5 if self.threshold is None else self.threshold

    def fit_parts(self, rows: TrainingSet, options: FitOptions, old: Predictor | None) -> Fit:
        from photoz_torch.fitting.bayesian import BayesianSettings, fit_near_or_far

        settings = self.settings_as(BayesianSettings)
        return Fit(fit_near_or_far(rows, self.boundary, settings, options, old))

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probabilities of `classes_`, (N, 2)."""
        p = self._on_usable(X, self._density.p_far)
        return np.column_stack([1 - p, p])

    def predict(self, X: Any) -> np.ndarray:
        """The likelier class. An unusable row gives NaN, for which the result changes type."""
        p = self._on_usable(X, self._density.p_far)
        labels = self.classes_[(p > 0.5).astype(int)]
        if np.isnan(p).any():
            labels = labels.astype(float if labels.dtype.kind in "biuf" else object)
            labels[np.isnan(p)] = np.nan
        return labels

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the usable rows that have a label. `y` is as in `fit`."""
        p = self.predict_proba(X)[:, 1]
        if self.threshold is None:
            truth = per_row("y", _class_numbers(y, self.classes_), len(p))
        else:
            truth = self._known_redshifts(y, len(p))
        p, truth, weight = scored_rows(p, truth, sample_weight)
        return float(np.average((truth > self.boundary) == (p > 0.5), weights=weight))

    def predict_variance(self, X: Any) -> np.ndarray:
        """The Laplace variance of the logit."""
        outputs = self._density.network.outputs
        return self._on_usable(X, lambda rows, _: outputs(rows.values, self.device, variance=True))


def _has_label(y: Any) -> np.ndarray:
    labels = np.asarray(y)
    is_nan = labels != labels
    return ~(np.ma.getmaskarray(y) | is_nan | (labels.astype(object) == np.array(None)))


def _class_numbers(y: Any, classes: np.ndarray) -> np.ndarray:
    """0 or 1 for each label, and NaN for none."""
    labels, known = np.asarray(y), _has_label(y)
    if not np.isin(labels[known], classes).all():
        raise PhotozError(f"y holds labels other than {classes[0]} and {classes[1]}")
    return np.where(known, labels == classes[1], np.nan)
