"""Downloads, against servers on loopback.

SQLite stands in for SkyServer's database, so the SQL really runs.
"""

import hashlib
import math
import re
import sqlite3
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs, urlparse

import numpy as np
import pytest

from photoz_torch import Photometry, PhotozError
from photoz_torch.catalog import read_table
from photoz_torch.datasets import download, skyserver
from photoz_torch.datasets.selections import lrg_by_colors
from photoz_torch.datasets.skyserver_sql import Query
from photoz_torch.photometry import read_features

ROWS = 120


@contextmanager
def serving(answer):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = answer(self.path)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def database(galaxies):
    rng = np.random.default_rng(0)
    names = {
        name
        for sample in ("gg", "qso")
        for value in Query(sample).columns.values()
        for name in re.findall(r"p\.(\w+)", value)
    }
    photo = {name: rng.uniform(15, 20, ROWS) for name in sorted(names)} | {
        f"dered_{b}": galaxies.test[b][:ROWS] for b in "ugriz"
    }
    r, ids = photo["dered_r"], 1237645876861272065 + np.arange(ROWS)
    photo |= {
        "objID": ids,
        "mode": np.ones(ROWS),
        "extinction_r": np.full(ROWS, 0.1),
        "modelMag_r": r + 0.1,
    }
    photo |= {
        "petroMag_r": r + 0.2,
        "psfMag_r": r + rng.uniform(0.2, 1, ROWS),
        "petroR50_r": rng.uniform(1, 25, ROWS),
    }
    spectra = {
        "specObjID": ids[::-1] * 7,
        "bestObjID": ids,
        "z": galaxies.z_test[:ROWS],
        "zErr": r * 0,
        "zWarning": ids * 0,
    }
    spectra |= {
        "class": np.where(np.arange(ROWS) < 100, "GALAXY", "QSO"),
        "legacy_target1": np.arange(ROWS) % 64,
        "boss_target1": ids * 0,
    }
    spectra |= {f"{name}_noqso": ids * 0 for name in ("z", "zErr", "zWarning", "class")}
    connection = sqlite3.connect(":memory:", check_same_thread=False)
    connection.create_function("LOG10", 1, math.log10)
    for table, columns in {
        "Galaxy": photo,
        "PhotoPrimary": photo,
        "Star": photo,
        "SpecObj": spectra,
    }.items():
        connection.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        connection.executemany(
            f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})", rows
        )
    return connection


@pytest.fixture
def sky(galaxies, monkeypatch):
    """`faults` maps a request's number to a function from the right reply to status and body."""
    monkeypatch.setattr(skyserver, "INTERVAL_SECONDS", 0.001)
    connection, state = (
        database(galaxies),
        SimpleNamespace(faults={}, queries=[], times=[], cap=10**6, first_line="#Table1\n"),
    )

    def answer(path):
        sql = parse_qs(urlparse(path).query)["cmd"][0]
        state.queries.append(sql)
        state.times.append(time.monotonic())
        top = re.match(r"SELECT (?:TOP (\d+) )?", sql)
        cursor = connection.execute(
            f"SELECT {sql[top.end() :]} LIMIT {min(int(top[1] or state.cap), state.cap)}"
        )
        lines = [[column[0] for column in cursor.description], *cursor]
        body = state.first_line + "".join(",".join(map(str, line)) + "\n" for line in lines)
        return state.faults.get(len(state.queries), lambda body: (200, body))(body)

    with serving(answer) as url:
        state.command = "fetch", "gg", "-o", "out.parquet", "--url", url, "--page-rows", 25
        state.url = url
        yield state
    connection.close()


def assert_complete():
    table = read_table("out.parquet")
    assert sorted(table["objID"].to_pylist()) == [1237645876861272065 + row for row in range(100)]
    assert (
        table.column_names == list(Query("gg").columns) and not Path("out.parquet.partial").exists()
    )


def test_pages_of_exactly_the_limit_keep_to_the_rate(sky, photoz, monkeypatch):
    monkeypatch.setattr(skyserver, "INTERVAL_SECONDS", 0.05)
    photoz(*sky.command)
    assert_complete()
    assert len(sky.queries) == 6 and np.diff(sky.times).min() >= 0.05


def test_silent_truncation_and_old_releases(sky, photoz):
    sky.cap, sky.first_line, sky.faults = (
        20,
        "",
        {7: lambda body: (200, "No objects have been found\n")},
    )
    photoz(*sky.command)
    assert_complete()


@pytest.mark.parametrize(
    "fault",
    [
        lambda body: (503, "Service Unavailable"),
        lambda body: (200, body[:-200]),
        lambda body: (200, body[:-3]),
        lambda body: (200, ""),
        lambda body: (
            200,
            "#Table1\nerror_message\n"
            '"ERROR: Maximum 60 queries allowed per minute. Rejected query"\n',
        ),
    ],
    ids=["503", "cut mid-row", "cut in the key", "empty", "throttled"],
)
def test_passing_faults_are_retried(fault, sky, photoz):
    sky.faults = {3: fault}
    photoz(*sky.command)
    assert_complete()
    assert sky.queries[2] == sky.queries[3]


@pytest.mark.parametrize(
    ("status", "body", "message"),
    [
        (200, "#Table1\nerror_message\nERROR: only SELECT is allowed\n", "only SELECT"),
        (
            500,
            '{"ErrorCode":500,"ErrorType":"InternalServerError","ErrorMessage":"Invalid column"}',
            "Invalid column",
        ),
        (
            400,
            '{"ErrorCode":400,"ErrorType":"BadRequest","ErrorMessage":"Incorrect syntax"}',
            "Incorrect syntax",
        ),
        (200, "<html><head><title>Skyserver Error</title></head></html>", "Skyserver Error"),
        (200, "#Table1\nra,dec\n1,2\n", "not send the table"),
    ],
)
def test_errors_stop_the_job_and_it_resumes(status, body, message, sky, photoz):
    sky.faults = {4: lambda _: (status, body)}
    assert message in photoz.fails(*sky.command)
    assert not Path("out.parquet").exists()
    assert "different query" in photoz.fails(*sky.command, "--z-max", 0.3)
    photoz(*sky.command)
    assert_complete()
    assert sky.queries[5] == sky.queries[3]


def test_too_few_rows_or_a_dead_server_are_errors(sky, photoz):
    sky.faults = {3: lambda body: (200, "\n".join(body.split("\n")[:2]))}
    assert "counts 100 rows but sent 25" in photoz.fails(*sky.command)
    sky.faults = dict.fromkeys(range(99), lambda body: (503, ""))
    assert "run again to resume" in photoz.fails(*sky.command)


def test_each_selection(sky, photoz):
    def fetch(*options):
        photoz("fetch", *options, "-o", "a.fits", "--url", sky.url, "--overwrite")
        return read_table("a.fits")

    assert (
        len(fetch("lrg")) == 36
        and len(fetch("gg", "--limit", 7)) == 7
        and len(fetch("gg", "--z-max", 0.001)) == 0
    )
    assert len(fetch("qso", "--no-spectra")) == ROWS
    assert {"psfMag_u", "fiberMagErr_g", "petroMag_r", "modelMag_z", "extinction_i"} <= set(
        fetch("qso").column_names
    )
    everything = fetch("gg", "--no-spectra")
    extras = (
        everything[name].to_numpy() for name in ("dered_petro_r", "petroR50_r", "dered_psf_r")
    )
    expected = everything["objID"].filter(
        lrg_by_colors(read_features(everything, Photometry(mag="dered_%")), *extras)
    )
    assert fetch("lrg", "--no-spectra")["objID"].to_pylist() == expected.to_pylist() != []
    assert all(len(sql) < 4000 and not re.search(r";|--|TOP \(", sql) for sql in sky.queries)


def test_sql_for_casjobs(photoz):
    assert "INTO mydb.photoz_qso" in photoz("fetch", "qso", "--sql")
    assert "specClass IN (3, 4)" in photoz("fetch", "qso", "--sql", "--release", 7)


def test_pinned_files_are_checked_and_cached(tmp_path, monkeypatch):
    pinned = {"location": "a/b", "sha256": {"my file.csv": hashlib.sha256(b"g,r\n").hexdigest()}}
    monkeypatch.setitem(download.PINNED, "tiny", pinned)
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setenv("PHOTOZ_DATA", str(tmp_path / "data"))
    replies, paths = [(404, ""), (200, "other"), (200, "g,r\n")], []
    with serving(lambda path: paths.append(path) or replies.pop(0)) as url:
        monkeypatch.setattr(download, "HOST", url)
        for message in (r"Put that file at '.*data/tiny/my file\.csv'", "checksum is wrong"):
            with pytest.raises(PhotozError, match=message):
                download.fetch("tiny")
        assert (
            download.fetch("tiny")
            == download.fetch("tiny")
            == [tmp_path / "cache" / "tiny" / "my file.csv"]
        )
    assert paths == ["/a/b/my%20file.csv"] * 3
    (tmp_path / "data" / "tiny").mkdir(parents=True)
    (tmp_path / "data" / "tiny" / "my file.csv").write_text("edited")
    with pytest.raises(PhotozError, match="pinned checksum"):
        download.fetch("tiny")


def test_boss_galaxy_targets_take_the_fit_without_quasar_templates(galaxies):
    connection = database(galaxies)
    update = "UPDATE SpecObj SET boss_target1 = ?, class = 'QSO', z = 2, zWarning = 4, "
    update += "class_noqso = 'GALAXY', z_noqso = 0.4375, zErr_noqso = 0.125 WHERE rowid = ?"
    connection.executemany(update, [(2, 1), (1 << 40, 2)])  # a CMASS target, and a quasar target
    query = Query("gg")
    rows = connection.execute(query.page(0, 1000).replace("TOP 1000", "")).fetchall()
    found = [dict(zip(query.columns, row, strict=True)) for row in rows]
    assert len(found) == 99
    assert [row["redshift_err"] for row in found if row["redshift"] == 0.4375] == [0.125]
    assert not any("noqso" in query.count() for query in (Query("qso"), Query("gg", release=8)))
