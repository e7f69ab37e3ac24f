"""Users' text in Hydra's options, whose grammar would want it in a second pair of quotes."""

import os
import re

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

_PATHS = (
    "data.path",
    "data.test_path",
    "weights.target",
    "init_from",
    "hydra.run.dir",
    "hydra.sweep.dir",
)
_CONDITION = "selection.where"
_TEXT_GROUPS = ("data.", "weights.")


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _exists(value: str) -> bool:
    return os.path.exists(value)  # noqa: PTH110 (Path.exists raises for a very long name)


def _parsed(value: str) -> object | None:
    """What Hydra would make of a value; None if nothing."""
    try:
        return OverridesParser.create().parse_override(f"key={value}").value()
    except HydraException:
        return None


def _is_text(key: str, value: str) -> bool:
    """Whether Hydra would refuse the value, or take it for something else than it says."""
    if key == _CONDITION:
        return value != "null"
    if key in _PATHS and _exists(value):
        return True
    if key in _PATHS or key.startswith(_TEXT_GROUPS):
        return value != "null" and not value.startswith("{") and _parsed(value) is None
    return False


def with_quotes(word: str) -> str:
    """An argument of `photoz train`, quoted if it is a path, a name or a condition that needs it.

    >>> with_quotes("selection.where=z_flag >= 3"), with_quotes("data.path=[á.csv, b.csv]")
    ("selection.where='z_flag >= 3'", "data.path=['á.csv','b.csv']")
    """
    if word.startswith("trainer."):  # the config lists none of Lightning's arguments
        return f"++{word}"
    key, _, value = word.partition("=")
    if not value or (value[0] in "'\"" and _parsed(value) is not None):
        return word
    if not _is_text(key.lstrip("+"), value):
        return word
    if re.fullmatch(r"\[.*\]", value) and key != _CONDITION and not _exists(value):
        items = [item.strip().strip("'\"") for item in value[1:-1].split(",")]
        return f"{key}=[{','.join(map(_quoted, items))}]"
    return f"{key}={_quoted(value)}"
