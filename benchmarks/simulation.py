"""Few, bright or no spectra: the ensemble with filters, without them, and RAIL's estimators.

The test rows' photometry is the ensemble's unlabelled target. Two tasks run at a time, on one
thread each.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from common import Scorecard, benchmark_set, deep_set, evenly, given_up, grid_metrics, timed, train
from joblib.externals.loky import get_reusable_executor

from photoz_torch import MixtureEnsemble, Photometry
from photoz_torch.evaluation.metrics import point_metrics
from photoz_torch.photometry import Features, read_features


class Survey(NamedTuple):
    filters: list
    top: float  # of the grid
    bright: float  # /shift trains on rows brighter than this, and tests on those fainter than that
    faint: float


NIRCAM = "f090w f115w f150w f200w f277w f356w f410m f444w".split()  # noqa: SIM905
SURVEYS = {
    "zcosmos": Survey(
        [
            "capak_cfht_megaprime_sagem_u",
            *(f"capak_subaru_suprimecam_{band}" for band in "BgVriz"),
            *("capak_ukirt_wfcam_J", "capak_cfht_wircam_Ks"),
        ],
        3, 21, 22,
    ),
    "vvds": Survey([f"cfht_megacam_{band}" for band in "ugriz"], 5, 22.5, 23),
    "jwst": Survey(
        [f"clash_acs_f{band}w" for band in (435, 606, 814)] + [f"jwst_{band}" for band in NIRCAM],
        14, 24, 25.5,
    ),
    "gg": Survey([f"sdss_{band}0" for band in "ugriz"], 1, 17.4, 18.5),
}  # fmt: skip
DEVELOPED_ON = ("jwst", "gg")
# The highest CDE loss, NMAD and share of outliers.
TARGETS = {
    "zcosmos/100": (-10.2, 0.0167, 0.014),
    "zcosmos/shift": (-8.8, 0.0193, 0.031),
    "zcosmos/0": (-3.2, 0.034, 0.044),
    "vvds/200": (-7.5, 0.0226, 0.042),
    "vvds/shift": (-6.0, 0.0275, 0.085),
    "vvds/0": (-3.2, 0.030, 0.055),
    "jwst/300": (-4.6, 0.0231, 0.046),
    "jwst/shift": (-2.1, 0.0424, 0.138),
    "jwst/0": (-3.2, 0.037, 0.085),
    "gg/200": (-12.6, 0.0191, 0.014),
    "gg/shift": (-5.1, 0.0352, 0.037),
    "gg/0": (-7.0, 0.027, 0.022),
}
FIGURES = ("cde_loss", "nmad", "outliers", "coverage_68")
BPZ_FLOORS = (0.01, 0.03, 0.1)


def rows_of(task):
    """The training rows' features and redshifts, and the test rows'."""
    name, _, variant = task.partition("/")
    if name == "gg":
        photometry = Photometry(mag_system="sdss", reference_band="i")
        parts = [(read_features(rows.table, photometry), rows.z) for rows in benchmark_set(name)]
    else:
        parts = deep_set(name)
    features, z = (
        Features.concatenate([part[0] for part in parts]),
        np.hstack([x[1] for x in parts]),
    )
    is_test = np.arange(len(z)) >= len(parts[0][1])
    fit, test = np.flatnonzero(~is_test), np.flatnonzero(is_test)
    if variant == "shift":
        survey, mag = SURVEYS[name], features.reference_mag
        fit = np.flatnonzero(mag < survey.bright)
        fit = fit[evenly(8000, len(fit))]
        # Where the defaults were chosen, the other rows have had a say in them.
        test = np.flatnonzero((mag > survey.faint) & (is_test | (name not in DEVELOPED_ON)))
    elif variant:
        fit = fit[evenly(int(variant), len(fit))] if int(variant) else fit[:0]
    test = test[evenly(4000, len(test))]
    return (features[fit], z[fit]), (features[test], z[test])


def scored(density, grid, z, z_phot=None):
    """A peer's point estimate is whichever of its mean, median and mode does best."""
    metrics, estimates = grid_metrics(density, grid, z)
    points = [point_metrics(each, z) for each in (estimates if z_phot is None else [z_phot])]
    return metrics | {key: min(each[key] for each in points) for key in ("nmad", "outliers")}


def run_task(task, methods):
    """The figures of each method, by its name."""
    survey, results = SURVEYS[task.partition("/")[0]], {}
    (features, z), (target, truth) = rows_of(task)
    grid = np.linspace(0, survey.top, max(300, 100 * survey.top) + 1)

    def ours(filters, X, y, **more):
        model, seconds = timed(lambda: MixtureEnsemble(filters=filters).fit(X, y, **more))
        columns, pdf = model.predict_all(target)
        costs = {"seconds": seconds, "% given up": 100 * given_up(model, target, truth)[0]}
        costs["% that the student expects to"] = 100 * (model.mismatch_ or np.nan)
        return scored(pdf.on_grid(grid), grid, truth, columns["z_phot"]) | costs

    if "filters" in methods:
        rows = (features, z) if len(z) else (target, None)
        results["filters"] = ours(survey.filters, *rows, target=target if len(z) else None)
    if "plain" in methods and len(z):
        results["no filters"] = ours(None, features, z, target=target)
    if "peers" in methods and task in TARGETS:
        from rail_peers import PEERS, as_magnitudes, run_bpz, run_peer

        test, depths = as_magnitudes(target, truth)
        reference = target.photometry.reference
        for peer in PEERS if len(z) else ():
            fit = as_magnitudes(features, z)[0]
            results[peer] = scored(
                run_peer(peer, depths, reference, fit, test, grid)[0], grid, truth
            )
        if not len(z) or task.endswith("shift"):
            runs = run_bpz(survey.filters, depths, reference, test, grid, BPZ_FLOORS)
            each = [scored(run[0], grid, truth) for run in runs]
            best = min(each, key=lambda figures: figures["cde_loss"])
            results["BPZ"] = best | {key: min(x[key] for x in each) for key in FIGURES[1:3]}
    get_reusable_executor().shutdown(kill_workers=True)  # FlexZBoost's would idle for minutes
    return results


def record(card, task, results):
    for method, figures in results.items():
        limits = {}
        if method == "filters" and task in TARGETS:
            limits = {
                key: {"most": most} for key, most in zip(FIGURES, TARGETS[task], strict=False)
            }
            low, high = (0.58, 0.78) if task.endswith("/0") else (0.61, 0.75)
            limits["coverage_68"] = {"least": low, "most": high}
        elif method == "filters" and "no filters" in results:
            limits["cde_loss"] = {"most": 0.99 * results["no filters"]["cde_loss"]}
        limits["% given up"] = {"most": 0.5}
        for key in (*FIGURES, "seconds", "% that the student expects to", "% given up"):
            if key in figures:
                card.add(f"{task}, {method}: {key}", figures[key], **limits.get(key, {}))


def time_without_spectra(card):
    """The whole command, report included, on all cores."""
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        del os.environ[name]
    filters = f"data.filters=[{','.join(SURVEYS['jwst'].filters)}]"
    with TemporaryDirectory() as folder:
        seconds = timed(lambda: train(folder, "data=jwst", "data.redshift=null", filters))[1]
    card.add("jwst, no spectra: seconds for photoz train", seconds, most=60)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=[*SURVEYS, *TARGETS], help="such as vvds/shift")
    parser.add_argument("--methods", default="filters,plain,peers,time")
    arguments, card = parser.parse_args(), Scorecard("simulation")
    with ProcessPoolExecutor(2, max_tasks_per_child=1) as pool:
        all_results = pool.map(partial(run_task, methods=arguments.methods), arguments.tasks)
        for task, results in zip(arguments.tasks, all_results, strict=True):
            record(card, task, results)
    if "time" in arguments.methods:
        time_without_spectra(card)
    card.finish()
