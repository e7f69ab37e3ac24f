"""The names of classes of objects, as catalogues write them."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from photoz_torch.catalog.column_types import NULL_WORDS
from photoz_torch.catalog.columns import to_arrow
from photoz_torch.errors import PhotozError
from photoz_torch.placeholders import STAR_REDSHIFT, is_redshift

NO_LABEL = ""
GALAXY, QUASAR, STAR = "galaxy", "qso", "star"
MOST_CLASSES = 20
LEAST_ROWS = 5  # of a class, to give it a p(z) of its own or to fine-tune it
_QUASAR_WORDS = {"qso", "qsos", "quasar", "quasars", "agn", "agns", "blagn"}


def as_label(value: Any) -> str:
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
    labels = np.array([as_label(value) for value in distinct.to_pylist()], object)
    return labels[np.asarray(pc.index_in(text, distinct), int)]


def labels_by_redshift(z: np.ndarray) -> np.ndarray:
    """`star` or `galaxy`, for spectra that come without a class. Here a redshift of 0 is a star's.

    >>> labels_by_redshift(np.array([0.3, -0.0002, np.nan])).tolist()
    ['galaxy', 'star', '']
    """
    conditions = [is_redshift(z), np.abs(z) < STAR_REDSHIFT]
    return np.select(conditions, [GALAXY, STAR], NO_LABEL).astype(object)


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
