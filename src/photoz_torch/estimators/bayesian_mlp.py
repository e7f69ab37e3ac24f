"""The Bayesian multi-layer perceptrons of D'Abrusco et al. (2007)."""

from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from scipy.special import expit
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from photoz_torch.errors import PhotozError, check_number
from photoz_torch.estimators.arguments import as_vector, per_row
from photoz_torch.estimators.base import Columns, Estimator, Regressor
from photoz_torch.estimators.bayesian_network import BayesianNetwork, is_clearly_positive
from photoz_torch.estimators.declarations import Diagnostics, near_far_boundary
from photoz_torch.estimators.inheritance import inherit
from photoz_torch.estimators.networks import TrainerArguments
from photoz_torch.outputs import P_FAR
from photoz_torch.pdf import Mixture
from photoz_torch.photometry import Features, Photometry
from photoz_torch.photometry.scaling import standard_scaling

if TYPE_CHECKING:
    from photoz_torch.training.evidence import EvidenceModule


class BayesianMLPRegressor(Regressor, BayesianNetwork):
    """The Bayesian tanh network of D'Abrusco et al. (2007), for the redshift.

    p(z) is one Gaussian, whose variance is the noise 1 / `beta_` plus that from the uncertainty of
    the weights. A row needs every band.

    Args:
        hidden: The number of tanh units.
        ard: Whether each input has its own weight decay, which gives its relevance.
        max_rounds: The most rounds of minimising and of updating the evidence.
        tol: Training ends once a round gains less than this, in nats a row.
        trainer: Arguments of Lightning's `Trainer`, as a dict, or a new `Trainer` itself.
        checkpoint: A file, or an existing folder, to keep the training state in, so that a stopped
            fit resumes.
        device: `"cpu"`, `"cuda"`, `"cuda:N"` or `"auto"`.
        photometry: How the training table is written. By default it has the magnitudes u, g, r, i
            and z, and perhaps err_u to err_z.
        outside_fraction: The share of objects like the training set that are flagged as outside
            it. With 0, only the range of each colour is checked.
        random_state: The seed of all randomness in `fit`.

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
    z_centre_: float
    z_scale_: float
    beta_: float

    def diagnostics(self) -> Diagnostics:
        return Diagnostics(has_evidence=True)

    def _module(self, network: torch.nn.Module, **options: Any) -> EvidenceModule:
        from photoz_torch.training import RegressorModule

        return RegressorModule(network, target_scale=self.z_scale_, tol=self.tol, **options)

    def _fit(self, features: Features, z: np.ndarray, weight: np.ndarray) -> None:
        self.z_centre_, self.z_scale_ = map(float, standard_scaling(z))
        module = self._train(features, (z - self.z_centre_) / self.z_scale_, weight)
        self.beta_ = module.beta / self.z_scale_**2

    def _fine_tune(self, old: Self, features: Features, z: np.ndarray, weight: np.ndarray) -> None:
        self.z_centre_, self.z_scale_ = old.z_centre_, old.z_scale_
        target = (z - self.z_centre_) / self.z_scale_
        beta = old.beta_ * self.z_scale_**2
        squares = weight * self._train_on(old, features, target, weight, beta=beta) ** 2
        # One noise level serves all rows. If the new ones clearly have another, it is theirs.
        excess = squares - weight / beta
        if is_clearly_positive(excess) or is_clearly_positive(-excess):
            beta = 1 / max(float(squares.mean()), 1e-8)
        self.beta_ = beta / self.z_scale_**2

    def _rehearsed_targets(self, outputs: np.ndarray) -> list[np.ndarray]:
        noise = self.beta_**-0.5 / self.z_scale_
        return [outputs - noise, outputs + noise]

    def _point(self, features: Features) -> np.ndarray:
        # Far from its training set the network can say anything, so it is held near the
        # redshifts that it has seen.
        low, high = self.z_quantiles_[[0, -1]]
        z = self._network(features.values, variance=False) * self.z_scale_ + self.z_centre_
        return z.clip(max(low - 0.1 * (high - low), self.lower_), high + 0.1 * (high - low))

    def _variance(self, values: np.ndarray) -> np.ndarray:
        return 1 / self.beta_ + self._network(values, variance=True) * self.z_scale_**2

    def _estimate(self, features: Features) -> tuple[Mixture, Columns]:
        z = self._point(features)
        sigma = np.sqrt(self._variance(features.values))
        return Mixture(np.ones((len(z), 1)), z[:, None], sigma[:, None], self.lower_), {"z_phot": z}

    def predict_variance(self, X: Any) -> np.ndarray:
        """The variance of each row's p(z)."""
        return self._on_usable(X, lambda features: self._variance(features.values))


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
        trainer: Arguments of Lightning's `Trainer`, as a dict, or a new `Trainer` itself.
        checkpoint: A file, or an existing folder, to keep the training state in, so that a stopped
            fit resumes.
        device: `"cpu"`, `"cuda"`, `"cuda:N"` or `"auto"`.
        photometry: How the training table is written. By default it has the magnitudes u, g, r, i
            and z, and perhaps err_u to err_z.
        outside_fraction: The share of objects like the training set that are flagged as outside
            it. With 0, only the range of each colour is checked.
        random_state: The seed of all randomness in `fit`.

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
    classes_: np.ndarray
    class_means_: np.ndarray
    class_sigmas_: np.ndarray

    def __init__(
        self,
        hidden: int = 18,
        *,
        threshold: float | None = None,
        ard: bool = True,
        max_rounds: int = 60,
        tol: float = 1e-4,
        trainer: TrainerArguments = None,
        checkpoint: str | PathLike | None = None,
        device: str = "cpu",
        photometry: Photometry | None = None,
        outside_fraction: float = 0.01,
        random_state: int = 0,
    ) -> None:
        super().__init__(
            hidden,
            ard=ard,
            max_rounds=max_rounds,
            tol=tol,
            trainer=trainer,
            checkpoint=checkpoint,
            device=device,
            photometry=photometry,
            outside_fraction=outside_fraction,
            random_state=random_state,
        )
        self.threshold = threshold

    def check_settings(self) -> None:
        super().check_settings()
        check_number("threshold", self.boundary)

    def diagnostics(self) -> Diagnostics:
        classifier = near_far_boundary(P_FAR.name, self.boundary)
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
        old = None if init_from is None else inherit(self, init_from)
        classes = np.array([0, 1]) if old is None else old.classes_
        if self.threshold is None and old is not None:
            y = _class_numbers(as_vector("y", y), classes)
        elif self.threshold is None:
            y = as_vector("y", y)
            classes = np.array(np.unique(np.asarray(y)[_has_label(y)]).tolist())
            if len(classes) != 2:
                raise PhotozError(
                    "Only binary classification is supported. The classifier needs two classes, "
                    f"or continuous redshifts and a threshold; got {len(classes)} classes"
                )
            y = _class_numbers(y, classes)
        super().fit(X, y, sample_weight, z_range, old, target)
        self.classes_ = classes
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _targets(self, features: Features, y: Any) -> tuple[np.ndarray, float]:
        if self.threshold is None:
            return per_row("y", y, len(features)), 0.0
        return super()._targets(features, y)

    @property
    def boundary(self) -> float:
        """Where class 1 begins: the threshold, or halfway between the labels 0 and 1."""
        return 0.5 if self.threshold is None else self.threshold

    def _fit(self, features: Features, z: np.ndarray, weight: np.ndarray) -> None:
        far = z > self.boundary
        if far.all() or not far.any():
            raise PhotozError(
                "the classifier needs both classes, but every usable row is on one side of "
                f"{self.boundary}"
            )
        self._train(features, far, weight)
        self.class_means_ = np.array([z[~far].mean(), z[far].mean()])
        self.class_sigmas_ = np.maximum([z[~far].std(), z[far].std()], 1e-3)

    def _fine_tune(self, old: Self, features: Features, z: np.ndarray, weight: np.ndarray) -> None:
        self._train_on(old, features, z > self.boundary, weight)
        self.class_means_, self.class_sigmas_ = old.class_means_, old.class_sigmas_

    def _module(self, network: torch.nn.Module, **options: Any) -> EvidenceModule:
        from photoz_torch.training import ClassifierModule

        return ClassifierModule(network, tol=self.tol, **options)

    def _rehearsed_targets(self, outputs: np.ndarray) -> list[np.ndarray]:
        return [expit(outputs)] * 2

    def _probability(self, features: Features) -> np.ndarray:
        return expit(self._network(features.values, variance=False))

    def _probability_above(self, features: Features, z: float) -> np.ndarray:
        if z == self.boundary:
            return self._probability(features)
        return super()._probability_above(features, z)

    def _estimate(self, features: Features) -> tuple[Mixture, Columns]:
        p_far = self._probability(features)
        weights = np.column_stack([1 - p_far, p_far])
        means = np.broadcast_to(self.class_means_, weights.shape)
        sigmas = np.broadcast_to(self.class_sigmas_, weights.shape)
        columns = {"z_phot": (weights * means).sum(1), "p_far": p_far}
        return Mixture(weights, means, sigmas, self.lower_), columns

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probabilities of `classes_`, (N, 2)."""
        p = self._on_usable(X, self._probability)
        return np.column_stack([1 - p, p])

    def predict(self, X: Any) -> np.ndarray:
        """The likelier class. An unusable row gives NaN, for which the result changes type."""
        p = self._on_usable(X, self._probability)
        labels = self.classes_[(p > 0.5).astype(int)]
        if np.isnan(p).any():
            labels = labels.astype(float if labels.dtype.kind in "biuf" else object)
            labels[np.isnan(p)] = np.nan
        return labels

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the usable rows that have a label. `y` is as in `fit`."""

        def accuracy(truth: np.ndarray, p: np.ndarray, sample_weight: np.ndarray) -> float:
            return np.average((truth > self.boundary) == (p > 0.5), weights=sample_weight)

        p = self.predict_proba(X)[:, 1]
        if self.threshold is None:
            truth = per_row("y", _class_numbers(y, self.classes_), len(p))
        else:
            truth = self._known_redshifts(y, len(p))
        return self._score(accuracy, p, truth, sample_weight)

    def predict_variance(self, X: Any) -> np.ndarray:
        """The Laplace variance of the logit."""
        return self._on_usable(X, lambda features: self._network(features.values, variance=True))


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
