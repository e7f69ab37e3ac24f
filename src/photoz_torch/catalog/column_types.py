"""Numbers from text, and one type for a column that arrives in pieces.

Delimited text is read as strings and typed only once all of it has been seen, so that an ID which
first grows large in a late chunk is not rounded.
"""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
from astropy import units

from photoz_torch.errors import PhotozError

UNTYPED = {b"untyped": b"1"}  # field metadata of a column that came from delimited text
NULL_WORDS = (
    "",
    "null",
    "none",
    "na",
    "n/a",
    "#n/a",
    "#num!",
    "#div/0!",
    "#value!",
    "-",
    "--",
    "---",
    "\\n",
)
NUMBER = r"[+-]?((\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?|(?i:nan|inf|infinity))"

# Too long for a float, padded with zeros, or with a comma that may separate thousands.
_FRAGILE = r"[+-]?(\d{16,}([.,]\d*)?|0\d+|\d{1,3},\d{3})"

ArrowColumn: TypeAlias = pa.Array | pa.ChunkedArray
Chunks = Callable[[], Iterable[pa.Table]]


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def unit_of(field: pa.Field) -> str:
    return (field.metadata or {}).get(b"unit", b"").decode()


def with_metadata(field: pa.Field, **entries: str) -> pa.Field:
    """The field with those of the `entries` that are not empty added to its metadata."""
    added = {key.encode(): value.encode() for key, value in entries.items() if value}
    return field.with_metadata((field.metadata or {}) | added) if added else field


def _shared_unit(versions: Sequence[pa.Field]) -> str:
    """The unit of a column that several files have."""
    stated = sorted({unit_of(field) for field in versions} - {""})
    with warnings.catch_warnings(action="ignore"):
        parsed = [units.Unit(text, parse_strict="silent") for text in stated]
    if any(unit != parsed[0] for unit in parsed[1:]):
        raise PhotozError(
            f"the column {versions[0].name!r} has different units in different files: "
            f"{', '.join(stated)}; convert them to one"
        )
    return stated[0] if stated else ""


def _tidy(text: ArrowColumn) -> ArrowColumn:
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(NULL_WORDS)), None, text)


def _matches(text: ArrowColumn, pattern: str) -> ArrowColumn:
    return pc.match_substring_regex(text, f"^({pattern})$")


def text_to_floats(text: ArrowColumn, name: str) -> ArrowColumn:
    """Parse numbers, allowing padding, words for null and decimal commas."""
    try:
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        text = pc.replace_substring(_tidy(text), "\N{MINUS SIGN}", "-")
    wrong = text.filter(pc.invert(_matches(text, NUMBER)))
    if len(wrong):
        raise PhotozError(f"column {name!r} holds {wrong[0].as_py()[:40]!r}, which is not a number")
    if all(pc.any(pc.match_substring(text, mark)).as_py() for mark in ",."):
        raise PhotozError(
            f"column {name!r} has both commas and points in its numbers; keep one decimal mark"
        )
    return pc.replace_substring(text, ",", ".").cast(pa.float64())


def _fitting_types(column: ArrowColumn, kinds: list[pa.DataType]) -> list[pa.DataType]:
    """Those of `kinds` that hold every value of a text column without loss or doubt."""
    text = _tidy(column)
    fitting = []
    for kind in kinds:
        try:
            if kind == pa.float64():
                text_to_floats(text, "")
                exact = not pc.any(_matches(text, _FRAGILE)).as_py()
            else:
                exact = pc.all(pc.equal(text.cast(kind).cast(text.type), text), min_count=0).as_py()
        except (pa.ArrowInvalid, PhotozError):
            continue
        fitting += [kind] if exact else []
    return fitting


def settle_schema(
    schemas: Sequence[pa.Schema], chunks: Chunks, identifiers: Sequence[str] = ()
) -> pa.Schema:
    """One schema for chunks with the same column names.

    `identifiers` never become floating point.
    """
    fields, undecided = {}, {}
    for name in schemas[0].names:
        versions = [schema.field(name) for schema in schemas]
        kinds = {field.type for field in versions} - {pa.null()} or {pa.string()}
        untyped = any(field.metadata == UNTYPED for field in versions)
        if not untyped and len(kinds) == 1:
            fields[name] = kinds.pop()
        elif all(map(pa.types.is_floating, kinds)):
            fields[name] = pa.float64()
        elif any(map(pa.types.is_nested, kinds)):
            raise PhotozError(
                f"the column {name!r} has different types in different files: "
                f"{sorted(map(str, kinds))}"
            )
        else:
            fields[name] = pa.string()
            if untyped or not all(map(is_text, kinds)):
                undecided[name] = [
                    pa.int64(),
                    pa.uint64(),
                    *([] if name in identifiers else [pa.float64()]),
                ]
    for chunk in chunks() if undecided else ():
        undecided = {
            name: _fitting_types(chunk[name].cast(pa.string()), kinds)
            for name, kinds in undecided.items()
        }
    fields |= {name: kinds[0] for name, kinds in undecided.items() if kinds}
    settled = []
    for name, kind in fields.items():
        unit = _shared_unit([schema.field(name) for schema in schemas])
        settled.append(with_metadata(pa.field(name, kind), unit=unit))
    return pa.schema(settled)


def conform(chunk: pa.Table, schema: pa.Schema) -> pa.Table:
    """A chunk in the types that `settle_schema` chose."""
    columns = []
    for field in schema:
        column = chunk[field.name]
        if is_text(column.type) and not is_text(field.type):
            column = (
                text_to_floats(column, field.name) if field.type == pa.float64() else _tidy(column)
            )
        columns.append(column.cast(field.type))
    return pa.table(columns, schema=schema)


def renamed(table: pa.Table, names: Sequence[str]) -> pa.Table:
    """Under other column names, with the same units."""
    fields = [field.with_name(name) for field, name in zip(table.schema, names, strict=True)]
    return pa.table(table.columns, schema=pa.schema(fields))


def stack(chunks: Sequence[pa.Table], identifiers: Sequence[str] = ()) -> pa.Table:
    """Chunks with the same column names as one typed table."""
    schema = settle_schema([chunk.schema for chunk in chunks], lambda: chunks, identifiers)
    return pa.concat_tables(conform(chunk, schema) for chunk in chunks)


def ruined_id(ids: ArrowColumn) -> str | None:
    """An example, if long IDs have been rounded by a spreadsheet or by a floating-point column."""
    if pa.types.is_floating(ids.type):
        ruined = pc.greater(pc.abs(ids), 2.0 ** (53 if ids.type == pa.float64() else 24))
    elif is_text(ids.type):
        ruined = _matches(ids, r"\s*\d([.,]\d+)?[eE]\+\d\d\s*")
    else:
        return None
    examples = ids.filter(ruined)
    return str(examples[0].as_py()) if len(examples) else None
