"""An ensemble of mixture-density networks as one module."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from photoz_torch.nn.ensemble import OUTPUT_GAIN, EnsembleNetwork, ResidualMembers
from photoz_torch.tensors import exp

_LOG_SIGMA_RANGE = (-7.0, 2.0)  # in units of the spread of the redshifts
_HEADROOM = 2.0  # no mean lies further than this many spreads above the highest training redshift
_WIDER_COPY = 0.3  # in log width
_STRAIGHT = 1e-9  # a curvature that cannot be told from none

_SHARED_MEAN = 0.8  # the share of a change that all means of a row make together, for speed


class Components(NamedTuple):
    """Each member's p(z) of each row. The tensors are (members, components, rows)."""

    logits: Tensor
    means: Tensor
    log_sigmas: Tensor
    positive: bool  # whether p(z) is cut at 0

    def weights_and_rates(self) -> tuple[Tensor, Tensor]:
        """The weights with which each member has a mass of 1 after the cut, and 1 / sigma."""
        weights, rates = self.logits.softmax(1), exp(-self.log_sigmas)
        if self.positive:
            twice_kept = 1 + (self.means * rates * math.sqrt(0.5)).erf()
            weights = 2 * weights / (weights * twice_kept).sum(1, keepdim=True)
        return weights, rates

    def log_prob(self, z: Tensor) -> Tensor:
        """Each member's log p(z), for `z` of the shape (members, rows)."""
        weights, rates = self.weights_and_rates()
        exponents = -0.5 * ((z[:, None] - self.means) * rates) ** 2
        top = exponents.detach().amax(1, keepdim=True)
        density = ((weights + 1e-12) * rates * exp((exponents - top).clamp(min=-50))).sum(1)
        return density.log() + top[:, 0] - 0.5 * math.log(2 * math.pi)

    def cdf(self, z: Tensor) -> Tensor:
        """Each member's probability below `z`, of the shape (..., members, rows)."""
        weights, rates = self.weights_and_rates()
        distance = (z[..., None, :] - self.means) * (rates * math.sqrt(0.5))
        return 1 - (weights * distance.erfc()).sum(-2) / 2

    def averaged(self) -> list[Tensor]:
        """The weights, means and widths of the members' mean, each (all components, rows)."""
        if len(self.logits) == 1:  # there is nothing to weigh it against
            return [self.logits[0].softmax(0), self.means[0], exp(self.log_sigmas[0])]
        weights, rates = self.weights_and_rates()
        return [part.flatten(0, 1) for part in (weights / len(weights), self.means, 1 / rates)]

    def divergence_to(self, other: Components) -> Tensor:
        """A bound on the Kullback-Leibler divergence, from pairing the components in order."""
        log_weights = self.logits.log_softmax(1)
        log_ratio = self.log_sigmas - other.log_sigmas
        distance = (self.means - other.means) * exp(-other.log_sigmas)
        of_gaussians = (exp(2 * log_ratio) + distance**2 - 1) / 2 - log_ratio
        of_weights = log_weights - other.logits.log_softmax(1)
        return (exp(log_weights) * (of_weights + of_gaussians)).sum(1)


class MixtureNetwork(EnsembleNetwork):
    """An ensemble whose members each give p(z) as Gaussians: from inputs to `Components`.

    Means and widths are learned in ln(1 + z), in which photometric errors are about even.

    Args:
        inputs: The number of inputs.
        redshifts: A sample of them, over which the components start out spread. If any is negative,
            the target is taken as it is, and p(z) is not cut at 0.
        members: The number of networks.
        components: The Gaussians that each gives.
        **options: `layers`, `hidden`, `member`, `seed` and the others of `EnsembleNetwork`.

    Attributes:
        calibration: The log of a factor on all widths; its slope in the log width; and the shift of
            each mean, in widths.
        typical_log_sigma: The log width about which that slope turns.

    >>> network = MixtureNetwork(5, np.linspace(0.1, 1, 50), members=2, components=3)
    >>> tuple(network(torch.zeros(7, 5)).means.shape)
    (2, 3, 7)
    """

    CALIBRATION = ("width_factor", "width_slope", "shift")

    gain: Tensor
    start: Tensor
    shared_mean: Tensor
    curvature: Tensor
    highest: Tensor
    typical_log_sigma: Tensor

    def __init__(
        self,
        inputs: int,
        redshifts: np.ndarray,
        members: int = 4,
        components: int = 12,
        **options: Any,
    ) -> None:
        super().__init__(inputs, 3 * components, members, **options)
        self.positive = bool(np.min(redshifts) >= 0)
        for name, value in self._constants(np.asarray(redshifts, float)).items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.float32))

    @property
    def components(self) -> int:
        return self.outputs // 3

    def arguments(self) -> dict[str, Any]:
        redshifts = [0 if self.positive else -1, 1]  # all but their sign is in the state
        return super().arguments() | {"redshifts": redshifts, "components": self.components}

    def _constants(self, redshifts: np.ndarray) -> dict[str, np.ndarray | float]:
        target = np.log1p(redshifts) if self.positive else redshifts
        scale = target.std() if target.std() > 1e-6 * np.abs(target).max() else 1.0
        means = np.quantile(target / scale, (np.arange(self.components) + 0.5) / self.components)
        ones = np.ones(self.components)
        return {
            "gain": OUTPUT_GAIN * np.hstack([ones, (1 - _SHARED_MEAN) * ones, ones])[:, None],
            "start": np.hstack([0 * ones, means, -ones])[:, None],
            "shared_mean": OUTPUT_GAIN * _SHARED_MEAN,
            "scale": scale,
            "curvature": 1.0 if self.positive else _STRAIGHT / scale,
            "highest": target.max() + _HEADROOM * scale,
            "typical_log_sigma": 0.0,
        }

    @property
    def lower(self) -> float:
        """Where p(z) is cut off."""
        return 0.0 if self.positive else -math.inf

    def split_into(self, count: int) -> None:
        """Give the built-in network this many components, by copying some. p(z) hardly changes."""
        assert isinstance(self.body, ResidualMembers)
        numbers = torch.arange(count, device=self.start.device)
        origins = numbers % self.components
        outputs = torch.cat([origins + part * self.components for part in range(3)])
        for parameter in (self.body.weights[-1], self.body.biases[-1]):
            parameter.data, parameter.grad = parameter.data[:, outputs], None
        self.gain, self.start = self.gain[outputs], self.start[outputs]
        self.start[:count, 0] -= origins.bincount()[origins].log()
        # Exact copies would learn alike for ever.
        self.start[2 * count :, 0] += _WIDER_COPY * (numbers // self.components)
        self.outputs = 3 * count

    def make_room_for(self, redshifts: np.ndarray) -> None:
        """Allow means up to these redshifts, for fine-tuning."""
        curvature = float(self.curvature)
        needed = math.log1p(curvature * redshifts.max()) / curvature + float(self.scale)
        self.highest.clamp_(min=needed)

    def uncalibrated(
        self, x: Tensor, noise: Tensor | None = None, trust: Tensor | None = None
    ) -> Components:
        raw = self.raw_outputs(x, noise, trust)
        logits, means, log_sigmas = torch.addcmul(self.start, self.gain, raw).chunk(3, dim=1)
        means = (means + self.shared_mean * raw[:, self.components, None]) * self.scale
        means = (means.abs() if self.positive else means).clamp(max=self.highest)
        log_stretch = self.curvature * means  # ln(1 + z), for redshifts
        log_sigmas = log_sigmas.clamp(*_LOG_SIGMA_RANGE) + log_stretch + self.scale.log()
        return Components(logits, log_stretch.expm1() / self.curvature, log_sigmas, self.positive)

    def calibrated(self, prediction: Components, calibration: Tensor) -> Components:
        log_factor, slope, shift = calibration
        logits, means, log_sigmas, positive = prediction
        relative_width = (log_sigmas - self.typical_log_sigma).clamp(-2, 2)
        means = means + shift * exp(log_sigmas)
        log_sigmas = log_sigmas + log_factor + slope * relative_width
        return Components(logits, means.abs() if positive else means, log_sigmas, positive)
