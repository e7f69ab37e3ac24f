"""`init_from`: new rows are learned, and old ones are not forgotten."""

from copy import copy

import numpy as np
import pytest
from conftest import ROOT, rows_of, small_models
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from photoz_torch import (
    BayesianMLPRegressor,
    Flag,
    MixtureEnsemble,
    Photometry,
    PhotozError,
    load,
    save,
)
from photoz_torch.estimators.saving import to_bytes
from photoz_torch.evaluation.metrics import point_metrics
from photoz_torch.fitted import Options
from photoz_torch.fitting.zero_points import find_offsets

OFFSETS = {"u": 0.1, "g": -0.08, "r": 0.03, "z": 0.06}


def shifted(table):
    return table | {band: table[band] + offset for band, offset in OFFSETS.items()}


def outside(model, X):
    return np.mean(model.predict_columns(X)["flags"] & Flag.OUTSIDE_COVERAGE != 0)


def nmad(model, table):
    return point_metrics(model.predict_redshift(table), table["redshift"])["nmad"]


@pytest.fixture(scope="module")
def parts(galaxies):
    return [rows_of(galaxies.all, slice(*ends)) for ends in ((4000,), (4000, 4300), (5000, None))]


@pytest.fixture(scope="module")
def old(parts):
    models = {
        "mlp": BayesianMLPRegressor(8),
        "two_step": small_models()["two_step"],
        "mixture_ensemble": MixtureEnsemble(2, components=4, layers=2, epochs=25),
    }
    return {kind: model.fit(parts[0], parts[0]["redshift"]) for kind, model in models.items()}


KINDS = pytest.mark.parametrize("kind", ["mlp", "two_step", "mixture_ensemble"])


@KINDS
@pytest.mark.parametrize("narrow", [False, True])
def test_more_rows_do_no_harm(kind, narrow, old, parts, galaxies):
    _, more, test = parts
    if narrow:
        spare = rows_of(galaxies.all, slice(4000, 5000))
        more = rows_of(spare, spare["g"] - spare["r"] < 0.7)
    before = to_bytes(old[kind])
    tuned = type(old[kind])().fit(more, more["redshift"], init_from=old[kind])
    assert to_bytes(old[kind]) == before
    assert nmad(tuned, test) < 1.03 * nmad(old[kind], test)
    assert outside(tuned, test) <= outside(old[kind], test)
    assert list(tuned.predict_columns(test)) == list(old[kind].predict_columns(test))


@KINDS
def test_other_zero_points_beat_the_old_model_and_a_new_one(kind, old, parts, tmp_path):
    more, test = map(shifted, parts[1:])
    save(old[kind], tmp_path / "old.photoz")
    tuned = clone(old[kind]).fit(more, more["redshift"], init_from=tmp_path / "old.photoz")
    new = clone(old[kind]).fit(more, more["redshift"])
    assert nmad(tuned, test) < min(0.8 * nmad(old[kind], test), nmad(new, test))
    assert outside(tuned, test) < outside(old[kind], parts[2]) + 0.01 < outside(old[kind], test)
    found = np.array(list(tuned.offsets_.values()))
    misses = np.diff(found - [OFFSETS.get(band, 0) for band in "ugriz"])
    assert (np.abs(misses) < [0.06, 0.025, 0.025, 0.025]).all()  # u - g says little of z here
    save(tuned, tmp_path / "tuned.photoz")
    assert_array_equal(load(tmp_path / "tuned.photoz").predict(test), tuned.predict(test))


@pytest.mark.parametrize(
    "model", [MixtureEnsemble(2, components=2, layers=2), BayesianMLPRegressor(6)]
)
def test_a_new_region_is_learned_and_the_old_one_kept(model):
    rng = np.random.default_rng(0)

    def sample(centre, rows):
        x = rng.normal([centre, 0], [0.5, 1], size=(rows, 2))
        return x, 1 + 0.3 * np.sin(x[:, 0]) + 0.1 * x[:, 1] + 0.02 * rng.normal(size=rows)

    def rms(model, centre):
        x, z = sample(centre, 1000)
        return np.sqrt(np.mean((model.predict(x) - z) ** 2))

    model.fit(*sample(0, 1000))
    before = rms(model, 0), rms(model, 3.5)
    model.fit(*sample(3.5, 600), init_from=model)
    assert rms(model, 3.5) < 0.04 < 0.2 < before[1]
    assert rms(model, 0) < 1.25 * before[0]
    for centre, expected in ((0, 0), (3.5, 0), (-4, 1)):
        assert outside(model, sample(centre, 300)[0]) == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("kind", ["mlp", "mlp_classifier", "two_step", "mixture_ensemble"])
def test_a_released_model_can_be_fine_tuned(kind, parts):
    file, (more, test) = (
        ROOT / "tests/saved_models/format_1" / f"{kind}.photoz",
        map(shifted, parts[1:]),
    )
    tuned = type(load(file))().fit(more, more["redshift"], init_from=file)
    assert tuned.score(test, test["redshift"]) > load(file).score(test, test["redshift"])


def test_the_posterior_after_two_lots_of_rows_is_that_of_both():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 2))
    z = 2 + 0.3 * np.tanh(x[:, 0] - 0.5 * x[:, 1] + 0.4) + 0.02 * rng.normal(size=3000)
    first = BayesianMLPRegressor(1, outside_fraction=0).fit(x[:25], z[:25])
    tuned = clone(first).fit(x[25:], z[25:], init_from=first)
    both = clone(first).fit(x, z)
    assert_allclose(tuned.predict(x), both.predict(x), atol=1e-3)
    from_weights = [model.predict_variance(x) - 1 / model.beta_ for model in (tuned, both)]
    assert_allclose(*from_weights, rtol=0.1)


@KINDS
def test_a_model_moved_to_other_zero_points_gives_the_same(kind, old, parts):
    test, offsets = parts[2], np.array([OFFSETS.get(band, 0) for band in "ugriz"])
    model, predictor = copy(old[kind]), old[kind].predictor_
    model.predictor_ = predictor.shifted(predictor.feature_set.shift(offsets))
    moved = model.predict_columns(shifted(test))
    for name, values in old[kind].predict_columns(test).items():
        assert np.isclose(moved[name], values, atol=1e-4, equal_nan=True).mean() > 0.995


@pytest.mark.parametrize("kind", ["mlp", "mixture_ensemble"])
def test_noisier_rows_widen_the_pdf(kind, old, parts):
    rng = np.random.default_rng(0)
    more, test = (
        part | {"redshift": np.abs(part["redshift"] + rng.normal(0, 0.025, len(part["g"])))}
        for part in parts[1:]
    )
    tuned = clone(old[kind]).fit(more, more["redshift"], init_from=old[kind])
    before, after = (
        np.nanmean(np.abs(model.predict_pdf(test).cdf(test["redshift"]) - 0.5) < 0.3413)
        for model in (old[kind], tuned)
    )
    assert before < 0.5 and 0.58 < after < 0.76


@KINDS
def test_a_handful_of_rows_changes_nothing_and_lost_errors_are_no_offset(kind, old, parts):
    few = rows_of(parts[1], slice(7))
    tuned = clone(old[kind]).fit(few, few["redshift"], init_from=old[kind])
    assert_array_equal(*(model.predict_pdf(parts[2]).std() for model in (tuned, old[kind])))
    bare = {band: parts[1][band] for band in "ugriz"}
    assert not any(tuned.fit(bare, parts[1]["redshift"], init_from=old[kind]).offsets_.values())


def test_what_cannot_be_fine_tuned_is_refused(fitted, galaxies):
    for model, start, message in (
        (small_models()["knn"], fitted["knn"], "cannot be fine-tuned"),
        (MixtureEnsemble(), fitted["mlp"], "model=mlp"),
        (MixtureEnsemble(), "nowhere.photoz", "no model file"),
        (BayesianMLPRegressor(photometry=Photometry(bands="gri")), fitted["mlp"], "needs u, g"),
        (BayesianMLPRegressor(photometry=Photometry(features="mags")), fitted["mlp"], "features"),
    ):
        with pytest.raises(PhotozError, match=message):
            model.fit(galaxies.train, galaxies.z, init_from=start)


SELECTIONS = {
    "low": lambda z: z < 0.06,
    "high": lambda z: z > 0.15,
    "a slice": lambda z: np.abs(z - 0.1) < 0.01,
    "a gap": lambda z: np.abs(z - 0.1) > 0.04,
}


@KINDS
@pytest.mark.parametrize("selection", SELECTIONS)
def test_a_selection_by_redshift_is_no_offset(kind, selection, old, galaxies):
    spare = rows_of(galaxies.all, slice(4000, None))
    more = rows_of(rows_of(spare, SELECTIONS[selection](spare["redshift"])), slice(400))
    model = old[kind]
    assert not find_offsets(
        model.predictor_, model.features(more), more["redshift"], Options()
    ).any()


def test_spectra_of_near_galaxies_leave_the_others_unbiased(old, parts, galaxies):
    spare, test = rows_of(galaxies.all, slice(4000, 7000)), rows_of(parts[2], slice(2000, None))
    more = rows_of(spare, spare["redshift"] < 0.06)
    tuned = MixtureEnsemble().fit(more, more["redshift"], init_from=old["mixture_ensemble"])
    assert abs(np.median(tuned.predict(test) - test["redshift"])) < 0.005


@pytest.mark.parametrize("band", "grz")
def test_an_offset_among_near_galaxies_goes_to_its_own_band(band, old, galaxies):
    spare, model = rows_of(galaxies.all, slice(4000, None)), old["mixture_ensemble"]
    more = rows_of(rows_of(spare, spare["redshift"] < 0.06), slice(400))
    features = model.features(more | {band: more[band] + 0.15})
    found = find_offsets(model.predictor_, features, more["redshift"], Options())
    assert_allclose(found, [0.15 * (each == band) for each in "ugriz"], atol=0.05)
