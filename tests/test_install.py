"""Installed outside the checkout.

The dependencies are borrowed from the environment that runs the tests.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from conftest import ROOT

from photoz_torch.catalog import read_table


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_it_works_in_an_empty_folder(origin, tmp_path, catalogue, galaxies):
    folder, programs = tmp_path / "empty", tmp_path / "env" / "bin"
    folder.mkdir()

    def run(*command):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    requirement = f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        run(
            sys.executable, "-m", "build", "--outdir", tmp_path / "dist", ROOT
        )  # by way of the sdist
        (requirement,) = (tmp_path / "dist").glob("*.whl")
    run(sys.executable, "-m", "venv", programs.parent)
    run(programs / "pip", "install", "--no-deps", requirement)
    packages = Path(
        run(programs / "python", "-c", "import sysconfig; print(sysconfig.get_path('purelib'))")
    )
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    assert run(
        programs / "python", "-c", "import photoz_torch; print(photoz_torch.__file__)"
    ).startswith(str(packages))
    run(programs / "photoz", "train", "+experiment=gg_near")
    (model,) = folder.glob("runs/*/model.photoz")
    run(programs / "photoz", "predict", model, catalogue("in.csv", galaxies.test), "-o", "out.fits")
    assert len(read_table(folder / "out.fits")) == 600
    run(programs / "photoz", "predict", "sdss", folder.with_name("in.csv"), "-o", "sdss.csv")
    assert "p_star" in read_table(folder / "sdss.csv").column_names
    assert (
        model.with_name("report.html").exists()
        and (packages / "photoz_torch" / "py.typed").exists()
    )


def test_a_missing_extra_says_what_to_install(
    photoz, model_files, catalogue, galaxies, monkeypatch
):
    monkeypatch.setattr("photoz_torch.errors.find_spec", lambda name: None)
    assert ".[dask]" in photoz.fails(
        "predict",
        model_files["mlp"],
        catalogue("a.csv", galaxies.test),
        "-o",
        "b.csv",
        "--workers",
        2,
    )
    assert ".[slurm]" in photoz.fails("train", "-m", "hydra/launcher=submitit_slurm")


@pytest.mark.parametrize("launcher", [[], ["-m", "hydra/launcher=joblib"]], ids=["run", "sweep"])
def test_a_run_prints_no_warning_of_any_library(launcher, tmp_path):
    options = "+experiment=gg_near", "model.max_rounds=2", "report=false"
    callback = "trainer.callbacks=[{_target_:lightning.pytorch.callbacks.Timer}]"
    command = [sys.executable, ROOT / "train.py", *launcher, *options, callback]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.fixture
def make(tmp_path):
    """Says what `make demo` would do in a checkout whose .venv is of another Python."""
    for name in ("Makefile", ".python-version", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / ".venv/bin").mkdir(parents=True)
    for name in ("bin/python", "bin/python3.11", "test"):
        (tmp_path / ".venv" / name).touch()

    def run(python):
        command = ["make", "--dry-run", "demo", f"PYTHON={python}"]
        alone = {"PATH": os.environ["PATH"]}  # the tests may themselves run under make
        return subprocess.run(command, cwd=tmp_path, env=alone, capture_output=True, text=True)

    return run


def test_make_replaces_an_environment_of_another_python(make, tmp_path):
    python = tmp_path / "python"
    python.write_text(f"#!/bin/sh\necho Python {(ROOT / '.python-version').read_text().strip()}.1")
    python.chmod(0o755)
    create, install, *_ = make(python).stdout.splitlines()
    assert "venv --clear .venv" in create and "[test]" in install


def test_make_says_in_one_line_how_to_get_python(make):
    done = make("no-such-python")
    assert done.returncode and done.stderr.count("\n") == 1 and "python.org" in done.stderr
