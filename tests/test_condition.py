"""Conditions, against SQLite and by hand."""

import math
import re
import sqlite3

import numpy as np
import pyarrow as pa
import pytest

from photoz_torch import PhotozError
from photoz_torch.evaluation.condition import Condition


def random_condition(rng, depth=3):
    if depth and rng.random() < 0.7:
        left, right = random_condition(rng, depth - 1), random_condition(rng, depth - 1)
        return rng.choice([f"{left} AND {right}", f"({left} OR {right})", f"NOT ({left})"])
    sign, number = rng.choice(["<", "<=", ">", ">=", "=", "<>"]), rng.integers(-2, 5)
    return rng.choice(
        [
            f"n {sign} {number}",
            f"abs(x - n) * 2 {sign} {number}.5",
            f"(n & 2) {sign} 0",
            f"n NOT IN (1, {number})",
            "x IS NULL",
            "kind IN ('a', 'b c')",
            "kind <> 'a'",
        ]
    )


@pytest.mark.parametrize("as_text", [False, True])
def test_random_conditions_select_what_sql_does(as_text):
    rng = np.random.default_rng(0)
    columns = {
        "n": [None if n == 5 else n for n in rng.integers(0, 6, 200).tolist()],
        "x": [None if x > 1 else x for x in rng.normal(size=200).tolist()],
        "kind": rng.choice(["a", "b c", "d"], 200).tolist(),
    }
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE t (n, x, kind)")
    database.executemany("INSERT INTO t VALUES (?, ?, ?)", zip(*columns.values(), strict=True))
    table = pa.table(columns)
    if as_text:
        table = pa.table({name: table[name].cast(pa.string()).fill_null("") for name in columns})
    for _ in range(150):
        text = str(random_condition(rng))
        expected = [row for (row,) in database.execute(f"SELECT rowid - 1 FROM t WHERE {text}")]
        assert np.flatnonzero(Condition(text).holds(table)).tolist() == expected, text
    database.close()


TABLE = pa.table(
    {
        "spec.flag": pa.array([3.1, 4, np.nan], pa.float32()),
        "Sp-ID": pa.array([2**63 + 1, 2**63 + 2, 5], pa.uint64()),
        "small": pa.array([1, 2, 3], pa.uint8()),
        "MAG": [[1.0, 9.0], [1.0, 2.0], [1.0, 3.0]],
        "long": [2**63 - 1, 2**63 - 1, 7],
        "padded": [str(2**63 - 1), str(2**63 - 2), "008"],
        "clean": [True, False, None],
        "good": ["True", "false", ""],
    }
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("SPEC.FLAG == 3.1", [0]),
        ("3 <= spec.flag < 4", [0]),
        ("spec.flag != 4", [0]),
        ("`Sp-ID` == 9223372036854775810", [1]),
        ("`Sp-ID` & 0x2 == 0", [0, 2]),
        ("small > -1 && small < 300 && small != 2", [0, 2]),
        ("(mag[1] > 2) & ~(small == 1) | (small == 2)", [1, 2]),
        ("~(small == 1) & (small == 2)", [1]),
        ("good != 'True'", [1]),
        ("small == '2'", [1]),
        ("padded == long", [0]),
        ("`Sp-ID` > long", [0, 1]),
        ("(small & 3) == (1 | 2)", [2]),
        ("small & 2 or clean", [0, 1, 2]),
        ("clean", [0]),
        ("not clean", [1]),
        ("good == true", [0]),
    ],
)
def test_columns_of_every_kind(text, expected):
    assert np.flatnonzero(Condition(text).holds(TABLE)).tolist() == expected


@pytest.mark.parametrize(
    "text",
    [
        "__import__('pathlib').Path('touched').touch()",
        "open('touched', 'w')",
        "[x for x in small]",
        "small > 1 & small < 3",
        "small > 1 # and more",
        "small >",
        "mag[0] == 'a'",
        "small > 2 & (small > 1)",
        "small == null",
        "1 < 2",
        "9 ** 9 ** 9 ** 9 > small; 1",
        "(" * 900 + "small" + ")" * 900,
        "small > 1 or " * 500 + "clean",
    ],
    ids=lambda text: text[:30],
)
def test_anything_else_is_refused_and_never_run(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(PhotozError, match="condition"):
        Condition(text).holds(TABLE)
    assert not list(tmp_path.iterdir())


def test_only_outright_limits_count_as_a_range():
    table = pa.table({"z": [0.1], "single": pa.array([0.1], pa.float32())})
    assert Condition("(0.1 <= Z < 0.5) & (n > 1)").limits_on(table, "z") == (0.1, 0.5)
    assert Condition("z < 0.5 or n > 1").limits_on(table, "z") == (-math.inf, math.inf)
    assert table["single"][0].as_py() < Condition("single <= 0.1").limits_on(table, "single")[1]


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("small == 3 or 4", "small in (3, 4)"),
        ("small == 1 or 2 or -3", "small in (1, 2, -3)"),
        ("small == (3 or 4)", "small in (3, 4)"),
        ("small == 3 | 4", "small in (3, 4)"),
        ("small != 3 and 4", "small not in (3, 4)"),
        ("clean and good == 'a' or 'b'", "whole comparison"),
        ("small > 1 and 3", "whole comparison"),
        ("small or long < 20", "compare it"),
        ("abs(small) or long < 20", "compare it"),
    ],
)
def test_a_bare_alternative_is_refused_with_the_right_spelling(text, advice):
    with pytest.raises(PhotozError, match=re.escape(advice)):
        Condition(text).holds(TABLE)
