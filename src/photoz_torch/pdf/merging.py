"""Mixtures of many Gaussians as mixtures of few."""

import torch
from torch import Tensor

from photoz_torch.tensors import greater, highest, less

_WIDTH_WEIGHT = 2.0  # of a difference in log width, beside one of the means in widths


def merge(weights: Tensor, means: Tensor, sigmas: Tensor, count: int) -> list[Tensor]:
    """From (K, n) parameters to (count, n). Each group keeps its weight, mean and variance."""
    if len(weights) <= count:
        return [weights, means, sigmas]
    variances = sigmas**2
    groups = _groups(weights, means, variances, count)

    def sums(values: Tensor) -> Tensor:
        return values.new_zeros(count, values.shape[1]).scatter_add_(0, groups, values)

    merged_weights = sums(weights)
    # A group stays empty if the components are fewer than they seem. It then copies the first.
    is_filled = greater(merged_weights, 0)
    shares = (weights / merged_weights.gather(0, groups)).nan_to_num_(0)
    merged_means = sums(shares * means)
    merged_variances = sums(shares * (variances + (means - merged_means.gather(0, groups)) ** 2))
    return [
        merged_weights,
        means[0].lerp(merged_means, is_filled),
        variances[0].lerp(merged_variances, is_filled).sqrt_(),
    ]


def _groups(weights: Tensor, means: Tensor, variances: Tensor, count: int) -> Tensor:
    """Each component's group. The next group forms around the one that is worst served so far."""
    log_widths = variances.log() * (_WIDTH_WEIGHT**0.5 / 2)
    groups, nearest = torch.zeros_like(weights), torch.full_like(weights, 1e20)
    for group in range(count):
        leader = highest(weights * nearest)
        distance = (means - means.gather(0, leader)).square_()
        distance /= variances + variances.gather(0, leader)
        width_gap = log_widths - log_widths.gather(0, leader)
        distance.addcmul_(width_gap, width_gap)
        groups.clamp_(min=less(distance, nearest).mul_(group))
        nearest.clamp_(max=distance)
    return groups.long()
