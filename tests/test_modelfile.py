import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from photoz_torch import PhotozError, load, modelfile, save
from photoz_torch.catalog import read_table
from photoz_torch.estimators import KINDS

SAVED = Path(__file__).parent / "saved_models"


@pytest.mark.parametrize("kind", KINDS)
def test_released_model_files_still_give_their_predictions(kind):
    for file in SAVED.glob(f"format_*/{kind}.photoz"):
        expected = read_table(file.with_suffix(".parquet"))
        columns = load(file).predict_columns(read_table(SAVED / "inputs.parquet"))
        for name in expected.column_names:
            assert_allclose(columns[name], expected[name].to_numpy(), rtol=1e-3, atol=1e-5, err_msg=name)
    assert (SAVED / f"format_{modelfile.FORMAT}" / f"{kind}.photoz").exists()


def altered(source, target, change):
    with zipfile.ZipFile(source) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(members["model.json"])
    change(document, members)
    with zipfile.ZipFile(target, "w") as archive:
        for name, content in (members | {"model.json": json.dumps(document)}).items():
            archive.writestr(name, content)
    return target


def pickled():
    content = io.BytesIO()
    np.save(content, np.array([{}], object))
    return content.getvalue()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda document, members: document.update(format=99), "upgrade"),
        (lambda document, members: document["estimator"].update(kind="os.system"), "kind must be one of"),
        (lambda document, members: document["estimator"]["state"].pop("root_"), "damaged"),
        (lambda document, members: members.pop("1.npy"), "damaged"),
        (lambda document, members: members.update({"0.npy": pickled()}), "damaged"),
    ],
)
def test_an_altered_file_is_refused(change, message, model_files, tmp_path):
    with pytest.raises(PhotozError, match=message):
        load(altered(model_files["mlp"], tmp_path / "a.photoz", change))


def test_damaged_bytes_never_give_other_answers(model_files, fitted, galaxies, tmp_path):
    content, rng, refused = model_files["mlp"].read_bytes(), np.random.default_rng(0), 0
    for place in rng.integers(len(content), size=40):
        for damaged in (content[:place], content[:place] + bytes([content[place] ^ 0x55]) + content[place + 1 :]):
            (tmp_path / "a.photoz").write_bytes(damaged)
            try:
                assert_allclose(
                    load(tmp_path / "a.photoz").predict(galaxies.test), fitted["mlp"].predict(galaxies.test)
                )
            except PhotozError:
                refused += 1
    assert refused > 60


def test_the_unpacked_size_has_a_limit(model_files, monkeypatch):
    monkeypatch.setattr(modelfile, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(PhotozError, match="limit"):
        load(model_files["knn"])


def test_an_interrupted_save_leaves_nothing(fitted, tmp_path, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    monkeypatch.setattr("os.fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        save(fitted["mlp"], tmp_path / "a.photoz")
    assert not list(tmp_path.iterdir())
