"""What the Bayesian regressor and classifier share: training, fine-tuning and the outputs."""

import logging
from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from photoz_torch.blocks import map_blocks
from photoz_torch.errors import check_choice, check_count, check_number
from photoz_torch.estimators.declarations import Stage
from photoz_torch.estimators.networks import NetworkEstimator, TrainerArguments
from photoz_torch.nn.derivatives import MovedTanhNetwork
from photoz_torch.nn.device import pick_device
from photoz_torch.nn.tanh_mlp import OTHER_GROUPS, Layers, TanhNetwork, relevance_groups, with_ones
from photoz_torch.photometry import Features, Photometry
from photoz_torch.photometry.features import combine
from photoz_torch.photometry.scaling import standard_scaling

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

    from photoz_torch.training.evidence import EvidenceModule

log = logging.getLogger(__name__)

_Rows = tuple[np.ndarray, np.ndarray, np.ndarray]  # features, targets and weights

_MOST_REHEARSAL = 3000  # rows
_LEAST_ROWS_TO_JUDGE = 10
_CLEAR_GAIN = 2.0  # standard errors, for fine-tuning to count
MAX_WEIGHTS = 5000  # the evidence needs a dense matrix of this size, squared


class BayesianNetwork(NetworkEstimator):
    """One hidden layer of tanh units, with weight decay set by the evidence."""

    inherited: ClassVar[tuple[str, ...]] = ("hidden", "ard")
    weights_: np.ndarray
    root_: np.ndarray
    centre_: np.ndarray
    scale_: np.ndarray
    alpha_: np.ndarray
    relevance_: dict[str, float]

    def __init__(
        self,
        hidden: int = 24,
        *,
        ard: bool = True,
        max_rounds: int = 60,
        tol: float = 1e-3,
        trainer: TrainerArguments = None,
        checkpoint: str | PathLike | None = None,
        device: str = "cpu",
        photometry: Photometry | None = None,
        outside_fraction: float = 0.01,
        random_state: int = 0,
    ) -> None:
        self.hidden = hidden
        self.ard = ard
        self.max_rounds = max_rounds
        self.tol = tol
        self.trainer = trainer
        self.checkpoint = checkpoint
        self.device = device
        self.photometry = photometry
        self.outside_fraction = outside_fraction
        self.random_state = random_state

    def check_settings(self) -> None:
        super().check_settings()
        check_count("hidden", self.hidden)
        check_count("max_rounds", self.max_rounds)
        check_number("tol", self.tol, 0)
        check_choice("ard", self.ard, (True, False))

    def _check_trainer(self, trainer: Trainer) -> None:
        from photoz_torch.training.evidence import EvidenceModule

        EvidenceModule.check_trainer(trainer)

    def _own_stages(self) -> dict[str, Stage]:
        history = dict(self.history_)
        by_group = history["alpha"].shape[1] > 1
        groups = [*self.relevance_, *OTHER_GROUPS] if by_group else ["all"]
        stage = Stage(
            step_name="round",
            alpha_history=dict(zip(groups, history.pop("alpha").T, strict=True)),
            history=history,
            log_evidence=self.log_evidence_,
            gamma=self.gamma_,
            beta=getattr(self, "beta_", None),
            relevance=self.relevance_,
        )
        return {"network": stage}

    def _module(self, network: torch.nn.Module, **options: Any) -> EvidenceModule:
        raise NotImplementedError

    def _run(
        self,
        module: EvidenceModule,
        rows: _Rows,
        generator: torch.Generator,
        more: Sequence[_Rows] = (),
    ) -> tuple[list[Tensor], Tensor]:
        """Train on `rows` and any `more`, and keep the record.

        Returns `rows` as tensors, and the root of the posterior that they give.
        """
        from photoz_torch.training import FullBatchData

        values, target, weight = map(np.concatenate, zip(rows, *more, strict=True))
        data = FullBatchData(self._scaled(values), target, weight, generator=generator)
        device, own = pick_device(self.device), (self._scaled(rows[0]), *rows[1:])
        tensors = [torch.tensor(part, dtype=torch.float32, device=device) for part in own]
        with self._training(module, data, self.max_rounds, [self.tol, *data.rows[:3]]):
            posterior, self.log_evidence_ = module.exact_posterior(tensors)
        self.gamma_ = float(posterior.gamma.sum())
        self.history_ = module.history
        alphas = [self.history_.pop(f"alpha/{name}") for name in module.group_names]
        self.history_["alpha"] = np.column_stack(alphas)
        return tensors, posterior.root

    def _prior_root(self) -> Tensor:
        """The posterior's root, loosened so that new rows can revive what was switched off."""
        groups = relevance_groups(len(self.centre_), self.hidden).numpy() * self.ard
        slack = (self.alpha_[groups] > self.rows_seen_) / np.sqrt(self.rows_seen_)
        stacked = torch.tensor(np.vstack([self.root_, np.diag(slack)]))
        return torch.linalg.qr(stacked.flip(1), mode="r")[1].flip(0, 1)  # lower triangular again

    def _rehearsal(self, seed: int) -> list[_Rows]:
        """Made-up rows like the training set's, with this network's answers for their targets.

        The posterior alone holds a network to its old answers only while the weights move little.
        """
        count = int(min(self.rows_seen_, _MOST_REHEARSAL)) // 2
        drawn = self.coverage_.draw(count, np.random.default_rng(seed))
        values = self.feature_set.from_coverage_terms(drawn, self.centre_)
        targets = self._rehearsed_targets(self._network(values, variance=False))
        return [(values, target, np.ones(len(values))) for target in targets]

    def _rehearsed_targets(self, outputs: np.ndarray) -> list[np.ndarray]:
        """Two targets for each output, which together say all that the network believes."""
        raise NotImplementedError

    def _train(self, features: Features, target: np.ndarray, weight: np.ndarray) -> EvidenceModule:
        names = features.names
        check_count("hidden", self.hidden, 1, MAX_WEIGHTS // (len(names) + 2))
        self.centre_, self.scale_ = standard_scaling(features.values)
        generator = torch.Generator().manual_seed(int(self.random_state))
        module = self._module(TanhNetwork(names, self.hidden, generator), ard=self.ard)
        rows = features.values, target, weight
        self.root_ = self._run(module, rows, generator)[1].contiguous().numpy()
        self.weights_, self.alpha_ = module.weights.numpy(), module.alpha.numpy()
        variance = 1 / self.alpha_[: len(names)]
        if not self.ard:  # with one alpha for all, the size of an input's weights says the same
            first_layer = self.weights_[: len(names) * self.hidden].reshape(len(names), -1)
            variance = np.square(first_layer).sum(1) + 1e-300
        self.relevance_ = dict(zip(names, (variance / variance.sum()).tolist(), strict=True))
        return module

    def _train_on(
        self, old: Self, features: Features, target: np.ndarray, weight: np.ndarray, **options: Any
    ) -> np.ndarray:
        """With the old posterior as the prior. Returns by how much each row is then missed."""
        self.centre_, self.scale_ = old.centre_, old.scale_
        self.alpha_, self.relevance_ = old.alpha_, old.relevance_
        self.weights_, self.root_ = old.weights_, old.root_
        network = MovedTanhNetwork(torch.tensor(old.weights_), old._prior_root())
        no_step = network.step.detach().clone()
        module = self._module(network, ard=False, alpha=1.0, **options)
        generator = torch.Generator().manual_seed(int(self.random_state))
        rehearsal = old._rehearsal(int(self.random_state))
        rows, root = self._run(module, (features.values, target, weight), generator, rehearsal)
        # A sum of squares can be lowered by chasing a few outliers, so absolute misses decide.
        before, now = (part.cpu().numpy() for part in module.misses(rows, no_step, root))
        if not is_clearly_positive(before - now):
            log.info("the old weights stay: they describe these rows as well")
            return before / weight
        self.root_ = (root @ network.basis.cpu()).numpy()
        self.weights_ = network.weights_at(module.weights).numpy()
        return now / weight

    def _shift(self, offsets: np.ndarray) -> None:
        self.centre_ = self.centre_ + combine(offsets, self.feature_set.terms)[0]

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        return ((values - self.centre_) / self.scale_).clip(-1e6, 1e6).astype(np.float32)

    def _network(self, values: np.ndarray, variance: bool) -> np.ndarray:
        """The output, or its variance g' A^-1 g from the uncertainty of the weights."""
        device = pick_device(self.device)
        root = torch.tensor(self.root_, dtype=torch.float32, device=device)
        layers = Layers.of(torch.tensor(self.weights_), root.new_empty(len(self.centre_) + 1))
        half = len(root) // 2

        def run(block: Tensor) -> list[Tensor]:
            x = with_ones(block.T)
            y, s = layers.forward(x)
            if not variance:
                return [y]
            jacobian = layers.jacobian(x, s)
            # The root is triangular: leave out its corner of zeros.
            upper, lower = root[:half, :half] @ jacobian[:half], root[half:] @ jacobian
            return [upper.square_().sum(0) + lower.square_().sum(0)]

        size = 2048 if variance else 8192  # what fits a CPU's cache
        x = torch.from_numpy(self._scaled(values)).to(device)
        return map_blocks(run, [x.T], size)[0].cpu().numpy().astype(np.float64)


def is_clearly_positive(values: np.ndarray) -> bool:
    enough = len(values) >= _LEAST_ROWS_TO_JUDGE
    return enough and values.mean() > _CLEAR_GAIN * values.std() / len(values) ** 0.5
