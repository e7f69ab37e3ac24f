"""A saved model, pointed at a catalogue that may be written otherwise than its training set."""

from argparse import Namespace
from typing import Any

from photoz_torch.catalog.formats import FileOptions
from photoz_torch.catalog.read import Paths, name_file_in_errors
from photoz_torch.catalog.source import Source, distinct
from photoz_torch.cli import console
from photoz_torch.errors import PhotozError, check_number
from photoz_torch.estimators import Estimator
from photoz_torch.modelfile import load
from photoz_torch.photometry import Photometry
from photoz_torch.photometry.sources import find_photometry
from photoz_torch.photometry.units import check_stated

_NUMBERS = ("flux_zero_point", "ab_offsets", "undetected", "unobserved", "limit_error")
_WORDS = ("mag_system", "extinction", "extinction_coefficients", "extinction_kind")
_SWITCHES = ("flux_ivar", "mag_ivar", "use_units")


def _is_none(text: str) -> bool:
    return text.lower() in ("none", "null")


def _parse_numbers(option: str, text: str) -> Any:
    """A number, a list of them, or numbers by name.

    >>> _parse_numbers("undetected", "99,-1"), _parse_numbers("ab_offsets", "j=0.9,k=1.85")
    ([99.0, -1.0], {'j': 0.9, 'k': 1.85})
    """
    by_name: dict[str, list[float]] = {}
    try:
        for item in text.strip("{}").split(","):
            name, _, number = item.replace(":", "=").rpartition("=")
            by_name.setdefault(name.strip(), []).append(float(number))
        if "" in by_name and len(by_name) > 1:
            raise ValueError("some numbers have a band and some have none")
    except ValueError as error:
        raise PhotozError(
            f"--{option.replace('_', '-')} takes NUMBER, BAND=NUMBER,... or none; got {text!r}"
        ) from error
    values = {name: found[0] if len(found) == 1 else found for name, found in by_name.items()}
    return values.get("", values)


def _renamed_columns(recipe: Photometry, renamings: list[str]) -> dict[str, Any]:
    new_names = dict(item.partition("=")[::2] for item in renamings)
    for old in new_names:
        if old not in (*recipe.extra, *recipe.band_mag.values(), *recipe.band_mag_err.values()):
            raise PhotozError(
                f"{old!r} is no extra or GALEX column of the model; name magnitudes with --mag"
            )

    def renamed(name: str) -> str:
        return new_names.get(name, name)

    return {
        "extra": list(map(renamed, recipe.extra)),
        "band_mag": {band: renamed(name) for band, name in recipe.band_mag.items()},
        "band_mag_err": {band: renamed(name) for band, name in recipe.band_mag_err.items()},
    }


def _changes(recipe: Photometry, arguments: Namespace) -> dict[str, Any]:
    """The arguments of `Photometry` that the options state."""
    changes = _renamed_columns(recipe, arguments.column) if arguments.column else {}
    if arguments.mag:
        changes["mag"] = arguments.mag
    if arguments.mag_err:
        changes["mag_err"] = None if _is_none(arguments.mag_err[0]) else arguments.mag_err
    for name in (*_NUMBERS, *_WORDS):
        if (text := getattr(arguments, name)) is None:
            continue
        if isinstance(text, list):  # an option that may be repeated
            text = ",".join(text)
        if _is_none(text):
            changes[name] = None
        else:
            is_numbers = name in _NUMBERS or (
                name == "extinction_coefficients" and {*"=:"} & {*text}
            )
            changes[name] = _parse_numbers(name, text) if is_numbers else text
    for name in _SWITCHES:
        if getattr(arguments, name) is not None:
            changes[name] = getattr(arguments, name)
    return changes


def load_model(arguments: Namespace) -> tuple[Estimator, Photometry]:
    """The model as the options set it, and how they say that the input is written."""
    model = load(arguments.model, arguments.device)
    if arguments.tolerance is not None:
        check_number("--tolerance", arguments.tolerance, 0, 1)
        model.set_if_known(tolerance=arguments.tolerance)
    if arguments.priors is not None:
        if not model.object_classes_:
            raise PhotozError("--priors are those of classes, and this model has none")
        model.object_classes_.mix(arguments.priors)  # it refuses bad ones
        model.set_params(priors=arguments.priors)
    model.check_can_lack(arguments.absent)
    return model, model.photometry_.respelled(**_changes(model.photometry_, arguments))


def find_tables(
    model: Estimator, paths: Paths, options: FileOptions | None, arguments: Namespace
) -> list[Source]:
    """Input tables. What the options state of them must agree with their own headers."""
    changes = _changes(model.photometry_, arguments)
    recipe = model.photometry_.respelled(**changes)
    sources = find_photometry(paths, recipe, options, arguments.absent)
    for source in distinct(sources):
        # Errors that the user names must be there, even if the model could do without.
        read = recipe if "mag_err" in changes else model.recipe_for(source.names, recipe)
        with name_file_in_errors(source.path):
            read.check_columns(source.names)
            check_stated(read, source.column_units, changes)
    return sources


def open_model(arguments: Namespace) -> tuple[Estimator, list[Source], Photometry]:
    """As `load_model`, with the input tables."""
    model, recipe = load_model(arguments)
    options = FileOptions(arguments.format, arguments.names)
    sources = find_tables(model, arguments.inputs, options, arguments)
    trained = model.provenance_.get("description")
    console.say([f"Model: {model.kind}{f', trained on {trained}' if trained else ''}."])
    return model, sources, recipe
