"""How a job is divided: small files together, and large text in stretches."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from conftest import rows_of
from numpy.testing import assert_allclose

from photoz_torch import PhotozError
from photoz_torch.catalog import read_table, streams
from photoz_torch.catalog.delimited import in_stretches
from photoz_torch.catalog.read import find_sources, read_whole
from photoz_torch.predict import Request, parts, predict_files
from photoz_torch.threads import map_in_order


@pytest.fixture
def tiles(catalogue, galaxies):
    """Writes 30 files of 40 rows, after `change` has had each one's number and columns."""

    def write(change=lambda number, columns: columns, suffix="parquet"):
        tables = (rows_of(galaxies.train, slice(40 * n, 40 * n + 40)) for n in range(30))
        return [catalogue(f"{n}.{suffix}", change(n, table)) for n, table in enumerate(tables)]

    return write


@pytest.mark.parametrize("suffix", ["parquet", "csv", "fits"])
def test_small_files_go_together_and_give_what_one_would(suffix, tiles, fitted, galaxies, tmp_path):
    def vary(number, columns):  # one is empty, and the IDs are of several types
        ids = np.arange(40 * number, 40 * number + 40, dtype=np.int32 if number % 7 else np.int64)
        return rows_of(columns | {"id": ids}, slice(0 if number == 29 else 40))

    files, model, output = tiles(vary, suffix), fitted["mixture_ensemble"], tmp_path / "out.pq"
    assert len(parts.plan(find_sources(files), tmp_path, 1 << 17)) == 1
    summary = predict_files(model, files, output, Request(id="id"))
    assert summary.rows == summary.measurements["u"]["detected"] == 1160 and not summary.mismatches
    assert read_table(output)["id"].to_pylist() == list(range(1160))
    assert_allclose(read_table(output)["z_phot"], model.predict(galaxies.train)[:1160], rtol=1e-6)


def test_one_faulty_small_file_is_still_named(tiles, fitted, tmp_path):
    def run(change, suffix="parquet", which=slice(None)):
        files = tiles(lambda n, columns: columns | change(columns) if n == 17 else columns, suffix)
        return predict_files(fitted["czr"], files[which], tmp_path / "out.pq", overwrite=True)

    (found,) = run(
        lambda columns: {"g": columns["r"], "r": columns["g"]}, which=slice(12, 20)
    ).mismatches
    assert "17.parquet" in found and "swapped" in found
    with pytest.raises(PhotozError, match=r"17\.parquet: .* cannot be a galaxy's magnitudes"):
        run(lambda columns: {band: 10 ** (9 - 0.4 * columns[band]) + 50 for band in "ugriz"})
    with pytest.raises(PhotozError, match=r"17\.csv: on line 41, column 'g' holds 'faint'"):
        run(lambda columns: {"g": [*map(str, columns["g"][1:]), "faint"]}, "csv")


def test_ruined_ids_in_a_late_small_file_are_noticed(tiles, fitted, tmp_path):
    files = tiles(lambda n, rows: rows | {"id": ["1.24E+18" if n == 29 else "7"] * 40}, "csv")
    summary = predict_files(fitted["czr"], files, tmp_path / "out.pq", Request(id="id"))
    assert summary.ruined_id == "1.24E+18"


def test_each_small_file_has_its_own_decimal_mark(tiles, fitted, galaxies, tmp_path):
    files = tiles(suffix="csv")
    for number, file in enumerate(files):
        text = file.read_text().replace(",", ";")
        file.write_text(text.replace(".", ",") if number % 2 else text)
    predict_files(fitted["czr"], files, tmp_path / "out.pq")
    expected = fitted["czr"].predict(galaxies.train)[:1200]
    assert_allclose(read_table(tmp_path / "out.pq")["z_phot"], expected, rtol=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_stretches_hold_the_rows_of_the_whole(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "MOST_LINES_IN_A_CELL", 8)
    rng, lines = np.random.default_rng(seed), ["# a title", "id,note,x"]
    notes = ["plain", '"a, b"', '2" wide', '"one\ntwo\n\nfour"', "Å"]
    for row in range(3000):
        lines.append(f"{row},{rng.choice(notes, p=[0.87, 0.05, 0.03, 0.03, 0.02])},{row / 7:.3f}")
        lines += [rng.choice(["", "# a remark", "id,note,x"])] * (rng.random() < 0.02)
    path = tmp_path / "in.csv"
    path.write_text("\n".join(lines), encoding="utf-8-sig", newline="\r\n" if seed % 2 else "\n")
    (source,) = find_sources(path)
    stretches = in_stretches(source, int(rng.integers(500, 3000)))
    assert len(stretches) > 10
    assert read_whole(stretches).equals(read_whole([source]))
    assert read_whole(stretches)["id"].equals(pa.chunked_array([np.arange(3000)]))


def test_a_large_text_file_is_several_parts(photoz, model_files, catalogue, galaxies, monkeypatch):
    path, model = catalogue("in.csv", galaxies.all), model_files["mlp"]
    photoz("predict", model, path, "-o", "whole.csv", "--id", "id")
    monkeypatch.setattr(parts, "PART_BYTES", path.stat().st_size // 5)
    assert len(parts.plan(find_sources(path), Path(), 100)) == 5
    photoz("predict", model, path, "-o", "parts.csv", "--id", "id")
    assert Path("parts.csv").read_text() == Path("whole.csv").read_text()

    lines = path.read_text().splitlines()
    lines[9000] += ",1"
    path.write_text("\n".join(lines))
    assert "line 9001 " in photoz.fails("predict", model, path, "-o", "bad.csv")


def test_a_failure_to_read_comes_after_the_results_before_it():
    def chunks():
        yield from range(3)
        raise OSError("unreadable")

    results = []
    with pytest.raises(OSError, match="unreadable"):
        results.extend(map_in_order(str, chunks(), 4))
    assert results == ["0", "1", "2"]
