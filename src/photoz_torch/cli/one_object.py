"""`photoz predict MODEL u=19.1 g=17.9 ...`: one object, from the command line to the terminal."""

import math
import re
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from photoz_torch.catalog.columns import has_column
from photoz_torch.cli import console
from photoz_torch.cli.saved_model import load_model
from photoz_torch.description import Table
from photoz_torch.errors import PhotozError, nearest
from photoz_torch.estimators import Estimator
from photoz_torch.outputs import FLAGS, Flag
from photoz_torch.photometry import Photometry

_VALUE = re.compile(r"([^=/\\]+)=([^=/\\*]*)")
_FOR_FILES = ("output", "pdf", "mixture", "keep", "by_stripe", "scheduler", "workers")


def is_given(inputs: Sequence[str]) -> bool:
    """Hive's folders have such names too."""
    return all(_VALUE.fullmatch(text) and not Path(text).exists() for text in inputs)


def _values(inputs: Sequence[str]) -> dict[str, float]:
    values: dict[str, float] = {}
    for text in inputs:
        name, _, number = text.partition("=")
        if has_column(list(values), name):
            raise PhotozError(f"{name} is given twice")
        try:
            values[name] = float(number.rstrip(","))
        except ValueError as error:
            raise PhotozError(f"{text} is neither a file nor NAME=NUMBER") from error
    return values


def _with_gaps(
    values: dict[str, float], model: Estimator, photometry: Photometry
) -> dict[str, float]:
    """A band or an error that is left out is a gap, and gets its flag."""
    for name in values:
        if not has_column(photometry.columns, name):
            known = nearest(name, model.photometry_.columns)
            raise PhotozError(f"the model reads no {name}; the nearest are {known}")
    missing = [name for name in photometry.columns if not has_column(list(values), name)]
    optional = [*photometry.error_columns.values(), *photometry.mag_columns * model.handles_missing]
    if needed := [name for name in missing if name not in optional]:
        raise PhotozError(f"the model also needs {', '.join(needed)}")
    return values | dict.fromkeys(missing, math.nan)


def _table(model: Estimator, columns: dict[str, np.ndarray], p_above: Sequence[float]) -> Table:
    flags = [flag for flag in Flag if columns[FLAGS.name][0] & flag]
    meaning = "; ".join(flag.meaning for flag in flags)
    if Flag.UNUSABLE in flags:
        raise PhotozError(meaning)
    rows = []
    for column in (*model.predictor_.columns, *model.predictor_.columns_above(p_above)):
        value = columns[column.name][0]
        if column is FLAGS:
            rows.append([column.name, str(value), meaning or "clean"])
        elif "peak" not in column.name or value > 0:
            rows.append([column.name, f"{value:.4f}", column.description])
    return Table("One object", ["column", "value", "meaning"], rows, text_columns=3)


def run(arguments: Namespace) -> None:
    if given := [name for name in _FOR_FILES if getattr(arguments, name)]:
        option = given[0].replace("_", "-")
        raise PhotozError(f"one object is only printed; --{option} needs a catalogue file")
    values = _values(arguments.inputs)
    model, photometry = load_model(arguments)
    photometry = model.reader(photometry).photometry_for(list(values))
    features = model.features(_with_gaps(values, model, photometry), photometry)
    columns = model.predict_columns(features, arguments.p_above)
    console.show(_table(model, columns, arguments.p_above))
    console.say(model.describe().caveats)
