"""How a catalogue may write its photometry: each option, with its default and its meaning.

`Photometry` takes them as arguments. The `data.` keys of Hydra's config, the commands' flags and
all their help follow from this file, which imports nothing slow.
"""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import Field, dataclass, field, fields
from enum import Enum, auto
from typing import Any

type Patterns = str | Sequence[str]
type Markers = float | Sequence[float] | Mapping[str, float | Sequence[float]]


class Form(Enum):
    """How an option is written as a flag of `predict`, `evaluate` and `nz`."""

    NO_FLAG = auto()  # it belongs to the model, and so only training takes it
    SWITCH = auto()  # --name, or --no-name
    PATTERN = auto()  # text
    PATTERNS = auto()  # text, once for each magnitude type
    VALUES = auto()  # a word, numbers, or BAND=NUMBER,...


def option(default: Any, form: Form, meaning: str) -> Any:
    return field(default=default, metadata={"form": form}, doc=meaning)


@dataclass(frozen=True, kw_only=True)
class ReadingOptions:
    """The options. `Photometry` checks them, and says what follows from them."""

    bands: Sequence[str] = option(
        ("u", "g", "r", "i", "z"),
        Form.NO_FLAG,
        "The bands, blue to red: a list, 'ugriz' or 'B,V,Rc'. Empty if extra is the only input.",
    )
    mag: Patterns = option(
        "%",
        Form.PATTERNS,
        "The magnitude or flux columns, such as dered_%. Several give several magnitude types.",
    )
    mag_err: Patterns | None = option(
        "err_%",
        Form.PATTERNS,
        "Likewise their errors, or none. If the default columns are absent, another usual spelling "
        "such as u_err is taken, or else none.",
    )
    mag_system: str | Mapping[str, float] | None = option(
        None,
        Form.VALUES,
        "pogson, sdss for SDSS's asinh magnitudes, or each band's asinh softening in maggies. None "
        "is read as Pogson's; if a model was trained so, a system that is stated later holds for "
        "its magnitudes too. With fluxes, the papers' methods take their magnitudes in it.",
    )
    ab_offsets: Mapping[str, float] | None = option(
        None, Form.VALUES, "By band, what to add to make the magnitudes AB, as for Vega's."
    )
    mag_ivar: bool = option(
        False, Form.SWITCH, "Whether the magnitudes' error columns hold inverse variances."
    )
    flux_zero_point: float | Mapping[str, float | None] | None = option(
        None,
        Form.VALUES,
        "If given, the columns hold fluxes, and this is the AB magnitude of a flux of 1: 22.5 for "
        "nanomaggies, 23.9 for microjanskys. One number, which leaves GALEX's columns as "
        "magnitudes; or one for each band, with none for magnitudes.",
    )
    flux_ivar: bool = option(
        False, Form.SWITCH, "Whether the fluxes' error columns hold inverse variances."
    )
    use_units: bool = option(True, Form.SWITCH, "Whether to follow the units that a table states.")
    mag_range: Sequence[float] = option(
        (0.0, 40.0), Form.NO_FLAG, "The lowest and highest value that can be a magnitude."
    )
    undetected: Markers | None = option(
        None,
        Form.VALUES,
        "Values that mean 'looked for and not seen', besides a magnitude of 99: a number, several, "
        "or those of each band by name.",
    )
    unobserved: Markers | None = option(
        None,
        Form.VALUES,
        "Likewise those that mean 'nothing is known', besides NaN, -99 and the like. They may name "
        "extra columns. Stated values overrule the usual meanings.",
    )
    limit_error: float | None = option(
        -1.0,
        Form.VALUES,
        "The error that marks its value as an upper limit, or none. -1 stands for any negative "
        "error, as CIGALE writes; nan for a missing one, as WISE does.",
    )
    extinction: str | None = option(
        None,
        Form.PATTERN,
        "The Galactic extinction columns or, with coefficients, the one column of E(B-V). None if "
        "the photometry is already corrected.",
    )
    extinction_coefficients: str | Mapping[str, float] | None = option(
        None,
        Form.VALUES,
        "A / E(B-V), by band. Or sfd98 or sf11, which are for the model's filters if it has any, "
        "and otherwise for SDSS's and GALEX's.",
    )
    extinction_kind: str | None = option(
        None,
        Form.VALUES,
        "mag or transmission. By default, columns with 'trans' in their names are transmissions.",
    )
    features: str | None = option(
        None, Form.NO_FLAG, "colors+mag, colors or mags. None leaves it to the model."
    )
    reference_band: str | None = option(
        None,
        Form.NO_FLAG,
        "The band whose magnitude is a feature. By default r, or the middle one.",
    )
    extra: Sequence[str] = option((), Form.NO_FLAG, "Further input columns, used as they are.")


def flags() -> list[Field]:
    """The options that a fitted model can be given anew."""
    return [each for each in fields(ReadingOptions) if each.metadata["form"] is not Form.NO_FLAG]


def explained(prefix: str = "") -> str:
    """Each option's name and meaning, as a docstring or a page of help lists them."""
    entries = (f"{prefix}{each.name}: {each.doc}" for each in fields(ReadingOptions))
    indents: dict[str, Any] = {"initial_indent": " " * 4, "subsequent_indent": " " * 8}
    return "\n".join(textwrap.fill(entry, 96, **indents) for entry in entries)
