"""CONTRIBUTING's example, added to a copy of the project in the three places that it names."""

import json
import os
import re
import shutil
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
from conftest import ROOT

from photoz_torch.catalog import read_table
from photoz_torch.datasets.named import SAMPLE


@pytest.mark.slow
def test_the_example_gets_everything(tmp_path):
    for folder in ("src", "conf", "tests"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    page = (ROOT / "CONTRIBUTING.md").read_text()
    estimators = tmp_path / "src" / "photoz_torch" / "estimators"
    (estimators / "linear.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    (tmp_path / "conf" / "model" / "linear.yaml").write_text(
        re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]
    )
    export = re.search(r"`(from photoz_torch.estimators.linear .+?)`", page)[1]
    exports = (estimators / "__init__.py").read_text()
    (estimators / "__init__.py").write_text(
        exports.replace(
            "from photoz_torch.estimators.n", f"{export}\nfrom photoz_torch.estimators.n"
        )
    )

    def python(*words):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "src")}
        done = subprocess.run(
            [sys.executable, "-m", *map(str, words)],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    passed = python(
        "pytest",
        "-q",
        "tests/test_contract.py",
        "tests/test_train.py",
        "tests/test_wrong_numbers.py",
        "-k",
        "linear",
    )
    assert int(re.search(r"(\d+) passed", passed)[1]) > 20
    python(
        "photoz_torch", "train", "-m", "model=linear", "model.ridge=1000,0", "hydra.sweep.dir=sweep"
    )
    assert json.loads((tmp_path / "sweep" / "sweep.json").read_text())["chosen"] == {
        "model.ridge": "0"
    }
    assert "Linear on the embedded sample" in (tmp_path / "sweep" / "1" / "report.html").read_text()
    python("photoz_torch", "predict", "sweep/1", SAMPLE, "-o", "out.parquet", "--pdf", "pz.hdf5")
    assert read_table(tmp_path / "out.parquet").shape == (10_000, 5)
    assert "before it is held" in str(
        pq.read_schema(tmp_path / "out.parquet").field("z_linear").metadata
    )
