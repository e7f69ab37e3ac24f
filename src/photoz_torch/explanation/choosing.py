"""Finding a few objects in a catalogue by their IDs."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from photoz_torch.catalog.column_types import is_text, text_to_numbers
from photoz_torch.errors import PhotozError
from photoz_torch.photometry import Features

MOST_OBJECTS = 200


def _spellings(ids: pa.Array | pa.ChunkedArray) -> list[Any]:
    """As text; and as the numbers that text such as 1.2e+01 stands for."""
    spellings = [pc.utf8_trim_whitespace(ids.cast(pa.string()))]
    if is_text(ids.type):
        with suppress(PhotozError):
            spellings.append(text_to_numbers(ids, "the IDs", "").cast(pa.string()))
    return spellings


def choose_objects(
    chunks: Iterable[tuple[Features, pa.Array | pa.ChunkedArray | None]], ids: Sequence[Any] | None
) -> tuple[Features, list[str]]:
    """The rows with these `ids`, in that order, and their names; without `ids`, all rows.

    Each of the `chunks` has some rows, and their column of IDs if there is one.
    """
    wanted = None if ids is None else list(dict.fromkeys(str(each).strip() for each in ids))
    parts, names, seen = [], list[str](), 0
    for features, column in chunks:
        if column is None:
            column = pa.array(np.arange(seen, seen + len(features)))
        rows, own = _matches(column, wanted)
        parts.append(features[rows])
        names, seen = [*names, *own], seen + len(features)
        if len(names) > MOST_OBJECTS:
            raise PhotozError(f"a page explains at most {MOST_OBJECTS} objects; choose their IDs")

    if missing := [name for name in wanted or () if name not in names]:
        raise PhotozError(f"no row has the ID {', '.join(missing[:10])}")
    if not names:
        raise PhotozError("there is no object to explain")
    order = np.argsort([wanted.index(name) if wanted else 0 for name in names], kind="stable")
    return Features.concatenate(parts)[order], [names[place] for place in order]


def _matches(column: Any, wanted: list[str] | None) -> tuple[np.ndarray, list[str]]:
    spellings = _spellings(column)
    if wanted is None:
        first = spellings[0][: MOST_OBJECTS + 1].fill_null("without an ID")
        return np.arange(len(first)), first.to_pylist()
    places = pc.coalesce(*(pc.index_in(x, pa.array(wanted, pa.string())) for x in spellings))
    return np.flatnonzero(pc.is_valid(places)), [wanted[x] for x in places.drop_null().to_pylist()]
