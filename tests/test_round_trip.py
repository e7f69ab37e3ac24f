"""Random tables, written by other libraries in every format, come back exactly."""

import bz2
import csv
import gzip
import lzma
import warnings

import fitsio
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pytest
from astropy.table import MaskedColumn, Table

from photoz_torch.catalog import read_table, streams, write_table
from photoz_torch.catalog.columns import column_units

PLAIN = ["NGC", "J0001+02", "a|b", "x;y", "a,b", "2'", "a#b", "q=1", "back\\u0041", "Total-2"]
SPACED = [*PLAIN, "two words", "NGC 1234", "12 34 56.7", "a, b; c | d"]
QUOTED = [*SPACED, 'say "hi"', '2" disc', '"', '",', "'quoted'", "wide  gap"]
UNICODE = [*QUOTED, "Ångström", "ω Cen", "銀河", "🌌"]
ANYTHING = [*UNICODE, "two\nlines", "gap\n\nafter", "tab\there", "a\n# no comment"]
UNITS = {"g": "mag", "flux": "uJy"}


def random_columns(rng, words, masks=True):
    """In a random order, with None for a gap."""
    rows = int(rng.integers(1, 40))
    columns = {
        "id": (1237645876861272065 + rng.integers(0, 10**9, rows)).tolist(),
        "g": rng.uniform(15, 25, rows).round(4).tolist(),
        "flux": (rng.normal(size=rows) * 10.0 ** rng.integers(-12, 12, rows)).tolist(),
        "n": rng.integers(-5, 5, rows).tolist(),
        "name": [words[index] for index in rng.integers(len(words), size=rows)],
    }
    for name in ("g", "flux", "n") if masks else ():
        for row in np.flatnonzero(rng.random(rows - 1) < 0.2):
            columns[name][row + 1] = None
    return {str(name): columns[name] for name in rng.permutation(list(columns))}


def for_astropy(columns):
    table = Table(meta={"comments": ["Made up, for a test", "id and g are columns; see 2020"]})
    for name, values in columns.items():
        filled = [values[0] if value is None else value for value in values]
        mask = [value is None for value in values]
        table[name] = MaskedColumn(filled, mask=mask, unit=UNITS.get(name))
    return table


def astropy(format, **options):
    return lambda path, columns: for_astropy(columns).write(path, format=format, **options)


def journal(path, columns):
    table = for_astropy(columns)
    table["flux"].format = ".16e"
    table.write(path, format="ascii.mrt")


def pandas(method, **options):
    def write(path, columns):
        frame = pd.DataFrame(columns)
        if method != "to_hdf":
            frame["n"] = frame["n"].astype("Int64")
        getattr(frame, method)(path, **options)

    return write


def indexed_frame(format):
    def write(path, columns):
        frame = pd.DataFrame(columns).set_index("id")
        frame["name"] = frame["name"].astype("category" if format == "table" else object)
        frame.to_hdf(path, key="deep/frame", format=format, complevel=3)

    return write


def python_csv(**options):
    def write(path, columns):
        with path.open("w", newline="", encoding="utf-8-sig") as file:
            file.write("# made up, by hand\n\n")
            csv.writer(file, **options).writerows([columns, *zip(*columns.values(), strict=True)])

    return write


def compressed(compress):
    def write(path, columns):
        python_csv()(path, columns)
        content = path.read_bytes()
        path.write_bytes(compress(content[:50]) + compress(content[50:]))  # as pigz and pbzip2 do

    return write


def arrow(write):
    return lambda path, columns: write(pa.table(columns), str(path))


def with_fitsio(path, columns):
    fitsio.write(path, {name: np.array(values) for name, values in columns.items()})


def with_h5py(path, columns):
    with h5py.File(path, "w") as file:
        for name, values in columns.items():
            file[f"photometry/{name}"] = values


def with_numpy(path, columns):
    rows = np.array(list(zip(*columns.values(), strict=True)), object)
    np.savetxt(path, rows, fmt="%25s", header=" ".join(columns), footer="the end")


def ours(suffix):
    def write(path, columns):
        fields = [pa.field(name, pa.array(values).type) for name, values in columns.items()]
        fields = [field.with_metadata({"unit": UNITS.get(field.name, "")}) for field in fields]
        write_table(path.with_suffix(suffix), pa.table(columns, schema=pa.schema(fields)))
        path.with_suffix(suffix).rename(path)

    return write


# The writer, the text that its format can hold, and what else it keeps.
WRITERS = {
    "astropy fits": (astropy("fits", serialize_method="data_mask"), QUOTED, "masks units"),
    "astropy fits with nulls": (astropy("fits"), QUOTED, "masks units"),
    "astropy hdf5": (astropy("hdf5", path="t", serialize_meta=True), QUOTED, "masks units"),
    "astropy parquet": (astropy("parquet"), ANYTHING, "masks units"),
    "astropy votable": (astropy("votable"), UNICODE, "masks units"),
    "astropy ecsv": (astropy("ascii.ecsv"), [*UNICODE, "two\nlines"], "masks units"),
    "astropy ecsv with masks": (
        astropy("ascii.ecsv", serialize_method="data_mask", delimiter=","),
        UNICODE,
        "masks units",
    ),
    "astropy ipac": (astropy("ascii.ipac"), UNICODE, "masks units"),
    "astropy mrt": (journal, SPACED, "masks units"),
    "astropy rdb": (astropy("ascii.rdb"), SPACED, "masks"),
    "astropy basic": (astropy("ascii.basic"), UNICODE, "masks"),
    "astropy commented": (astropy("ascii.commented_header"), UNICODE, "masks"),
    "astropy csv": (astropy("ascii.csv"), UNICODE, "masks"),
    "astropy tab": (astropy("ascii.tab"), SPACED, "masks"),
    "pandas csv": (pandas("to_csv", index=False), ANYTHING, "masks"),
    "pandas european": (pandas("to_csv", index=False, sep=";", decimal=","), ANYTHING, "masks"),
    "pandas tabs": (pandas("to_csv", index=False, sep="\t", na_rep="null"), ANYTHING, "masks"),
    "pandas spaces": (pandas("to_csv", index=False, sep=" "), UNICODE, "masks"),
    "pandas bars": (pandas("to_csv", index=False, sep="|"), ANYTHING, "masks"),
    "pandas parquet": (pandas("to_parquet"), ANYTHING, "masks"),
    "pandas fixed": (pandas("to_hdf", key="t"), ANYTHING, "masks"),
    "pandas table": (pandas("to_hdf", key="t", format="table"), ANYTHING, "masks"),
    "pandas fixed with an index": (indexed_frame("fixed"), ANYTHING, "masks"),
    "pandas table with categories": (indexed_frame("table"), ANYTHING, "masks"),
    "csv": (python_csv(), ANYTHING, "masks"),
    "csv all quoted": (python_csv(quoting=csv.QUOTE_ALL), ANYTHING, "masks"),
    "gzip": (compressed(gzip.compress), ANYTHING, "masks"),
    "bz2": (compressed(bz2.compress), ANYTHING, "masks"),
    "xz": (compressed(lzma.compress), ANYTHING, "masks"),
    "zstd": (compressed(lambda raw: pa.compress(raw, "zstd", asbytes=True)), ANYTHING, "masks"),
    "arrow csv": (arrow(pyarrow.csv.write_csv), ANYTHING, "masks"),
    "feather": (arrow(pyarrow.feather.write_feather), ANYTHING, "masks"),
    "fitsio": (with_fitsio, QUOTED, ""),
    "h5py": (with_h5py, ANYTHING, ""),
    "numpy": (with_numpy, PLAIN, ""),
    "our csv": (ours(".csv"), ANYTHING, "masks"),
    "our fits": (ours(".fits"), ANYTHING, "masks units"),
    "our hdf5": (ours(".hdf5"), ANYTHING, "masks units"),
    "our parquet": (ours(".parquet"), ANYTHING, "masks units"),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_random_table_comes_back_exactly(writer, tmp_path, monkeypatch):
    write, words, keeps = WRITERS[writer]
    for seed in range(12):
        rng = np.random.default_rng(seed)
        monkeypatch.setattr(streams, "BLOCK", int(rng.choice([150, 1 << 23])))
        columns = random_columns(rng, words, "masks" in keeps)
        path = tmp_path / f"table{seed}"  # no suffix gives the format away
        with warnings.catch_warnings(action="ignore"):
            write(path, columns)
        table = read_table(path)
        found = {
            name: [None if value != value else value for value in values]
            for name, values in table.to_pydict().items()
        }
        assert found == columns, f"seed {seed}"
        if "units" in keeps:
            assert UNITS.items() <= column_units(table).items()
