"""Scoring the ensemble on held-out rows, and recalibrating its p(z) there."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from photoz_torch.nn.ensemble import EnsembleNetwork
from photoz_torch.nn.mixture_network import Components, MixtureNetwork
from photoz_torch.training.data import Batch, for_members

# How far each number of the calibration is expected to move. Few rows then move it little.
_PRIOR_WIDTHS = (0.25, 0.1, 0.025)
# Alone, the likelihood would widen every p(z) for the sake of a few outliers.
_LIKELIHOOD_WEIGHT = 0.1
_LEAST_VARIANCE_RATIO = 0.25  # of the ensemble to a team, however noisy the line is
# Members of different teams also differ in their rows, and gain this much more from averaging,
# as measured on four surveys.
BETWEEN_TEAMS = 0.28
_HARMONICS = 4  # of the PIT's distribution, which should all vanish
_STRAY_SHARE = 1e-3  # of a flat p(z), so that one wrong spectrum cannot decide anything


def with_teams(batch: Batch) -> Batch:
    """Add an axis for the teams, and unit weights, where the batch has none."""
    x, z, weight, *conditions = batch
    weight = torch.ones_like(z) if weight is None else weight
    if x.ndim < 3:
        x, z, weight = x[None], z[None], weight[None]
    return Batch(x, z, weight, *conditions)


def team_losses(
    network: EnsembleNetwork, prediction: Any, z: Tensor, alone: bool = False
) -> Tensor:
    """-log p of each team's rows: under its members' mean, or for each member `alone`."""
    log_p = prediction.log_prob(for_members(z, network.members)).unflatten(0, (len(z), -1))
    if not alone:
        log_p = log_p.logsumexp(1, keepdim=True) - math.log(log_p.shape[1])
    return -log_p.logaddexp((_STRAY_SHARE / network.scale).log()).mean(1)


def predict_held_out(network: EnsembleNetwork, batch: Batch) -> Any:
    return network.uncalibrated(for_members(batch.x, network.members), batch.noise, batch.trust)


def held_out_losses(network: EnsembleNetwork, batch: Batch) -> Tensor:
    """Each held-out row's loss, times its weight as a multiple of the mean weight."""
    assert batch.weight is not None
    prediction = network.calibrated(predict_held_out(network, batch), network.calibration)
    return team_losses(network, prediction, batch.z) * batch.weight / batch.weight.mean()


def recalibrate(network: EnsembleNetwork, batch: Batch, members: int) -> None:
    """Set the network's calibration so that held-out rows are likely."""
    assert batch.weight is not None
    weight = batch.weight * batch.weight.sum() / batch.weight.square().sum()  # effective rows
    with torch.no_grad():
        prediction = predict_held_out(network, batch)

    def log_loss(trial: Any) -> Tensor:
        return (weight * team_losses(network, trial, batch.z)).sum()

    if isinstance(network, MixtureNetwork):
        calibration = _for_flat_pit(network, prediction, batch.z, weight, members)
    else:
        calibration = _minimise(log_loss, network, prediction)
    network.calibration.copy_(calibration)


def _for_flat_pit(
    network: MixtureNetwork, components: Components, z: Tensor, weight: Tensor, members: int
) -> Tensor:
    """The calibration of p(z), which must also give a flat PIT.

    An average of members is wider than each, and nearer the truth, so the right calibration depends
    on how many are averaged. Only a team has held a row out. So it is fitted for single members and
    for teams, and carried on to all the `members` along a line in 1 / members.
    """
    if not network.calibration.any():
        typical = (components.logits.softmax(1) * components.log_sigmas).sum(1).mean()
        network.typical_log_sigma.copy_(typical)

    def fit(alone: bool) -> Tensor:
        def cost(trial: Components) -> Tensor:
            log_loss = (weight * team_losses(network, trial, z, alone)).sum()
            return _LIKELIHOOD_WEIGHT * log_loss + _unevenness(trial, z, weight, alone)

        return _minimise(cost, network, components)

    calibration, team = fit(alone=False), network.members // len(z)
    if 1 < team < members:
        in_other_teams = 1 - (members / len(z) - 1) / (members - 1)
        gain = (1 - 1 / members) * (1 + BETWEEN_TEAMS * in_other_teams)
        further = gain / (1 - 1 / team) - 1
        change = calibration - fit(alone=True)
        # It is the variance that follows that line, not the log of the width.
        variance_ratio = 1 + further * (1 - (-2 * change[0]).exp())
        calibration[0] += variance_ratio.clamp(min=_LEAST_VARIANCE_RATIO).log() / 2
        calibration[1:] += further * change[1:]
    return calibration


def _unevenness(components: Components, z: Tensor, weight: Tensor, alone: bool) -> Tensor:
    """Half the chi-squared of the PIT's first harmonics, as in Neyman's smooth test."""
    pit = components.cdf(for_members(z, len(components.means))).unflatten(0, (len(z), -1))
    if not alone:
        pit = pit.mean(1, keepdim=True)
    angles = math.pi * torch.arange(1, _HARMONICS + 1).to(pit)[:, None, None, None] * pit
    sums = (angles.cos().mean(2) * weight).sum((1, 2))
    return sums @ sums / weight.sum()


def _minimise(cost: Callable[[Any], Tensor], network: EnsembleNetwork, prediction: Any) -> Tensor:
    """The calibration with the least `cost`, under a Gaussian prior about the present one."""
    widths = network.calibration.new_tensor(_PRIOR_WIDTHS[: len(network.calibration)])
    step = torch.zeros_like(widths, requires_grad=True)
    optimizer = torch.optim.LBFGS([step], max_iter=10, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimizer.zero_grad()
        trial = network.calibrated(prediction, network.calibration + widths * step)
        loss = cost(trial) + step @ step / 2
        loss.backward()
        return loss.detach()

    optimizer.step(closure)
    return network.calibration + widths * step.detach()
