import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from torch.nn.functional import binary_cross_entropy_with_logits

from photoz_torch import BayesianMLPClassifier, BayesianMLPRegressor, PhotozError
from photoz_torch.nn import TanhNetwork, laplace
from photoz_torch.training import evidence


def network(weights, x, hidden):
    """The textbook form, for autograd."""
    first = weights[: -hidden - 1].reshape(-1, hidden)
    return torch.tanh(x @ first[:-1] + first[-1]) @ weights[-hidden - 1 : -1] + weights[-1]


class Textbook(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = TanhNetwork(3, 4).weights

    def forward(self, x):
        return network(self.weights, x, 4)


@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.parametrize("classify", [False, True])
def test_gradient_and_gauss_newton_against_autograd(classify, by_hand, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setitem(evidence.BLOCK_ROWS, "cpu", 16)
    rng = np.random.default_rng(0)
    x, target, weight = map(
        torch.tensor, (rng.normal(size=(50, 3)), rng.random(50).round(), rng.random(50))
    )
    kind = evidence.ClassifierModule if classify else evidence.RegressorModule
    module = kind(TanhNetwork(3, 4) if by_hand else Textbook())
    blocks = module.blocks((x, target, weight))
    assert_allclose(module(x).detach(), network(module.weights, x, 4))

    def loss(y):
        if classify:
            return binary_cross_entropy_with_logits(y, target, weight, reduction="sum")
        return (weight * (y - target) ** 2).sum() / 2

    gradient, error = torch.func.grad_and_value(lambda w: loss(network(w, x, 4)))(module.weights)
    found = module.error_and_gradient(module.weights, blocks)
    assert found[0] == pytest.approx(float(error))
    assert_allclose(found[1], gradient, atol=1e-12)
    jacobian = torch.autograd.functional.jacobian(lambda w: network(w, x, 4), module.weights)
    loss_curvature = torch.autograd.functional.hessian(loss, network(module.weights, x, 4))
    assert_allclose(
        module.gauss_newton(blocks, exact=True), jacobian.T @ loss_curvature @ jacobian, atol=1e-12
    )


def test_evidence_against_bayesian_linear_regression():
    rng = np.random.default_rng(1)
    x, groups = rng.normal(size=(40, 5)), torch.tensor([0, 0, 1, 1, 1])
    t = x @ [2, -1, 0.3, 0.1, -0.2] + 0.5 * rng.normal(size=40)

    def exact(alpha, beta):
        return multivariate_normal(cov=x / alpha[groups] @ x.T + np.eye(40) / beta).logpdf(t)

    alpha, beta = np.array([1.0, 1.0]), 1.0
    for _ in range(100):
        weights = torch.tensor(
            np.linalg.solve(beta * x.T @ x + np.diag(alpha[groups]), beta * x.T @ t)
        )
        error = np.sum((x @ weights.numpy() - t) ** 2) / 2
        posterior = laplace.posterior(
            weights, torch.tensor(beta * x.T @ x), torch.tensor(alpha), groups
        )
        assert laplace.gaussian_log_likelihood(error, 40, beta) + posterior.occam == pytest.approx(
            exact(alpha, beta)
        )
        alpha, beta = (
            laplace.next_alpha(weights, posterior.gamma, groups).numpy(),
            laplace.next_beta(error, 40, posterior.gamma),
        )
    for step in (
        np.vstack([np.eye(3), -np.eye(3)]) * 0.02 + 1
    ):  # the updates end at the evidence's maximum
        assert exact(alpha * step[:2], beta * step[2]) < exact(alpha, beta)


@pytest.fixture(scope="module")
def noisy():
    rng = np.random.default_rng(2)
    x = rng.normal(size=(3000, 3))
    y = np.sin(2 * x[:, 0]) + 0.3 * x[:, 1] ** 2 - 0.3 + 0.1 * rng.normal(size=3000)
    return x, y, BayesianMLPRegressor(10).fit(x, y)


def test_beta_recovers_the_noise(noisy):
    assert noisy[2].beta_ ** -0.5 == pytest.approx(0.1, rel=0.04)
    assert 5 < noisy[2].gamma_ < len(noisy[2].predictor_.density.network.weights)


def test_a_noise_input_is_switched_off(noisy):
    assert noisy[2].relevance_["x2"] < 1e-3 * min(
        noisy[2].relevance_["x0"], noisy[2].relevance_["x1"]
    )


def test_variance_and_evidence_against_dense_algebra(noisy):
    x, y, model = noisy
    density = model.predictor_.density
    weights, queries = torch.tensor(density.network.weights), np.vstack([x[:5], 3 * x[:5]])

    def output(w, rows):
        return (
            network(w, torch.tensor((rows - density.network.centre) / density.network.scale), 10)
            * density.z_scale
            + density.z_centre
        )

    jacobian, g = (torch.func.jacfwd(output)(weights, rows).numpy() for rows in (x, queries))
    alpha = model.alpha_[np.arange(len(weights)) // 10]
    curvature = model.beta_ * jacobian.T @ jacobian + np.diag(alpha)
    expected = 1 / model.beta_ + np.einsum("ni,ij,nj->n", g, np.linalg.inv(curvature), g)
    assert_allclose(model.predict_variance(queries), expected, rtol=2e-3)
    misfit = (
        model.beta_ * np.sum((output(weights, x).numpy() - y) ** 2)
        + alpha @ density.network.weights**2
    )
    volume = (
        np.log(alpha).sum()
        - np.linalg.slogdet(curvature)[1]
        + len(y) * np.log(model.beta_ / (2 * np.pi))
    )
    assert model.log_evidence_ == pytest.approx((volume - misfit) / 2, abs=0.1)


def test_one_alpha(noisy):
    x, y, ard = noisy
    model = BayesianMLPRegressor(10, ard=False).fit(x, y)
    assert model.alpha_.shape == (1,) and model.log_evidence_ < ard.log_evidence_
    assert model.score(x, y) > 0.97


def test_weights_set_the_mean_of_conflicting_rows():
    x = np.tile(np.linspace(0, 1, 200), 2)[:, None]
    model = BayesianMLPRegressor(3).fit(x, np.repeat([1.0, 2.0], 200), np.repeat([3, 1], 200))
    assert_allclose(model.predict(x), 1.25, atol=0.02)


def test_the_classifier_recovers_known_probabilities():
    rng = np.random.default_rng(3)
    x = rng.normal(size=(4000, 2))
    p = 1 / (1 + np.exp(-2 * x[:, 0] * x[:, 1]))
    model = BayesianMLPClassifier(6).fit(x, rng.random(4000) < p)
    assert np.abs(model.predict_proba(x)[:, 1] - p).mean() < 0.03
    assert model.predict(x).dtype == bool and not hasattr(model, "beta_")


@pytest.mark.parametrize("z", [np.linspace(0.1, 0.3, 8), np.full(8, 0.2)])
def test_fewer_rows_than_weights_and_constants_stay_finite(z):
    x = np.column_stack([np.arange(8.0), np.ones(8)])
    model = BayesianMLPRegressor().fit(x, z)
    assert np.isfinite([*model.predict(x), *model.predict_variance(x), model.log_evidence_]).all()


def test_one_class_is_an_error():
    for model, y in (
        (BayesianMLPClassifier(), np.zeros(9)),
        (BayesianMLPClassifier(threshold=1), np.arange(9) / 10),
    ):
        with pytest.raises(PhotozError, match="classes"):
            model.fit(np.eye(9), y)
