"""What a user should worry about, given a model's results."""

import numpy as np

from photoz_torch.estimators import Estimator
from photoz_torch.evaluation.metrics import ONE_SIGMA, OUTLIER, Figures
from photoz_torch.evaluation.score import Score
from photoz_torch.evaluation.selection import DataSummary
from photoz_torch.outputs import Flag, about_flags, count_flags, without

_LEAST_ROWS, _LEAST_TO_FAIL = 30, 8  # to judge a model by; and to see that it fails
_MOSTLY = 0.5


def about_failure(score: Score) -> list[str]:
    """What must be said before any figure, if the model is of no use on its test rows."""
    overall, control = score.overall, score.control
    mostly_wrong = overall["outliers"] > _MOSTLY
    no_better = overall["nmad"] > control["nmad"] and overall["rms"] > control["rms"]
    if overall["rows"] < _LEAST_TO_FAIL or not (mostly_wrong or no_better):
        return []
    return [
        f"This model fails on its {overall['rows']:,} test rows: {overall['outliers']:.0%} are "
        f"outliers, and its NMAD is {overall['nmad']:.3f}, where ignoring the photometry gives "
        f"{control['nmad']:.3f}. Do not use its redshifts. Check the columns, the zero points and "
        "any filters."
    ]


def _about_accuracy(score: Score) -> list[str]:
    overall, found = score.overall, []
    if overall["rms"] > 0.9 * score.control["rms"]:
        found.append("By RMS the model is little better than ignoring the photometry.")
    if overall["rows"] < 500:
        found.append(f"There are only {overall['rows']} test objects, so every figure is rough.")
    if overall["outliers"] > 0.03:
        found.append(
            f"{overall['outliers']:.0%} of the redshifts are badly wrong, "
            f"by more than {OUTLIER} (1 + z)."
        )
    if abs(overall["bias"]) > max(0.15 * overall["rms"], 3 * score.errors.get("bias", 0)):
        found.append(f"The redshifts are biased, by {overall['bias']:+.4f} on average.")
    return found


def _about_calibration(score: Score) -> list[str]:
    overall, found = score.overall, []
    held = overall["coverage_68"]
    if abs(held - ONE_SIGMA) > max(0.03, 3 * score.errors.get("coverage_68", 0)):
        verdict = "too narrow" if held < ONE_SIGMA else "too wide"
        found.append(f"The 68% intervals hold the truth {held:.0%} of the time: p(z) is {verdict}.")
    if score.by_magnitude:
        bins = sorted(score.by_magnitude, key=lambda part: part.figures["coverage_68"])
        low, high = bins[0].figures["coverage_68"], bins[-1].figures["coverage_68"]
        if high - low > 0.05 + 2 / bins[0].figures["rows"] ** 0.5:
            found.append(
                "The errors do not follow brightness: the 68% intervals hold the truth "
                f"{low:.0%} of the time at magnitude {bins[0].median:.1f}, and {high:.0%} at "
                f"{bins[-1].median:.1f}."
            )
    if overall["pit_outliers"] > max(0.003, 3 / overall["rows"]):
        found.append(
            f"For {overall['pit_outliers']:.1%} of objects p(z) all but excludes the truth "
            "(0.02% is ideal)."
        )
    return found


def _about_redshift_cuts(data: DataSummary, score: Score) -> list[str]:
    found = []
    for side, reason in data.redshift_cuts.items():
        text = f"Objects with {reason} were cut, and would get wrong redshifts. "
        confusion = score.confusions.get(side)
        if confusion is not None and confusion.counts[:, 1].any():
            text += f"The model flags {confusion.recall[1]:.0%} of those among the test rows."
        else:
            text += "There were too few of them to show that the model recognises their like."
        found.append(text)
    return found


def _about_target(shares: Figures) -> list[str]:
    found, alone = [], shares.get(Flag.SIMULATION_ONLY.key, 0)
    if (outside := shares.get(Flag.OUTSIDE_COVERAGE.key, 0)) > 0.05:
        remedy = "" if alone else " With data.filters, the ensemble would simulate its like."
        found.append(
            f"{outside:.0%} of the target catalogue lies outside the training set.{remedy}"
        )
    if alone > 0.05:
        found.append(
            f"{alone:.0%} of the target catalogue is like no training spectrum, and rests on "
            f"simulation alone. Those rows get the flag {Flag.SIMULATION_ONLY.value}."
        )
    if (vouched := shares.get("vouched", 1)) == 0:
        found.append("Too few test spectra are like the target to tell the accuracy there.")
    elif vouched < 0.95:
        found.append(
            f"The test spectra vouch for {vouched:.0%} of the target catalogue. The accuracy on "
            "the rest is unknown, and probably worse."
        )
    return found


def concerns(model: Estimator, data: DataSummary, score: Score) -> list[str]:
    found = list(data.mismatches)
    if data.simulated:
        found.append(
            "The data is simulated. For real quasars add data=sdss_quasars, data=galex_quasars or "
            "data=file."
        )
    if score.overall["rows"] < _LEAST_ROWS:
        found.append(
            f"There are only {score.overall['rows']} test objects, so even the error bars mean "
            "little. split.folds=5 with split.test=0 would score every spectrum."
        )
    else:
        found += _about_accuracy(score) + _about_calibration(score)
    # Among the test rows, stars are expected.
    expected = Flag.LIKELY_STAR | model.predictor_.constant_flags
    found += about_flags(without(score.flags, expected), score.row_count)
    found += model.describe().concerns
    found += _about_target(score.target or {})
    found += _about_redshift_cuts(data, score)
    found.append(
        "The figures hold for objects like the test rows. Those without spectra are often fainter, "
        "and fare worse."
    )
    return found


def about_unknown_training_rows(model: Estimator) -> list[str]:
    """For spectra that are to check a model, if it could not recognise its own among them."""
    if model.fingerprints_ or not model.provenance_.get("rows"):
        return []
    return [
        "The model came without its run's folder, so nothing has checked that these spectra are "
        "new to it. Any that trained it make it look better than it is."
    ]


def about_training(model: Estimator, seen_in_training: float) -> list[str]:
    """For a model that is scored on another catalogue than its own."""
    found = about_unknown_training_rows(model)
    if model.provenance_.get("simulated"):
        found.append("The model was trained on simulated data.")
    if seen_in_training > 0.01:
        found.append(
            f"About {seen_in_training:.0%} of these rows trained the model, so the scores flatter "
            "it."
        )
    return found


def concerns_without_spectra(model: Estimator, data: DataSummary, flags: np.ndarray) -> list[str]:
    """For a run that has nothing to score, from the `flags` of some real rows."""
    description = model.describe()
    counts = without(count_flags(flags), model.predictor_.constant_flags)
    return [
        *description.caveats,
        *data.mismatches,
        *description.concerns,
        *about_flags(counts, len(flags)),
    ]
