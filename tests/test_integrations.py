"""With the real qp, LSDB and Dask."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from conftest import rows_of
from numpy.testing import assert_allclose, assert_array_equal

from photoz_torch import PhotozError
from photoz_torch.catalog import read_table
from photoz_torch.estimators import KINDS
from photoz_torch.evaluation import metrics
from photoz_torch.predict import Request, parts, predict_files

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", KINDS)
def test_qp_opens_the_pdf_file(kind, photoz, model_files, fitted, catalogue, galaxies):
    import qp

    table = rows_of(galaxies.test, slice(None))
    for band in "ugriz":
        table[band][0] = 99
    photoz(
        "predict",
        model_files[kind],
        catalogue("in.csv", table),
        "-o",
        "a.csv",
        "--pdf",
        "p.hdf5",
        "--id",
        "id",
        "--pdf-zmax",
        1,
        "--pdf-points",
        2001,
    )
    ensemble = qp.read("p.hdf5")
    assert_array_equal(ensemble.ancil["id"], table["id"])
    assert ensemble.ancil["zmode"].shape == (600,) and ensemble.ancil["zmode"][0] == -99
    assert_allclose(
        ensemble.cdf(0.1)[1:, 0], fitted[kind].predict_pdf(table).cdf(0.1)[1:], atol=0.03
    )


def test_our_metrics_agree_with_qps(fitted, galaxies):
    import qp
    from qp.metrics import point_estimate_metric_classes as point
    from qp.metrics.concrete_metric_classes import CDELossMetric
    from qp.metrics.pit import PIT

    (columns, pdf), z, grid = (
        fitted["mlp"].predict_all(galaxies.test),
        galaxies.z_test,
        np.linspace(0, 1, 20_001),
    )
    scores = metrics.density_scores(pdf, z)
    ours = metrics.all_metrics(columns | scores | {"z_spec": z})
    ensemble = qp.Ensemble(qp.interp, data={"xvals": grid, "yvals": pdf.on_grid(grid)})
    pit = PIT(ensemble, z)
    assert ours["cde_loss"] == pytest.approx(CDELossMetric(grid).evaluate(ensemble, z), rel=1e-3)
    assert_allclose(scores["pit"], pit.pit_samps, atol=2e-3)
    assert ours["ks"] == pytest.approx(pit.evaluate_PIT_KS().statistic, abs=3e-3)
    assert ours["pit_outliers"] == pytest.approx(
        pit.evaluate_PIT_outlier_rate(), abs=0.011
    )  # qp's has 100 quantiles
    theirs = {
        "nmad": point.PointSigmaMAD,
        "sigma_iqr": point.PointSigmaIQR,
        "median_e": point.PointBias,
        "outliers_iqr": point.PointOutlierRate,
    }
    for name, metric in theirs.items():
        assert ours[name] == pytest.approx(metric().evaluate(columns["z_phot"], z))


def test_lsdb_with_empty_partitions(fitted, model_files, galaxies):
    import lsdb

    from photoz_torch.integrations.lsdb import add_redshifts

    catalog = lsdb.from_dataframe(
        pd.DataFrame(galaxies.test), partition_rows=100, margin_threshold=None
    ).query("dec > 30")
    result = add_redshifts(catalog, model_files["mixture_ensemble"])
    assert 0 in [len(part.compute()) for part in result.partitions]
    frame = result.compute()
    assert len(frame) == (galaxies.test["dec"] > 30).sum()
    assert_allclose(frame["z_phot"], fitted["mixture_ensemble"].predict(frame), rtol=1e-6)
    with pytest.raises(PhotozError, match="prefix"):
        add_redshifts(result, fitted["mlp"])


def test_local_workers(photoz, model_files, catalogue, galaxies):
    command = (
        "predict",
        model_files["knn"],
        catalogue("a.csv", galaxies.test).name,
        catalogue("b.fits", galaxies.train).name,
    )
    photoz(*command, "-o", "alone.csv", "--id", "id")
    photoz(*command, "-o", "shared.csv", "--id", "id", "--workers", 2)
    assert Path("alone.csv").read_text() == Path("shared.csv").read_text()


def test_a_cluster_survives_losing_a_worker(fitted, catalogue, galaxies, tmp_path, monkeypatch):
    from distributed import Client, LocalCluster

    monkeypatch.setattr(parts, "PART_ROWS", 250)
    model, path, request = (
        fitted["two_step"],
        catalogue("in.parquet", galaxies.all),
        Request(id="id"),
    )
    pq.write_table(pq.read_table(path), path, row_group_size=1000)
    predict_files(model, path, tmp_path / "alone.parquet", request, pdf=tmp_path / "alone.hdf5")
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        workers, steps = list(client.run(os.getpid).values()), []

        def kill_midway(rows, total):
            steps.append(rows)
            if len(steps) == 3:
                os.kill(workers[0], signal.SIGKILL)

        options = {
            "pdf": tmp_path / "shared.hdf5",
            "cluster": cluster.scheduler_address,
            "progress": kill_midway,
        }
        predict_files(model, path, tmp_path / "shared.parquet", request, **options)
        assert len(steps) == 40 and workers[0] not in client.run(os.getpid).values()
    assert read_table(tmp_path / "shared.parquet").equals(read_table(tmp_path / "alone.parquet"))
    assert read_table(tmp_path / "shared.hdf5", ["yvals"]).equals(
        read_table(tmp_path / "alone.hdf5", ["yvals"])
    )


def test_a_killed_process_resumes(photoz, model_files, catalogue, galaxies):
    path = catalogue("0.parquet", galaxies.all)
    files = [path.with_name(f"{index}.parquet") for index in range(1, 60)]
    for file in files:
        file.write_bytes(path.read_bytes())
    command = ["predict", model_files["mixture_ensemble"], *files, "-o", "out.fits", "--id", "id"]
    with subprocess.Popen(
        [sys.executable, "-m", "photoz_torch", *command], stdout=subprocess.DEVNULL
    ) as process:
        while process.poll() is None and len(list(Path().glob("out.fits.partial/part-*"))) < 2:
            time.sleep(0.005)
        process.kill()
    assert not Path("out.fits").exists()
    assert "resuming" in photoz(*command)
    assert_array_equal(read_table("out.fits")["id"], np.tile(galaxies.all["id"], 59))
