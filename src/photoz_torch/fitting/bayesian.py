"""Bayesian tanh networks, whose weight decay the evidence sets: D'Abrusco et al. (2007)."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from photoz_torch.errors import PhotozError, check_count
from photoz_torch.fitted import Predictor
from photoz_torch.fitted.bayesian import BayesianRedshift, NearOrFar, TanhMLP, standardised
from photoz_torch.fitting.inputs import FitOptions, TrainingSet
from photoz_torch.nn.tanh_mlp import MovedTanhNetwork, TanhNetwork, relevance_groups
from photoz_torch.photometry.scaling import standard_scaling
from photoz_torch.tensors import pick_device
from photoz_torch.training import ClassifierModule, FullBatchData, RegressorModule
from photoz_torch.training.evidence import EvidenceModule

log = logging.getLogger(__name__)

type _Rows = tuple[np.ndarray, np.ndarray, np.ndarray]  # standardised features, targets, weights
type _MakeModule = Callable[..., EvidenceModule]

MAX_WEIGHTS = 5000  # the evidence needs a dense matrix of this size, squared
_MOST_REHEARSAL = 3000  # rows
_LEAST_ROWS_TO_JUDGE = 10
_CLEAR_GAIN = 2.0  # standard errors, for fine-tuning to count


@dataclass(frozen=True)
class BayesianSettings:
    """The arguments of `BayesianMLPRegressor` of the same names."""

    hidden: int
    ard: bool
    max_rounds: int
    tol: float


FOR_CLASSIFIERS = BayesianSettings(hidden=18, ard=True, max_rounds=60, tol=1e-4)


def fit_redshift(
    rows: TrainingSet, settings: BayesianSettings, options: FitOptions, old: Predictor | None
) -> BayesianRedshift:
    rows = rows.inside()
    if old is None:
        centre, scale = map(float, standard_scaling(rows.z))
        make = partial(RegressorModule, target_scale=scale)
        network, module = _train(make, rows, (rows.z - centre) / scale, settings, options)
        return BayesianRedshift(rows.redshifts(), network, centre, scale, module.beta / scale**2)

    before = old.density
    assert isinstance(before, BayesianRedshift)
    scale, beta = before.z_scale, before.beta * before.z_scale**2
    noise = before.beta**-0.5 / scale
    rehearsal = _rehearsal(old, before.network, lambda y: [y - noise, y + noise], options)
    make = partial(RegressorModule, target_scale=scale, beta=beta)
    target = (rows.z - before.z_centre) / scale
    network, misses = _train_on(make, rows, target, settings, options, before, rehearsal)
    # One noise level serves all rows. If the new ones clearly have another, it is theirs.
    squares = rows.weight * misses**2
    excess = squares - rows.weight / beta
    if _is_clearly_positive(excess) or _is_clearly_positive(-excess):
        beta = 1 / max(float(squares.mean()), 1e-8)
    return replace(before, redshifts=rows.redshifts(before), network=network, beta=beta / scale**2)


def fit_near_or_far(
    rows: TrainingSet,
    boundary: float,
    settings: BayesianSettings,
    options: FitOptions,
    old: Predictor | None,
) -> NearOrFar:
    rows = rows[rows.in_range & rows.features.has_inputs(gaps_allowed=False)]
    z, far = rows.z, rows.z > boundary
    if old is not None:
        before = old.density
        assert isinstance(before, NearOrFar)
        rehearsal = _rehearsal(old, before.network, lambda y: [expit(y)] * 2, options)
        network = _train_on(ClassifierModule, rows, far, settings, options, before, rehearsal)[0]
        return replace(before, redshifts=rows.redshifts(before), network=network)

    if far.all() or not far.any():
        raise PhotozError(
            f"the classifier needs both classes, but every usable row is on one side of {boundary}"
        )
    network = _train(ClassifierModule, rows, far, settings, options)[0]
    means = np.array([z[~far].mean(), z[far].mean()])
    sigmas = np.maximum([z[~far].std(), z[far].std()], 1e-3)
    return NearOrFar(rows.redshifts(), network, boundary, means, sigmas, np.array([0, 1]))


def _train(
    make: _MakeModule,
    rows: TrainingSet,
    target: np.ndarray,
    settings: BayesianSettings,
    options: FitOptions,
) -> tuple[TanhMLP, EvidenceModule]:
    values, names, hidden = rows.features.values, rows.features.names, settings.hidden
    check_count("hidden", hidden, 1, MAX_WEIGHTS // (len(names) + 2))
    centre, scale = standard_scaling(values)
    generator = torch.Generator().manual_seed(options.seed)
    module = make(TanhNetwork(names, hidden, generator), ard=settings.ard, tol=settings.tol)
    own = standardised(values, centre, scale), target, rows.weight
    _, root, record = _run(module, [own], generator, settings, options)

    weights, alpha = module.weights.numpy(), module.alpha.numpy()
    variance = 1 / alpha[: len(names)]
    if not settings.ard:  # with one alpha for all, the size of an input's weights says the same
        variance = np.square(weights[: len(names) * hidden].reshape(len(names), -1)).sum(1) + 1e-300
    relevance = dict(zip(names, (variance / variance.sum()).tolist(), strict=True))
    record |= {"weights": weights, "root": root.contiguous().numpy(), "alpha": alpha}
    return TanhMLP(centre=centre, scale=scale, relevance=relevance, **record), module


def _train_on(
    make: _MakeModule,
    rows: TrainingSet,
    target: np.ndarray,
    settings: BayesianSettings,
    options: FitOptions,
    before: BayesianRedshift | NearOrFar,
    rehearsal: Sequence[_Rows],
) -> tuple[TanhMLP, np.ndarray]:
    """With the old posterior as the prior. Also gives by how much each row is then missed."""
    old = before.network
    network = MovedTanhNetwork(torch.tensor(old.weights), _prior_root(old, before.redshifts.rows))
    no_step = network.step.detach().clone()
    module = make(network, ard=False, alpha=1.0, tol=settings.tol)
    own = standardised(rows.features.values, old.centre, old.scale), target, rows.weight
    generator = torch.Generator().manual_seed(options.seed)
    tensors, root, record = _run(module, [own, *rehearsal], generator, settings, options)

    # A sum of squares can be lowered by chasing a few outliers, so absolute misses decide.
    earlier, now = (part.cpu().numpy() for part in module.misses(tensors, no_step, root))
    if not _is_clearly_positive(earlier - now):
        log.info("the old weights stay: they describe these rows as well")
        return replace(old, **record), earlier / rows.weight
    record["root"] = (root @ network.basis.cpu()).numpy()
    record["weights"] = network.weights_at(module.weights).numpy()
    return replace(old, **record), now / rows.weight


def _run(
    module: EvidenceModule,
    sets: Sequence[_Rows],
    generator: torch.Generator,
    settings: BayesianSettings,
    options: FitOptions,
) -> tuple[list[Tensor], Tensor, dict[str, Any]]:
    """Train on all the `sets` of rows.

    Returns the first as tensors, the root of the posterior that it gives, and the fit's record.
    """
    x, target, weight = map(np.concatenate, zip(*sets, strict=True))
    data = FullBatchData(x, target, weight, generator=generator)
    options.train(module, data, settings.max_rounds, [settings.tol, *data.rows[:3]])
    device, history = pick_device(options.device), module.history
    tensors = [torch.tensor(part, dtype=torch.float32, device=device) for part in sets[0]]
    posterior, log_evidence = module.exact_posterior(tensors)
    history["alpha"] = np.column_stack([history.pop(f"alpha/{x}") for x in module.group_names])
    record = {"log_evidence": log_evidence, "gamma": float(posterior.gamma.sum())}
    return tensors, posterior.root, record | {"history": history}


def _prior_root(old: TanhMLP, rows: float) -> Tensor:
    """The posterior's root, loosened so that new rows can revive what was switched off."""
    inputs, has_groups = len(old.centre), len(old.alpha) > 1
    groups = relevance_groups(inputs, old.hidden).numpy() * has_groups
    slack = (old.alpha[groups] > rows) / np.sqrt(rows)
    stacked = torch.tensor(np.vstack([old.root, np.diag(slack)]))
    return torch.linalg.qr(stacked.flip(1), mode="r")[1].flip(0, 1)  # lower triangular again


def _rehearsal(
    old: Predictor, network: TanhMLP, as_targets: Callable[..., list], options: FitOptions
) -> list[_Rows]:
    """Made-up rows like the old ones. Two targets for each say all that the network believes.

    The posterior alone holds a network to its old answers only while the weights move little.
    """
    count = int(min(old.density.redshifts.rows, _MOST_REHEARSAL)) // 2
    drawn = old.coverage.draw(count, np.random.default_rng(options.seed))
    values = old.feature_set.from_coverage_terms(drawn, network.centre)
    x, weight = standardised(values, network.centre, network.scale), np.ones(len(values))
    return [(x, target, weight) for target in as_targets(network.outputs(values, options.device))]


def _is_clearly_positive(values: np.ndarray) -> bool:
    enough = len(values) >= _LEAST_ROWS_TO_JUDGE
    return enough and values.mean() > _CLEAR_GAIN * values.std() / len(values) ** 0.5
