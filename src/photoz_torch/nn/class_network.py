"""An ensemble of classifiers as one module."""

from typing import Any, NamedTuple

from torch import Tensor

from photoz_torch.nn.ensemble import OUTPUT_GAIN, EnsembleNetwork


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
