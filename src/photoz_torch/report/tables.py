"""A run's results as tables, for the terminal and the page alike."""

from collections.abc import Mapping, Sequence

from photoz_torch.description import Table
from photoz_torch.evaluation.experiment import Repeats, Validation
from photoz_torch.evaluation.metrics import (
    ACCURACY,
    CLASS_METRICS,
    DENSITY_METRICS,
    METRICS,
    OUTLIER,
    Figures,
)
from photoz_torch.evaluation.score import Confusion
from photoz_torch.papers.ablation import ALL, AblationResult
from photoz_torch.papers.near_far import GALAXY_METRICS, QUASAR_METRICS
from photoz_torch.report.results import ScoredRun

_DEFINITIONS = (
    f"dz = z_phot - z_spec; outliers have |dz| > {OUTLIER} (1 + z); errors are from the bootstrap."
)
_CONTROL = (
    "The control ignores the photometry: on rows like the training set it is calibrated and "
    "useless, so judge calibration beside accuracy."
)
_TARGET = (
    "Target is what to expect on the {:.0%} of the target catalogue that these rows vouch for, and "
    "counts effective objects."
)


def label(name: str) -> str:
    return METRICS[name].label


def cell(values: Mapping[str, float], name: str, errors: Mapping[str, float] | None = None) -> str:
    """A metric's value, with its error if there is one.

    >>> cell({"nmad": 0.01512}, "nmad", {"nmad": 0.00021})
    '0.0151 ± 0.0002'
    """
    if values.get(name) is None:
        return ""
    form = METRICS[name].format if name in METRICS else ".1f"
    text = format(values[name], form)
    if not errors or errors.get(name) is None or name == "rows":
        return text
    if form.endswith("g") and "e" not in text:
        form = f".{len(text.partition('.')[2])}f"  # as many decimals as the value has
    return f"{text} ± {errors[name]:{form}}"


def _metric_names(results: ScoredRun) -> list[str]:
    """All that are shown: those of the paper that suits the data, then those of p(z)."""
    names = [*(GALAXY_METRICS if results.near_far else QUASAR_METRICS)]
    if ACCURACY.name in results.score.overall:
        names.insert(0, ACCURACY.name)
    return names + _known(results, [metric.name for metric in (*DENSITY_METRICS, *CLASS_METRICS)])


def _known(results: ScoredRun, names: Sequence[str]) -> list[str]:
    return [name for name in names if name in results.score.overall]


def _test_table(
    results: ScoredRun, title: str, names: Sequence[str], parts: dict[str, Figures], note: str
) -> Table:
    score, notes = results.score, [_DEFINITIONS, note]
    errors = {"all": score.errors, "target": score.target_errors}
    parts = {"all": score.overall} | parts
    if score.target and score.target_errors:
        parts["target"] = score.target
        notes.append(_TARGET.format(score.target["vouched"]))
    parts["control"] = score.control
    rows = []
    for name in ["rows", *names]:
        rows.append([label(name), *(cell(parts[key], name, errors.get(key)) for key in parts)])
    if results.data.simulated:
        title += " on simulated data"
    return Table(title, ["", *parts], rows, " ".join(filter(None, [*notes, _CONTROL])))


def headline(results: ScoredRun) -> Table:
    """The few figures that the model says matter for it."""
    title = "Test results of the stand-in" if results.saved else "Test results"
    return _test_table(results, title, _known(results, results.model.headline), {}, "")


def all_metrics(results: ScoredRun) -> Table:
    near_far, parts, note = results.near_far, {}, ""
    few = 0.02 * len(results.score.pdf)
    if near_far and near_far.near["rows"] > few and near_far.far["rows"] > few:
        parts = {"near": near_far.near, "far": near_far.far}
        note = "Near is {0} < z_spec < {1}, far {1} < z_spec < {2}.".format(*near_far.limits)
    return _test_table(results, "All metrics", _metric_names(results), parts, note)


def other_estimates(results: ScoredRun) -> Table:
    score, note = results.score, ""
    estimates = {"z_phot": score.overall, "z_phot where flags = 0": score.clean, **score.estimates}
    if results.near_far and results.near_far.equation_8:
        estimates["Equation 8: uses true redshifts"] = results.near_far.equation_8
        note = (
            "z_phot_corr is the paper's Equation 9. Equation 8 is a diagnostic only: no new object "
            "can be corrected with its true redshift."
        )
    names = ["rows", "sigma_3", "nmad", "bias", "var_dz"]
    rows = [[title, *(cell(part, name) for name in names)] for title, part in estimates.items()]
    return Table("Other estimates", ["", *map(label, names)], rows, note)


def confusion(found: Confusion) -> Table:
    boundary = found.boundary
    rows = []
    for name, counts in zip(boundary.classes, found.counts, strict=True):
        rows.append([f"called {name}", *(f"{count:,}" for count in counts)])
    rows.append(["found", *(f"{share:.1%}" for share in found.recall)])
    commoner = found.counts.sum(0).max() / max(found.counts.sum(), 1)
    return Table(
        f"{boundary.title} at z = {boundary.z}: accuracy {found.accuracy:.2%}",
        ["", *(f"truly {name}" for name in boundary.classes)],
        rows,
        f"Always naming the commoner class would score {commoner:.2%}.",
    )


def _cross_validation(results: ScoredRun, validation: Validation, folds: int) -> Table:
    rows = []
    for name in ("rows", *(x for x in results.model.headline if x in validation.figures)):
        rows.append([label(name), cell(validation.figures, name, validation.errors)])
    title = f"Cross-validated in {folds} folds"
    if results.data.simulated:
        title += " on simulated data"
    note = "Each training object is scored by a model that never saw it."
    if results.search:
        note += " The search chose on these same folds, which flatters the result a little."
    return Table(title, ["", "out of fold"], rows, note)


def _repeats(results: ScoredRun, repeats: Repeats) -> Table:
    mean, std = repeats.spread.mean, repeats.spread.std
    rows = [[f"chosen {name}", cell(mean, name, std), ""] for name in mean if name not in METRICS]
    for name in _metric_names(results):
        rows.append([label(name), cell(mean, name, std), cell(results.score.control, name)])
    note = ""
    if repeats.same_test_rows:
        note = "The test file is the same in each; only the validation rows change."
    header = ["", "mean ± standard deviation", "control"]
    return Table(f"Over {repeats.splits} random splits", header, rows, note)


def _ablation(ablation: AblationResult) -> Table:
    rows = []
    for title, subset in ablation.subsets.items():
        mean, std = subset.spread.mean, subset.spread.std
        change = relevance = ""
        if title != ALL:
            error = std["sigma_3_change"] / ablation.splits**0.5
            change = f"{mean['sigma_3_change']:+.4f} ± {error:.4f}"
        if ablation.relevance and subset.removed_group:
            relevance = f"{ablation.relevance.mean[subset.removed_group]:.1%}"
        rows.append([title, cell(mean, "sigma_3", std), change, relevance])
    note = (
        f"Mean and standard deviation over {ablation.splits} random splits. The change is paired "
        "by split, with its standard error. Relevance is the removed group's share of 1 / alpha in "
        "the network that has all features."
    )
    header = ["features", "sigma_3", "change from all", "relevance"]
    return Table("Feature ablation", header, rows, note)


def analyses(results: ScoredRun) -> list[Table]:
    """The tables that follow from the model's decisions, and from what the run was asked to do."""
    tables = [confusion(found) for found in results.score.confusions.values()]
    if results.validation and (folds := results.validation.folds):
        tables.append(_cross_validation(results, results.validation, len(folds.models)))
    if results.repeats:
        tables.append(_repeats(results, results.repeats))
    if results.ablation:
        tables.append(_ablation(results.ablation))
    return tables
