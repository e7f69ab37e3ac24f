"""An ensemble of mixture-density networks as one module."""

import math
from collections.abc import Callable
from copy import deepcopy
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from photoz_torch.blocks import exp
from photoz_torch.errors import PhotozError

# From the numbers of inputs and outputs to a module that maps (rows, inputs) to (rows, outputs).
type NetworkFactory = Callable[[int, int], nn.Module]

_LOG_SIGMA_RANGE = (-7.0, 2.0)  # in units of the spread of the redshifts
_HEADROOM = 2.0  # no mean lies further than this many spreads above the highest training redshift
_WIDER_COPY = 0.3  # in log width
_STRAIGHT = 1e-9  # a curvature that cannot be told from none

# Adam moves every weight at the same pace. These gains make the first layer learn faster, the
# outputs slower, and a row's means move together. Far fewer epochs then suffice.
_INPUT_GAIN = 2.0
_OUTPUT_GAIN = 0.3
_SHARED_MEAN = 0.8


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
        """Each member's probability below `z`, of the shape (members, rows)."""
        weights, rates = self.weights_and_rates()
        return (
            1 - (weights * ((z[:, None] - self.means) * rates * math.sqrt(0.5)).erfc()).sum(1) / 2
        )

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


class ResidualMembers(nn.Module):
    """Residual SiLU networks of one shape, computed in one batched product.

    Args:
        sizes: The numbers of inputs, of units in each layer, and of outputs.
        members: The number of networks.
        silent_inputs: This many of the last inputs start with no weight.
        generator: For the initial weights.
    """

    def __init__(
        self, sizes: list[int], members: int, silent_inputs: int, generator: torch.Generator
    ) -> None:
        super().__init__()

        def uniform(fan_in: int, *shape: int) -> Tensor:
            return (2 * torch.rand(members, *shape, generator=generator) - 1) / math.sqrt(fan_in)

        heard = sizes[0] - silent_inputs
        weights, biases = [], []
        for fan_in, fan_out in pairwise([heard, *sizes[1:]]):
            weights.append(uniform(fan_in, fan_out, fan_in))
            biases.append(uniform(fan_in, fan_out, 1))
        weights[0] = nn.functional.pad(weights[0] / _INPUT_GAIN, (0, silent_inputs))
        weights[-1], biases[-1] = 0.3 * weights[-1], torch.zeros_like(biases[-1])
        self.weights, self.biases = nn.ParameterList(weights), nn.ParameterList(biases)

    def forward(self, x: Tensor) -> Tensor:
        """From (members, rows, inputs) to (members, rows, outputs)."""
        first, *middle, last = zip(self.weights, self.biases, strict=True)
        # Rows run along the last axis inside, so that sums over components vectorise.
        in_place = not torch.is_grad_enabled()
        x = silu(torch.baddbmm(first[1], _INPUT_GAIN * first[0], x.mT), in_place)
        for weight, bias in middle:
            x = silu(torch.baddbmm(bias, weight, x), in_place).add_(x)
        with torch.autocast(x.device.type, enabled=False):  # a redshift needs more than 16 bits
            return torch.baddbmm(last[1], last[0], x.to(last[0].dtype)).mT


class SeparateMembers(nn.ModuleList):
    """Any networks as the members, computed in turn."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack(
            [member(rows) for member, rows in zip(self, x.contiguous(), strict=True)]
        )


class MixtureNetwork(nn.Module):
    """From inputs to `Components`: the members, and what turns their outputs into Gaussians.

    Means and widths are learned in ln(1 + z), in which photometric errors are about even. A last
    input tells the members how much noise was added to a row, so that one network stands for a
    whole range of regularisation.

    Args:
        inputs: The number of inputs.
        redshifts: A sample of them, over which the components start out spread. If any is negative,
            the target is taken as it is, and p(z) is not cut at 0.
        members: The number of networks.
        components: The Gaussians that each gives.
        layers, hidden: The number and width of the built-in network's layers.
        member: Makes a member in place of the built-in network: `member(inputs, outputs)` gives an
            `nn.Module` from (rows, inputs) to (rows, outputs).
        silent_inputs: In the built-in network, this many of the last inputs start with no weight.
        takes_trust: Whether a further input says how far to trust spectra over simulated rows.
        seed: Of the initial weights.

    Attributes:
        noise: The level of noise that is assumed where none is given.
        trust: Likewise the trust, from 0 to 1, if that is an input.
        calibration: The log of a factor on all widths; its slope in the log width; and the shift of
            each mean, in widths.
        typical_log_sigma: The log width about which that slope turns.

    >>> network = MixtureNetwork(5, np.linspace(0.1, 1, 50), members=2, components=3)
    >>> tuple(network(torch.zeros(7, 5)).means.shape)
    (2, 3, 7)
    """

    gain: Tensor
    start: Tensor
    shared_mean: Tensor
    scale: Tensor
    curvature: Tensor
    highest: Tensor
    noise: Tensor
    trust: Tensor | None
    calibration: Tensor
    typical_log_sigma: Tensor

    def __init__(
        self,
        inputs: int,
        redshifts: np.ndarray,
        members: int = 4,
        components: int = 12,
        *,
        layers: int = 4,
        hidden: int = 64,
        member: NetworkFactory | None = None,
        silent_inputs: int = 0,
        takes_trust: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.members, self.components = members, components
        self.positive = bool(np.min(redshifts) >= 0)
        self.body: nn.Module
        self.register_buffer("trust", torch.zeros(()) if takes_trust else None)
        conditions = 1 + takes_trust
        if member is None:
            sizes = [inputs + conditions, *[hidden] * layers, 3 * components]
            generator = torch.Generator().manual_seed(seed)
            self.body = ResidualMembers(sizes, members, silent_inputs + conditions, generator)
        else:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(seed)
                made = [member(inputs + conditions, 3 * components) for _ in range(members)]
            if not all(isinstance(each, nn.Module) for each in made):
                raise PhotozError("network(inputs, outputs) must return a torch.nn.Module")
            self.body = SeparateMembers(made)
        for name, value in self._constants(np.asarray(redshifts, float)).items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.float32))

    def _constants(self, redshifts: np.ndarray) -> dict[str, np.ndarray | float]:
        target = np.log1p(redshifts) if self.positive else redshifts
        scale = target.std() if target.std() > 1e-6 * np.abs(target).max() else 1.0
        means = np.quantile(target / scale, (np.arange(self.components) + 0.5) / self.components)
        ones = np.ones(self.components)
        return {
            "gain": _OUTPUT_GAIN * np.hstack([ones, (1 - _SHARED_MEAN) * ones, ones])[:, None],
            "start": np.hstack([0 * ones, means, -ones])[:, None],
            "shared_mean": _OUTPUT_GAIN * _SHARED_MEAN,
            "scale": scale,
            "curvature": 1.0 if self.positive else _STRAIGHT / scale,
            "highest": target.max() + _HEADROOM * scale,
            "noise": 0.0,
            "calibration": np.zeros(3),
            "typical_log_sigma": 0.0,
        }

    @property
    def lower(self) -> float:
        """Where p(z) is cut off."""
        return 0.0 if self.positive else -math.inf

    def resize_to(self, members: int) -> None:
        """Keep this many members, evenly spaced. If that is more, they are copies."""
        kept = [place * self.members // members for place in range(members)]
        if isinstance(self.body, SeparateMembers):
            self.body = SeparateMembers([deepcopy(self.body[place]) for place in kept])
        else:
            for parameter in self.body.parameters():
                parameter.data, parameter.grad = parameter.data[kept], None
        self.members = members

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
        self.components = count

    def make_room_for(self, redshifts: np.ndarray) -> None:
        """Allow means up to these redshifts, for fine-tuning."""
        curvature = float(self.curvature)
        needed = math.log1p(curvature * redshifts.max()) / curvature + float(self.scale)
        self.highest.clamp_(min=needed)

    def uncalibrated(
        self, x: Tensor, noise: Tensor | None = None, trust: Tensor | None = None
    ) -> Components:
        """As `forward`, but as the members were trained."""
        x = x.expand(self.members, -1, -1)
        conditions = [2 * (self.noise if noise is None else noise).sqrt()]
        if self.trust is not None:
            conditions.append(self.trust if trust is None else trust)
        added = [condition.expand(x.shape[:2])[:, None] for condition in conditions]
        raw = self.body(torch.cat([x.mT, *added], dim=1).mT).mT.to(x.dtype)
        if raw.shape != (self.members, 3 * self.components, x.shape[1]):
            got = tuple(raw.mT.shape[1:])
            raise PhotozError(f"the network must give (rows, {3 * self.components}); got {got}")
        logits, means, log_sigmas = torch.addcmul(self.start, self.gain, raw).chunk(3, dim=1)
        means = (means + self.shared_mean * raw[:, self.components, None]) * self.scale
        means = (means.abs() if self.positive else means).clamp(max=self.highest)
        log_stretch = self.curvature * means  # ln(1 + z), for redshifts
        log_sigmas = log_sigmas.clamp(*_LOG_SIGMA_RANGE) + log_stretch + self.scale.log()
        return Components(logits, log_stretch.expm1() / self.curvature, log_sigmas, self.positive)

    def calibrated(self, components: Components, calibration: Tensor) -> Components:
        log_factor, slope, shift = calibration
        logits, means, log_sigmas, positive = components
        relative_width = (log_sigmas - self.typical_log_sigma).clamp(-2, 2)
        means = means + shift * exp(log_sigmas)
        log_sigmas = log_sigmas + log_factor + slope * relative_width
        return Components(logits, means.abs() if positive else means, log_sigmas, positive)

    def forward(self, x: Tensor, noise: Tensor | None = None) -> Components:
        """Each member's p(z).

        Args:
            x: (rows, inputs), or (members, rows, inputs) to give each member its own rows.
            noise: The level of the noise in the rows: one value, or one for each.
        """
        return self.calibrated(self.uncalibrated(x, noise), self.calibration)
