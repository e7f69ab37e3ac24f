"""What a saved model is, for someone who has only its file."""

from collections.abc import Sequence
from typing import Any

from photoz_torch.description import Table
from photoz_torch.estimators import Estimator
from photoz_torch.evaluation.runs import SavedRun
from photoz_torch.outputs import FLAGS, descriptions
from photoz_torch.report import prose
from photoz_torch.report.results import used_settings
from photoz_torch.report.tables import cell, label


def _magnitudes(model: Estimator) -> list[float] | None:
    """The range that it knows, in the reference band."""
    if not model.photometry_.bands:
        return None
    return [float(model.coverage_.low[-1]), float(model.coverage_.high[-1])]


def facts(model: Estimator) -> dict[str, Any]:
    """As plain values."""
    description = model.describe()
    return {
        "kind": model.kind,
        "training": model.provenance_,
        "bands": list(model.photometry_.bands),
        "inputs": model.photometry_.columns,
        "needs_errors": model.reader().needs_errors,
        "features": model.predictor_.feature_set.names,
        "magnitudes": _magnitudes(model),
        "redshifts": model.z_quantiles_[[0, -1]].tolist(),
        "classes": {},
        "filters": None,
        "outputs": descriptions(model.predictor_.columns),
        "settings": used_settings(model),
        **description.record,
        **description.facts,
    }


def description(model: Estimator) -> list[str]:
    training, photometry, own = model.provenance_, model.photometry_, model.describe()
    lines = [f"Model: {model.kind}."]
    if what := training.get("description"):
        rows = f" ({training['rows']:,} rows)" if training.get("rows") else ""
        lines.append(f"Trained on: {what}{rows}.")
    elif training.get("rows"):
        lines.append(f"Trained on: {training['rows']:,} rows.")
    if earlier := training.get("init_from"):
        lines.append(f"Fine-tuned from a model of: {earlier}.")
    lines += [*own.summary, *own.caveats]
    lines.append(f"Reads: {photometry.describe()}.")
    if model.predictor_.optional_errors:
        lines.append("The errors may be left out.")
    lines.append(f"Features: {', '.join(model.predictor_.feature_set.names)}.")
    if magnitudes := _magnitudes(model):
        low, high = magnitudes
        lines.append(
            f"Magnitudes that it learned from: {photometry.reference} from {low:.1f} to {high:.1f}."
        )
    low, high = model.z_quantiles_[[0, -1]]
    lines.append(f"Redshifts that it learned from: {low:.3g} to {high:.3g}.")
    lines += [*own.concerns, *(point for topic in own.topics for point in topic.points)]
    lines += prose.about_model(model)
    if card := training.get("card"):
        lines += ["", *card]
    return lines


def scores(run: SavedRun, names: Sequence[str]) -> Table:
    figures, errors = run.parts["all"], run.parts["errors"]
    rows = [[label(x), cell(figures, x, errors)] for x in ("rows", *names) if x in figures]
    return Table(f"Test results of {run.name}", ["", "all"], rows)


def columns(model: Estimator) -> Table:
    meanings = descriptions(model.predictor_.columns)
    meanings[FLAGS.name] = "0 is clean; the bits say why a row is doubtful"
    rows = list(meanings.items())
    return Table("Output columns", ["name", "meaning"], rows, text_columns=2)
