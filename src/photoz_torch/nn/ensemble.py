"""Several networks of one shape as one module, and the simplest such ensemble: a classifier."""

import math
from collections.abc import Callable
from copy import deepcopy
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from photoz_torch.errors import PhotozError

# From the numbers of inputs and outputs to a module that maps (rows, inputs) to (rows, outputs).
type NetworkFactory = Callable[[int, int], nn.Module]

# Adam moves every weight at the same pace. These gains make the first layer learn faster and the
# outputs slower, so that far fewer epochs suffice.
_INPUT_GAIN = 2.0
OUTPUT_GAIN = 0.3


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


class EnsembleNetwork(nn.Module):
    """The members of an ensemble. A subclass turns their outputs into a prediction.

    A last input tells the members how much noise was added to a row, so that one network stands for
    a whole range of regularisation.

    Args:
        inputs, outputs: How many each member has.
        members: The number of networks.
        layers, hidden: The number and width of the built-in network's layers.
        member: Makes a member in place of the built-in network: `member(inputs, outputs)` gives an
            `nn.Module` from (rows, inputs) to (rows, outputs).
        silent_inputs: In the built-in network, this many of the last inputs start with no weight.
        takes_trust: Whether a further input says how far to trust spectra over simulated rows.
        seed: Of the initial weights.

    Attributes:
        noise: The level of noise that is assumed where none is given.
        trust: Likewise the trust, from 0 to 1, if that is an input.
        scale: The spread of the training targets.
        calibration: The numbers that `CALIBRATION` names. The first is kept as its logarithm.
    """

    CALIBRATION: ClassVar[tuple[str, ...]]

    noise: Tensor
    trust: Tensor | None
    scale: Tensor
    calibration: Tensor

    def __init__(
        self,
        inputs: int,
        outputs: int,
        members: int,
        *,
        layers: int = 4,
        hidden: int = 64,
        member: NetworkFactory | None = None,
        silent_inputs: int = 0,
        takes_trust: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.members, self.outputs = members, outputs
        self._shape = {"inputs": inputs, "layers": layers, "hidden": hidden, "member": member}
        self.register_buffer("noise", torch.zeros(()))
        self.register_buffer("trust", torch.zeros(()) if takes_trust else None)
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("calibration", torch.zeros(len(self.CALIBRATION)))
        self.body: nn.Module
        conditions = 1 + takes_trust
        if member is None:
            sizes = [inputs + conditions, *[hidden] * layers, outputs]
            generator = torch.Generator().manual_seed(seed)
            self.body = ResidualMembers(sizes, members, silent_inputs + conditions, generator)
        else:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(seed)
                made = [member(inputs + conditions, outputs) for _ in range(members)]
            if not all(isinstance(each, nn.Module) for each in made):
                raise PhotozError("network(inputs, outputs) must return a torch.nn.Module")
            self.body = SeparateMembers(made)

    def arguments(self) -> dict[str, Any]:
        """Those that make a network into which this one's `state_dict` can be loaded."""
        return self._shape | {"members": self.members, "takes_trust": self.trust is not None}

    def resize_to(self, members: int) -> None:
        """Keep this many members, evenly spaced. If that is more, they are copies."""
        kept = [place * self.members // members for place in range(members)]
        if isinstance(self.body, SeparateMembers):
            self.body = SeparateMembers([deepcopy(self.body[place]) for place in kept])
        else:
            for parameter in self.body.parameters():
                parameter.data, parameter.grad = parameter.data[kept], None
        self.members = members

    def raw_outputs(self, x: Tensor, noise: Tensor | None, trust: Tensor | None) -> Tensor:
        """(members, outputs, rows)."""
        x = x.expand(self.members, -1, -1)
        conditions = [2 * (self.noise if noise is None else noise).sqrt()]
        if self.trust is not None:
            conditions.append(self.trust if trust is None else trust)
        added = [condition.expand(x.shape[:2])[:, None] for condition in conditions]
        raw = self.body(torch.cat([x.mT, *added], dim=1).mT).mT.to(x.dtype)
        if raw.shape != (self.members, self.outputs, x.shape[1]):
            got = tuple(raw.mT.shape[1:])
            raise PhotozError(f"the network must give (rows, {self.outputs}); got {got}")
        return raw

    def uncalibrated(
        self, x: Tensor, noise: Tensor | None = None, trust: Tensor | None = None
    ) -> Any:
        """As `forward`, but as the members were trained."""
        raise NotImplementedError

    def calibrated(self, prediction: Any, calibration: Tensor) -> Any:
        raise NotImplementedError

    def forward(self, x: Tensor, noise: Tensor | None = None) -> Any:
        """Each member's prediction, which has a `log_prob` and a `divergence_to` another.

        Args:
            x: (rows, inputs), or (members, rows, inputs) to give each member its own rows.
            noise: The level of the noise in the rows: one value, or one for each.
        """
        return self.calibrated(self.uncalibrated(x, noise), self.calibration)


class ClassLogits(NamedTuple):
    """Each member's logits, (members, classes, rows)."""

    logits: Tensor

    def log_prob(self, classes: Tensor) -> Tensor:
        """Each member's log probability of the class numbers (members, rows)."""
        return self.logits.log_softmax(1).gather(1, classes.long()[:, None])[:, 0]

    def divergence_to(self, other: ClassLogits) -> Tensor:
        """Kullback and Leibler's."""
        log_p = self.logits.log_softmax(1)
        return (log_p.exp() * (log_p - other.logits.log_softmax(1))).sum(1)


class ClassNetwork(EnsembleNetwork):
    """From inputs to `ClassLogits`. It has one output a class, and is calibrated by a temperature.

    >>> import torch
    >>> tuple(ClassNetwork(5, outputs=3, members=2)(torch.zeros(7, 5)).logits.shape)
    (2, 3, 7)
    """

    CALIBRATION = ("temperature",)

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"outputs": self.outputs}

    def uncalibrated(
        self, x: Tensor, noise: Tensor | None = None, trust: Tensor | None = None
    ) -> ClassLogits:
        return ClassLogits(OUTPUT_GAIN * self.raw_outputs(x, noise, trust))

    def calibrated(self, prediction: ClassLogits, calibration: Tensor) -> ClassLogits:
        return ClassLogits(prediction.logits * (-calibration[0]).exp())
