"""Lightning modules that train the tanh network by L-BFGS, alternating with evidence updates."""

import logging
from collections import defaultdict

import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from photoz_torch.nn import laplace
from photoz_torch.nn.tanh_mlp import Layers, initial_weights, relevance_groups, with_ones

log = logging.getLogger(__name__)

_WARM_UP = (
    3  # rounds before the first evidence update: far from a minimum, it would prune the network
)
_ITERATIONS = 20  # of L-BFGS in a round
_CURVATURE_ROWS = (
    8192  # enough to precondition and to count well-determined weights; the last pass takes all
)
_BLOCK_ROWS = {"cpu": 8192, "cuda": 1 << 19}


class EvidenceModule(LightningModule):
    """One training step is one round: precondition, minimise S, and re-estimate alpha and beta.

    Passes over the rows run in float32 on the device; the small dense algebra runs in float64 on
    the CPU.
    """

    beta = 1.0

    def __init__(
        self,
        x: Tensor,
        target: Tensor,
        weight: Tensor,
        *,
        hidden: int,
        ard: bool,
        tol: float,
        seed: int,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        generator = torch.Generator().manual_seed(seed)
        self.weights = initial_weights(x.shape[1], hidden, generator)
        self.groups = relevance_groups(x.shape[1], hidden) * ard
        # With few rows a weak first prior overfits, and the evidence updates do not find their way
        # back.
        self.alpha = torch.full(
            (int(self.groups[-1]) + 1,), min(max(3000 / len(x), 0.1), 10), dtype=torch.float64
        )
        self.rows, self.tol = len(x), tol
        # Shuffled, so that the first block is a fair sample.
        order = torch.randperm(len(x), generator=generator).to(x.device)
        size = _BLOCK_ROWS[x.device.type]
        self.blocks = [
            (with_ones(x[rows]), target[rows], weight[rows]) for rows in order.split(size)
        ]
        self.history: dict[str, list] = defaultdict(list)
        self.damping = 1e-3

    def loss(self, y: Tensor, target: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """A block's error E, and dE/dy."""
        raise NotImplementedError

    def loss_curvature(self, y: Tensor, weight: Tensor) -> Tensor:
        """d2E/dy2."""
        raise NotImplementedError

    def log_likelihood(self, error: float) -> float:
        return -error

    def update_noise(self, error: float, gamma: Tensor) -> None:
        """Only the regressor has a noise level."""

    def error_and_gradient(self, weights: Tensor) -> tuple[float, Tensor]:
        layers = Layers.of(weights, self.blocks[0][0])
        sums = []
        for x, target, weight in self.blocks:
            y, s = layers.forward(x)
            error, residual = self.loss(y, target, weight)
            sums.append(torch.cat([error[None], layers.gradient(x, s, residual)]))
        total = torch.stack(sums).sum(0, dtype=torch.float64).cpu()
        return float(total[0]), total[1:]

    def gauss_newton(self, exact: bool) -> Tensor:
        """J' diag(d2E/dy2) J: over all rows in float64 if `exact`, else scaled up from a sample."""
        total, rows = torch.zeros((), dtype=torch.float64), 0
        for block, _, weights in self.blocks:
            size = (1 << 26) // len(self.weights) if block.is_cuda else 1024  # bounds the Jacobian
            for x, weight in zip(block.split(size, 1), weights.split(size), strict=True):
                x = x.double() if exact else x
                layers = Layers.of(self.weights, x)
                y, s = layers.forward(x)
                jacobian = layers.jacobian(x, s).mul_(self.loss_curvature(y, weight).sqrt())
                total = total + (jacobian @ jacobian.T).double()
            rows += len(weights)
            if not exact and rows >= _CURVATURE_ROWS:
                break
        return total.cpu() * (self.rows / rows)

    def minimise(self, curvature: Tensor) -> tuple[float, float]:
        """L-BFGS on u, with w = w0 + R' u and R' R the inverse curvature.

        Returns E and the fall in S.
        """
        precision, start = self.alpha[self.groups], self.weights
        root = laplace.inverse_root(
            self.beta * curvature + (precision + self.damping * self.beta * self.rows).diag()
        )
        u = torch.zeros_like(start)
        trials: list[tuple[float, float, Tensor]] = []

        def closure() -> float:
            weights = start + u @ root
            error, gradient = self.error_and_gradient(weights)
            u.grad = root @ (self.beta * gradient + precision * weights)
            trials.append((self.beta * error + float(precision @ weights**2) / 2, error, weights))
            return trials[-1][0]

        torch.optim.LBFGS(
            [u], max_iter=_ITERATIONS, line_search_fn="strong_wolfe", tolerance_change=1e-5
        ).step(closure)
        objective, error, self.weights = min(trials, key=lambda trial: trial[0])
        self.damping /= 2
        return error, trials[0][0] - objective

    def posterior(self, curvature: Tensor) -> laplace.Posterior:
        return laplace.posterior(self.weights, self.beta * curvature, self.alpha, self.groups)

    def on_train_start(self) -> None:
        self.curvature = self.gauss_newton(exact=False)

    def training_step(self, step: int, index: int) -> None:
        self.error, gain = self.minimise(self.curvature)
        self.curvature = self.gauss_newton(exact=False)
        posterior = self.posterior(self.curvature)
        evidence = self.log_likelihood(self.error) + posterior.occam
        record = {
            "loss": self.error / self.rows,
            "log_evidence": evidence,
            "gamma": float(posterior.gamma.sum()),
        }
        for name, value in (
            record | {"beta": self.beta, "alpha": self.alpha.tolist(), "gain": gain}
        ).items():
            self.history[name].append(value)
        if step % 5 == 4:
            log.info(
                "round %d: loss %.5f, log evidence %.1f (standardised), %.0f effective weights",
                step + 1,
                *record.values(),
            )
        recent = self.history["gain"][_WARM_UP + 3 :][-2:]
        if len(recent) == 2 and max(recent) < max(self.tol * self.rows, 0.2):
            self.trainer.should_stop = True
        elif step + 1 >= _WARM_UP:
            self.alpha = laplace.next_alpha(self.weights, posterior.gamma, self.groups)
            self.update_noise(self.error, posterior.gamma)

    def configure_optimizers(self) -> None:
        """L-BFGS starts afresh in each round, in that round's coordinates."""


class RegressorModule(EvidenceModule):
    """Sum of squares, for a standardised target."""

    beta = 3.0

    def loss(self, y: Tensor, target: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        miss = y - target
        residual = miss * weight
        return (residual * miss).sum() / 2, residual

    def loss_curvature(self, y: Tensor, weight: Tensor) -> Tensor:
        return weight

    def log_likelihood(self, error: float) -> float:
        return laplace.gaussian_log_likelihood(error, self.rows, self.beta)

    def update_noise(self, error: float, gamma: Tensor) -> None:
        self.beta = laplace.next_beta(error, self.rows, gamma)


class ClassifierModule(EvidenceModule):
    """Cross-entropy; the network's output is a logit."""

    def loss(self, y: Tensor, target: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        return binary_cross_entropy_with_logits(y, target, weight, reduction="sum"), (
            y.sigmoid() - target
        ) * weight

    def loss_curvature(self, y: Tensor, weight: Tensor) -> Tensor:
        return y.sigmoid() * (-y).sigmoid() * weight
