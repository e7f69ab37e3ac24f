"""A model's bias as a smooth function of the photometry, learned from held-out spectra.

It is a Gaussian process, written as a linear model in random Fourier features. The bias is counted
in units of each row's own scatter, and is expected to be larger where spectra are scarce.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax

from photoz_torch.fitting.inputs import effective_rows
from photoz_torch.photometry import Features
from photoz_torch.photometry.scaling import robust_scaling
from photoz_torch.tomography.held_out import Estimates

_WAVES, _LENGTH = 200, 2.0  # the length is in units of the rows' spread
_LARGEST_SCARCITY = 3.3

# The size of the bias is a + b * scarcity. These are the choices of (a, b), and their prior odds.
# The model has learned from these very spectra, so a correction that they do not clearly call for
# would count their noise twice.
_SIZES = {
    (0.005, 0.005): 10,
    (0.1, 0.01): 1,
    (0.3, 0.01): 1,
    (1, 0.01): 1,
    (0.01, 0.1): 1,
    (0.01, 0.3): 1,
}
# The errors allow for a bias of at least this size, whatever the spectra choose. It gave pulls near
# 1 on the training rows of four surveys.
_CAUTIOUS_SIZE = (0.12, 0.2)
_USUAL_RESIDUAL = 6.0  # larger ones do not count towards the scale of the others


def basis(features: Features, estimates: Estimates, density_ratio: np.ndarray) -> np.ndarray:
    """(rows, functions) for spectra and target together; the second half grow with scarcity."""
    own = np.log1p(estimates.z_phot.clip(min=0)), np.log(estimates.std)
    x = np.column_stack([features.colors_and_mag, *own])
    centre, scale = robust_scaling(x)
    x = 2 * np.arcsinh(np.nan_to_num((x - centre) / scale) / 2)
    colors = x.shape[1] - 3
    x[:, :colors] /= np.sqrt(max(colors, 3) / 3)  # together they count as three coordinates

    rng = np.random.default_rng(0)
    phases = x @ rng.normal(0, 1 / _LENGTH, (x.shape[1], _WAVES)) + rng.uniform(0, np.pi, _WAVES)
    waves = np.sqrt(2 / _WAVES) * np.cos(phases, dtype=np.float32)
    functions = np.hstack(
        [waves, x / np.sqrt(6), np.ones((len(x), 1))], dtype=np.float32
    )  # trends go on beyond spectra
    scarcity = np.log1p(density_ratio).clip(max=_LARGEST_SCARCITY)[:, None]
    return np.hstack([functions, functions * scarcity.astype(np.float32)])


@dataclass(frozen=True)
class Bias:
    """At a row it is `scale` times the row's scatter times `basis @ coefficients`.

    Attributes:
        scale: The residuals' true scatter, in units of that which the model states.
        coefficients: (functions,), the best ones.
        errors: (functions, sources). Times independent unit Gaussians, they give the coefficients'
            error.
    """

    scale: float
    coefficients: np.ndarray
    errors: np.ndarray

    @property
    def sources(self) -> int:
        return self.errors.shape[1]

    @classmethod
    def fit(
        cls, basis: np.ndarray, residuals: np.ndarray, weight: np.ndarray, size: float = 1.0
    ) -> Self:
        """Fit the spectra.

        Args:
            basis: At the spectra.
            residuals: In units of their stated scatter.
            weight: Averaging 1.
            size: A factor on the biases that are expected.
        """
        scale = residual_scale(residuals, weight)
        t = residuals / scale
        gram, pull = _gram(basis, weight), basis.T @ (weight * t).astype(basis.dtype)
        # Heavy tails and uneven weights make chance patterns likelier than Gaussian noise would.
        temper = max(1, np.average(t**2, weights=weight)) * len(t) / effective_rows(weight)

        sizes, solutions, evidence = size * np.array(list(_SIZES)), [], []
        for choice in sizes:
            gain, log_determinant = _solve(gram, choice)[1:]
            solutions.append(gain @ pull)
            evidence.append((pull @ solutions[-1] - log_determinant) / 2 / temper)
        chances = softmax(evidence + np.log(list(_SIZES.values())))
        best = chances @ np.array(solutions)

        # The error is that of a cautious fit, and the distance from that fit. The noise is taken
        # half from the residuals, which show any outliers, and half as the model states it.
        cautious = np.maximum(_CAUTIOUS_SIZE, chances @ sizes)
        prior, gain, _ = _solve(gram, cautious)
        unexplained = prior - gain @ gram @ prior
        noise = gain @ _gram(basis, weight**2 * (t**2 + 1) / 2) @ gain
        variances, axes = np.linalg.eigh(noise + unexplained @ unexplained.T)
        errors = np.column_stack([axes * np.sqrt(variances.clip(min=0)), gain @ pull - best])
        return cls(scale, best, errors)


def residual_scale(residuals: np.ndarray, weight: np.ndarray) -> float:
    """Their root mean square, with the largest clipped."""
    scale = max(1.4826 * float(np.median(np.abs(residuals))), 1e-6)
    for _ in range(3):
        usual = residuals.clip(-_USUAL_RESIDUAL * scale, _USUAL_RESIDUAL * scale)
        scale = max(float(np.sqrt(np.average(usual**2, weights=weight))), 1e-6)
    return scale


def _gram(basis: np.ndarray, weight: np.ndarray) -> np.ndarray:
    weighted = basis * np.sqrt(weight, dtype=basis.dtype)[:, None]
    return (weighted.T @ weighted).astype(float)


def _solve(gram: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """For a bias of this size: the root of the prior, the posterior covariance, and its cost."""
    unit = np.eye(len(gram) // 2)
    prior = np.vstack([size[0] * unit, size[1] * unit])
    precision = unit + prior.T @ gram @ prior
    return prior, prior @ np.linalg.solve(precision, prior.T), np.linalg.slogdet(precision)[1]
