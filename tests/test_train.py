"""`photoz train`, `evaluate` and `compare`, as a user runs them."""

import json
from base64 import b64encode
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
import yaml
from conftest import ROOT, rows_of
from joblib.externals.loky import get_reusable_executor
from matplotlib.image import imread
from numpy.testing import assert_allclose, assert_array_equal
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from photoz_torch import load
from photoz_torch.catalog import read_table
from photoz_torch.datasets import load_dataset
from photoz_torch.estimators import KINDS

EXPERIMENTS = sorted(file.stem for file in (ROOT / "conf" / "experiment").glob("*.yaml"))
KNN = ("model=knn", "report=false")


def results(folder="run"):
    return json.loads(Path(folder, "metrics.json").read_text())


@pytest.mark.parametrize("name", [name for name in EXPERIMENTS if "sweep" not in name])
def test_every_experiment_runs_offline(name, photoz):
    shorter = {
        "pdf": ["model.epochs=2"],
        "grid": ["split.repeats=2"],
        "galex": ["split.repeats=2"],
        "genetic": ["search.population=4", "search.generations=2"],
        "ablation": ["ablation.repeats=2", "model.max_rounds=3", "model.hidden=4"],
    }
    options = [option for word, options in shorter.items() if word in name for option in options]
    printed = photoz("train", f"+experiment={name}", "hydra.run.dir=run", "report=false", *options)
    found = results()
    assert found["test"]["all"]["rms"] < 0.95 * found["test"]["control"]["rms"]
    assert found["data"]["rows_read"] - sum(found["data"]["cuts"].values()) == sum(
        found["split"].values()
    )
    assert len(read_table("run/predictions.parquet")) == found["split"]["test"]
    assert ("simulated" in printed and "data=sdss_quasars" in printed) == name.startswith("qso")
    assert load("run/model.photoz").provenance_["simulated"] == name.startswith("qso")
    if "galex" in name:
        assert len(found["data"]["features"]) == (16 if "only" in name else 21)
    if "ablation" in name:
        subsets = found["ablation"]["subsets"]
        assert list(subsets) == [
            "all",
            "all but petrosian",
            "all but 2mass",
            "all but magnitudes",
            "magnitudes only",
        ]
        assert [len(subset["features"]) for subset in subsets.values()] == [13, 8, 10, 8, 5]


@pytest.mark.parametrize("kind", KINDS)
def test_configs_hold_the_constructors_defaults(kind):
    settings, defaults = (
        yaml.safe_load((ROOT / "conf" / "model" / f"{kind}.yaml").read_text()),
        KINDS[kind]().get_params(),
    )
    for name, value in settings.items():
        if name not in ("kind", "threshold") and not isinstance(value, dict):
            assert_array_equal(value, defaults[name], name)


def test_the_front_door(train):
    found = train("+experiment=gg_near")
    assert found["test"]["all"]["sigma_3"] < 0.017
    predictions = read_table("run/predictions.parquet")
    rows = load_dataset("sample").table.take(predictions["id"])
    assert_allclose(load("run/model.photoz").predict(rows), predictions["z_phot"], rtol=1e-6)
    page = Path("run/report.html").read_text()
    assert f"{found['test']['all']['sigma_3']:.4f} ±" in page
    figures = [figure.read_bytes() for figure in Path("run/figures").iterdir()]
    assert len(set(figures)) == page.count("<img") == 12
    assert all(b64encode(figure).decode() in page for figure in figures)
    assert all(imread(BytesIO(figure))[..., :3].std() > 0.05 for figure in figures)
    tags = EventAccumulator("run/tensorboard").Reload().Tags()
    assert {"network/loss", "network/beta", "network/log_evidence", "network/alpha/g-r"} <= set(
        tags["scalars"]
    )
    assert "z_phot_z_spec" in tags["images"]


@pytest.mark.parametrize(
    "options",
    [
        ["+experiment=qso_knn_grid", "split.repeats=1", "weights.even=true"],
        ["+experiment=qso_genetic", "split.folds=2", "search.generations=2"],
        [
            "+experiment=gg",
            "selection.z_max=null",
            "model.boundary=0.1",
            "model.far_range=[0.08,0.19]",
            "model.far.max_rounds=3",
        ],
        ["+experiment=pdf", "model.epochs=1"],
    ],
    ids=lambda options: options[0],
)
def test_test_rows_reach_no_model(options, train, catalogue, galaxies):
    table = galaxies.train
    common = "data=file", "report=false", *options
    train(*common, f"data.path={catalogue('a.parquet', table)}", folder="a")
    test = np.isin(np.arange(len(galaxies.z)), read_table("a/predictions.parquet")["row"])
    changed = table | {name: table[name] * np.where(test, 1.01, 1) for name in ("g", "redshift")}
    train(*common, f"data.path={catalogue('b.parquet', changed)}", folder="b")
    first, second = (load(f"{run}/model.photoz").predict_columns(galaxies.test) for run in "ab")
    for name in first:
        assert_array_equal(first[name], second[name])


def test_test_rows_that_a_cut_removed_reach_no_model_either(train, catalogue, galaxies):
    common = (
        "data=file",
        *KNN,
        "selection.z_max=0.15",
        f"data.path={catalogue('a.csv', galaxies.train)}",
    )
    distant = galaxies.z_test >= 0.15
    for run, factor in (("a", 1), ("b", 1.02)):
        test = galaxies.test | {
            name: galaxies.test[name] * np.where(distant, factor, 1) for name in ("g", "redshift")
        }
        train(*common, f"data.test_path={catalogue(f'{run}.fits', test)}", folder=run)
    assert_array_equal(*(load(run).predict_columns(galaxies.test)["p_beyond"] for run in "ab"))


def test_a_users_catalogue_in_other_bands(train, catalogue, galaxies):
    table = {
        f"MAG_{new}": galaxies.train[old] for new, old in zip("BVRI", "gri" + "z", strict=True)
    }
    z = np.append(galaxies.z[:-2], [np.nan, -1])
    path = catalogue("my données=1, v2.csv", table | {"zspec": z, "Name": np.arange(len(z)) // 2})
    found = train(
        "data=file",
        f"data.path='{path.name}'",
        "data.bands=[B,V,R,I]",
        "data.mag=mag_%",
        "data.redshift=ZSPEC",
        "data.id=name",
        *KNN,
    )
    assert found["data"]["cuts"]["no valid redshift"] == 2
    assert set(np.bincount(read_table("run/predictions.parquet")["Name"])) == {
        0,
        2,
    }  # repeats stay together


def test_ruined_ids_are_not_one_object(train, catalogue, galaxies):
    path = catalogue("a.csv", galaxies.train | {"id": ["1.24E+18"] * len(galaxies.z)})
    found = train("data=file", f"data.path={path}", "data.id=id", *KNN)
    assert "spreadsheet" in found["data"]["notes"][0] and found["split"]["test"] == 300


def test_a_test_file_is_kept_apart(train, catalogue, galaxies):
    both = {
        name: np.append(galaxies.train[name], galaxies.test[name][:25]) for name in galaxies.train
    }
    found = train(
        "data=file",
        f"data.path={catalogue('a.fits', both)}",
        f"data.test_path={catalogue('b.hdf5', galaxies.test)}",
        *KNN,
    )
    assert found["data"]["cuts"]["training rows that repeat a test object"] == 25
    assert (found["split"]["train"] + found["split"]["validation"], found["split"]["test"]) == (
        1500,
        600,
    )


def test_repeats_never_train_on_the_test_file(train, catalogue, galaxies):
    files = (
        f"data.path={catalogue('a.csv', galaxies.train)}",
        f"data.test_path={catalogue('b.csv', galaxies.test)}",
    )
    found = train("data=file", *files, "split.repeats=2", *KNN)
    assert found["repeats"]["mean"]["rms"] == pytest.approx(found["test"]["all"]["rms"])


def test_a_redshift_cut_holds_for_the_two_step_model_too(train):
    train("+experiment=gg", "selection.z_max=0.35", "report=false")
    assert load("run").far_.z_quantiles_[-1] < 0.35


def test_a_sweep_ignores_an_earlier_ones_runs(photoz):
    photoz("train", "-m", *KNN, "model.k=1,2,20", "hydra.sweep.dir=sweep")
    printed = photoz(
        "train", "-m", *KNN, "split.seed=1,2", "hydra.sweep.dir=sweep", "overwrite=true"
    )
    assert list(json.loads(Path("sweep/sweep.json").read_text())["runs"]) == ["0", "1"]
    assert "not like for like" in printed


def test_lrgs_by_their_flag(train, catalogue, galaxies):
    flags = np.where(galaxies.train["id"] % 2, np.int32(-(2**31) + 32), 64)
    found = train(
        "data=file",
        f"data.path={catalogue('a.fits', galaxies.train | {'PRIMTARGET': flags})}",
        "selection.lrg=auto",
        *KNN,
    )
    assert found["data"]["cuts"]["not an LRG by target flag"] == (flags == 64).sum()


def test_weights_for_a_target(train, catalogue, galaxies):
    target = {
        name: column + 2 * (name in "ugriz")
        for name, column in galaxies.test.items()
        if name != "redshift"
    }
    found = train(f"weights.target={catalogue('target.parquet', target)}", *KNN)
    assert found["test"]["target"]["rows"] < found["split"]["test"] / 2
    assert any("of the target catalogue lies outside" in text for text in found["concerns"])


def test_seeds_and_folders(photoz):
    for seed in (0, 0, 1):
        photoz("train", f"seed={seed}", *KNN)
    first, again, other = (
        results(folder)["test"]["all"] for folder in sorted(Path("runs").iterdir())
    )
    assert first == again != other


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["+experiment=gg_near", "model.hiden=3"], "Could not override 'model.hiden'"),
        (["+experiment=gg_near", "+model.hiden=3"], "no option 'hiden'"),
        (["+data.pth=a"], "no option 'pth'"),
        (["+sed=1"], "no option 'sed'"),
        (["+experiment=ggnear"], "gg_ablation gg_classifier"),
        (["experiment=gg"], "use +experiment=gg"),
        (["data.redshift=zspec"], "no column 'zspec'"),
        (["data.redshift=z"], "both the redshift and an input"),
        (["data.mag=dered_%"], "no column 'dered_u'"),
        (["selection.z_min=5"], "leaves none"),
        (["model=mlp", "model.hidden=0"], "whole number"),
        (["model=knn", "model.k=many"], "whole number"),
        (["device=cuda:63"], "no such GPU"),
        (["data=file"], "needs data.path"),
        (["data.path=a.csv"], "need data=file"),
        (["data=file", "data.path=nowhere.csv"], "no file nowhere.csv"),
        (["data=file", "data.path=a,b.csv"], "quote the value"),
        (["data=file", "data.path=a=b.csv"], "no file a=b.csv"),
        (["data.redshift=petro_z"], "is that column a magnitude"),
        (["data.extinction_coefficients=sf11"], "need an E(B-V) column"),
        (["data.extinction=err_r"], "give its coefficients"),
        (["data.extra=[r]"], "named like a feature"),
        (["data.bands=null"], "cannot be null"),
        (["model=knn", "model.epochs=3"], "Could not override 'model.epochs'"),
        (["search=grid"], "needs model=knn"),
        (["+experiment=gg_ablation", "data.groups=null"], "named groups"),
        (["data.ab_offsets={q:1}"], "names 'q'"),
        (["data.mag_system=asinh"], "must be one of"),
        (["data.undetected=[faint]"], "take numbers"),
        (["data.flux_ivar=true"], "stated with mag_ivar"),
    ],
    ids=str,
)
def test_mistakes_get_one_line(options, message, photoz):
    assert message in photoz.fails("train", *options)
    assert not list(Path().glob("runs/*"))


def test_a_finished_run_is_not_overwritten(train, photoz):
    train(*KNN)
    assert "overwrite=true" in photoz.fails("train", *KNN, "hydra.run.dir=run")
    assert train(*KNN, "model.k=3", "overwrite=true")["model"]["settings"]["k"] == 3


def test_users_own_experiments(train, photoz):
    folder = Path("mine/experiment")
    folder.mkdir(parents=True)
    (folder / "narrow.yaml").write_text(
        "# @package _global_\ndefaults: [qso_knn, _self_]\nmodel: {k: 3}\nreport: false\n"
    )
    assert train("--config-dir", "mine", "+experiment=narrow")["model"]["settings"]["k"] == 3
    (folder / "narrow.yaml").rename(folder / "gg.yaml")
    assert "name of a shipped config" in photoz.fails(
        "train", "--config-dir=mine", "+experiment=gg"
    )


def test_the_hidden_sweep_names_its_winner_on_validation_rows(photoz):
    printed = photoz(
        "train",
        "+experiment=gg_hidden_sweep",
        "hydra.sweep.dir=sweep",
        "model.max_rounds=1",
        "selection.mag_max=16",
    )
    runs = [results(f"sweep/{index}") for index in range(8)]
    assert [run["model"]["settings"]["hidden"] for run in runs] == list(range(18, 26))
    best = np.argmin([run["validation"]["sigma_3"] for run in runs])
    assert f"run {best}, model.hidden={18 + best}" in printed and "log evidence" in printed
    assert Path("sweep/figures/sweep.png").exists()
    assert EventAccumulator("sweep/0/tensorboard").Reload().PluginTagToContent("hparams")


@pytest.mark.parametrize(
    "launcher", ["joblib", pytest.param("submitit_local", marks=pytest.mark.slow)]
)
def test_sweeps_under_other_launchers(launcher, photoz, catalogue, galaxies):
    get_reusable_executor().shutdown()  # another test's workers would be in its folder
    catalogue("a.csv", galaxies.train)
    options = (
        "data=file",
        "data.path=a.csv",
        "model.k=1,22",
        "report=false",
        "hydra.sweep.dir=sweep",
    )
    photoz("train", "-m", "+experiment=qso_knn", f"hydra/launcher={launcher}", *options)
    assert json.loads(Path("sweep/sweep.json").read_text())["chosen"] == {"model.k": "22"}


def test_evaluate_and_compare(train, photoz, catalogue, galaxies):
    path = catalogue("a.parquet", galaxies.train)
    train("data=file", f"data.path={path}", *KNN)
    train("data=file", f"data.path={path}", *KNN, "model.k=1", folder="one")
    renamed = {f"m_{band}": galaxies.test[band] for band in "ugriz"} | {"truth": galaxies.z_test}
    photoz(
        "evaluate",
        "run",
        catalogue("b.csv", renamed),
        "-o",
        "new",
        "--mag",
        "m_%",
        "--redshift",
        "truth",
    )
    expected = np.sqrt(
        np.mean((load("run/model.photoz").predict(galaxies.test) - galaxies.z_test) ** 2)
    )
    assert results("new")["test"]["all"]["rms"] == pytest.approx(expected)
    assert results("new")["seen_in_training"] == 0 and Path("new/report.html").exists()
    assert "--overwrite" in photoz.fails("evaluate", "run", path, "-o", "new")
    assert "trained the model" in photoz(
        "evaluate", "run", catalogue("c.csv", rows_of(galaxies.train, slice(400))), "-o", "old"
    )

    assert "one - run" in photoz("compare", "run", "one", "new", "-o", "both")
    run, one, new = json.loads(Path("both/compare.json").read_text())
    assert one["paired"]["difference"]["rms"] == pytest.approx(
        one["test"]["all"]["rms"] - run["test"]["all"]["rms"]
    )
    assert "paired" not in new
    assert "not a finished run" in photoz.fails("compare", "run", "missing")


def test_the_contamination_command(photoz):
    assert "the paper" in photoz("contamination", "-o", "out")
    for case in json.loads(Path("out/contamination.json").read_text())["cases"]:
        assert (np.diff(case["fraction"]) >= 0).all() and 0 < case["fraction"][-1] < 1
