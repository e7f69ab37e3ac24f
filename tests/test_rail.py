"""Our stages and our p(z) files, with the real RAIL and ceci."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from conftest import rows_of
from numpy.testing import assert_allclose, assert_array_equal

from photoz_torch import PhotozError
from photoz_torch.estimators.saving import from_bytes

pytestmark = pytest.mark.slow

if find_spec("ceci"):  # the quick tests collect this file without the extra
    import qp
    import tables_io
    from rail.core.data import TableHandle
    from rail.core.stage import RailPipeline
    from rail.estimation.algos.naive_stack import NaiveStackMaskedSummarizer
    from rail.utils.path_utils import find_rail_file

    from photoz_torch.integrations.rail import (
        PhotozTorchEstimator,
        PhotozTorchInformer,
        PhotozTorchUsableRows,
    )
    from rail import stages

BANDS = {"bands": list("ugriz"), "err_bands": [f"err_{band}" for band in "ugriz"]}
QUICK = {"members": 2, "components": 4, "layers": 2, "hidden": 16, "epochs": 8}
GRID = {"zmax": 0.6, "nzbins": 121}
UNUSABLE = [0, 17, 18]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def estimate(model, table, name="estimate", **options):
    options = {"hdf5_groupname": "", **GRID, **options}
    return PhotozTorchEstimator.make_stage(name=name, model=model, **options).estimate(table)


def inform(table, name="inform", **options):
    options = {"hdf5_groupname": "", "settings": QUICK, **BANDS, **options}
    return PhotozTorchInformer.make_stage(name=name, **options).inform(table)


def run_ceci():
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    run = subprocess.run(
        ["ceci", "pipeline.yml"], env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr


def test_a_saved_pipeline_runs():
    """On RAIL's own simulated example, each stage in a process that ceci starts."""
    example = "examples_data/testdata/test_dc2_{}_9816.hdf5"
    test = tables_io.read(find_rail_file(example.format("validation")))["photometry"]
    test = rows_of(test, slice(None, None, 10))
    for band in "ugrizy":
        test[f"mag_{band}_lsst"][5] = -99
    tables_io.write({"photometry": test}, "new.hdf5")

    pipeline = RailPipeline()
    pipeline.inform = PhotozTorchInformer.build(
        aliases={"input": "training"}, settings={"epochs": 30}
    )
    pipeline.estimate = PhotozTorchEstimator.build(
        aliases={"input": "new"}, connections={"model": pipeline.inform.io.model}, chunk_size=700
    )
    pipeline.stack = stages.NaiveStackSummarizer.build(
        connections={"input": pipeline.estimate.io.output}, n_samples=5
    )
    pipeline.usable = PhotozTorchUsableRows.build(
        aliases={"truth": "new"}, connections={"input": pipeline.estimate.io.output}
    )
    pipeline.score = stages.DistToPointEvaluator.build(
        connections={"input": pipeline.usable.io.output, "truth": pipeline.usable.io.usable_truth},
        metrics=["cdeloss"],
    )
    inputs = {"training": find_rail_file(example.format("training")), "new": "new.hdf5"}
    pipeline.initialize(inputs, {"output_dir": "out", "log_dir": "logs", "resume": False}, None)
    pipeline.save("pipeline.yml")

    run_ceci()
    assert qp.read("out/output_estimate.hdf5").npdf == len(test["id"])
    assert np.isfinite(qp.read("out/output_stack.hdf5").objdata["yvals"]).all()
    assert tables_io.read("out/summary_score.hdf5")["cdeloss"][0] < -8


def test_rail_finds_the_stages():
    code = "import rail.interactive, rail.stages; print(rail.stages.PhotozTorchEstimator.name)"
    found = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "PhotozTorchEstimator" in found.stdout


@pytest.fixture(params=["stage", "stage in memory", "command"])
def outputs(request, photoz, model_files, catalogue, galaxies):
    """An ensemble with unusable rows, the same without them, and the table of the first."""
    table = rows_of(galaxies.test, slice(200))
    for band in "ugriz":
        table[band][UNUSABLE] = 99
    clean = rows_of(table, np.delete(np.arange(200), UNUSABLE))
    model, ensembles = model_files["mixture_ensemble"], []
    for name, rows in (("all", table), ("clean", clean)):
        path = catalogue(f"{name}.hdf5", rows)
        if request.param == "command":
            grid = "--pdf-zmax", GRID["zmax"], "--pdf-points", GRID["nzbins"]
            photoz("predict", model, path, "-o", f"{name}.csv", "--pdf", f"p_{name}.hdf5", *grid)
            ensembles.append(qp.read(f"p_{name}.hdf5"))
        else:
            mode = "default" if request.param == "stage" else "return"
            handle = TableHandle("input", path=str(path))
            ensembles.append(estimate(model, handle, name, chunk_size=64, output_mode=mode).data)
    return *ensembles, table


def n_of_z(summariser, ensemble, *bins, **options):
    """The estimate and its samples, on a grid."""
    stage = summariser.make_stage(name="nz", n_samples=5, zmax=0.6, nzbins=30, **options)
    stage.summarize(ensemble, *bins)
    grid = np.linspace(0.01, 0.59, 30)
    return stage.get_data("single_NZ").pdf(grid), stage.get_data("output").pdf(grid)


def test_unusable_rows_add_nothing_to_any_summary(outputs):
    ensemble, clean, _ = outputs
    tolerances = {
        stages.NaiveStackSummarizer: 1e-4,
        stages.PointEstHistSummarizer: 1e-4,
        stages.VarInfStackSummarizer: 0.05,  # it shares an empty row out as it does the others
    }
    for summariser, tolerance in tolerances.items():
        found, samples = n_of_z(summariser, ensemble)
        assert np.isfinite(samples).all()
        assert_allclose(found, n_of_z(summariser, clean)[0], atol=tolerance, equal_nan=False)


def test_unusable_rows_fall_in_no_tomographic_bin(outputs):
    ensemble, clean, _ = outputs
    options = {"zbin_edges": [0, 0.1, 0.6], "n_tom_bins": 2}
    found, expected = (
        stages.UniformBinningClassifier.make_stage(name=name, **options).classify(each).data
        for name, each in (("a", ensemble), ("b", clean))
    )
    assert_array_equal(found["tomo_bin_index"][UNUSABLE], -99)
    assert_array_equal(np.delete(found["tomo_bin_index"], UNUSABLE), expected["tomo_bin_index"])
    in_bin = [
        n_of_z(NaiveStackMaskedSummarizer, each, bins, selected_bin=1)[0]
        for each, bins in ((ensemble, found), (clean, expected))
    ]
    assert_allclose(*in_bin, atol=1e-4, equal_nan=False)


def scores(ensemble, truth):
    found, of_points = {}, ["point_bias", "point_stats_sigma_mad", "point_outlier_rate"]
    for evaluator, metrics in (
        (stages.DistToPointEvaluator, ["cdeloss", "pit"]),
        (stages.PointToPointEvaluator, of_points),
    ):
        stage = evaluator.make_stage(name="score", metrics=metrics, force_exact=True)
        found |= stage.evaluate(ensemble, truth)["summary"].data
    return {name: float(values[0]) for name, values in found.items()}


def test_evaluators_count_unusable_rows_as_failures_or_not_at_all(outputs):
    ensemble, clean, table = outputs
    truth = {"photometry": table}
    expected = scores(clean, {"photometry": rows_of(table, table["r"] != 99)})
    found, kept = scores(ensemble, truth), 1 - len(UNUSABLE) / 200
    assert np.isfinite(list(found.values())).all()
    assert found["cdeloss"] == pytest.approx(kept * expected["cdeloss"], rel=1e-4)
    assert found["point_outlier_rate"] >= 1 - kept - 1e-9

    usable = PhotozTorchUsableRows.make_stage(name="usable").select(ensemble, truth)
    found = scores(usable["output"].data, usable["usable_truth"].data)
    assert found == pytest.approx(expected, rel=1e-4)
    bins = [
        stages.EqualCountClassifier.make_stage(name="equal").classify(each).data["tomo_bin_index"]
        for each in (usable["output"].data, clean)
    ]
    assert_array_equal(*bins)


def test_rails_own_point_estimates_invent_no_redshift(model_files, galaxies):
    table = rows_of(galaxies.test, slice(20))
    table["r"][3] = np.nan
    options = {"calculated_point_estimates": ["zmean", "zmedian"], "calc_summary_stats": True}
    ancillary = estimate(model_files["knn"], table, **options).data.ancil
    for name in ("zmode", "zmean", "zmedian", "z_mode", "z_mean", "z_q16", "z_phot"):
        assert ancillary[name].shape == (20,) and ancillary[name][3] == -99, name
        assert (np.delete(ancillary[name], 3) >= 0).all(), name


@pytest.mark.parametrize("marker", [-1.0, 30.0, np.nan])
def test_markers_and_limits_are_honoured(marker, galaxies):
    limits = dict.fromkeys("ugriz", 21.0)
    marked, explicit = rows_of(galaxies.train, slice(600)), rows_of(galaxies.train, slice(600))
    faint = marked["u"] > 20
    marked["u"][faint] = marker
    explicit["u"][faint], explicit["err_u"][faint] = 99, 21.0
    model = inform(marked, nondetect_val=marker, mag_limits=limits)
    expected = from_bytes(inform(explicit, "other").data).predict(explicit)
    found = estimate(model, marked, mag_limits=limits).data.ancil["z_phot"]
    assert_allclose(found, expected, atol=1e-6)

    marked["u"][faint] = 24.63
    found = estimate(model, marked, "again", mag_limits=limits, nondetect_val=24.63)
    assert_allclose(found.data.ancil["z_phot"], expected, atol=1e-6)
    deeper = estimate(model, marked, "deep", mag_limits=limits | {"u": 25}, nondetect_val=24.63)
    assert not np.allclose(deeper.data.ancil["z_phot"][faint], expected[faint], atol=1e-4)


@pytest.mark.parametrize("rows", [40, 31])
def test_other_columns_of_a_parquet_file_in_chunks(rows, fitted, model_files, galaxies):
    table = rows_of(galaxies.test, slice(rows))
    frame = pd.DataFrame(table).add_prefix("my_").assign(object_id=np.arange(rows) + 100)
    frame.assign(redshift=table["redshift"]).to_parquet("new.pq")
    names = {key: [f"my_{name}" for name in columns] for key, columns in BANDS.items()}
    model = str(model_files["mixture_ensemble"])
    found = estimate(model, TableHandle("input", path="new.pq"), chunk_size=15, **names).data
    assert_allclose(found.ancil["z_phot"], fitted["mixture_ensemble"].predict(table), atol=1e-6)
    assert_array_equal(found.ancil["id"], frame["object_id"])


def test_ceci_runs_a_model_file_on_parquet_with_names_for_ids(fitted, model_files, galaxies):
    table = rows_of(galaxies.test, slice(40))
    ids = [f"g{number}" for number in range(40)]
    pd.DataFrame(table).assign(object_id=ids).to_parquet("new.pq")
    pipeline = {
        "modules": "photoz_torch.integrations.rail",
        "launcher": {"name": "mini", "interval": 0.2},
        "site": {"name": "local"},
        "stages": [{"name": "PhotozTorchEstimator"}],
        "inputs": {"model": str(model_files["knn"]), "input": "new.pq"},
        "config": "config.yml",
        "resume": False,
        "output_dir": "out",
        "log_dir": "logs",
    }
    options = {"global": {"for_another_stage": 1}, "PhotozTorchEstimator": {"chunk_size": 7}}
    Path("pipeline.yml").write_text(yaml.safe_dump(pipeline))
    Path("config.yml").write_text(yaml.safe_dump(options))
    run_ceci()
    found = qp.read("out/output.hdf5").ancil
    assert_allclose(found["z_phot"], fitted["knn"].predict(table), atol=1e-6)
    assert found["id"].astype(str).tolist() == ids


def test_what_cannot_be_honoured_is_refused(model_files, galaxies):
    model, table = model_files["knn"], galaxies.test
    with pytest.raises(PhotozError, match=r"no option 'nondetect_value'.*nondetect_val"):
        estimate(model, table, nondetect_value=30.0)
    with pytest.raises(PhotozError, match="no option 'setings'"):
        inform(table, setings={})
    with pytest.raises(PhotozError, match="reference_band"):
        inform(table, ref_band="mag_r")
    with pytest.raises(PhotozError, match="needs the mixture ensemble"):
        estimate(model, table, mag_limits=dict.fromkeys("ugriz", 22))
    with pytest.raises(PhotozError, match=r"mag_limits\['g'\]"):
        inform(table, mag_limits={"u": 22})
    with pytest.raises(PhotozError, match="in the order u, g"):
        estimate(model, table, bands=list("zirgu"))
    with pytest.raises(PhotozError, match="4 columns for the 5 bands"):
        estimate(model, table, bands=list("griz"))
