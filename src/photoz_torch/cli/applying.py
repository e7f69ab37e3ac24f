"""A saved model, pointed at a catalogue whose columns may have other names."""

from argparse import Namespace
from typing import Any

from photoz_torch.cli import console
from photoz_torch.errors import PhotozError
from photoz_torch.estimators import Estimator
from photoz_torch.modelfile import load
from photoz_torch.photometry import Photometry


def _or_none(text: str) -> str | None:
    return None if text.lower() in ("none", "null") else text


def _changes(recipe: Photometry, arguments: Namespace) -> dict[str, Any]:
    changes: dict[str, Any] = {"mag": arguments.mag} if arguments.mag else {}
    if arguments.mag_err and recipe.mag_err:
        changes["mag_err"] = arguments.mag_err if _or_none(arguments.mag_err[0]) else None
    if arguments.extinction:
        changes["extinction"] = _or_none(arguments.extinction)
        if "%" in arguments.extinction or not changes["extinction"]:
            changes["extinction_coefficients"] = None
    if arguments.extinction_coefficients:
        changes["extinction_coefficients"] = _or_none(arguments.extinction_coefficients)
    if arguments.flux_zero_point:
        try:
            zero_point = _or_none(arguments.flux_zero_point) and float(arguments.flux_zero_point)
        except ValueError as error:
            raise PhotozError(
                f"--flux-zero-point must be a number or none; got {arguments.flux_zero_point!r}"
            ) from error
        changes |= {"flux_zero_point": zero_point, "flux_ivar": recipe.flux_ivar and zero_point is not None}
    other_errors = changes.get("mag_err") not in (None, list(recipe.mag_err or ()))
    if arguments.flux_ivar is not None:
        changes["flux_ivar"] = arguments.flux_ivar
    elif other_errors and changes.get("flux_ivar", recipe.flux_ivar):
        raise PhotozError(
            "the model was trained on inverse variances: with --mag-err, add --flux-ivar or --no-flux-ivar"
        )
    if names := {old: new for old, _, new in (item.partition("=") for item in arguments.column)}:
        for old in names:
            if old not in (*recipe.extra, *recipe.band_mag.values(), *recipe.band_mag_err.values()):
                raise PhotozError(f"{old!r} is no extra or GALEX column of the model; name magnitudes with --mag")
        changes["extra"] = [names.get(name, name) for name in recipe.extra]
        for field in ("band_mag", "band_mag_err"):
            changes[field] = {band: names.get(name, name) for band, name in getattr(recipe, field).items()}
    return changes


def open_model(arguments: Namespace) -> Estimator:
    """The model, set to read the columns that the options name."""
    model = load(arguments.model, arguments.device)
    recipe = model.photometry_ = model.photometry_.renamed(**_changes(model.photometry_, arguments))
    trained = f", trained on {model.provenance_['description']}" if "description" in model.provenance_ else ""
    console.say([f"Model: {model.kind}{trained}.", f"Reading {recipe.describe()}."])
    return model
