"""The Bayesian multi-layer perceptrons of D'Abrusco et al. (2007)."""

from typing import Any

import numpy as np
import torch
from scipy.special import expit
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from torch import Tensor

from photoz_torch.blocks import map_blocks
from photoz_torch.errors import PhotozError, check_choice, check_count, check_number
from photoz_torch.estimators.base import Columns, Estimator, Regressor
from photoz_torch.estimators.inputs import standard_scaling
from photoz_torch.features import Features
from photoz_torch.mixture import Mixture
from photoz_torch.nn.device import pick_device
from photoz_torch.nn.tanh_mlp import Layers, with_ones
from photoz_torch.photometry import Photometry

MAX_WEIGHTS = 5000  # the evidence needs a dense matrix of this size, squared


class _BayesianMLP(Estimator):
    """One hidden layer of `hidden` tanh units, with weight decay set by the evidence.

    With `ard`, each input has its own alpha. Training ends after `max_rounds`, or when a round gains less than
    `tol` nats a row. After `fit`: `log_evidence_`, `gamma_` (the effective number of weights), `alpha_`,
    `relevance_` (each input's share of 1 / alpha, by name) and `history_`.
    """

    def __init__(
        self,
        hidden: int = 24,
        *,
        ard: bool = True,
        max_rounds: int = 60,
        tol: float = 1e-3,
        device: str = "cpu",
        photometry: Photometry | None = None,
        outside_fraction: float = 0.01,
        random_state: int = 0,
    ) -> None:
        self.hidden = hidden
        self.ard = ard
        self.max_rounds = max_rounds
        self.tol = tol
        self.device = device
        self.photometry = photometry
        self.outside_fraction = outside_fraction
        self.random_state = random_state

    def _train(self, features: Features, target: np.ndarray, weight: np.ndarray, classify: bool) -> float:
        """Fit the network, and return beta."""
        names = features.recipe.feature_names
        check_count("hidden", self.hidden, 1, MAX_WEIGHTS // (len(names) + 2))
        check_count("max_rounds", self.max_rounds)
        check_number("tol", self.tol, 0)
        check_choice("ard", self.ard, (True, False))
        device = pick_device(self.device)

        from photoz_torch.nn import evidence, trainer  # late: Lightning takes seconds to import

        self.centre_, self.scale_ = standard_scaling(features.values)
        module = (evidence.ClassifierModule if classify else evidence.RegressorModule)(
            *(torch.tensor(a, dtype=torch.float32, device=device) for a in (self._scaled(features), target, weight)),
            hidden=self.hidden,
            ard=self.ard,
            tol=self.tol,
            seed=int(self.random_state),
        )
        trainer.train(module, device, self.max_rounds)
        posterior = module.posterior(module.gauss_newton(exact=True))
        self.weights_ = module.weights.numpy()
        self.root_ = posterior.root.contiguous().numpy()
        self.alpha_ = module.alpha.numpy()
        self.gamma_ = float(posterior.gamma.sum())
        self.log_evidence_ = module.log_likelihood(module.error) + posterior.occam
        self.history_ = {name: np.array(values) for name, values in module.history.items()}
        # With one alpha for all, the size of an input's weights says the same.
        sizes = np.square(self.weights_[: len(names) * self.hidden]).reshape(len(names), -1).sum(1) + 1e-300
        variance = 1 / self.alpha_[: len(names)] if self.ard else sizes
        self.relevance_ = dict(zip(names, (variance / variance.sum()).tolist(), strict=True))
        return module.beta

    def _scaled(self, features: Features) -> np.ndarray:
        return ((features.values - self.centre_) / self.scale_).clip(-1e6, 1e6).astype(np.float32)

    def _network(self, features: Features, variance: bool) -> np.ndarray:
        """The output, or its variance g' A^-1 g from the uncertainty of the weights."""
        device = pick_device(self.device)
        root = torch.tensor(self.root_, dtype=torch.float32, device=device)
        layers = Layers.of(torch.tensor(self.weights_), root.new_empty(len(self.centre_) + 1))
        half = len(root) // 2

        def run(block: Tensor) -> list[Tensor]:
            x = with_ones(block.to(device))
            y, s = layers.forward(x)
            if not variance:
                return [y]
            jacobian = layers.jacobian(x, s)
            # The root is triangular: leave out its corner of zeros.
            return [(root[:half, :half] @ jacobian[:half]).square_().sum(0) + (root[half:] @ jacobian).square_().sum(0)]

        size = 1 << 17 if device.type == "cuda" else 2048 if variance else 8192
        return map_blocks(run, [self._scaled(features)], size)[0].astype(np.float64)


class BayesianMLPRegressor(Regressor, _BayesianMLP):
    """A Bayesian tanh network for the redshift. p(z) is a Gaussian of variance 1 / `beta_` + g' A^-1 g."""

    kind = "mlp"

    def _fit(self, features: Features, z: np.ndarray, weight: np.ndarray) -> None:
        self.z_centre_, self.z_scale_ = map(float, standard_scaling(z))
        beta = self._train(features, (z - self.z_centre_) / self.z_scale_, weight, classify=False)
        # From the standardised target back to redshift.
        shift = len(z) * float(np.log(self.z_scale_))
        self.beta_ = beta / self.z_scale_**2
        self.log_evidence_ -= shift
        self.history_["log_evidence"] -= shift
        self.history_["beta"] /= self.z_scale_**2

    def _point(self, features: Features) -> np.ndarray:
        # Far from its training set the network can say anything, so it is held near the redshifts that it has seen.
        low, high = self.z_quantiles_[[0, -1]]
        z = self._network(features, variance=False) * self.z_scale_ + self.z_centre_
        return z.clip(max(low - 0.1 * (high - low), self.lower_), high + 0.1 * (high - low))

    def _variance(self, features: Features) -> np.ndarray:
        return 1 / self.beta_ + self._network(features, variance=True) * self.z_scale_**2

    def _estimate(self, features: Features) -> tuple[Mixture, Columns]:
        z = self._point(features)
        sigma = np.sqrt(self._variance(features))
        return Mixture(np.ones((len(z), 1)), z[:, None], sigma[:, None], self.lower_), {"z_phot": z}

    def predict_variance(self, X: Any) -> np.ndarray:
        """The Laplace predictive variance: the noise 1 / `beta_`, plus the uncertainty of the weights."""
        return self._on_usable(X, self._variance)


class BayesianMLPClassifier(ClassifierMixin, _BayesianMLP):
    """A Bayesian tanh network for two classes. With a `threshold`, `y` is the redshift and class 1 lies above it.

    Its p(z) is coarse: a Gaussian for each class's redshifts, weighted by the probabilities.
    """

    kind = "mlp_classifier"

    def __init__(
        self,
        hidden: int = 18,
        *,
        threshold: float | None = None,
        ard: bool = True,
        max_rounds: int = 60,
        tol: float = 1e-4,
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
            device=device,
            photometry=photometry,
            outside_fraction=outside_fraction,
            random_state=random_state,
        )
        self.threshold = threshold

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "BayesianMLPClassifier":
        classes = np.array([0, 1])
        if self.threshold is None:
            labels = np.asarray(y)
            known = ~np.ma.getmaskarray(y) & (labels == labels)
            classes = np.array(np.unique(labels[known]).tolist())
            if len(classes) != 2:
                raise PhotozError(f"the classifier needs two classes, or redshifts and a threshold; got {len(classes)}")
            y = np.where(known, labels == classes[1], np.nan)
        super().fit(X, y, sample_weight)
        self.classes_ = classes
        return self

    @property
    def boundary(self) -> float:
        """Where class 1 begins: the threshold, or halfway between the labels 0 and 1."""
        return 0.5 if self.threshold is None else self.threshold

    def _fit(self, features: Features, z: np.ndarray, weight: np.ndarray) -> None:
        threshold = self.boundary
        check_number("threshold", threshold)
        far = z > threshold
        if far.all() or not far.any():
            raise PhotozError(f"the classifier needs both classes, but every usable row is on one side of {threshold}")
        self._train(features, far, weight, classify=True)
        del self.history_["beta"]
        self.class_means_ = np.array([z[~far].mean(), z[far].mean()])
        self.class_sigmas_ = np.maximum([z[~far].std(), z[far].std()], 1e-3)

    def _probability(self, features: Features) -> np.ndarray:
        return expit(self._network(features, variance=False))

    def _estimate(self, features: Features) -> tuple[Mixture, Columns]:
        p = self._probability(features)
        weights = np.column_stack([1 - p, p])
        means, sigmas = (np.broadcast_to(part, weights.shape) for part in (self.class_means_, self.class_sigmas_))
        return Mixture(weights, means, sigmas, self.lower_), {"z_phot": (weights * means).sum(1), "p_far": p}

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
        """The accuracy on usable rows. `y` is as in `fit`."""

        def accuracy(z: np.ndarray, p: np.ndarray, sample_weight: np.ndarray | None) -> float:
            return float(accuracy_score(z > self.boundary, p > 0.5, sample_weight=sample_weight))

        truth = np.asarray(y) == self.classes_[1] if self.threshold is None else y
        return self._score_with(accuracy, self.predict_proba(X)[:, 1], truth, sample_weight)

    def predict_variance(self, X: Any) -> np.ndarray:
        """The Laplace variance of the logit."""
        return self._on_usable(X, lambda features: self._network(features, variance=True))
