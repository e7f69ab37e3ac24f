"""Data by the name that configs use."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from photoz_torch.catalog.columns import has_column
from photoz_torch.catalog.read import Paths, common_names, find_sources, naming, read_sources, read_table
from photoz_torch.catalog.values import stack
from photoz_torch.datasets import public
from photoz_torch.datasets.dataset import Dataset
from photoz_torch.datasets.simulated import simulated_quasars
from photoz_torch.errors import PhotozError, check_choice
from photoz_torch.photometry import Photometry

SAMPLE = Path(__file__).with_name("sample.parquet")
MAX_ROWS = 20_000_000  # training and evaluation hold their rows in memory

NAMED: dict[str, Callable[[], Dataset]] = {
    "sample": lambda: Dataset(read_table(SAMPLE), "the embedded sample of real SDSS galaxies"),
    "simulated_quasars": simulated_quasars,
    "sdss_galaxies": public.sdss_galaxies,
    "sdss_quasars": public.sdss_quasars,
    "galex_quasars": public.galex_quasars,
    "psf_model_quasars": public.psf_model_quasars,
    "red_galaxies": public.red_galaxies,
}


def load_dataset(name: str) -> Dataset:
    check_choice("the data's name", name, NAMED)
    return NAMED[name]()


def load_files(
    paths: Paths,
    test_paths: Paths | None,
    recipe: Photometry,
    required: Sequence[str],
    optional: Sequence[str] = (),
    identifiers: Sequence[str] = (),
) -> Dataset:
    """The user's own catalogue: only the columns that the recipe and the run need, however wide the files are."""
    parts = [find_sources(names, recipe.mag_columns) for names in (paths, test_paths) if names is not None]
    sources = [source for part in parts for source in part]
    too_many = f"training and evaluation take at most {MAX_ROWS:,} rows; use a random part of the catalogue"
    if sum(source.rows or 0 for source in sources) > MAX_ROWS:
        raise PhotozError(too_many)
    recipe = recipe.for_table(sources[0].names)
    for source in sources:
        with naming(source.path):
            recipe.check_columns(source.names)
    shared = common_names(sources)
    wanted = [*identifiers, *recipe.columns, *required, *(name for name in optional if has_column(shared, name))]
    tables = [read_sources(part, wanted, identifiers) for part in parts]
    names = tables[0].column_names
    table = stack([table.rename_columns(names) for table in tables], names[: len(identifiers)])
    if len(table) > MAX_ROWS:
        raise PhotozError(too_many)
    labels = [part[0].path.name + (f" and {len(part) - 1} more files" if len(part) > 1 else "") for part in parts]
    if test_paths is None:
        return Dataset(table, labels[0])
    test = np.arange(len(table)) >= len(tables[0])
    return Dataset(table, f"{labels[0]}, tested on {labels[1]}", test=test, own_test_file=True)
