"""A client for SkyServer, which truncates silently and sends errors as successes."""

import csv
import logging
import re
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import requests

from photoz_torch.catalog.column_types import conform, settle_schema
from photoz_torch.catalog.read import find_sources, read_chunks
from photoz_torch.catalog.write import check_format, check_free, write_chunks
from photoz_torch.datasets.skyserver_sql import Query
from photoz_torch.errors import PhotozError, check_count
from photoz_torch.files import work_folder, write_text

log = logging.getLogger(__name__)

MAX_PAGE_ROWS = 500_000
INTERVAL_SECONDS = 1.1  # the service allows 60 queries a minute
ATTEMPTS = 7  # the waits between them double, and so outlast a minute's throttling


class _TryAgain(Exception):
    """A reply that may well be right next time."""


def address(release: int) -> str:
    path = {7: "en/tools/search/x_sql.asp", 10: "en/tools/search/x_sql.aspx"}.get(
        7 if release < 10 else release
    )
    return f"https://skyserver.sdss.org/dr{release}/{path or 'SkyServerWS/SearchTools/SqlSearch'}"


def _excerpt(text: str) -> str:
    return " ".join(re.sub(r"<[^>]*>", " ", text[:20_000]).split())[:300]


def _rows(reply: requests.Response, names: Sequence[str]) -> list[str]:
    """The lines of a reply that has exactly the columns asked for."""
    text = reply.content.decode("utf-8-sig", "replace")
    if reply.status_code == 429 or (reply.status_code >= 500 and "ErrorMessage" not in text):
        raise _TryAgain(f"status {reply.status_code}")
    if not reply.ok:
        raise PhotozError(
            f"SkyServer refused the query with status {reply.status_code}: {_excerpt(text)}"
        )
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("#")]
    if not lines:
        raise _TryAgain("an empty reply")
    header = [name.strip().lower() for name in next(csv.reader(lines[:1]))]
    if header == ["error_message"] and re.search(
        r"per minute|too many|try again", text, re.IGNORECASE
    ):
        raise _TryAgain(_excerpt(" ".join(lines[1:])))
    if len(lines) == 1 and lines[0].lower().startswith("no objects"):
        return []
    if header != [name.lower() for name in names]:
        raise PhotozError(
            f"SkyServer did not send the table that was asked for: {_excerpt(' '.join(lines))}"
        )
    if any(
        line.count(",") != len(names) - 1 or not _last_value(line).isdigit() for line in lines[1:]
    ):
        raise _TryAgain("a reply that was cut off")
    return lines[1:]


def _last_value(line: str) -> str:
    return line.rpartition(",")[2].strip()


class _Client:
    def __init__(self, url: str, session: requests.Session) -> None:
        self.url, self.session = url, session
        self.next_query = 0.0

    def ask(self, sql: str, names: Sequence[str], after: int = -1) -> list[str]:
        """Rows whose last values rise from `after`. Every attempt keeps to the rate limit."""
        for attempt in range(ATTEMPTS):
            time.sleep(max(self.next_query - time.monotonic(), 0))
            try:
                rows = _rows(
                    self.session.get(
                        self.url, params={"cmd": sql, "format": "csv"}, timeout=(20, 660)
                    ),
                    names,
                )
                if any(
                    a >= b for a, b in pairwise([after, *(int(_last_value(row)) for row in rows)])
                ):
                    raise _TryAgain("keys out of order, or cut off")
                self.next_query = time.monotonic() + INTERVAL_SECONDS
                return rows
            except (_TryAgain, requests.RequestException) as error:
                reason = str(error) if isinstance(error, _TryAgain) else type(error).__name__
                log.info("SkyServer, attempt %d of %d: %s", attempt + 1, ATTEMPTS, reason)
                self.next_query = time.monotonic() + INTERVAL_SECONDS * 2**attempt
        raise PhotozError(
            f"no good reply from {self.url} in {ATTEMPTS} attempts ({reason}); run again to resume"
        )


def _assemble(pages: Sequence[Path], names: Sequence[str], output: Path, provenance: dict) -> None:
    def chunks() -> Iterator[pa.Table]:
        return (chunk for source in find_sources(pages) for chunk in read_chunks(source, names))

    schema = settle_schema([next(chunks()).schema], chunks)
    write_chunks(
        output, schema, lambda: (conform(chunk, schema) for chunk in chunks()), {}, provenance
    )


def fetch(
    query: Query,
    output: Path,
    *,
    url: str | None = None,
    page_rows: int = 50_000,
    limit: int | None = None,
    overwrite: bool = False,
    progress: Callable[[int, int | None], None] = lambda rows, total: None,
) -> int:
    """Download a selection page by page, or its first `limit` rows, and return their number."""
    check_count("the page size", page_rows, 1, MAX_PAGE_ROWS)
    if limit is not None:
        check_count("the limit", limit)
    check_format(output)
    check_free(output, (), overwrite)
    url, names = url or address(query.release), list(query.columns)
    job = {"server": url, "query": query.for_casjobs(), "limit": limit}
    with work_folder(output, job, overwrite) as folder, requests.Session() as session:
        client = _Client(url, session)
        total = None if limit else int("".join(client.ask(query.count(), ["total"])) or 0)
        pages = sorted(
            folder.glob("part-*")
        )  # each is named after the rows so far and its last key
        rows, key = map(int, pages[-1].stem.split("-")[1:]) if pages else (0, -1)
        progress(rows, limit or total)
        # A short page may have been truncated, so only an empty one is the end.
        while wanted := page_rows if limit is None else min(page_rows, limit - rows):
            if not (lines := client.ask(query.page(key, wanted), names, key)[:wanted]):
                break
            rows, key = rows + len(lines), int(_last_value(lines[-1]))
            pages.append(folder / f"part-{rows:012d}-{key}.csv")
            write_text(pages[-1], "\n".join([",".join(names), *lines, ""]))
            progress(len(lines), limit or total)
        if total is not None and rows != total:
            raise PhotozError(
                f"SkyServer counts {total:,} rows but sent {rows:,}; run again, or remove "
                f"{folder} first"
            )
        if not pages:
            pages = [folder / "empty.csv"]
            write_text(pages[0], ",".join(names) + "\n")
        _assemble(pages, names, output, job)
    return rows
