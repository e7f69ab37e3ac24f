"""Numbers from text, and one type for a column that arrives in pieces.

Delimited text is read as strings and typed only once all of it has been seen, so that an ID which
first grows large in a late chunk is not rounded.
"""

import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from photoz_torch.errors import PhotozError

# Keys in the field metadata of a column that came from delimited text.
_UNTYPED, _DECIMAL_MARK = b"untyped", b"decimal_mark"

# The first are gaps anywhere. Among whole numbers, the others may be codes.
_GAP_WORDS: tuple[str, ...]
_GAP_WORDS = ("", "null", "\\n", "--", "---", "indef", "<na>", "...", "\N{HORIZONTAL ELLIPSIS}")
_SPREADSHEET_ERRORS = ("#n/a", "#num!", "#div/0!", "#value!", "#ref!", "#name?")
_GAP_WORDS += ("\\nodata", *("*" * width for width in range(3, 20)))  # LaTeX's, and Fortran's
_DOUBTFUL_WORDS = ("na", "n/a", "none", "-", "~")
NULL_WORDS = (*_GAP_WORDS, *_SPREADSHEET_ERRORS, *_DOUBTFUL_WORDS)
NUMBER = r"[+-]?((\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+|[dD][+-]\d+)?|(?i:nan|inf|infinity))"

# Too long for a float, padded with zeros, or a code such as 2E10: programs write an exponent with a
# sign or a point.
_FRAGILE = r"[+-]?(\d{16,}([.,]0*)?|0\d+|\d+[eE]\d+)"
LIKE_THOUSANDS = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
# Ways to write a fraction, which together show whether a column is what it seems.
_FRACTIONS = {
    "one decimal": r"\d+\.[1-9]",
    "a last zero": r"\d+\.\d0",
    "like a measurement": r".*\.\d{3}.*|-.*\..*",
    "like thousands": LIKE_THOUSANDS.replace("[.,]", ","),
    "a decimal comma": r"[+-]?(0|\d{4,})?,.*|.*,(\d{0,2}|\d{4,})([eE].*)?",
}

type ArrowColumn = pa.Array | pa.ChunkedArray
type Chunks = Callable[[], Iterable[pa.Table]]


class NotANumberError(PhotozError):
    """A word in a column that must hold numbers."""

    def __init__(self, column: str, text: str, place: str = "") -> None:
        super().__init__(column, text, place)
        self.column, self.text, self.place = column, text, place

    def __str__(self) -> str:
        return f"{self.place}column {self.column!r} holds {self.text[:40]!r}, which is not a number"


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def unit_of(field: pa.Field) -> str:
    return (field.metadata or {}).get(b"unit", b"").decode()


def decimal_mark_of(field: pa.Field) -> str:
    """That of the text file which the column came from; empty if it is not known."""
    return (field.metadata or {}).get(_DECIMAL_MARK, b"").decode()


def with_metadata(field: pa.Field, **entries: str) -> pa.Field:
    """The field with those of the `entries` that are not empty added to its metadata."""
    added = {key.encode(): value.encode() for key, value in entries.items() if value}
    return field.with_metadata((field.metadata or {}) | added) if added else field


def untyped(
    table: pa.Table, names: Sequence[str] | None = None, decimal_mark: str = ""
) -> pa.Table:
    """With some columns, or all, as text whose type `settle_schema` is to choose."""
    fields = []
    for field in table.schema:
        if names is None or field.name in names:
            field = pa.field(field.name, pa.string(), metadata={_UNTYPED: b"1"})
            field = with_metadata(field, decimal_mark=decimal_mark)
        fields.append(field)
    return table.cast(pa.schema(fields))


def plain_types(table: pa.Table) -> pa.Table:
    """Categories as their values, since dictionaries differ from chunk to chunk."""
    kinds = {}
    for field in table.schema:
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        if pa.types.is_fixed_size_list(kind):  # Parquet has its own name for the elements
            kind = pa.list_(kind.value_type, kind.list_size)
        # Few of Arrow's kernels take views.
        kinds[field.name] = pa.string() if kind == pa.string_view() else kind
    return table.cast(pa.schema(kinds))


def _shared_unit(versions: Sequence[pa.Field]) -> str:
    """The unit of a column that several files have."""
    stated = sorted({unit_of(field) for field in versions} - {""})
    if len(stated) < 2:
        return "".join(stated)
    from astropy import units  # late: it is slow to import

    with warnings.catch_warnings(action="ignore"):
        parsed = [units.Unit(text, parse_strict="silent") for text in stated]
    if any(unit != parsed[0] for unit in parsed[1:]):
        raise PhotozError(
            f"the column {versions[0].name!r} has different units in different files: "
            f"{', '.join(stated)}; convert them to one"
        )
    return stated[0]


def _tidy(text: ArrowColumn, null_words: Sequence[str] = NULL_WORDS) -> ArrowColumn:
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(null_words)), None, text)


def _matches(text: ArrowColumn, pattern: str) -> ArrowColumn:
    return pc.match_substring_regex(text, f"^({pattern})$")


def _holds(text: ArrowColumn, pattern: str) -> bool:
    return bool(pc.any(_matches(text, pattern)).as_py())


def _parsed(text: ArrowColumn) -> ArrowColumn | None:
    try:
        text[:100].cast(pa.float64())  # Arrow is slow to fail on a whole column
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def _check_no_thousands(text: ArrowColumn, name: str, decimal_mark: str) -> None:
    """1,234 is no fraction in a file with decimal points, nor 1.234 in one with decimal commas."""
    marked = text.filter(pc.match_substring(text, "." if decimal_mark == "," else ","))
    if not pc.all(_matches(pc.utf8_trim_whitespace(marked), LIKE_THOUSANDS)).as_py():
        return
    if decimal_mark or _holds(text, r"[1-8]\d\d|9[0-8]\d"):  # but 999 may be a marker
        raise PhotozError(
            f"column {name!r} seems to separate thousands, as in {marked[0].as_py()}; save its "
            "numbers without that"
        )


def text_to_floats(text: ArrowColumn, name: str, decimal_mark: str = "") -> ArrowColumn:
    """Parse numbers, allowing padding, words for null, decimal commas and Fortran's exponents.

    Args:
        text, name: The column.
        decimal_mark: That of the other numbers in its file, if it is known.
    """
    if decimal_mark == ",":
        _check_no_thousands(text, name, decimal_mark)
    if (values := _parsed(text)) is not None:
        return values
    text = _tidy(text)
    if (values := _parsed(text)) is not None:
        return values
    pointed = pc.replace_substring(text, ",", ".")
    if (values := _parsed(pointed)) is None:
        pointed = pc.replace_substring(pointed, "\N{MINUS SIGN}", "-")
        wrong = text.filter(pc.invert(_matches(pointed, NUMBER)))
        if len(wrong):
            raise NotANumberError(name, wrong[0].as_py())
        values = pc.replace_substring(pc.ascii_lower(pointed), "d", "e").cast(pa.float64())
    with_comma = text.filter(pc.match_substring(text, ","))
    if len(with_comma) and pc.any(pc.match_substring(text, ".")).as_py():
        raise PhotozError(
            f"column {name!r} has both points and commas in its numbers, as in "
            f"{with_comma[0].as_py()}; keep one decimal mark, and no other separator"
        )
    _check_no_thousands(text, name, decimal_mark)
    return values


def with_floats(table: pa.Table, names: Sequence[str]) -> pa.Table:
    """These columns alone, with any text among them parsed."""
    table = table.select(names)
    for place, field in enumerate(table.schema):
        if is_text(field.type):
            values = text_to_floats(table[place], field.name, decimal_mark_of(field))
            table = table.set_column(place, field.with_type(values.type), values)
    return table


class _TypeFinder:
    """Sees a column of text piece by piece, and finds a type that loses nothing of it."""

    def __init__(self, is_identifier: bool) -> None:
        self.kinds = [pa.int64(), pa.uint64(), *([] if is_identifier else [pa.float64()])]
        self.has_doubtful_words = False
        self.fractions: set[str] = set()

    def see(self, column: ArrowColumn, decimal_mark: str) -> None:
        if not self.kinds:
            return
        if self.kinds[0] == pa.int64() and self._fits(column, pa.int64()):
            # A shortcut for IDs: whatever holds the least and the greatest holds them all.
            column = pa.array([end.as_py() for end in pc.min_max(column.cast(pa.int64())).values()])
            column = column.cast(pa.string())
        text = _tidy(column, (*_GAP_WORDS, *_SPREADSHEET_ERRORS))
        doubtful = pc.is_in(pc.utf8_lower(text), pa.array(_DOUBTFUL_WORDS))
        self.has_doubtful_words |= bool(pc.any(doubtful).as_py())
        text = text.filter(pc.invert(doubtful))
        self.kinds = [kind for kind in self.kinds if self._fits(text, kind, decimal_mark)]
        is_float = self.kinds[:1] == [pa.float64()]
        if is_float and not self.fractions & {"like a measurement", "a decimal comma"}:
            self.fractions |= {name for name, form in _FRACTIONS.items() if _holds(text, form)}

    @staticmethod
    def _fits(text: ArrowColumn, kind: pa.DataType, decimal_mark: str = "") -> bool:
        try:
            if kind == pa.float64():
                text_to_floats(text, "", decimal_mark)
                return not _holds(text, _FRAGILE)
            return pc.all(pc.equal(text.cast(kind).cast(text.type), text), min_count=0).as_py()
        except pa.ArrowInvalid, PhotozError:
            return False

    @property
    def kind(self) -> pa.DataType:
        if not self.kinds:
            return pa.string()
        if self.kinds[0] == pa.float64():
            # 1.10 beside 1.2 is a version or a run: no number format writes both.
            is_code = self.fractions in ({"one decimal", "a last zero"}, {"like thousands"})
        else:
            is_code = self.has_doubtful_words
        return pa.string() if is_code else self.kinds[0]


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
        is_untyped = any(_UNTYPED in (field.metadata or {}) for field in versions)
        if not is_untyped and len(kinds) == 1:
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
            if is_untyped or not all(map(is_text, kinds)):
                undecided[name] = _TypeFinder(name in identifiers)
    for chunk in chunks() if undecided else ():
        for name, finder in undecided.items():
            finder.see(chunk[name].cast(pa.string()), decimal_mark_of(chunk.field(name)))
    fields |= {name: finder.kind for name, finder in undecided.items()}
    settled = []
    for name, kind in fields.items():
        unit = _shared_unit([schema.field(name) for schema in schemas])
        was_text = "1" if name in undecided and kind == pa.float64() else ""
        marks = {decimal_mark_of(schema.field(name)) for schema in schemas}
        mark = marks.pop() if is_text(kind) and len(marks) == 1 else ""
        field = pa.field(name, kind)
        settled.append(with_metadata(field, unit=unit, was_text=was_text, decimal_mark=mark))
    return pa.schema(settled)


def _to_integers(text: ArrowColumn, kind: pa.DataType) -> ArrowColumn:
    try:
        return text.cast(kind)
    except pa.ArrowInvalid:
        return _tidy(text).cast(kind)


def text_to_numbers(text: ArrowColumn, name: str, decimal_mark: str) -> ArrowColumn:
    """Whole numbers as such, so that long ones stay exact."""
    for kind in (pa.int64(), pa.uint64()):
        with suppress(pa.ArrowInvalid):
            return _to_integers(text, kind)
    return text_to_floats(text, name, decimal_mark)


def conform(chunk: pa.Table, schema: pa.Schema, as_typed: bool = False) -> pa.Table:
    """A chunk in the types that `settle_schema` chose.

    Args:
        chunk: Some rows.
        schema: From `settle_schema`.
        as_typed: For rows that go back into text: numbers that came as text keep their digits.
    """
    fields, columns = [], []
    for field in schema:
        column = chunk[field.name]
        if as_typed and b"was_text" in (field.metadata or {}):
            field = field.with_type(pa.string())
            column = pc.replace_substring(_tidy(column.cast(pa.string()), _GAP_WORDS), ",", ".")
        elif is_text(column.type) and field.type == pa.float64():
            column = text_to_floats(column, field.name)
        elif is_text(column.type) and not is_text(field.type):
            column = _to_integers(column, field.type)
        fields.append(field)
        columns.append(column.cast(field.type))
    return pa.table(columns, schema=pa.schema(fields))


def renamed(table: pa.Table, names: Sequence[str]) -> pa.Table:
    """Under other column names, with the same units."""
    fields = [field.with_name(name) for field, name in zip(table.schema, names, strict=True)]
    return pa.table(table.columns, schema=pa.schema(fields))


def stack(
    chunks: Sequence[pa.Table], identifiers: Sequence[str] = (), as_typed: bool = False
) -> pa.Table:
    """Chunks with the same column names as one typed table."""
    schema = settle_schema([chunk.schema for chunk in chunks], lambda: chunks, identifiers)
    return pa.concat_tables(conform(chunk, schema, as_typed) for chunk in chunks)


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
