"""The files that a name, a glob or a folder stands for."""

import glob
import re
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from photoz_torch.errors import PhotozError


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
