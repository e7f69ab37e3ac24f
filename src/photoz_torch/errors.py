"""The one error that bad input raises, and the checks that many places share."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from importlib.util import find_spec
from numbers import Integral, Real
from typing import Any


class PhotozError(ValueError):
    """Something the user can put right. The command line prints it as one line."""


def nearest(name: str, known: Iterable[str], count: int = 5) -> str:
    """The known names most like `name`, for an error message.

    >>> nearest("dered_U", ["ra", "dered_u"], 1)
    'dered_u'
    """
    folded = {other.lower(): other for other in known}
    return ", ".join(
        folded[match] for match in get_close_matches(name.lower(), folded, count, cutoff=0)
    )


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in list(choices):
        raise PhotozError(f"{name} must be one of {', '.join(map(str, choices))}; got {value!r}")


def check_count(name: str, value: Any, least: int = 1, most: float = float("inf")) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        limits = f"of at least {least}" if most == float("inf") else f"from {least} to {most}"
        raise PhotozError(f"{name} must be a whole number {limits}; got {value!r}")


def check_number(
    name: str, value: Any, low: float = -float("inf"), high: float = float("inf")
) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise PhotozError(f"{name} must be a number from {low:g} to {high:g}; got {value!r}")


def check_range(name: str, value: Any) -> None:
    pair = (
        isinstance(value, list | tuple)
        and len(value) == 2
        and all(isinstance(end, Real) for end in value)
    )
    if not pair or not value[0] < value[1]:
        raise PhotozError(f"{name} must be [low, high]; got {value!r}")


def check_options(owner: str, given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise PhotozError(
                f"{owner} has no option {name!r}; the nearest are {nearest(str(name), known, 3)}"
            )


def require_extra(module: str, extra: str) -> None:
    if find_spec(module) is None:
        raise PhotozError(
            f"this needs the {extra!r} extra: in the checkout, run pip install '.[{extra}]'"
        )
