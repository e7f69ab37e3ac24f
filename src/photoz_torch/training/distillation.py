"""Teaching one network, the student, to give the p(z) of a whole ensemble for ordinary rows."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from photoz_torch.nn.mixture_network import MixtureNetwork
from photoz_torch.pdf import Mixture, as_mixture
from photoz_torch.pdf.gaussians import Gaussians
from photoz_torch.pdf.merging import merge
from photoz_torch.pdf.quantiles import find_quantiles
from photoz_torch.photometry import Features
from photoz_torch.photometry.augmentation import misstate_errors
from photoz_torch.photometry.encoding import Encoding
from photoz_torch.photometry.measurements import MeasurementTensors
from photoz_torch.tensors import Draws, exp, map_blocks
from photoz_torch.training.ensemble import EnsembleModule

EPOCHS, _STEPS_AN_EPOCH, _BATCH_SIZE, _LEARNING_RATE = 10, 100, 512, 0.01
_MANY_ROWS = 100_000  # with more, the ensemble has learned more, and the student gets more steps
_VISITS = 10  # of each row, on average: the ensemble's answers cost more than the student's steps
_POINTS = 8  # the redshifts at which a row's two p(z) are compared
_JITTER = 0.2  # at most, on the main inputs, so that the student meets the space between the rows
_LARGEST_RATIO = 4.0  # of the densities; beyond it the loss grows only with the logarithm

_LEAST_ROWS, _MOST_ROWS = 100, 200_000  # of a sample
_CHECKED_SHARE, _CHECKED_ROWS = 0.2, 3000
_LEAST_ORDINARY = 0.25  # the share of rows without gaps from which a student saves any time


class Lesson(NamedTuple):
    """The inputs (rows, inputs), and (rows, points): redshifts, and the ensemble's log p there."""

    x: Tensor
    z: Tensor
    log_p: Tensor


class TransferData(LightningDataModule):
    """The ensemble's answers for rows like those it will be asked about. It needs no redshifts.

    Args:
        ensemble: Trained and calibrated. All is made on its device.
        encoding: Of its inputs.
        samples: Of the objects that matter, such as the spectra and a target. They count equally.
        components: The student's.
        effort: The share of the usual training that the ensemble had, and the student is to get.
        rehearse: Whether made-up rows must stand in for a fine-tuned model's old ones.
        optional_errors: Whether the ensemble has learned to allow for misstated errors.
        seed: Of all randomness.

    Attributes:
        taught, checked: For each sample, the (inputs, rows) that the student learns from, and those
            that it never meets.
    """

    def __init__(
        self,
        ensemble: MixtureNetwork,
        encoding: Encoding,
        samples: Sequence[Features],
        components: int,
        effort: float = 1.0,
        rehearse: bool = False,
        optional_errors: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.ensemble, self.components = ensemble, components
        self.main_inputs = len(encoding.centre)
        self.draws = Draws(seed, ensemble.scale.device)
        self.steps = math.ceil(
            effort * _STEPS_AN_EPOCH * max(1, len(samples[0]) / _MANY_ROWS) ** 0.5
        )
        self.taught: list[Tensor] = []
        self.checked: list[Tensor] = []
        for sample in (sample.thinned(_MOST_ROWS) for sample in samples if len(sample)):
            rows = MeasurementTensors.of(sample.measurements, self.draws.device)
            if optional_errors:
                misstate_errors(rows, self.draws)
            x = encoding(rows, sample.feature_set)
            ordinary = x[:, ~encoding.has_gaps(x)]
            if ordinary.shape[1] >= max(_LEAST_ROWS, _LEAST_ORDINARY * len(sample)):
                self._add(ordinary)
        if rehearse and self.taught:  # the old rows' main inputs were about unit Gaussians
            made_up = self.taught[0].new_zeros(len(self.taught[0]), _MOST_ROWS // 10)
            made_up[: self.main_inputs] = self.draws.normal(self.main_inputs, made_up.shape[1])
            self._add(made_up)

    def _add(self, x: Tensor) -> None:
        shuffled = self.draws.shuffled(x.T).T
        kept_back = min(round(_CHECKED_SHARE * x.shape[1]), _CHECKED_ROWS)
        self.checked.append(shuffled[:, :kept_back])
        self.taught.append(shuffled[:, kept_back:])

    def _answers(self, x: Tensor) -> list[Tensor]:
        """Redshifts at evenly spread, random quantiles of the ensemble's p(z), and log p there."""
        weights, means, sigmas = self.ensemble(x.T).averaged()
        weights, means, sigmas = merge(weights, means, sigmas, self.components)
        pdf = Gaussians.of(weights, means, sigmas, self.ensemble.lower)
        strata = torch.arange(_POINTS, device=x.device)[:, None]
        within = self.draws.uniform(_POINTS, x.shape[1], low=1e-4, high=1 - 1e-4)
        z = find_quantiles(pdf, (strata + within) / _POINTS)
        return [z, pdf.pdf(z).log()]

    def setup(self, stage: str) -> None:
        each = math.ceil(EPOCHS * self.steps * _BATCH_SIZE / _VISITS / len(self.taught))
        rows = []
        for taught in self.taught:
            rows.append(taught[:, torch.arange(each, device=taught.device) % taught.shape[1]])
        x = torch.cat(rows, 1)
        main = x[: self.main_inputs]
        main += self.draws.uniform(x.shape[1], high=_JITTER) * self.draws.normal(*main.shape)
        parts = x, *map_blocks(self._answers, [x], 4096)
        self.lessons = Lesson(*(part.T.contiguous() for part in parts))

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[Lesson]:
        for _ in range(self.steps):
            rows = self.draws.integers(len(self.lessons.x), _BATCH_SIZE)
            yield Lesson(*(part.index_select(0, rows) for part in self.lessons))

    def train_dataloader(self) -> TransferData:
        return self

    def cde_cost(self, student: MixtureNetwork, x: Tensor) -> float:
        """The share of the CDE loss that the student gives up on x, if the ensemble is right.

        That is the integral of the squared difference of their p(z), over that of the ensemble's
        squared.
        """
        ours, theirs = as_mixture(student, x), as_mixture(self.ensemble, x, self.components)
        average = Mixture(
            np.hstack([ours.weights, theirs.weights]),
            np.hstack([ours.means, theirs.means]),
            np.hstack([ours.sigmas, theirs.sigmas]),
            ours.lower,
        )
        of_ours, of_theirs, of_average = (pdf.squared_integral() for pdf in (ours, theirs, average))
        return float(np.mean(2 * of_ours + 2 * of_theirs - 4 * of_average) / of_theirs.mean())


class DistillationModule(EnsembleModule):
    """Trains a student on `TransferData`."""

    def __init__(self, student: MixtureNetwork) -> None:
        super().__init__(student, _LEARNING_RATE, weight_decay=0.0)

    def batch_loss(self, batch: Sequence[Any]) -> Tensor:
        """The mean of r - 1 - log r, for the ratio r of the densities.

        That estimates the Kullback-Leibler divergence, with less noise the better the student is.
        High densities weigh more, as they do in the CDE loss.
        """
        x, z, log_p = batch[0], batch[1].T.contiguous(), batch[2].T.contiguous()
        log_ratio = self.network(x).log_prob(z) - log_p
        capped = log_ratio.clamp(max=math.log(_LARGEST_RATIO))
        divergence = exp(capped) * (1 + log_ratio - capped) - 1 - log_ratio
        weight = exp(log_p / 2)
        return (weight * divergence).sum() / weight.sum()
