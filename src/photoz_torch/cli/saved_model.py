"""A saved model, pointed at a catalogue that may be written otherwise than its training set."""

from argparse import Namespace
from typing import Any

from photoz_torch.catalog.formats import FileOptions
from photoz_torch.catalog.read import Paths, name_file_in_errors
from photoz_torch.catalog.source import Source, distinct
from photoz_torch.cli import console
from photoz_torch.errors import PhotozError, check_number
from photoz_torch.estimators import Estimator
from photoz_torch.estimators.saving import load
from photoz_torch.photometry import Photometry
from photoz_torch.photometry.stream import find_photometry
from photoz_torch.photometry.units import check_stated
from photoz_torch.reading_options import Form, flags


def _parse_values(option: str, text: str) -> Any:
    """A word, a number, a list of them, or numbers by name.

    >>> _parse_values("undetected", "99,-1"), _parse_values("ab_offsets", "j=0.9,k=1.85")
    ([99.0, -1.0], {'j': 0.9, 'k': 1.85})
    """
    if text.isidentifier() and text.lower() not in ("nan", "inf"):
        return text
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


def _renamed_columns(photometry: Photometry, renamings: list[str]) -> dict[str, Any]:
    new_names = dict(item.partition("=")[::2] for item in renamings)
    for old in new_names:
        if old not in (
            *photometry.extra,
            *photometry.band_mag.values(),
            *photometry.band_mag_err.values(),
        ):
            raise PhotozError(
                f"{old!r} is no extra or GALEX column of the model; name magnitudes with --mag"
            )

    def renamed(name: str) -> str:
        return new_names.get(name, name)

    return {
        "extra": list(map(renamed, photometry.extra)),
        "band_mag": {band: renamed(name) for band, name in photometry.band_mag.items()},
        "band_mag_err": {band: renamed(name) for band, name in photometry.band_mag_err.items()},
    }


def _changes(photometry: Photometry, arguments: Namespace) -> dict[str, Any]:
    """The arguments of `Photometry` that the options state."""
    changes = _renamed_columns(photometry, arguments.column) if arguments.column else {}
    for option in flags():
        form, given = option.metadata["form"], getattr(arguments, option.name)
        if given is None:
            continue
        if form is Form.SWITCH:
            changes[option.name] = given
        elif given[-1].lower() in ("none", "null"):
            changes[option.name] = None
        elif form is Form.VALUES:
            changes[option.name] = _parse_values(option.name, ",".join(given))
        else:
            changes[option.name] = given if form is Form.PATTERNS else given[-1]
    return changes


def load_model(arguments: Namespace) -> tuple[Estimator, Photometry]:
    """The model as the options set it, and how they say that the input is written."""
    model = load(arguments.model, arguments.device)
    if arguments.tolerance is not None:
        check_number("--tolerance", arguments.tolerance, 0, 1)
        model.set_if_known(tolerance=arguments.tolerance)
    if arguments.priors is not None:
        model.predictor_.classes.check_priors(arguments.priors)
        model.set_params(priors=arguments.priors)
    model.check_absent_bands(arguments.absent)
    return model, model.photometry_.respelled(**_changes(model.photometry_, arguments))


def find_tables(
    model: Estimator, paths: Paths, options: FileOptions | None, arguments: Namespace
) -> list[Source]:
    """Input tables. What the options state of them must agree with their own headers."""
    changes = _changes(model.photometry_, arguments)
    photometry = model.photometry_.respelled(**changes)
    sources = find_photometry(paths, photometry, options, arguments.absent)
    for source in distinct(sources):
        # Errors that the user names must be there, even if the model could do without.
        read = (
            photometry
            if "mag_err" in changes
            else model.reader(photometry).photometry_for(source.names)
        )
        with name_file_in_errors(source.path):
            read.check_columns(source.names)
            check_stated(read, source.column_units, changes)
    return sources


def open_model(arguments: Namespace) -> tuple[Estimator, list[Source], Photometry]:
    """As `load_model`, with the input tables."""
    model, photometry = load_model(arguments)
    options = FileOptions(arguments.format, arguments.names)
    sources = find_tables(model, arguments.inputs, options, arguments)
    trained = model.provenance_.get("description")
    console.say([f"Model: {model.kind}{f', trained on {trained}' if trained else ''}."])
    return model, sources, photometry
