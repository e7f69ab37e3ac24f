"""Lightning modules that train a network by L-BFGS, alternating with evidence updates."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from photoz_torch.errors import PhotozError
from photoz_torch.nn import laplace
from photoz_torch.nn.tanh_mlp import AutogradLayers, with_ones
from photoz_torch.training.data import Rows
from photoz_torch.training.history import RecordedModule

_WARM_UP = 3  # rounds before the evidence counts: far from a minimum, it would prune the network
_ITERATIONS = 20  # of L-BFGS in a round
_CURVATURE_ROWS = 8192  # enough to precondition, and to count the well-determined weights
BLOCK_ROWS = {"cpu": 8192, "cuda": 1 << 19}

type Block = tuple[Tensor, Tensor, Tensor]  # inputs as (D + 1, n), targets and weights


class EvidenceModule(RecordedModule):
    """An epoch is one round on all rows: precondition, minimise S, re-estimate alpha and beta.

    It logs `loss` (E a row), `val_loss`, `log_evidence`, `gamma`, and each group's `alpha`. Passes
    over the rows run on the device; the small dense algebra runs in float64 on the CPU.

    Args:
        network: A `TanhNetwork`, or any module from (rows, inputs) to one output a row, with up to
            a few thousand weights. There, each parameter tensor is a group.
        ard: Whether each group of weights has its own weight decay.
        tol: Training ends once a round gains less than this, in nats a row.
        alpha: A weight decay to keep, in place of the evidence's.
    """

    state_names = (*RecordedModule.state_names, "alpha", "beta", "damping", "converged")
    beta = 1.0

    def __init__(
        self,
        network: nn.Module,
        *,
        ard: bool = True,
        tol: float = 1e-3,
        alpha: float | None = None,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.network: Any = network
        self.tol, self.fixed_alpha = tol, alpha
        sizes = {name: part.numel() for name, part in network.named_parameters()}
        by_tensor = torch.repeat_interleave(torch.tensor(list(sizes.values())))
        self.groups: Tensor = getattr(network, "groups", by_tensor) * ard
        self.group_names = list(getattr(network, "group_names", sizes)) if ard else ["all"]
        self.alpha = torch.ones(len(self.group_names), dtype=torch.float64)
        self.damping, self.converged = 1e-3, False
        self._step = torch.zeros(len(self.groups), dtype=torch.float64)
        self._curvature: Tensor | None = None
        self._root: Tensor | None = None
        self._validation_sums: list[Tensor] = []

    # What the two kinds of network differ in

    def loss(self, y: Tensor, target: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """A block's error E, and dE/dy."""
        raise NotImplementedError

    def loss_curvature(self, y: Tensor, weight: Tensor) -> Tensor:
        """d2E/dy2."""
        raise NotImplementedError

    def log_likelihood(self, error: float, rows: int) -> float:
        return -error

    def update_noise(self, error: float, rows: int, gamma: Tensor) -> None:
        """Only the regressor has a noise level."""

    def noise_figures(self) -> dict[str, float]:
        return {}

    def validation_figures(self, loss: float, accuracy: float) -> dict[str, float]:
        raise NotImplementedError

    # The network

    def forward(self, x: Tensor) -> Tensor:
        """The output for each row of `x`."""
        return self.network(x).reshape(len(x))

    def predict_step(self, batch: Tensor | Sequence[Tensor]) -> Tensor:
        return self(batch if isinstance(batch, Tensor) else batch[0])

    @property
    def weights(self) -> Tensor:
        """All of the network's, as one vector."""
        parts = [part.detach().flatten() for part in self.network.parameters()]
        return torch.cat(parts).double().cpu()

    def _set_weights(self, weights: Tensor) -> None:
        parameters = list(self.network.parameters())
        parts = weights.split([parameter.numel() for parameter in parameters])
        for parameter, part in zip(parameters, parts, strict=True):
            parameter.detach().copy_(part.view_as(parameter))

    def _layers(self, weights: Tensor, x: Tensor) -> Any:
        """The network at these weights, with its derivatives, for inputs like `x`."""
        if hasattr(self.network, "groups"):
            return self.network.layers(weights, x)
        return AutogradLayers(self.network, weights.to(x))

    @staticmethod
    def blocks(batch: Sequence[Any]) -> list[Block]:
        """The rows in pieces that fit the cache."""
        x, target, weight, _ = Rows(*batch)
        weight = torch.ones_like(target) if weight is None else weight
        pieces = (values.split(BLOCK_ROWS[x.device.type]) for values in (x, target, weight))
        return [(with_ones(x), target, weight) for x, target, weight in zip(*pieces, strict=True)]

    def error_and_gradient(self, weights: Tensor, blocks: list[Block]) -> tuple[float, Tensor]:
        layers = self._layers(weights, blocks[0][0])
        sums = []
        for x, target, weight in blocks:
            y, s = layers.forward(x)
            error, residual = self.loss(y, target, weight)
            sums.append(torch.cat([error[None], layers.gradient(x, s, residual)]))
        total = torch.stack(sums).sum(0, dtype=torch.float64).cpu()
        return float(total[0]), total[1:]

    def gauss_newton(self, blocks: list[Block], exact: bool) -> Tensor:
        """J' diag(d2E/dy2) J: over all rows in float64 if `exact`, else scaled up from a sample."""
        first = blocks[0][0]
        layers = self._layers(self.weights, first.double() if exact else first)
        size = (1 << 26) // len(self.groups) if first.is_cuda else 1024  # bounds the Jacobian
        total, rows = torch.zeros((), dtype=torch.float64), 0
        for block, _, weights in blocks:
            for x, weight in zip(block.split(size, 1), weights.split(size), strict=True):
                x = x.double() if exact else x
                y, s = layers.forward(x)
                jacobian = layers.jacobian(x, s).mul_(self.loss_curvature(y, weight).sqrt())
                total = total + (jacobian @ jacobian.T).double()
            rows += len(weights)
            if not exact and rows >= _CURVATURE_ROWS:
                break
        return total.cpu() * (sum(len(target) for _, target, _ in blocks) / rows)

    def _posterior(self, curvature: Tensor) -> laplace.Posterior:
        return laplace.posterior(self.weights, self.beta * curvature, self.alpha, self.groups)

    def exact_posterior(self, batch: Sequence[Any]) -> tuple[laplace.Posterior, float]:
        """The posterior from all rows, and the log evidence."""
        blocks = self.blocks(batch)
        posterior = self._posterior(self.gauss_newton(blocks, exact=True))
        error = self.error_and_gradient(self.weights, blocks)[0]
        return posterior, self.log_likelihood(error, len(batch[0])) + posterior.occam

    # Training

    @staticmethod
    def check_trainer(trainer: Any) -> None:
        if trainer.world_size > 1:
            raise PhotozError(
                "a Bayesian network trains on all rows at once, in one process; set devices=1. "
                "Only the mixture ensemble trains under DDP"
            )
        if trainer.strategy.root_device.type not in BLOCK_ROWS:
            raise PhotozError("a Bayesian network needs float64; set accelerator to cpu or cuda")
        if trainer.precision not in ("32-true", "64-true"):
            raise PhotozError(
                f"a Bayesian network's line search cannot work in {trainer.precision} precision; "
                "use 32-true or 64-true"
            )
        if trainer.gradient_clip_val or trainer.accumulate_grad_batches != 1:
            raise PhotozError(
                "a Bayesian network trains by L-BFGS, which neither clips nor accumulates gradients"
            )

    def setup(self, stage: str) -> None:
        self.check_trainer(self.trainer)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.LBFGS(
            [self._step], max_iter=_ITERATIONS, line_search_fn="strong_wolfe", tolerance_change=1e-5
        )

    def on_train_start(self) -> None:
        if self.trainer.num_training_batches != 1:
            raise PhotozError("a Bayesian network needs all rows in one batch: see FullBatchData")
        self.trainer.should_stop = self.converged and self.trainer.ckpt_path is not None

    def _minimise(self, blocks: list[Block], rows: int, curvature: Tensor) -> tuple[float, float]:
        """L-BFGS on a step u, with w = w0 + R' u and R' R the inverse curvature.

        Returns E and the fall in S.
        """
        precision, start = self.alpha[self.groups], self.weights
        root = laplace.inverse_root(
            self.beta * curvature + (precision + self.damping * self.beta * rows).diag()
        )
        trials: list[tuple[float, float, Tensor]] = []

        def closure() -> float:
            weights = start + self._step @ root
            error, gradient = self.error_and_gradient(weights, blocks)
            self._step.grad = root @ (self.beta * gradient + precision * weights)
            trials.append((self.beta * error + float(precision @ weights**2) / 2, error, weights))
            return trials[-1][0]

        optimizer: Any = self.optimizers()
        optimizer.step(closure)
        # The next round has other coordinates.
        self._step.zero_()
        optimizer.optimizer.state.clear()
        objective, error, weights = min(trials, key=lambda trial: trial[0])
        self._set_weights(weights)
        self.damping /= 2
        return error, trials[0][0] - objective

    def training_step(self, batch: Sequence[Any], batch_idx: int) -> None:
        blocks, rows = self.blocks(batch), len(batch[0])
        if not self.epoch_figures:
            # With few rows a weak first prior overfits, and the updates do not find their way back.
            self.alpha.fill_(self.fixed_alpha or min(max(3000 / rows, 0.1), 10))
        if self._curvature is None:
            self._curvature = self.gauss_newton(blocks, exact=False)
        error, gain = self._minimise(blocks, rows, self._curvature)
        self._curvature = self.gauss_newton(blocks, exact=False)
        posterior = self._posterior(self._curvature)
        self._root = posterior.root * self.beta**0.5

        figures = {
            "loss": error / rows,
            "log_evidence": self.log_likelihood(error, rows) + posterior.occam,
            "gamma": float(posterior.gamma.sum()),
        }
        alphas = zip(self.group_names, self.alpha.tolist(), strict=True)
        details = {"gain": gain} | {f"alpha/{name}": alpha for name, alpha in alphas}
        self.record(figures | self.noise_figures(), details)

        gains = [*(epoch["gain"] for epoch in self.epoch_figures), gain]
        recent = gains[_WARM_UP + 3 :][-2:]
        if len(recent) == 2 and max(recent) < max(self.tol * rows, 0.2):
            self.converged = self.trainer.should_stop = True
        elif len(gains) >= _WARM_UP:
            if self.fixed_alpha is None:
                self.alpha = laplace.next_alpha(self.weights, posterior.gamma, self.groups)
            self.update_noise(error, rows, posterior.gamma)

    # Validation

    def _as_if_left_out(self, block: Block, layers: Any, root: Tensor) -> Tensor:
        """The output at each training row after one Newton step away from that row."""
        x, target, weight = block
        y, s = layers.forward(x)
        reach = (root.to(x) @ layers.jacobian(x, s)).square_().sum(0)
        leverage = (reach * self.loss_curvature(y, weight)).clamp(max=0.9)
        return y + reach * self.loss(y, target, weight)[1] / (1 - leverage)

    def misses(self, batch: Sequence[Any], earlier: Tensor, root: Tensor) -> tuple[Tensor, Tensor]:
        """|dE/dy| of each training row: at `earlier` weights, and now as if it were left out."""
        before, now = [], []
        for block in self.blocks(batch):
            x, target, weight = block
            y = self._layers(earlier, x).forward(x)[0]
            before.append(self.loss(y, target, weight)[1].abs())
            y = self._as_if_left_out(block, self._layers(self.weights, x), root * self.beta**0.5)
            now.append(self.loss(y, target, weight)[1].abs())
        return torch.cat(before), torch.cat(now)

    def test_step(self, batch: Sequence[Any], batch_idx: int) -> None:
        weight = Rows(*batch).weight
        total = len(batch[0]) if weight is None else float(weight.sum())
        error = self.error_and_gradient(self.weights, self.blocks(batch))[0]
        self.log("test_loss", error / total, batch_size=len(batch[0]))

    def validation_step(self, batch: Sequence[Any], batch_idx: int) -> None:
        for block in self.blocks(batch):
            x, target, weight = block
            layers = self._layers(self.weights, x)
            if Rows(*batch).trained_on and self._root is not None:
                y = self._as_if_left_out(block, layers, self._root)
            else:
                y = layers.forward(x)[0]
            right = weight @ ((y > 0) == (target > 0.5)).to(weight)
            sums = [self.loss(y, target, weight)[0], right, weight.sum()]
            self._validation_sums.append(torch.stack(sums))

    def on_validation_epoch_end(self) -> None:
        loss, right, weight = torch.stack(self._validation_sums).sum(0).tolist()
        self._validation_sums = []
        self.record(
            {"val_loss": loss / weight} | self.validation_figures(loss / weight, right / weight)
        )


class RegressorModule(EvidenceModule):
    """A Bayesian network for a standardised target, with the sum of squares for E.

    It also logs `beta` and `val_rms`.

    Args:
        network: As for `EvidenceModule`, as are the other `options`.
        target_scale: What the target was divided by. The evidence, `beta` and `val_rms` are logged
            for the target itself.
        beta: The inverse variance of the noise to start from.
    """

    def __init__(
        self, network: nn.Module, *, target_scale: float = 1.0, beta: float = 3.0, **options: Any
    ) -> None:
        super().__init__(network, **options)
        self.target_scale, self.beta = target_scale, beta

    def loss(self, y: Tensor, target: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        miss = y - target
        residual = miss * weight
        return (residual * miss).sum() / 2, residual

    def loss_curvature(self, y: Tensor, weight: Tensor) -> Tensor:
        return weight

    def log_likelihood(self, error: float, rows: int) -> float:
        standardised = laplace.gaussian_log_likelihood(error, rows, self.beta)
        return standardised - rows * math.log(self.target_scale)

    def update_noise(self, error: float, rows: int, gamma: Tensor) -> None:
        self.beta = laplace.next_beta(error, rows, gamma)

    def noise_figures(self) -> dict[str, float]:
        return {"beta": self.beta / self.target_scale**2}

    def validation_figures(self, loss: float, accuracy: float) -> dict[str, float]:
        return {"val_rms": math.sqrt(2 * loss) * self.target_scale}


class ClassifierModule(EvidenceModule):
    """A Bayesian network for the classes 0 and 1, with the cross-entropy for E.

    The network's output is a logit. It also logs `val_accuracy`, and takes the arguments of
    `EvidenceModule`.
    """

    def loss(self, y: Tensor, target: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        error = binary_cross_entropy_with_logits(y, target, weight, reduction="sum")
        return error, (y.sigmoid() - target) * weight

    def loss_curvature(self, y: Tensor, weight: Tensor) -> Tensor:
        return y.sigmoid() * (-y).sigmoid() * weight

    def validation_figures(self, loss: float, accuracy: float) -> dict[str, float]:
        return {"val_accuracy": accuracy}
