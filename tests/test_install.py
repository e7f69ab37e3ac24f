"""Installed outside the checkout.

The dependencies are borrowed from the environment that runs the tests.
"""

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
