"""That `device="cuda"` keeps the work on the GPU, as far as a pretended one can show."""

from copy import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from pretend_gpu import GPU, OnGpu, PretendGpu
from scipy.spatial.distance import cdist

from photoz_torch import MixtureEnsemble, Photometry, load
from photoz_torch.neighbors import NeighborSearch
from photoz_torch.photometry import read_features
from photoz_torch.predict.chunk import grid_columns
from photoz_torch.training import EnsembleModule, PhotometryData, SimulatedData
from photoz_torch.training.data import SimulatedRows
from photoz_torch.training.distillation import DistillationModule, TransferData


@pytest.fixture
def gpu(monkeypatch):
    generator = torch.Generator
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "Generator", lambda device="cpu": generator())
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    yield PretendGpu()
    torch.__future__.set_overwrite_module_params_on_conversion(False)


@pytest.fixture(scope="module")
def model(galaxies):
    """With a student, Gaussians to merge, and a second model for the cut on redshift."""
    options = {"components": 5, "layers": 2, "hidden": 16, "epochs": 4, "tolerance": 1}
    return MixtureEnsemble(4, **options).fit(galaxies.train, galaxies.z, z_range=(0, 0.17))


def test_the_pretence_catches_what_a_gpu_would(gpu):
    with gpu:
        x = torch.ones(3, device="cuda") * 2
        with pytest.raises(RuntimeError, match="two devices"):
            x + torch.ones(3)
        with pytest.raises(TypeError, match="NumPy"):
            np.log(x)
        assert (x.cpu().tolist(), gpu.returned) == ([2, 2, 2], [3])


def test_a_chunk_goes_once_and_only_its_columns_come_back(gpu, model, galaxies):
    table, rows = (
        galaxies.all | {"u": np.where(galaxies.all["id"] % 9, galaxies.all["u"], 99)},
        5000,
    )
    table = {name: column[:rows] for name, column in table.items()}
    expected = model.predict_columns(table)
    assert model.student_ and "p_beyond" in expected and np.isfinite(expected["z_peak2"]).any()
    there = copy(model).set_params(device="cuda")
    with gpu:
        found = there.predict_columns(table)
    for name, values in expected.items():
        assert_allclose(found[name], values, rtol=1e-4, atol=1e-6, err_msg=name)
    # The fluxes, errors and states; which rows are unusual; the redshift of the cut. Weights aside.
    assert sum(size for size in gpu.sent if size > 0.9 * rows) <= (3 * 5 + 1) * rows
    assert sum(gpu.returned) <= len(expected) * rows


def test_a_model_with_classes_predicts_there(gpu, galaxies):
    expected = load("sdss").predict_columns(galaxies.test)
    with gpu:
        found = load("sdss", "cuda").predict_columns(galaxies.test)
    for name, values in expected.items():
        assert_allclose(found[name], values, rtol=1e-3, atol=1e-5, err_msg=name)


def test_all_of_a_pdf_is_computed_there(gpu, model, galaxies):
    pdf, z, grid = model.predict_pdf(galaxies.test), galaxies.z_test, np.linspace(0, 0.4, 9)

    def everything(pdf):
        pdf = pdf[z > 0].spread_over(z > 0)
        on_grid = grid_columns({"z_phot": z}, pdf, grid)["yvals"]
        scores = pdf.crps(z), pdf.squared_integral(), pdf.log_pdf(z), pdf.has_several_peaks()
        return np.column_stack([*scores, pdf.on_grid(grid), on_grid])

    with gpu:
        found = everything(pdf.to("cuda"))
    assert gpu.returned
    assert_allclose(found, everything(pdf), rtol=1e-5)


def training_data(kind, galaxies):
    features, z = read_features(galaxies.train, Photometry()), galaxies.z
    data = kind(features, z)
    data.simulated = [SimulatedRows(features, z, z > 0.1)] * 2
    return data


@pytest.mark.parametrize("kind", [PhotometryData, SimulatedData])
def test_epochs_are_made_there(kind, gpu, galaxies):
    expected = list(training_data(kind, galaxies).epoch(1))
    data = training_data(kind, galaxies)
    data.device = GPU
    with gpu:
        list(data.epoch(0))
        gpu.reset()
        batches = list(data.epoch(1))
    assert len({batch.x.shape for batch in batches}) == 1 and isinstance(batches[0].x, OnGpu)
    assert_allclose(batches[-1].x, expected[-1].x, atol=1e-5)
    assert not gpu.returned
    assert max(gpu.sent) <= 100  # a few constants


def test_a_step_sends_nothing_and_waits_for_nothing(gpu, model, galaxies):
    data = PhotometryData(model.features(galaxies.train), galaxies.z, encoding=model.encoding_)
    data.device = GPU
    with gpu:
        network = model.fitted_network().to("cuda")
        transfer = TransferData(network, model.encoding_, [data.features], 12, 0.1, rehearse=True)
        transfer.setup("fit")
        student = model.fitted_network().to("cuda")
        student.resize_to(1)
        student.split_into(12)
        assert transfer.cde_cost(student, transfer.checked[0]) > 0
        for module, batches in (
            (EnsembleModule(network), data.epoch(0)),
            (DistillationModule(student), transfer),
        ):
            batch = next(iter(batches))
            gpu.reset()
            assert isinstance(module.batch_loss(batch), OnGpu)
            assert not (gpu.sent or gpu.returned or gpu.waits)


def test_neighbours_are_ranked_there(gpu):
    rng = np.random.default_rng(0)
    reference, queries = rng.normal(size=(500, 6)), rng.normal(size=(300, 6))
    with gpu:
        index = NeighborSearch(reference, "torch", "cuda").query(queries, 5)[1]
    assert_array_equal(index, cdist(queries, reference).argsort()[:, :5])
    assert sorted(gpu.returned) == [300, 1500, 1500]


@pytest.mark.parametrize("kind", ["mlp", "two_step"])
def test_the_bayesian_networks_predict_there(kind, gpu, fitted, model_files, galaxies):
    with gpu:
        found = load(model_files[kind], "cuda").predict_columns(galaxies.test)
    assert gpu.returned
    assert_allclose(found["z_err"], fitted[kind].predict_columns(galaxies.test)["z_err"], rtol=1e-5)
