"""The classes of objects that a model tells apart, such as galaxies, quasars and stars."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from photoz_torch.catalog.column_types import NULL_WORDS
from photoz_torch.catalog.columns import to_arrow
from photoz_torch.errors import PhotozError, check_choice, check_number
from photoz_torch.outputs import Column
from photoz_torch.placeholders import STAR_REDSHIFT, is_redshift

NO_LABEL = ""
MOST_CLASSES = 20
LEAST_ROWS = 5  # of a class, to give it a p(z) of its own or to fine-tune it
_QUASAR_WORDS = {"qso", "qsos", "quasar", "quasars", "agn", "agns", "blagn"}
_TAKEN = ("far", "beyond", "below", "peak1", "peak2", "peak3")  # p_far and so on mean other things


def _label(value: Any) -> str:
    """In lower case, and fit to be part of a column's name."""
    text = str(value).strip().lower()
    if text in (*NULL_WORDS, "nan"):
        return NO_LABEL
    return re.sub(r"[^\w.+-]+", "_", text.removesuffix(".0"))


def read_labels(values: Any) -> np.ndarray:
    """Each row's class as text, from a column of names or numbers. A gap gives `NO_LABEL`.

    >>> read_labels(["GALAXY", " Galaxy", None, "broad line"]).tolist()
    ['galaxy', 'galaxy', '', 'broad_line']
    """
    try:
        if hasattr(values, "iloc"):
            values = pa.array(values, from_pandas=True)
        if not isinstance(values, pa.Array | pa.ChunkedArray):
            values = to_arrow(values)
        text = values.cast(pa.string()).fill_null(NO_LABEL)
    except (pa.ArrowException, TypeError) as error:
        raise PhotozError(f"the classes must be one name or number a row: {error}") from error
    distinct = pc.unique(text)
    labels = np.array([_label(value) for value in distinct.to_pylist()], object)
    return labels[np.asarray(pc.index_in(text, distinct), int)]


def labels_by_redshift(z: np.ndarray) -> np.ndarray:
    """`star` or `galaxy`, for spectra that come without a class. Here a redshift of 0 is a star's.

    >>> labels_by_redshift(np.array([0.3, -0.0002, np.nan])).tolist()
    ['galaxy', 'star', '']
    """
    conditions = [is_redshift(z), np.abs(z) < STAR_REDSHIFT]
    return np.select(conditions, ["galaxy", "star"], NO_LABEL).astype(object)


def stellar_labels(labels: np.ndarray, z: np.ndarray) -> list[str]:
    """The classes that are called stars, or in which more rows are at rest than have a redshift.

    A redshift of 0 can also stand for no spectrum, so it never makes stars of galaxies or quasars.
    """
    stellar = []
    for label in sorted(set(labels) - {NO_LABEL}):
        own = z[labels == label]
        at_rest = np.sum(np.abs(own) < STAR_REDSHIFT) > is_redshift(own).sum()
        if label in ("star", "stars") or (at_rest and not (is_quasar(label) or "gal" in label)):
            stellar.append(label)
    return stellar


def is_quasar(label: str) -> bool:
    """Whether a class is called so.

    >>> [is_quasar(label) for label in ("qso_bal", "agn1", "non-agn", "magnetic")]
    [True, True, False, False]
    """
    words = set(re.findall("[a-z]+", label))
    return bool(words & _QUASAR_WORDS) and not words & {"non", "not", "no"}


@dataclass(frozen=True)
class Classes:
    """What a model knows of its classes.

    Attributes:
        labels: In lower case, the commonest first.
        shares: Of each among the training rows. The probabilities hold for this mix.
        stellar: The labels that count as stars.
        with_redshifts: The labels that have a p(z).
        star_limit: The reference magnitude that nine in ten of the stars are brighter than.
    """

    labels: list[str]
    shares: np.ndarray
    stellar: list[str]
    with_redshifts: list[str]
    star_limit: float | None = None

    @classmethod
    def of(
        cls, labels: np.ndarray, z: np.ndarray, weight: np.ndarray, in_range: np.ndarray
    ) -> Self:
        """From labelled rows, of which those `in_range` can teach a redshift."""
        names, numbers = np.unique(labels, return_inverse=True)
        if not 2 <= len(names) <= MOST_CLASSES:
            raise PhotozError(
                f"there must be 2 to {MOST_CLASSES} classes; the training rows have {len(names)}"
                f"{': ' * bool(len(names))}{', '.join(names[:8])}{'...' * (len(names) > 8)}"
            )
        if taken := [name for name in names if name in _TAKEN]:
            raise PhotozError(f"p_{taken[0]} means something else; rename the class {taken[0]}")
        shares = np.bincount(numbers, weight) / weight.sum()
        order = np.argsort(-shares, kind="stable")
        stellar, with_redshifts = stellar_labels(labels, z), []
        for name in names[order]:
            if name not in stellar and np.sum(in_range & (labels == name)) >= LEAST_ROWS:
                with_redshifts.append(name)
        if not with_redshifts:
            raise PhotozError(f"no class but stars has as many as {LEAST_ROWS} redshifts")
        return cls(names[order].tolist(), shares[order], stellar, with_redshifts)

    def numbers(self, labels: np.ndarray) -> np.ndarray:
        """Each row's place in `labels`, or -1."""
        places = np.full(len(labels), -1)
        for place, label in enumerate(self.labels):
            places[labels == label] = place
        return places

    def find(self, what: str, name: Any, among: list[str] | None = None) -> str:
        """The label that a user means."""
        check_choice(what, _label(name), self.labels if among is None else among)
        return _label(name)

    def mix(self, priors: Mapping[str, float] | None) -> np.ndarray:
        """The shares that `priors` state. The classes that they leave out divide the rest.

        >>> classes = Classes(["galaxy", "star", "qso"], np.array([0.6, 0.2, 0.2]), [], ["galaxy"])
        >>> classes.mix({"STAR": 0.6}).round(2).tolist()
        [0.3, 0.6, 0.1]
        """
        if not isinstance(priors, Mapping | None):
            raise PhotozError(f"priors must give shares by class, as {{star: 0.1}}; got {priors!r}")
        shares, is_open = self.shares.copy(), np.ones(len(self.labels), bool)
        for name, share in (priors or {}).items():
            place = self.labels.index(self.find("a class of the priors", name))
            check_number(f"the prior of {name}", share, 0, 1e15)
            shares[place], is_open[place] = share, False
        if is_open.any():
            rest = 1 - shares[~is_open].sum()
            if rest < -1e-9:
                raise PhotozError("priors that leave out a class must add up to at most 1")
            shares[is_open] *= max(rest, 0) / shares[is_open].sum()
        if not shares[np.isin(self.labels, self.with_redshifts)].any():
            raise PhotozError("the priors rule out every class that has redshifts")
        return shares / shares.sum()

    def probabilities(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """(rows, classes), from a model's output columns."""
        return np.column_stack([columns[probability_column(label).name] for label in self.labels])

    def star_probability(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        return self.probabilities(columns)[:, np.isin(self.labels, self.stellar)].sum(1)

    def redshift_probability(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """That of being of any class that has a p(z)."""
        return self.probabilities(columns)[:, np.isin(self.labels, self.with_redshifts)].sum(1)

    @property
    def columns(self) -> tuple[Column, ...]:
        columns = [probability_column(label) for label in self.labels]
        if len(self.with_redshifts) > 1:
            for label in self.with_redshifts:
                columns += redshift_columns(label)
        return tuple(columns)


def probability_column(label: str) -> Column:
    return Column(f"p_{label}", f"probability of the class {label!a}")


def redshift_columns(label: str) -> tuple[Column, Column]:
    return (
        Column(f"z_phot_{label}", f"median of p(z), given the class {label!a}"),
        Column(f"z_err_{label}", f"standard deviation of p(z), given the class {label!a}"),
    )
