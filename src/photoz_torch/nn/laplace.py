"""MacKay's evidence framework: a Gaussian around the most probable weights.

With the data error E, the objective is S = beta E + sum_i alpha_i w_i^2 / 2, and its curvature is
A = beta H + diag(alpha), H being the Gauss-Newton matrix of E. Weights of one group share an alpha.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

ALPHA_RANGE = (1e-4, 1e8)  # a pruned or constant input would send its alpha to infinity
BETA_RANGE = (1e-3, 1e8)  # for a standardised target; noiseless data would send it to infinity


class Posterior(NamedTuple):
    root: Tensor  # lower triangular R with A^-1 = R' R, so that g' A^-1 g = |R g|^2
    gamma: Tensor  # each group's number of well-determined weights
    occam: float  # the log evidence less the log likelihood


def inverse_root(matrix: Tensor) -> Tensor:
    """Lower triangular R with matrix^-1 = R' R."""
    identity = torch.eye(len(matrix), dtype=matrix.dtype)
    factor, failed = torch.linalg.cholesky_ex(matrix)
    if failed:  # rounding in a Gauss-Newton sum can outweigh a tiny alpha
        lowest, highest = torch.linalg.eigvalsh(matrix)[[0, -1]]
        factor = torch.linalg.cholesky(matrix + (2 * lowest.abs() + 1e-12 * highest) * identity)
    return torch.linalg.solve_triangular(factor, identity, upper=False)


def posterior(weights: Tensor, curvature: Tensor, alpha: Tensor, groups: Tensor) -> Posterior:
    """`curvature` is beta H; `alpha` has one value a group, and `groups` gives each weight's."""
    precision = alpha[groups]
    root = inverse_root(curvature + precision.diag())
    gamma = torch.bincount(groups, (1 - precision * root.square().sum(0)).clamp(0, 1))
    occam = (
        -(precision * weights**2).sum() / 2
        + precision.log().sum() / 2
        + root.diagonal().log().sum()
    )
    return Posterior(root, gamma, float(occam))


def next_alpha(weights: Tensor, gamma: Tensor, groups: Tensor) -> Tensor:
    # A group that the data does not determine at all is switched off.
    return ((gamma + 1e-6) / torch.bincount(groups, weights**2)).clamp(*ALPHA_RANGE)


def next_beta(error: float, rows: int, gamma: Tensor) -> float:
    beta = max(rows - float(gamma.sum()), 1.0) / max(2 * error, 1e-300)
    return min(max(beta, BETA_RANGE[0]), BETA_RANGE[1])


def gaussian_log_likelihood(error: float, rows: int, beta: float) -> float:
    return -beta * error + rows / 2 * math.log(beta / (2 * math.pi))
