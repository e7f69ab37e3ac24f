"""A run in plain words: what the data was, and what was chosen."""

from photoz_torch.estimators import Estimator
from photoz_torch.evaluation.selection import DataSummary, describe_cuts
from photoz_torch.report.results import Run, ScoredRun, used_settings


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


def about_rows(results: ScoredRun) -> list[str]:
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


def about_choices(run: Run) -> list[str]:
    """What the run and its model chose."""
    lines = [*_about_stand_in(run), *_about_search(run)] if isinstance(run, ScoredRun) else []
    if origin := run.details.get("init_from"):
        lines.append(f"The model was fine-tuned from {origin}.")
    return [*lines, *run.model.describe().summary]


def about_model(model: Estimator) -> list[str]:
    settings = []
    for name, value in used_settings(model).items():
        settings.append(
            f"{name} = {value:.4g}" if isinstance(value, float) else f"{name} = {value}"
        )
    return [f"Settings: {', '.join(settings)}."]


def _about_stand_in(results: ScoredRun) -> list[str]:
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


def _about_search(results: ScoredRun) -> list[str]:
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
