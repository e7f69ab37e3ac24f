from functools import partial
from operator import attrgetter

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from photoz_torch import NeighborsRegressor, PhotozError, load, save
from photoz_torch.neighbors import NeighborSearch

METHODS = ["tree", "faiss", "torch"]


@pytest.fixture
def points():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(900, 4)) * [1, 10, 0.1, 3]
    z = np.abs(x[:, 0] + 0.2 * rng.normal(size=900))
    return x[:700], z[:700], x[700:], z[700:]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dimensions", [1, 4, 16])
def test_search_agrees_with_brute_force(method, dimensions):
    rng = np.random.default_rng(dimensions)
    reference, queries = rng.normal(size=(1500, dimensions)), rng.normal(size=(300, dimensions))
    exact = cdist(queries, reference)
    distance, index = NeighborSearch(reference, method).query(queries, 12)
    assert_array_equal(index, exact.argsort()[:, :12])
    assert_allclose(distance, np.sort(exact)[:, :12])


@pytest.mark.parametrize("method", METHODS)
def test_many_queries_in_tight_clumps(method):
    """Two clumps, so that centring alone does not cure float32's cancellation."""
    rng = np.random.default_rng(1)
    reference, queries = (
        rng.choice([15, 22], (n, 1)) + 0.001 * rng.normal(size=(n, 5)) for n in (300, 40_000)
    )
    assert_array_equal(
        NeighborSearch(reference, method).query(queries, 3)[1],
        cdist(queries, reference).argsort()[:, :3],
    )


@pytest.mark.parametrize("method", METHODS)
def test_edges_of_the_search(method):
    search = NeighborSearch(np.random.default_rng(2).normal(size=(10_000, 2)), method)
    assert search.query(np.empty((0, 2)), 3)[1].shape == (0, 3)
    with pytest.raises(PhotozError, match="finite"):
        search.query(np.full((1, 2), np.nan), 3)
    with pytest.raises(PhotozError, match="more than"):
        search.query(np.zeros((1, 2)), 10_001)
    assert sorted(NeighborSearch(np.eye(3), method).query(np.zeros((1, 3)), 3)[1][0]) == [0, 1, 2]


def test_macos_never_loads_faiss(monkeypatch):
    monkeypatch.setattr("sys.platform", "darwin")
    assert NeighborSearch(np.eye(16)).method == "tree"


@pytest.mark.parametrize(
    ("scaling", "scaler"), [("standard", StandardScaler), ("minmax", MinMaxScaler)]
)
def test_the_estimate_agrees_with_scikit_learn(points, scaling, scaler):
    x, z, queries, _ = points
    peer = make_pipeline(
        scaler(), KNeighborsRegressor(22, weights=lambda distance: distance**-4.0)
    ).fit(x, z)
    assert_allclose(
        NeighborsRegressor(22, 4, scaling=scaling).fit(x, z).predict(queries), peer.predict(queries)
    )


def test_a_fitted_model_follows_k_and_p(points, tmp_path):
    x, z, queries, _ = points
    save(NeighborsRegressor(22, 4).fit(x, z).set_params(k=3, p=1), tmp_path / "knn")
    expected = NeighborsRegressor(3, 1).fit(x, z).predict(queries)
    assert_allclose(load(tmp_path / "knn").predict(queries), expected)


def test_neighbours_at_no_distance_share_the_weight():
    model = NeighborsRegressor(3, 10).fit([[0.0], [0], [1], [2]], [1.0, 2, 7, 9])
    assert_allclose(model.predict([[0.0], [1], [1 + 1e-200]]), [1.5, 7, 7])


def test_bags_average_their_members(points):
    x, z, queries, _ = points
    model = NeighborsRegressor(5, 1, bags=3, bag_fraction=0.5, scaling="none").fit(x, z)
    members = [
        KNeighborsRegressor(5, weights="distance").fit(x[rows], z[rows]).predict(queries)
        for rows in model.predictor_.density.bags
    ]
    assert [len(rows) for rows in model.predictor_.density.bags] == [350] * 3
    assert_allclose(model.predict(queries), np.mean(members, axis=0))


def test_the_pdf_is_roughly_calibrated(points):
    x, z, queries, truth = points
    assert (
        0.6
        < np.mean(
            np.abs(NeighborsRegressor().fit(x, z).predict_pdf(queries).cdf(truth) - 0.5) < 0.34
        )
        < 0.88
    )


@pytest.mark.parametrize("bags", [0, 2])
def test_each_grid_cell_is_that_model(points, bags, monkeypatch):
    monkeypatch.setattr(NeighborsRegressor, "chunk_rows", 64)
    monkeypatch.setattr("photoz_torch.fitted.neighbors.SURFACE_ROWS", 3)
    x, z, queries, truth = points
    weight, powers = np.linspace(1, 3, len(z)), [1, 2.5, 10]
    surface = (
        NeighborsRegressor(50, bags=bags).fit(x, z, weight).variance_surface(queries, truth, powers)
    )
    for k, column in ((1, 0), (22, 1), (50, 2)):
        model = NeighborsRegressor(k, powers[column], bags=bags).fit(x, z, weight)
        assert surface[k - 1, column] == pytest.approx(np.var(model.predict(queries) - truth))


@pytest.mark.parametrize("backend", ["cuda.matmul", "mkldnn.matmul"])
def test_the_search_is_exact_whatever_precision_torch_is_set_to(backend, request):
    settings = attrgetter(backend)(torch.backends)
    request.addfinalizer(partial(setattr, settings, "fp32_precision", settings.fp32_precision))
    settings.fp32_precision = "tf32"
    reference, queries = np.random.default_rng(0).normal(size=(2, 300, 12))
    index = NeighborSearch(reference, "torch").query(queries, 5)[1]
    squared = ((queries[:, None] - reference) ** 2).sum(2)
    assert (index == squared.argsort(1)[:, :5]).all()
