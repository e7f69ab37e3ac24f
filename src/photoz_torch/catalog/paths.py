"""The files that a name, a glob or a folder stands for, and which of a folder's are its tables."""

import glob
import logging
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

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


class Found(NamedTuple):
    """The files that a name stands for.

    Attributes:
        files: In natural order.
        part: What followed a #.
        root: The folder below which `key=value` folders are partitions.
        is_folder: Whether the files are a folder's content, and so need not all be tables.
    """

    files: list[Path]
    part: str
    root: Path
    is_folder: bool


def _natural(path: Path) -> list[str]:
    """Sorts part.2 before part.10."""
    pieces = re.split(r"(\d+)", str(path))
    return [piece.zfill(20) if piece.isdigit() else piece for piece in pieces]


def _data_folders(folder: Path) -> list[Path]:
    """A HATS catalogue's rows are in its Norder folders. Its margins and indexes repeat them."""
    if (folder / "_delta_log").exists():
        raise PhotozError(f"{folder} is a Delta table, whose files also hold deleted rows")
    collection = folder / "collection.properties"
    if collection.exists():
        text = collection.read_text(encoding="utf-8")
        if primary := re.search(r"^hats_primary_table_url\s*=\s*(.+)", text, re.MULTILINE):
            folder /= Path(primary[1].strip()).name
    return [*folder.glob("dataset/Norder=*"), *folder.glob("Norder=*")] or [folder]


def _content(folder: Path) -> list[Path]:
    """Without hidden files, tools' own folders, and the work folders of predictions."""
    files = []
    for data_folder in _data_folders(folder):
        for name in glob.glob("**", root_dir=data_folder, recursive=True):  # noqa: PTH207
            steps = Path(name).parts
            is_bookkeeping = any(step.startswith("_") and "=" not in step for step in steps[:-1])
            is_work = any(step.endswith(".partial") for step in steps[:-1])
            if (data_folder / name).is_file() and not is_bookkeeping and not is_work:
                files.append(data_folder / name)
    return files


def expand(name: str) -> Found:
    for stem, part in [(name, ""), *([name.rsplit("#", 1)] if "#" in name else [])]:
        path = Path(stem).expanduser()
        if path.is_file():
            return Found([path], part, path.parent, False)
        if path.is_dir():
            return Found(sorted(_content(path), key=_natural), part, path, True)
        if path.exists():
            raise PhotozError(f"{name} is a pipe or a device; save the catalogue as a file first")
        matches = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
        if matches:
            root = next(parent for parent in path.parents if not glob.has_magic(str(parent)))
            folders = [match for match in matches if match.is_dir()]
            files = {*matches} - {*folders} | {file for f in folders for file in _content(f)}
            return Found(sorted(files, key=_natural), part, root, bool(folders))
    raise PhotozError(f"there is no file {name}")


def partition_keys(file: Path, root: Path) -> dict[str, str | None]:
    """The columns that Hive's folder names stand for.

    >>> partition_keys(Path("sky/tract=7/field=a%20b/0.parquet"), Path("sky"))
    {'tract': '7', 'field': 'a b'}
    """
    way = file.relative_to(root)
    keys = [step.partition("=")[0] for step in way.parent.parts if "=" in step]
    if not keys:
        return {}
    import pyarrow.dataset as ds  # late: it is slow to import

    partitioning = ds.HivePartitioning(pa.schema(dict.fromkeys(keys, pa.string())))
    values = ds.get_partition_keys(partitioning.parse(way.as_posix()))
    return {key: values.get(key) for key in keys}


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
