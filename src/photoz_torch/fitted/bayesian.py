"""The fitted Bayesian networks of D'Abrusco et al. (2007), alone and in their two steps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.polynomial import Polynomial
from scipy.special import expit
from torch import Tensor

from photoz_torch.description import MAIN_STAGE, Description, Stage
from photoz_torch.fitted.parts import Density, Options, Part
from photoz_torch.nn.tanh_mlp import OTHER_GROUPS, Layers, with_ones
from photoz_torch.outputs import P_FAR, Column, Columns, Flag, flag_where
from photoz_torch.pdf import Mixture
from photoz_torch.photometry import Features
from photoz_torch.photometry.features import Shift
from photoz_torch.tensors import map_blocks, pick_device

TWO_STEP_COLUMNS = (
    P_FAR,
    Column("z_phot_corr", "z_phot with the polynomial correction", estimates_redshift=True),
)
CORRECTION_BINS = 15  # of redshift, in which the bias of each side is measured
_NEGLIGIBLE = 0.01  # a network this improbable is not asked for the uncertainty of its weights


@dataclass(frozen=True, kw_only=True)
class TanhMLP(Part):
    """One hidden layer of tanh units, and the Gaussian posterior of its weights.

    Attributes:
        centre, scale: Of the features.
        weights: The most probable ones.
        root: Lower triangular R, with R' R their covariance.
        alpha: The weight decay of each group of weights.
        relevance: Each feature's share of 1 / alpha, by name.
        log_evidence: The log probability of the training data.
        gamma: The effective number of weights.
        history: The loss, the evidence and so on after each round.
    """

    centre: np.ndarray
    scale: np.ndarray
    weights: np.ndarray
    root: np.ndarray
    alpha: np.ndarray
    relevance: dict[str, float]
    log_evidence: float
    gamma: float
    history: dict[str, np.ndarray]

    @property
    def hidden(self) -> int:
        """The number of tanh units."""
        return (len(self.weights) - 1) // (len(self.centre) + 2)

    def outputs(self, values: np.ndarray, device: str, variance: bool = False) -> np.ndarray:
        """The output, or its variance g' A^-1 g from the uncertainty of the weights."""
        x = torch.from_numpy(standardised(values, self.centre, self.scale)).to(pick_device(device))
        root = x.new_tensor(self.root)
        layers = Layers.of(torch.tensor(self.weights), x.new_empty(len(self.centre) + 1))
        half = len(root) // 2

        def on_block(block: Tensor) -> list[Tensor]:
            x = with_ones(block.T)
            y, s = layers.forward(x)
            if not variance:
                return [y]
            jacobian = layers.jacobian(x, s)
            # The root is triangular: leave out its corner of zeros.
            upper, lower = root[:half, :half] @ jacobian[:half], root[half:] @ jacobian
            return [upper.square_().sum(0) + lower.square_().sum(0)]

        size = 2048 if variance else 8192  # what fits a CPU's cache
        return map_blocks(on_block, [x.T], size)[0].cpu().numpy().astype(np.float64)

    def shifted(self, shift: Shift) -> Self:
        return replace(self, centre=self.centre + shift.features)

    def describe(self, **more: float) -> Description:
        history = dict(self.history)
        alphas = history.pop("alpha").T
        groups = [*self.relevance, *OTHER_GROUPS] if len(alphas) > 1 else ["all"]
        history |= {f"alpha/{group}": alpha for group, alpha in zip(groups, alphas, strict=True)}
        learned = {name: getattr(self, name) for name in ("log_evidence", "gamma", "relevance")}
        return Description(stages={MAIN_STAGE: Stage("round", history, learned | more)})


def standardised(values: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return ((values - centre) / scale).clip(-1e6, 1e6).astype(np.float32)


@dataclass(frozen=True)
class BayesianRedshift(Density):
    """One Gaussian, whose variance is the noise 1 / `beta` plus that from the weights.

    The `network` gives the redshift less `z_centre`, over `z_scale`.
    """

    network: TanhMLP
    z_centre: float
    z_scale: float
    beta: float

    def z_phot(self, features: Features, options: Options) -> np.ndarray:
        # Far from its training set the network can say anything, so it is held near the
        # redshifts that it has seen.
        low, high = self.redshifts.quantiles[[0, -1]]
        z = self.network.outputs(features.values, options.device) * self.z_scale + self.z_centre
        return z.clip(
            max(low - 0.1 * (high - low), self.redshifts.lower), high + 0.1 * (high - low)
        )

    def variance(self, values: np.ndarray, device: str) -> np.ndarray:
        return 1 / self.beta + self.network.outputs(values, device, variance=True) * self.z_scale**2

    def estimate(self, features: Features, options: Options) -> tuple[Mixture, Columns]:
        z = self.z_phot(features, options)
        sigma = np.sqrt(self.variance(features.values, options.device))
        pdf = Mixture(np.ones((len(z), 1)), z[:, None], sigma[:, None], self.redshifts.lower)
        return pdf, {"z_phot": z}

    def shifted(self, shift: Shift) -> Self:
        return replace(self, network=self.network.shifted(shift))

    def describe(self, options: Options) -> Description:
        return self.network.describe(beta=self.beta)


@dataclass(frozen=True)
class NearOrFar(Density):
    """A classifier of two classes. Its p(z) is a Gaussian for each, weighted by its probability.

    Attributes:
        network: Gives the logit of the second class.
        boundary: The target's value above which that begins.
        means, sigmas: Of each class's targets.
        labels: What the two are called.
    """

    network: TanhMLP
    boundary: float
    means: np.ndarray
    sigmas: np.ndarray
    labels: np.ndarray

    @property
    def columns(self) -> tuple[Column, ...]:
        return (P_FAR,)

    def p_far(self, features: Features, options: Options) -> np.ndarray:
        return expit(self.network.outputs(features.values, options.device))

    def probability_above(self, z: float, features: Features, options: Options) -> np.ndarray:
        assert z == self.boundary, "it knows no other redshift"
        return self.p_far(features, options)

    def estimate(self, features: Features, options: Options) -> tuple[Mixture, Columns]:
        p_far = self.p_far(features, options)
        weights = np.column_stack([1 - p_far, p_far])
        means, sigmas = (np.broadcast_to(x, weights.shape) for x in (self.means, self.sigmas))
        columns = {"z_phot": (weights * means).sum(1), "p_far": p_far}
        return Mixture(weights, means, sigmas, self.redshifts.lower), columns

    def shifted(self, shift: Shift) -> Self:
        return replace(self, network=self.network.shifted(shift))

    def describe(self, options: Options) -> Description:
        return self.network.describe()


@dataclass(frozen=True, kw_only=True)
class TwoStep(Density):
    """A `classifier` sends each galaxy to the `near` network or the `far` one.

    Attributes:
        near_range, far_range: The redshifts that those were trained on.
        reliable_range: A `z_phot` outside it is flagged.
        trends: For each side, the `coefficients` and the `domain` of its bias as a polynomial.
    """

    classifier: NearOrFar
    near: BayesianRedshift
    far: BayesianRedshift
    near_range: Sequence[float]
    far_range: Sequence[float]
    reliable_range: Sequence[float]
    trends: list[dict[str, list[float]]]

    @property
    def columns(self) -> tuple[Column, ...]:
        return TWO_STEP_COLUMNS

    def z_phot(self, features: Features, options: Options) -> np.ndarray:
        near, far = self.near.z_phot(features, options), self.far.z_phot(features, options)
        return np.where(self.classifier.p_far(features, options) > 0.5, far, near)

    def estimate(self, features: Features, options: Options) -> tuple[Mixture, Columns]:
        p_far = self.classifier.p_far(features, options)
        far, weights = p_far > 0.5, np.array([1 - p_far, p_far])
        means = np.array([self.near.z_phot(features, options), self.far.z_phot(features, options)])
        variances = np.empty_like(means)
        z_phot = np.where(far, means[1], means[0])
        sides = (self.near, self.near_range), (self.far, self.far_range)
        for side, (density, (low, high)) in enumerate(sides):
            # The network that was not chosen extrapolates, so its answer is held to its range.
            means[side] = np.where(far == side, means[side], np.clip(means[side], low, high))
            rows = weights[side] > _NEGLIGIBLE
            variances[side] = 1 / density.beta
            variances[side, rows] = density.variance(features.values[rows], options.device)
        unreliable = (z_phot < self.reliable_range[0]) | (z_phot > self.reliable_range[1])
        columns = {
            "z_phot": z_phot,
            "p_far": p_far,
            "z_phot_corr": np.maximum(z_phot - self.bias(z_phot, far), 0),
            "flags": flag_where(unreliable, Flag.OUTSIDE_RANGE),
        }
        return Mixture(weights.T, means.T, np.sqrt(variances).T, self.redshifts.lower), columns

    def bias(self, z: np.ndarray, far: np.ndarray) -> np.ndarray:
        """The mean of z_phot - z_spec at `z`, on the far side where `far` is set.

        It is held constant outside the range that it was fitted in.
        """
        sides = []
        for trend in self.trends:
            polynomial = Polynomial(trend["coefficients"], trend["domain"])
            sides.append(polynomial(z.clip(min(trend["domain"]), max(trend["domain"]))))
        return np.where(far, sides[1], sides[0])

    def shifted(self, shift: Shift) -> Self:
        near, far = self.near.shifted(shift), self.far.shifted(shift)
        return replace(self, classifier=self.classifier.shifted(shift), near=near, far=far)

    def describe(self, options: Options) -> Description:
        stages: dict[str, Stage] = {}
        for name in ("classifier", "near", "far"):
            stages |= getattr(self, name).describe(options).stages_within(name)
        return Description(stages=stages)
