"""An estimator of one's own."""

import json
import os
import re
import shutil
import subprocess
import sys
from copy import copy

import numpy as np
import pyarrow.parquet as pq
import pytest
from conftest import ROOT

from photoz_torch.catalog import read_table
from photoz_torch.datasets.named import SAMPLE
from photoz_torch.estimators.base import Regressor
from photoz_torch.pdf import Mixture


class Constant(Regressor):
    """It keeps a private attribute, and uses a setting when it predicts."""

    kind = "constant"

    def __init__(self, factor=1, photometry=None, outside_fraction=0.01, random_state=0):
        self.factor, self.photometry = factor, photometry
        self.outside_fraction, self.random_state = outside_fraction, random_state

    def _fit(self, features, z, weight):
        self._mean = z.mean()

    def _estimate(self, features):
        z = np.full((len(features), 1), self.factor * self._mean)
        return Mixture(np.ones_like(z), z, z, self.lower_), {"z_phot": z[:, 0]}


def test_a_copy_keeps_its_fit_and_follows_its_own_settings(galaxies):
    model = Constant().fit(galaxies.train, galaxies.z)
    kept, mean = copy(model), model.predict(galaxies.test)[0]
    assert model.fit(galaxies.train, 2 * galaxies.z).predict(galaxies.test)[0] > 1.9 * mean
    assert kept.predict(galaxies.test)[0] == mean
    assert kept.set_params(factor=3).predict(galaxies.test)[0] == 3 * mean


@pytest.mark.slow
def test_the_example_gets_everything(tmp_path):
    """CONTRIBUTING's, added to a copy of the project in the three places that it names."""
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

    # A file of this estimator from before models had parts.
    old = ROOT / "tests" / "saved_models" / "own_estimator" / "format_3.photoz"
    python("photoz_torch", "predict", old, old.parents[1] / "inputs.parquet", "-o", "old.parquet")
    found, expected = read_table(tmp_path / "old.parquet"), read_table(old.with_suffix(".parquet"))
    assert found.column_names == expected.column_names
    for name in found.column_names:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-4, atol=1e-6)
