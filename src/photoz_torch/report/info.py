"""What a saved model is, for someone who has only its file."""

from collections.abc import Sequence
from typing import Any

from photoz_torch.estimators import Estimator
from photoz_torch.evaluation.concerns import about_stars
from photoz_torch.evaluation.runs import SavedRun
from photoz_torch.outputs import FLAGS, UNVALIDATED, descriptions
from photoz_torch.report import prose, simulation
from photoz_torch.report.page import Table
from photoz_torch.report.results import used_settings
from photoz_torch.report.tables import cell, label


def _class_shares(model: Estimator) -> dict[str, float]:
    classes = model.object_classes_
    return dict(zip(classes.labels, classes.shares.tolist(), strict=True)) if classes else {}


def _magnitudes(model: Estimator) -> list[float] | None:
    """The range that it knows, in the reference band."""
    if not model.photometry_.bands:
        return None
    return [float(model.coverage_.low[-1]), float(model.coverage_.high[-1])]


def facts(model: Estimator) -> dict[str, Any]:
    """As plain values."""
    return {
        "kind": model.kind,
        "training": model.provenance_,
        "bands": list(model.photometry_.bands),
        "inputs": model.photometry_.columns,
        "needs_errors": model.needs_errors,
        "features": model.feature_set.names,
        "magnitudes": _magnitudes(model),
        "redshifts": model.z_quantiles_[[0, -1]].tolist(),
        "classes": _class_shares(model),
        "filters": model.simulation_ and model.simulation_.filters,
        "outputs": descriptions(model.output_columns()),
        "settings": used_settings(model),
    }


def description(model: Estimator) -> list[str]:
    training, recipe = model.provenance_, model.photometry_
    lines = [f"Model: {model.kind}."]
    if what := training.get("description"):
        rows = f" ({training['rows']:,} rows)" if training.get("rows") else ""
        simulated = " That data is simulated." * bool(training.get("simulated"))
        lines.append(f"Trained on: {what}{rows}.{simulated}")
    elif training.get("rows"):
        lines.append(f"Trained on: {training['rows']:,} rows.")
    if earlier := training.get("init_from"):
        lines.append(f"Fine-tuned from a model of: {earlier}.")
    lines += simulation.about(model)
    if model.simulation_ and not model.simulation_.spectra:
        lines.append(UNVALIDATED)
    lines.append(f"Reads: {recipe.describe()}.")
    if model.can_lack_errors:
        lines.append("The errors may be left out.")
    lines.append(f"Features: {', '.join(model.feature_set.names)}.")
    also = ", with its simulated objects" if model.simulation_ else ""
    if magnitudes := _magnitudes(model):
        low, high = magnitudes
        lines.append(f"Magnitudes{also}: {recipe.reference} from {low:.1f} to {high:.1f}.")
    low, high = model.z_quantiles_[[0, -1]]
    lines.append(f"Redshifts{also}: {low:.3g} to {high:.3g}.")
    if shares := _class_shares(model):
        listed = ", ".join(f"{name} {share:.1%}" for name, share in shares.items())
        lines.append(f"Classes, as they were mixed in training: {listed}.")
    lines += about_stars(model)
    lines += prose.about_model(model)
    if card := training.get("card"):
        lines += ["", *card]
    return lines


def scores(run: SavedRun, names: Sequence[str]) -> Table:
    figures, errors = run.parts["all"], run.parts["errors"]
    rows = [[label(x), cell(figures, x, errors)] for x in ("rows", *names) if x in figures]
    return Table(f"Test results of {run.name}", ["", "all"], rows)


def columns(model: Estimator) -> Table:
    meanings = descriptions(model.output_columns())
    meanings[FLAGS.name] = "0 is clean; the bits say why a row is doubtful"
    rows = list(meanings.items())
    return Table("Output columns", ["name", "meaning"], rows, text_columns=2)
