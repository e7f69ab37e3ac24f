import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from photoz_torch import Flag, MixtureEnsemble, PhotozError, load, modelfile, save
from photoz_torch.catalog import read_table

SAVED = Path(__file__).parent / "saved_models"


@pytest.mark.parametrize(
    "file",
    sorted(SAVED.glob("format_*/*.photoz")),
    ids=lambda file: f"{file.parent.name}-{file.stem}",
)
def test_released_model_files_still_give_their_predictions(file, tmp_path):
    expected = read_table(file.with_suffix(".parquet"))
    own_inputs = file.with_suffix(".inputs.parquet")
    inputs = read_table(own_inputs if own_inputs.exists() else SAVED / "inputs.parquet")
    save(load(file), tmp_path / "again.photoz")
    for path in (file, tmp_path / "again.photoz"):
        columns = load(path).predict_columns(inputs)
        assert list(columns) == expected.column_names
        for name in expected.column_names:
            assert_allclose(
                columns[name], expected[name].to_numpy(), rtol=1e-4, atol=1e-6, err_msg=name
            )


def test_every_format_has_saved_models():
    for number in range(1, modelfile.archive.FORMAT + 1):
        assert len(list(SAVED.glob(f"format_{number}/*.photoz"))) >= 6


def test_fine_tuning_an_early_file_does_not_make_its_errors_optional(galaxies):
    model, old = MixtureEnsemble(epochs=1, optional_errors=True), "format_2/mixture_ensemble.photoz"
    model.fit(galaxies.test, galaxies.z_test, init_from=SAVED / old)
    assert model.reader().needs_errors


def test_a_format_1_ensemble_takes_a_non_detection_for_a_gap(galaxies):
    model, rows = load(SAVED / "format_1" / "mixture_ensemble.photoz"), len(galaxies.z_test)
    gap = model.predict_columns(galaxies.test | {"u": np.full(rows, np.nan)})
    for error in (99.0, 24.0):
        unseen = model.predict_columns(
            galaxies.test | {"u": np.full(rows, 99.0), "err_u": np.full(rows, error)}
        )
        assert_allclose(unseen["z_phot"], gap["z_phot"])
        assert (unseen["flags"] & Flag.MISSING_BAND).all()


def test_a_part_of_a_loaded_model_can_be_saved_alone(model_files, galaxies, tmp_path):
    near = load(model_files["two_step"]).near_
    save(near, tmp_path / "near.photoz")
    assert_allclose(
        load(tmp_path / "near.photoz").predict(galaxies.test), near.predict(galaxies.test)
    )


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
        (
            lambda document, members: document["estimator"].update(kind="os.system"),
            "kind must be one of",
        ),
        (
            lambda document, members: document["estimator"]["state"]["Predictor"].pop("coverage"),
            "damaged",
        ),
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
        for damaged in (
            content[:place],
            content[:place] + bytes([content[place] ^ 0x55]) + content[place + 1 :],
        ):
            (tmp_path / "a.photoz").write_bytes(damaged)
            try:
                assert_allclose(
                    load(tmp_path / "a.photoz").predict(galaxies.test),
                    fitted["mlp"].predict(galaxies.test),
                )
            except PhotozError:
                refused += 1
    assert refused > 60


def test_the_unpacked_size_has_a_limit(model_files, monkeypatch):
    monkeypatch.setattr(modelfile.archive, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(PhotozError, match="limit"):
        load(model_files["knn"])


def test_an_interrupted_save_leaves_nothing(fitted, tmp_path, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    monkeypatch.setattr("os.fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        save(fitted["mlp"], tmp_path / "a.photoz")
    assert not list(tmp_path.iterdir())


def test_an_older_files_fingerprints_serve_but_are_not_saved_again(tmp_path):
    def add(document, members):
        document["provenance"]["fingerprints"] = ["1f", "2e"]

    model = load(altered(SAVED / "format_3" / "mlp.photoz", tmp_path / "old.photoz", add))
    save(model, tmp_path / "again.photoz")
    assert model.fingerprints_ == ["1f", "2e"] and "fingerprints" not in model.provenance_
    assert load(tmp_path / "again.photoz").fingerprints_ == []


def test_a_part_that_the_program_lacks_is_named(model_files, tmp_path):
    def add(document, members):
        document["estimator"]["state"]["Predictor"]["heads"].append({"os.system": {}})

    with pytest.raises(PhotozError, match=r"it has a part 'os\.system'"):
        load(altered(model_files["mlp"], tmp_path / "a.photoz", add))


def test_a_migrated_model_keeps_its_description():
    model = load(SAVED / "format_3" / "with_everything.photoz")
    description = model.describe()
    assert description.facts["filters"] == [f"sdss2010-{band}" for band in "ugriz"]
    assert set(description.facts["classes"]) == {"red", "blue", "star"}
    assert {"classes", "z_red pretraining", "z_blue", "beyond", "below"} <= set(description.stages)
    assert description.stages["z_red"].learned["student"]["is_used"]
