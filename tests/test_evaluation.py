"""Metrics, splits, weights and the papers' analyses."""

import numpy as np
import pyarrow as pa
import pytest
from astropy import stats
from conftest import rows_of
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.stats import iqr, kstest, median_abs_deviation, norm
from sklearn.metrics import confusion_matrix

from photoz_torch import ColorRedshiftRelation, Mixture, NeighborsRegressor, Photometry
from photoz_torch.estimators.diagnostics import near_far_boundary
from photoz_torch.evaluation import metrics
from photoz_torch.evaluation.nz import stacked_nz
from photoz_torch.evaluation.runs import paired_difference
from photoz_torch.evaluation.score import Confusion, score
from photoz_torch.evaluation.splits import Fold, find_objects, fold_numbers, split_objects
from photoz_torch.evaluation.weights import even_weights, target_weights
from photoz_torch.papers import contamination
from photoz_torch.papers.genetic import GeneticSearch
from photoz_torch.photometry import read_features


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def gaussians(means, sigma):
    return Mixture(np.ones((len(means), 1)), means[:, None], np.full((len(means), 1), sigma))


def test_point_metrics_against_astropy_and_scipy(rng):
    z, dz = rng.uniform(0, 2, 5000), 0.05 * rng.standard_t(3, 5000) + 0.01
    found = metrics.point_metrics(np.append(z + dz, np.nan), np.append(z, 1))
    clipped, once = (
        stats.sigma_clip(dz, 3, maxiters=passes, cenfunc="mean") for passes in (None, 1)
    )
    expected = {
        "rows": 5000,
        "sigma_3": clipped.std(),
        "rejected": clipped.mask.mean(),
        "sigma_3_one_pass": once.std(),
        "nmad": median_abs_deviation(dz / (1 + z), scale="normal"),
        "interquartile": iqr(dz),
        "var_dz": np.mean(dz**2) - np.mean(dz) ** 2,
        "var_abs_dz": np.mean(dz**2) - np.mean(np.abs(dz)) ** 2,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_density_metrics_against_a_gaussians_closed_forms(rng):
    means = rng.uniform(1, 2, 20_000)
    z = means + 0.1 * rng.normal(size=len(means))
    found = metrics.density_metrics(metrics.density_scores(gaussians(means, 0.1), z))
    assert found["ks"] == pytest.approx(kstest((z - means) / 0.1, "norm").statistic)
    expected = {
        "cde_loss": -1 / (0.2 * np.sqrt(np.pi)),
        "log_likelihood": -norm(scale=0.1).entropy(),
        "crps": 0.1 / np.sqrt(np.pi),
        "coverage_68": 0.6827,
        "coverage_95": 0.95,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=0.015)


def test_the_confusion_matrix_has_answers_in_rows(rng):
    p, truth = rng.random(200) ** 2, rng.random(200) < 0.6
    found = Confusion.of(near_far_boundary(0.5), {"p_far": p, "z_spec": truth})
    assert found.counts.tolist() == confusion_matrix(truth, p > 0.5).T.tolist()


@pytest.mark.parametrize("rows", [500, 80_000])
def test_the_bootstrap_gives_the_standard_error(rng, rows):
    x = rng.normal(size=rows)
    assert metrics.bootstrap(lambda which: {"mean": x[which].mean()}, rows)[
        "mean"
    ] == pytest.approx(rows**-0.5, rel=0.2)


def test_paired_differences_match_rows_and_cancel_shared_noise(rng):
    z, noise = rng.uniform(1, 2, 1000), 0.1 * rng.normal(size=1000)
    first, second = (
        {"row": np.arange(1000), "z_phot": z + noise + shift, "z_spec": z}
        | metrics.density_scores(gaussians(z + noise, 0.1), z)
        for shift in (0, 0.001)
    )
    found = paired_difference(first, rows_of(second, rng.permutation(1000)[:600]))
    assert found.rows == 600
    assert found.difference["bias"] == pytest.approx(0.001) and found.error["bias"] < 1e-12


def test_the_stack_has_no_error_that_would_leave_the_model_out(rng):
    means, edges = rng.uniform(1, 2, 4000), np.linspace(0.5, 2.5, 9)
    found = stacked_nz(gaussians(means, 0.1), edges)
    each = np.diff(norm.cdf(edges, means[:, None], 0.1)) / 0.25
    assert_allclose(found["stacked"], each.mean(0), atol=1e-9)
    assert set(found) == {"edges", "stacked"}


def test_the_control_is_calibrated_and_useless(fitted, galaxies):
    model = fitted["mlp"]
    found = score(model, model.features(galaxies.test), galaxies.z_test).metrics
    assert (
        found["control"]["ks"] < 0.07
        and found["control"]["cde_loss"] > found["all"]["cde_loss"] / 2
    )
    assert sum(row["rows"] for row in found["by_magnitude"]) == found["all"]["rows"]


def test_objects_are_linked_by_id_magnitudes_or_place():
    prints = np.array([1, 1, 2, 3, 4, 5, 6, 7], np.uint64)
    ids = pa.chunked_array([["a", "b", "b", "c", "d", "", "", None]])
    position = np.array([1, 2, 3, 359.99995, 0.00005, 6, np.nan, np.nan]), np.zeros(8)
    assert find_objects(prints, ids, position).tolist() == [0, 0, 0, 1, 1, 2, 3, 4]


def test_a_placeholder_is_no_identity():
    found = find_objects(
        np.arange(200, dtype=np.uint64), pa.chunked_array([np.zeros(200, int)]), [np.zeros(200)] * 2
    )
    assert len(set(found)) == 200


@pytest.mark.parametrize("seed", range(3))
def test_splits_keep_objects_together(rng, seed):
    objects = rng.integers(3000, size=6000)
    split = split_objects(objects, seed)
    assert (np.sum(split, axis=0) == 1).all()
    assert sum(len(set(objects[part])) for part in split) == len(set(objects))
    assert_allclose(np.mean(split, axis=1), [0.6, 0.2, 0.2], atol=0.02)
    assert np.array_equal(split, split_objects(objects, seed)) and not np.array_equal(
        split, split_objects(objects, 9)
    )
    fold = fold_numbers(objects, 4, seed)
    assert set(fold) == {0, 1, 2, 3}
    assert len(set(zip(objects, fold, strict=True))) == len(set(objects))


def test_even_weights_flatten_a_density(rng):
    features = NeighborsRegressor().training_features(rng.normal(size=(6000, 1)))
    counts = np.histogram(features.values[:, 0], 4, (-2, 2), weights=even_weights(features))[0]
    assert_allclose(counts / counts.mean(), 1, atol=0.06)


def test_target_weights_recover_a_real_targets_mean_redshift(galaxies, rng):
    source, target = (
        rows_of(galaxies.all, slice(1500, 5000)),
        rows_of(galaxies.all, slice(5000, None)),
    )
    target = rows_of(
        target, rng.random(len(target["r"])) < 1 / (1 + np.exp(3 * (target["u"] - target["r"] - 2)))
    )
    weight = target_weights(
        read_features(source, Photometry()), read_features(target, Photometry())
    )
    assert np.average(source["redshift"], weights=weight) == pytest.approx(
        target["redshift"].mean(), abs=0.006
    )


def test_target_weights_predict_the_targets_accuracy(rng):
    x, target = rng.random((16_000, 1)), rng.beta(4, 1, (8000, 1))
    z = 1 + x[:, 0] + 0.1 * x[:, 0] * rng.normal(size=len(x))
    model = NeighborsRegressor(50, 0).fit(x[:8000], z[:8000])
    features = model.features(x[8000:])
    found = score(
        model, features, z[8000:], target_weights(features, model.features(target))
    ).metrics
    # The noise is 0.1 x, and the mean of x^2 is 1/3 in the source and 2/3 in the target.
    assert found["all"]["rms"] == pytest.approx(0.1 * np.sqrt(1 / 3), rel=0.05)
    assert found["target"]["rms"] == pytest.approx(0.1 * np.sqrt(2 / 3), rel=0.05)


def test_evolution_finds_a_hidden_string_and_tries_each_once(rng):
    hidden, tried = rng.random(16) < 0.5, []

    def cost(bits):
        tried.append(bits)
        return float(np.sum(bits != hidden))

    best, record = GeneticSearch().evolve(cost, 16, 0)
    assert best == tuple(hidden) and record["evaluated"] == len(tried) == len(set(tried))
    assert len(record["history"]["best"]) == 58 and (np.diff(record["history"]["best"]) <= 0).all()


@pytest.mark.parametrize(
    "model", [NeighborsRegressor(), ColorRedshiftRelation()], ids=lambda model: model.kind
)
def test_the_genetic_search_drops_noise(rng, model):
    x = rng.random((1200, 6))
    z, held = 1 + x[:, 1] + x[:, 4], np.arange(1200) % 3 == 0
    _, features, _ = GeneticSearch()(model, model.training_features(x), z, [Fold(~held, held)], 0)
    assert features.names == ["x1", "x4"]


def test_number_counts_against_quadrature_with_our_own_distances():
    def shell(z):
        def hubble(x):
            return np.sqrt(0.3 * (1 + x) ** 3 + 0.7)

        distance = 2997.92458 * quad(lambda x: 1 / hubble(x), 0, z)[0]
        k = -2.5 * np.log10((1 + z) * ((1 + z) / 1.1) ** -2.5)
        x = 10 ** (
            0.4 * (-20.44 - 1.62 * (z - 0.1) - (20.5 - 5 * np.log10(distance * (1 + z)) - 25 - k))
        )
        density = 0.4 * np.log(10) * 0.0149 * 10 ** (0.072 * (z - 0.1)) * x**-0.05 * np.exp(-x)
        return density * distance**2 * 2997.92458 / hubble(z) * (np.pi / 180) ** 2

    assert contamination.number_counts(np.array([20.5]), 0.5, 1.5, -2.5, True)[0] == pytest.approx(
        quad(shell, 0.5, 1.5)[0], rel=1e-3
    )


def test_bright_counts_are_euclidean():
    counts = contamination.number_counts(np.array([9.0, 10.0]), 0, 1, -2.5, False)
    assert np.log10(counts[1] / counts[0]) == pytest.approx(0.6, abs=0.02)
