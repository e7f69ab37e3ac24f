"""Which of a folder's files are its tables."""

import logging
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from photoz_torch.catalog.columns import has_column
from photoz_torch.catalog.source import Source
from photoz_torch.catalog.text_layout import holds_numbers
from photoz_torch.errors import PhotozError

log = logging.getLogger(__name__)

_TABLE_NAME = re.compile(
    r"(?i).*\.(parquet|parq|pq|fits?|hdf5|h5|feather|vot|[cte]c?sv|cat|tbl|mrt|rdb|dat)(\.\w+)*"
)
# Tools' own files, and editors' copies.
_NO_TABLE_NAME = re.compile(r"(?i)_.*|readme.*|.*(~|\.(bak|orig|old|tmp|log|md5|sha\d*(sum)?))")
_ADVICE = "name the files to read, as a list or a glob"


def _is_a_table(file: Path, others: Sequence[Source]) -> bool:
    """Of a file that could not be read with the others' columns: whether it is meant as one."""
    if any(file.suffix == source.path.suffix != "" for source in others):
        return True
    try:
        return holds_numbers(file)
    except PhotozError, OSError:
        return False


def _check_for_copies(folder: str, sources: Sequence[Source]) -> None:
    """One catalogue is often kept in two forms, and reading both would double its rows."""
    examples = {source.format: source.path.name for source in sources}
    if len(examples) > 1:
        raise PhotozError(
            f"the folder {folder} holds tables in several formats, such as "
            f"{' and '.join(examples.values())}; {_ADVICE}"
        )
    paths = {source.path for source in sources}
    for path in paths:
        if path.suffix and path.with_suffix("") in paths:
            raise PhotozError(f"the folder {folder} holds {path.stem} and {path.name}; {_ADVICE}")


def tables_in_folder(
    folder: str, files: Sequence[Path], open_file: Callable[[Path], Source], needs: Sequence[str]
) -> list[Source]:
    """Every table among the files. Notes, logs and figures are passed over, and named.

    Args:
        folder: For messages.
        files: Its content.
        open_file: Gives a file's table.
        needs: The columns that are wanted.
    """
    candidates = [file for file in files if not _NO_TABLE_NAME.fullmatch(file.name)]
    tables = {file: open_file(file) for file in candidates if _TABLE_NAME.fullmatch(file.name)}
    expected = needs or next((source.names for source in tables.values()), ())
    doubtful = []
    for file in (file for file in candidates if file not in tables):
        try:
            source = open_file(file)
        except PhotozError:
            doubtful.append(file)
            continue
        shared = sum(has_column(source.names, name) for name in expected)
        if source.layout is None or 2 * shared >= len(expected):
            tables[file] = source
        else:
            doubtful.append(file)
    for file in doubtful:
        if _is_a_table(file, list(tables.values())):
            tables[file] = open_file(file)  # it raises the cause, or lacks the columns later

    if not tables:
        raise PhotozError(f"the folder {folder} holds no tables")
    sources = [tables[file] for file in files if file in tables]
    _check_for_copies(folder, sources)
    if others := [file.name for file in files if file not in tables and file.suffix]:
        more = f" and {len(others) - 3} more" if len(others) > 3 else ""
        log.warning("%s: passed over %s%s", folder, ", ".join(others[:3]), more)
    return sources
