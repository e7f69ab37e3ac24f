"""The shortcuts of the ensemble's prediction: merged Gaussians, and the student."""

from copy import copy
from unittest.mock import Mock

import numpy as np
import pytest
from conftest import rows_of
from numpy.testing import assert_allclose, assert_array_equal

from photoz_torch import Flag, MixtureEnsemble, PhotozError, save
from photoz_torch.catalog import read_table
from photoz_torch.training import distillation

GRID = np.linspace(0, 0.6, 1201)


@pytest.fixture(scope="module")
def model(galaxies):
    rows = rows_of(galaxies.all, slice(2100, 6000))
    return MixtureEnsemble(layers=2, hidden=32, epochs=20).fit(rows, rows["redshift"])


def with_tolerance(model, tolerance):
    return copy(model).set_params(tolerance=tolerance)


def mismatch(model, tolerance, table):
    """For each row, the squared difference from the whole ensemble, and that one's square."""
    ours, exact = (
        with_tolerance(model, t).predict_pdf(table).on_grid(GRID) for t in (tolerance, 0)
    )
    return np.square(ours - exact).sum(1), np.square(exact).sum(1)


def test_the_mismatch_that_it_states_holds_on_new_rows(model, galaxies):
    difference, size = mismatch(model, 1, galaxies.test)
    assert 0.5 < difference.sum() / size.sum() / model.mismatch_ < 1.5
    assert model.mismatch_ < model.tolerance


def test_the_tolerance_decides_who_predicts(model, galaxies):
    shapes = [with_tolerance(model, t).predict_pdf(galaxies.test).components for t in (0, 1e-9, 1)]
    assert shapes == [48, 12, 12]
    (merged, size), (student, _) = (mismatch(model, t, galaxies.test) for t in (1e-9, 1))
    assert 0 < merged.sum() < min(student.sum() / 5, 3e-4 * size.sum())


def test_unusual_rows_get_the_whole_ensemble(model, galaxies):
    table = rows_of(galaxies.test, slice(300))
    table["u"][:40], table["err_g"][40:80], table["z"][80:120] = 99, np.nan, np.nan
    table["g"][120:160] += 1
    fast, whole = (with_tolerance(model, t).predict_columns(table) for t in (1, 1e-9))
    unusual = fast["flags"] & ~Flag.SEVERAL_PEAKS != 0
    assert unusual[:160].mean() > 0.95
    assert_array_equal(fast["z_phot"][unusual], whole["z_phot"][unusual])
    assert np.mean(fast["z_phot"][~unusual] != whole["z_phot"][~unusual]) > 0.95


def test_without_tolerance_or_complete_rows_there_is_no_student(galaxies):
    options = {"components": 8, "layers": 2, "hidden": 16, "epochs": 1}
    exact = MixtureEnsemble(tolerance=0, **options).fit(galaxies.train, galaxies.z)
    gaps = galaxies.train | {"u": np.where(np.arange(1500) % 10, 99, galaxies.train["u"])}
    merged = MixtureEnsemble(**options).fit(gaps, galaxies.z)
    assert exact.student_ is merged.student_ is None
    assert [each.predict_pdf(galaxies.test).components for each in (exact, merged)] == [32, 12]


def test_a_second_fit_replaces_the_networks_that_predict(galaxies):
    model = MixtureEnsemble(2, layers=1, hidden=8, epochs=2, tolerance=1)
    before = model.fit(galaxies.train, galaxies.z).predict(galaxies.test)
    after = model.fit(galaxies.train, 3 * galaxies.z).predict(galaxies.test)
    assert 2.5 < after.mean() / before.mean() < 3.5


def test_the_command_line(model, photoz, catalogue, galaxies):
    save(model, "m.photoz")
    path = catalogue("in.parquet", galaxies.test)
    for tolerance in (0, 1):
        photoz("predict", "m.photoz", path, "-o", f"{tolerance}.parquet", "--tolerance", tolerance)
        expected = with_tolerance(model, tolerance).predict(galaxies.test)
        assert_allclose(read_table(f"{tolerance}.parquet")["z_phot"], expected, rtol=1e-6)
    assert "--tolerance" in photoz.fails(
        "predict", "m.photoz", path, "-o", "a.csv", "--tolerance=5"
    )


def test_a_run_says_what_speed_would_cost(photoz):
    options = "+experiment=pdf", "data=sample", "model.epochs=2", "model.tolerance=1e-6"
    assert "--tolerance 0.0" in photoz("train", *options, "report=false", "hydra.run.dir=run")


def test_trouble_with_the_student_does_not_cost_the_ensemble(galaxies, tmp_path, monkeypatch):
    def fit(trouble):
        monkeypatch.setattr(
            distillation.DistillationModule, "batch_loss", Mock(side_effect=trouble)
        )
        model = MixtureEnsemble(layers=2, hidden=16, epochs=2, checkpoint=tmp_path / "fit.ckpt")
        return model.fit(galaxies.train, galaxies.z)

    with pytest.raises(KeyboardInterrupt):
        fit(KeyboardInterrupt)
    assert (tmp_path / "fit.ckpt").exists()
    model = fit(PhotozError("training diverged"))
    assert model.student_ is None and np.isfinite(model.predict(galaxies.test)).all()
    assert not (tmp_path / "fit.ckpt").exists()
