import numpy as np
from conftest import rows_of
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from photoz_torch import ColorRedshiftRelation, Flag
from photoz_torch.fitted.color_redshift import ColorRelation


def colours(table):
    return -np.diff([table[band] for band in "ugriz"], axis=0).T


def test_against_the_papers_formulas(fitted, galaxies):
    model, table = fitted["czr"], rows_of(galaxies.test, slice(4))
    bins = np.digitize(galaxies.z, model.edges_) - 1
    members = [
        colours(galaxies.train)[bins == index] for index in range(len(model.predictor_.density.z))
    ]
    assert min(map(len, members)) >= model.min_count
    columns, pdf = model.predict_all(table)
    for row, colour in enumerate(colours(table)):
        variance = np.array([table[f"err_{band}"][row] ** 2 for band in "ugriz"])
        own = (
            np.diag(variance[:-1] + variance[1:])
            - np.diag(variance[1:-1], 1)
            - np.diag(variance[1:-1], -1)
        )
        likelihood = np.array(
            [multivariate_normal(np.median(m, 0), np.cov(m.T) + own).pdf(colour) for m in members]
        )
        posterior = likelihood * np.diff(model.edges_)
        assert_allclose(pdf.weights[row], posterior / posterior.sum(), atol=1e-4)
        assert columns["z_phot"][row] == model.predictor_.density.z[likelihood.argmax()]


def test_solutions_are_runs_ranked_by_probability():
    relation = ColorRelation(None, np.arange(11.0), np.arange(10) + 0.5, None, None)
    found = relation.solutions(
        np.array([[0.3, 0, 0.02, 0.2, 0.25, 0.2, 0.03, 0, 0, 0], [0.1] * 10]), 3
    )
    assert_allclose(found.probability, [[0.65, 0.3, 0], [1, 0, 0]])
    assert_allclose(np.array(found[:3])[:, 0], [[4.5, 0.5, np.nan], [3, 0, np.nan], [6, 1, np.nan]])


def test_a_degenerate_colour_has_two_solutions_across_empty_bins():
    rng = np.random.default_rng(0)
    z = np.concatenate([rng.uniform(0.2, 1.2, 3000), rng.uniform(1.8, 2.8, 3000)])
    model = ColorRedshiftRelation(0.05).fit(
        (np.abs(z - 1.5) + 0.03 * rng.normal(size=6000))[:, None], z
    )
    found = model.predict_solutions([[0.8], [np.nan]], 2)
    assert_allclose(np.sort(found.z[0]), [0.7, 2.3], atol=0.06)
    assert np.isnan(found.probability[1]).all()
    assert model.predict_columns([[0.8]])["flags"][0] == Flag.SEVERAL_PEAKS


def test_a_bad_error_is_flagged_and_harmless(fitted, galaxies):
    columns = fitted["czr"].predict_columns(
        rows_of(galaxies.test, slice(4)) | {"err_g": [0, -99, np.nan, 0.01]}
    )
    assert np.isfinite(columns["z_err"]).all()
    assert (columns["flags"] & Flag.MISSING_ERROR != 0).tolist() == [True, True, True, False]
