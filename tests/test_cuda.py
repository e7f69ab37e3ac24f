"""On a GPU, against the CPU."""

import numpy as np
import pytest
import torch
from conftest import small_models
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from photoz_torch import MixtureEnsemble, load, save
from photoz_torch.catalog import read_table
from photoz_torch.datasets.named import SAMPLE
from photoz_torch.neighbors import NeighborSearch

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
]


@pytest.mark.parametrize(
    "kind", [kind for kind, model in small_models().items() if hasattr(model, "device")]
)
def test_training_on_the_gpu_and_predicting_anywhere(kind, fitted, galaxies, tmp_path):
    model = small_models()[kind].set_params(device="cuda").fit(galaxies.train, galaxies.z)
    columns = model.predict_columns(galaxies.test)
    on_cpu = fitted[kind].predict_redshift(galaxies.test)
    assert np.std(columns["z_phot"] - galaxies.z_test) < 1.1 * np.std(on_cpu - galaxies.z_test)
    save(model, tmp_path / "a.photoz")
    for device in ("cpu", "cuda"):
        again = load(tmp_path / "a.photoz", device).predict_columns(galaxies.test)
        for name in ("z_phot", "z_err"):
            # Rounding may change which Gaussians are merged, in a few rows.
            assert np.isclose(again[name], columns[name], rtol=1e-3, atol=1e-5).mean() > 0.99


def test_an_ensemble_with_classes_and_a_range_trains_there(galaxies):
    labels = np.where(galaxies.train["g"] - galaxies.train["r"] < 0.8, "blue", "red")
    model = MixtureEnsemble(epochs=5, tolerance=1, device="cuda")
    model.fit(galaxies.train, galaxies.z, z_range=(0, 0.17), classes=labels)
    columns = model.predict_columns(galaxies.train)
    assert np.mean((columns["p_red"] > 0.5) == (labels == "red")) > 0.9
    assert columns["p_beyond"][galaxies.z > 0.21].mean() > 0.5


def test_a_model_with_filters_trains_there(galaxies):
    filters = [f"sdss2010-{band}" for band in "ugriz"]
    model = MixtureEnsemble(filters=filters, simulated_rows=40_000, device="cuda")
    model.fit(galaxies.train).set_params(priors={"qso": 0.05})
    columns = model.predict_columns(galaxies.test, p_above=[1])
    assert np.median(abs(columns["z_phot"] - galaxies.z_test)) < 0.025
    assert np.mean(columns["p_galaxy"] > 0.5) > 0.95


@pytest.mark.parametrize("precision", ["highest", "high"])
@pytest.mark.parametrize("spread", [1, 0.001])
def test_the_gpu_search_is_exact(precision, spread):
    rng = np.random.default_rng(0)
    reference, queries = (
        rng.choice([15, 22], (n, 1)) + spread * rng.normal(size=(n, 16)) for n in (3000, 9000)
    )
    torch.set_float32_matmul_precision(precision)
    try:
        index = NeighborSearch(reference, device="cuda").query(queries, 10)[1]
    finally:
        torch.set_float32_matmul_precision("highest")
    assert_array_equal(index, cdist(queries, reference).argsort()[:, :10])


@pytest.mark.parametrize("experiment", ["gg", "pdf", "qso_knn"])
def test_the_commands(experiment, photoz):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.max_memory_allocated()
    photoz(
        "train",
        f"+experiment={experiment}",
        "data=sample",
        "device=cuda",
        "hydra.run.dir=run",
        "report=false",
    )
    assert torch.cuda.max_memory_allocated() > before
    photoz("predict", "run", SAMPLE, "-o", "out.parquet", "--device", "cuda")
    assert_allclose(
        read_table("out.parquet")["z_phot"],
        load("run/model.photoz").predict(read_table(SAMPLE)),
        atol=1e-3,
    )
