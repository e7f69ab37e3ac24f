"""A cut on any columns, such as `z_flag >= 3 and class == 'GALAXY'`.

Python's parser finds its structure. It is never run: `Condition` works out the few operations
that are allowed, on Arrow columns. As in SQL, a comparison with a gap is unknown, and fails.
"""

import ast
import math
import re
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from photoz_torch.catalog.column_types import NULL_WORDS, decimal_mark_of, is_text, text_to_numbers
from photoz_torch.catalog.columns import locate, numbers
from photoz_torch.errors import PhotozError

MAX_CHARACTERS = 2000
_EXAMPLE = "z_flag >= 3 and class == 'GALAXY'"

_TOKEN = re.compile(
    r"""(?P<text>'[^']*'|"[^"]*")
    |(?P<number>0[xb][0-9a-f]+|(\d+\.?\d*|\.\d+)(e[+-]?\d+)?)
    |(?P<name>`[^`]+`|[^\W\d][\w.]*(\[\d+\])?)
    |(?P<sign>[<>=!]=|<>|&&|\|\||\*\*|\S)""",
    re.VERBOSE | re.IGNORECASE,
)
_SIGNS = {"=": "==", "<>": "!=", "&&": "and", "||": "or", "!": "~"}
_WORDS = {word: word for word in ("and", "or", "not", "in", "is", "abs")}
_WORDS |= {"null": "None", "none": "None", "true": "True", "false": "False"}

_COMPARISONS = {
    ast.Eq: pc.equal,
    ast.NotEq: pc.not_equal,
    ast.Lt: pc.less,
    ast.LtE: pc.less_equal,
    ast.Gt: pc.greater,
    ast.GtE: pc.greater_equal,
}
_ARITHMETIC = {
    ast.Add: pc.add,
    ast.Sub: pc.subtract,
    ast.Mult: pc.multiply,
    ast.Div: pc.divide,
    ast.Pow: pc.power,
}
_BITWISE = {
    ast.BitAnd: (pc.bit_wise_and, pc.and_kleene),
    ast.BitOr: (pc.bit_wise_or, pc.or_kleene),
}
_OTHER_NODES = (
    *(ast.BoolOp, ast.And, ast.Or, ast.UnaryOp, ast.Not, ast.Invert, ast.USub, ast.UAdd, ast.BinOp),
    *(ast.Compare, ast.In, ast.NotIn, ast.Is, ast.IsNot, ast.Tuple, ast.List),
    *(ast.Call, ast.Name, ast.Constant, ast.Load),
)


def _floats(values: Any) -> Any:
    return values.cast(pa.float64(), safe=False)


def _without_nan(values: Any) -> Any:
    return pc.if_else(pc.is_nan(values), None, values)


def _is_gap(values: Any) -> Any:
    if not is_text(values.type):
        return pc.is_null(values)
    return pc.is_in(pc.utf8_lower(values), pa.array([*NULL_WORDS, "nan", None]))


def _truth(values: Any) -> Any:
    if is_text(values.type):
        raise PhotozError("text must be compared with something, as in class == 'GALAXY'")
    return values.cast(pa.bool_())


def _alike(left: Any, right: Any) -> tuple[Any, Any]:
    """Two sides in one type. A literal takes its column's, so that 0.3 equals a stored 0.3."""
    if is_text(left.type) != is_text(right.type):
        raise PhotozError("text cannot be compared with a number")
    is_exact = pa.types.is_integer(left.type) and pa.types.is_integer(right.type)
    for side, other in ((left, right), (right, left)):
        if isinstance(side, pa.Scalar) and (is_exact or other.type == pa.float32()):
            try:
                return left.cast(other.type), right.cast(other.type)
            except pa.ArrowInvalid:
                break  # it lies outside the column's range
    if left.type == right.type or is_text(left.type):
        return left, right
    if is_exact:  # signed against unsigned
        return left.cast(pa.decimal128(20)), right.cast(pa.decimal128(20))
    return _floats(left), _floats(right)


class Condition:
    """Comparisons of columns, joined by and, or and not.

    Args:
        text: It may also use `in (...)`, `is null`, arithmetic, `abs`, and `&` for bits. A name
            with other signs than letters, digits, _ and . stands between backticks.

    >>> table = pa.table({"flag": [3, 1, None], "class": ["QSO", "QSO", "STAR"]})
    >>> Condition("FLAG in (3, 4) or class = 'STAR'").holds(table).tolist()
    [True, False, True]
    """

    def __init__(self, text: str) -> None:
        self.text = str(text).strip()
        self.columns: list[str] = []
        if len(self.text) > MAX_CHARACTERS:
            raise PhotozError(f"a condition may have at most {MAX_CHARACTERS:,} characters")
        try:
            self._tree = ast.parse(
                _TOKEN.sub(self._translated, self.text).strip(), mode="eval"
            ).body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise self._error("it is no comparison") from error
        for node in ast.walk(self._tree):
            self._check(node)
        if not self.columns:
            raise self._error("it names no column")
        for node in ast.walk(self._tree):
            self._check_alternatives(node)

    def _translated(self, token: re.Match) -> str:
        """Columns get plain names, since they may have dots or be called `class`."""
        word = token[0]
        if token["text"]:
            return f" {word[1:-1]!r} "
        if token["name"] and word.lower() not in _WORDS:
            self.columns.append(word.strip("`"))
            return f" column{len(self.columns) - 1} "
        if word == "#":
            raise SyntaxError("the rest would be a comment")
        return f" {_WORDS.get(word.lower()) or _SIGNS.get(word, word)} "

    def _error(self, reason: str, example: str = _EXAMPLE) -> PhotozError:
        return PhotozError(
            f'cannot use the condition {self.text!r}: {reason}. Write it like "{example}"'
        )

    def _check(self, node: ast.AST) -> None:
        if not isinstance(node, (*_COMPARISONS, *_ARITHMETIC, *_BITWISE, *_OTHER_NODES)):
            raise self._error("it has an operation that is not allowed")
        is_abs = isinstance(node, ast.Call) and getattr(node.func, "id", "") == "abs"
        if isinstance(node, ast.Call) and not (is_abs and len(node.args) == 1):
            raise self._error("the only function is abs")
        if isinstance(node, ast.Compare) and len(node.ops) > 1:
            # a > 1 & b < 2 would mean a > (1 & b) < 2.
            for side in node.comparators[:-1]:
                if isinstance(side, ast.BinOp) and type(side.op) in _BITWISE:
                    raise self._error("join comparisons with the words and, or")

    def _check_alternatives(self, node: ast.AST) -> None:
        """Python takes `x == 3 or 4` for always true, and `x == 3 | 4` for `x == 7`."""
        match node:
            case ast.BoolOp(values=operands):
                values = [operand for operand in operands if _is_constant(operand)]
                comparison = operands[max(operands.index(values[0]) - 1, 0)] if values else None
            case ast.Compare(left=ast.Name(), comparators=[ast.BinOp(op=ast.BitOr()) as side]):
                values, comparison = [side.left, side.right] if _is_constant(side) else [], node
            case ast.Compare(comparators=[ast.BoolOp(values=operands)]):
                values, comparison = operands, node
            case _:
                return
        if not values:
            return
        reason = "each side of `and` and `or` must be a whole comparison"
        if isinstance(comparison, ast.Compare) and (name := self._name(comparison.left)):
            if comparison is not node:
                values.insert(0, comparison.comparators[0])
            word = {ast.Eq: "in", ast.NotEq: "not in"}.get(type(comparison.ops[0]))
            if word and all(map(_is_constant, values)):
                listed = ", ".join(map(ast.unparse, values))
                raise self._error(reason, f"{name} {word} ({listed})")
        raise self._error(reason)

    @property
    def failure(self) -> str:
        """The name of the cut, in a count of the rows that it removes."""
        return f"not ({self.text})"

    def holds(self, table: pa.Table, ignoring_limits_on: str | None = None) -> np.ndarray:
        """Which rows pass; optionally without the parts that `limits_on` finds for a column."""
        passed = np.ones(len(table), bool)
        for part in _parts(self._tree):
            if ignoring_limits_on and self._limits(part, ignoring_limits_on):
                continue
            try:
                truth = self._operand(part, table)
            except (PhotozError, pa.ArrowException, OverflowError, RecursionError) as error:
                raise self._error(str(error)) from error
            passed = np.array(pc.and_kleene(pa.array(passed), truth).fill_null(False))
        return passed

    def limits_on(self, table: pa.Table, column: str) -> tuple[float, float]:
        """The range to which the condition confines a column outright, as low <= value < high."""
        is_single = table[locate(table.column_names, column)[0]].type == pa.float32()
        limits = (self._limits(part, column, is_single) for part in _parts(self._tree))
        found = [(-math.inf, math.inf), *filter(None, limits)]
        return max(low for low, _ in found), min(high for _, high in found)

    def _name(self, node: ast.expr) -> str:
        """The column that a node stands for, if any."""
        if isinstance(node, ast.Name) and node.id != "abs":
            return self.columns[int(node.id.removeprefix("column"))]
        return ""

    def _limits(
        self, part: ast.expr, column: str, is_single: bool = False
    ) -> tuple[float, float] | None:
        """If a part only compares the column with numbers by size, in the column's precision."""
        precision = np.float32 if is_single else np.float64
        if not isinstance(part, ast.Compare):
            return None
        low, high, sides = -math.inf, math.inf, [part.left, *part.comparators]
        for left, sign, right in zip(sides, part.ops, sides[1:], strict=False):
            if not isinstance(sign, ast.Lt | ast.LtE | ast.Gt | ast.GtE):
                return None
            less, more = (left, right) if isinstance(sign, ast.Lt | ast.LtE) else (right, left)
            is_strict = isinstance(sign, ast.Lt | ast.Gt)
            if self._name(less).lower() == column.lower() and _is_number(more):
                edge = float(precision(ast.literal_eval(more)))
                high = min(high, edge if is_strict else math.nextafter(edge, math.inf))
            elif self._name(more).lower() == column.lower() and _is_number(less):
                edge = float(precision(ast.literal_eval(less)))
                low = max(low, math.nextafter(edge, math.inf) if is_strict else edge)
            else:
                return None
        return low, high

    def _operand(self, node: ast.expr, table: pa.Table) -> Any:
        """Of `and` or `or`. In `u or g < 20`, a bare column of numbers would always be true."""
        values = self._value(node, table)
        truth = _truth(values)
        tests_bits = isinstance(node, ast.BinOp) and type(node.op) in _BITWISE
        is_bare = node is not self._tree and not tests_bits
        if is_bare and pc.any(pc.not_equal(_floats(truth), _floats(values))).as_py():
            raise PhotozError(
                f"{self._name(node) or 'a part'} is not just true or false, so compare it"
            )
        return truth

    def _value(self, node: ast.expr, table: pa.Table, as_text: bool = False) -> Any:
        match node:
            case ast.Constant(value=int(number)) if number >= 2**63:
                return pa.scalar(number, pa.uint64())
            case ast.Constant(value=constant) if constant is not None:
                return pa.scalar(constant)
            case ast.Name() if self._name(node):
                return _column(table, self._name(node), as_text)
            case ast.Call(args=[argument]):
                return pc.abs(self._value(argument, table))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return pc.invert(_truth(self._value(operand, table)))
            case ast.UnaryOp(op=ast.Invert(), operand=operand):
                value = self._value(operand, table)
                if not pa.types.is_boolean(value.type):
                    raise PhotozError("~ and ! go before a comparison in brackets")
                return pc.invert(value)
            case ast.UnaryOp(op=sign, operand=operand):
                value = self._value(operand, table)
                value = _floats(value) if pa.types.is_unsigned_integer(value.type) else value
                return pc.negate(value) if isinstance(sign, ast.USub) else value
            case ast.BoolOp(op=word, values=operands):
                join = pc.and_kleene if isinstance(word, ast.And) else pc.or_kleene
                return reduce(join, (self._operand(each, table) for each in operands))
            case ast.BinOp(left=left, op=sign, right=right):
                return _operation(type(sign), self._value(left, table), self._value(right, table))
            case ast.Compare(left=left, ops=signs, comparators=others):
                pairs = zip([left, *others], signs, others, strict=False)
                return reduce(pc.and_kleene, (self._compare(*pair, table) for pair in pairs))
        raise PhotozError("a list must follow `in`, and null must follow `is` or `is not`")

    def _compare(self, left: ast.expr, sign: ast.cmpop, right: ast.expr, table: pa.Table) -> Any:
        if isinstance(sign, ast.Is | ast.IsNot):
            if not (isinstance(right, ast.Constant) and right.value is None):
                raise PhotozError("only null can follow `is`")
            is_null = _is_gap(self._value(left, table, as_text=True))
            return is_null if isinstance(sign, ast.Is) else pc.invert(is_null)
        if isinstance(sign, ast.In | ast.NotIn):
            choices = getattr(right, "elts", None) or [right]
            equal = (self._compare(left, ast.Eq(), choice, table) for choice in choices)
            is_in = reduce(pc.or_kleene, equal)
            return is_in if isinstance(sign, ast.In) else pc.invert(is_in)
        as_text = any(isinstance(getattr(side, "value", None), str) for side in (left, right))
        sides = _alike(self._value(left, table, as_text), self._value(right, table, as_text))
        truth = _COMPARISONS[type(sign)](*sides)
        for side in sides:
            if is_text(side.type) and not isinstance(side, pa.Scalar):
                # A word for a gap is one, unless it is the very word that is asked for.
                truth = pc.if_else(pc.and_(_is_gap(side), pc.not_equal(*sides)), None, truth)
        return truth


def _parts(node: ast.expr) -> list[ast.expr]:
    """The parts of a condition that must all hold."""
    match node:
        case ast.BoolOp(op=ast.And(), values=operands):
            return [part for operand in operands for part in _parts(operand)]
        case ast.BinOp(left=left, op=ast.BitAnd(), right=ast.Compare() as right):
            return [*_parts(left), right]
    return [node]


def _is_constant(node: ast.expr) -> bool:
    return not any(isinstance(part, ast.Name) and part.id != "abs" for part in ast.walk(node))


def _is_number(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, int | float)


def _operation(sign: Any, left: Any, right: Any) -> Any:
    if sign in _ARITHMETIC:
        return _without_nan(_ARITHMETIC[sign](_floats(left), _floats(right)))
    on_numbers, on_truths = _BITWISE[sign]
    if pa.types.is_boolean(left.type) and pa.types.is_boolean(right.type):
        return on_truths(left, right)
    if pa.types.is_boolean(left.type) or pa.types.is_boolean(right.type):
        raise PhotozError("join comparisons with the words and, or")
    bits = (side.cast(pa.int64(), safe=side.type != pa.uint64()) for side in (left, right))
    return on_numbers(*bits)


def _column(table: pa.Table, wanted: str, as_text: bool) -> Any:
    """As text, truth values or numbers, with null for a gap."""
    name, element = locate(table.column_names, wanted)
    if element is not None:
        return _without_nan(pa.array(numbers(table, wanted)))
    column = table[name]
    if is_text(column.type) or pa.types.is_binary(column.type):
        text = pc.utf8_trim_whitespace(column.cast(pa.string()))
        if as_text:
            return text
        words = pc.utf8_lower(pc.if_else(pc.equal(text, ""), None, text))
        if pc.all(pc.match_substring_regex(words, "^(true|false|t|f)$")).as_py():
            return pc.starts_with(words, "t")
        column = text_to_numbers(text, name, decimal_mark_of(table.field(name)))
    elif as_text and pa.types.is_integer(column.type):
        return column.cast(pa.string())  # they may have been codes in a text file
    return _without_nan(column) if pa.types.is_floating(column.type) else column
