"""A run in plain words: what the data was, and what was chosen."""

import math

from photoz_torch.estimators import Estimator
from photoz_torch.estimators.declarations import Student
from photoz_torch.evaluation.selection import DataSummary, describe_cuts
from photoz_torch.report.results import RunResults, used_settings

_TRUST_IN_WORDS = {
    0.0: "preferred the calibrated simulation to the spectra themselves",
    0.5: "preferred a blend of spectra and simulation",
    1.0: "preferred the spectra to the simulation wherever there are any",
}


def about_data(data: DataSummary) -> list[str]:
    low, high = data.redshift_range
    redshifts = f"Redshifts from {data.redshift_column}: {low:.4g} to {high:.4g}."
    return [
        f"Data: {data.description}, {data.rows_read:,} rows.",
        f"Rows removed: {describe_cuts(data.cuts)}. That leaves {data.rows_selected:,}.",
        f"Reading {data.columns}.",
        redshifts if data.redshift_column else "There are no redshifts.",
        f"Features: {', '.join(data.features)}.",
        *data.notes,
    ]


def about_rows(results: RunResults) -> list[str]:
    lines = [
        "Rows: " + ", ".join(f"{count:,} {name}" for name, count in results.split.items()) + "."
    ]
    if "train" in results.split:
        model = "stand-in" if results.saved else "model"
        lines[0] += f" The {model} was fitted to the training and validation rows together."
    if (drawn := len(results.score.pdf)) < results.score.row_count:
        lines.append(
            "The overall figures, the flags and any near/far tables are of all rows. The plots, "
            f"the control and the other breakdowns are of a random {drawn:,}."
        )
    return lines


def about_choices(results: RunResults) -> list[str]:
    return [*_about_stand_in(results), *_about_search(results), *_about_tuning(results)]


def about_model(model: Estimator) -> list[str]:
    settings = []
    for name, value in used_settings(model).items():
        settings.append(
            f"{name} = {value:.4g}" if isinstance(value, float) else f"{name} = {value}"
        )
    return [f"Settings: {', '.join(settings)}."]


def _about_tuning(results: RunResults) -> list[str]:
    lines = []
    if origin := results.details.get("init_from"):
        lines.append(f"The model was fine-tuned from {origin}.")
    if any((offsets := results.model.offsets_ or {}).values()):
        listed = ", ".join(f"{band} {offset:+.3f}" for band, offset in offsets.items())
        lines.append(
            f"These magnitudes seem offset from the old model's ({listed}); it now expects that."
        )
    for name, stage in results.model.stages().items():
        if name == "network" or name.startswith("z_"):
            subject = "" if name == "network" else f"For the class {name.removeprefix('z_')}: "
            found = [_about_held_out(stage.chosen)] if stage.chosen else []
            found += [_about_student(stage.student)] if stage.student else []
            lines += [subject + " ".join(found)] if subject and found else found
    return lines


def _about_held_out(chosen: dict[str, float]) -> str:
    choices = []
    if "noise" in chosen:
        choices.append(f"chose a noise of {chosen['noise']:g} times the errors")
    if "trust" in chosen:
        choices.append(_TRUST_IN_WORDS[chosen["trust"]])
    if "kept_share" in chosen:
        choices.append(f"kept {chosen['kept_share']:.0%} of the change to its weights")
    if chosen["width_factor"] != 1:
        choices.append(f"scaled the widths of p(z) by {chosen['width_factor']:.2f}")
    rows = f"{chosen['rows']:,} training rows that some of its networks held out"
    return f"On {rows}, it {', and '.join(choices)}."


def _about_student(student: Student) -> str:
    cost = f"about {student.mismatch:.2%} of the CDE loss"
    if student.is_used:
        return (
            f"For speed, one network stands in for the ensemble on ordinary rows. It costs {cost}."
        )
    enough = math.floor(1000 * student.mismatch + 1) / 1000
    return (
        f"The whole ensemble predicts, since a single network would cost {cost}. To accept that "
        f"and predict over twice as fast, give photoz predict --tolerance {enough:g}."
    )


def _about_stand_in(results: RunResults) -> list[str]:
    if results.saved is None:
        return []
    text = (
        f"The saved model learned from all {results.saved.split.fitted.sum():,} selected rows, "
        "which leaves none to test it on. These results are of a stand-in that was trained in the "
        f"same way without {results.split['test']:,} test rows."
    )
    if results.saved.search:
        chosen = results.saved.search
        kept = chosen.get("kept") or [f"{k} = {v}" for k, v in chosen["chosen"].items()]
        text += f" The saved model's own search chose {', '.join(kept)}."
    return [text]


def _about_search(results: RunResults) -> list[str]:
    search, gain = results.search, results.gain
    if search is None:
        return []
    if gain is None:
        chosen = " and ".join(f"{name} = {value}" for name, value in search["chosen"].items())
        return [f"The {search['kind']} chose {chosen} on validation rows."]
    verdict = "beats" if gain.significant else "does not beat"
    return [
        f"The genetic search tried {search['evaluated']} subsets, and kept {len(search['kept'])} "
        f"of {len(search['all'])} features: {', '.join(search['kept'])}.",
        f"On the test rows var(dz) is {results.score.overall['var_dz']:.4g}, against "
        f"{gain.var_dz_all:.4g} with all of them (a gain of {gain.gain:.2g} ± "
        f"{gain.gain_error:.2g}): the winner {verdict} all features by more than the noise.",
    ]
