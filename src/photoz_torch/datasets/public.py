"""Public SDSS catalogues, pinned by commit and checksum, and the benchmark sets made from them."""

import json
import logging
import os
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pooch
import pyarrow as pa
import pyarrow.compute as pc
import requests

from photoz_torch.catalog.columns import numbers
from photoz_torch.catalog.read import read_table
from photoz_torch.datasets.dataset import Dataset
from photoz_torch.errors import PhotozError
from photoz_torch.photometry import EXTINCTION_COEFFICIENTS

log = logging.getLogger(__name__)

HOST = "https://raw.githubusercontent.com"
PINNED = json.loads(Path(__file__).with_name("pinned.json").read_text())


def fetch(folder: str) -> list[Path]:
    """A set's files: from the folder `PHOTOZ_DATA` if they are there, else from the cache, downloading them once."""
    location, hashes = PINNED[folder]["location"], PINNED[folder]["sha256"]
    cache = Path(pooch.os_cache("photoz-torch")) / folder
    given = Path(os.environ["PHOTOZ_DATA"]).expanduser() / folder if os.environ.get("PHOTOZ_DATA") else None
    pooch.get_logger().setLevel(logging.WARNING)
    paths = []
    for name, sha256 in hashes.items():
        url = f"{HOST}/{location}/{quote(name)}"
        if given and (given / name).exists():
            if pooch.file_hash(given / name) != sha256:
                raise PhotozError(f"{given / name} does not have the pinned checksum; get it again from {url}")
            paths.append(given / name)
            continue
        if not (cache / name).exists():
            log.info("downloading %s", name)
        try:
            paths.append(Path(pooch.retrieve(url, sha256, name, cache, downloader=pooch.HTTPDownloader(timeout=30))))
        except (requests.RequestException, ValueError) as error:
            reason = "its checksum is wrong" if type(error) is ValueError else type(error).__name__
            raise PhotozError(
                f"could not download {url} ({reason}). Put that file at '{(given or cache) / name}', or set "
                f"PHOTOZ_DATA to a folder whose {folder}/ holds the set's {len(hashes)} file(s)"
            ) from error
    return paths


def _keep(table: pa.Table, rows: np.ndarray, cuts: dict[str, int], reason: str) -> pa.Table:
    cuts[reason] = int((~rows).sum())
    return table.filter(rows)


def _first_of_each(keys: np.ndarray) -> np.ndarray:
    return np.isin(np.arange(len(keys)), np.unique(keys, axis=0, return_index=True)[1])


def _every_fifth(rows: int) -> np.ndarray:
    return np.arange(rows) % 5 == 0


def sdss_galaxies() -> Dataset:
    """The gg benchmark, followed by the galaxies beyond z = 0.5."""
    cuts: dict[str, int] = {}
    photometry = [f"{kind}_{band}" for band in "ugriz" for kind in ("dered", "err")]
    table = read_table(fetch("sdss_galaxies"), ["objID", *photometry, "z", "zErr"])
    error = numbers(table, "zErr")
    table = _keep(table, (error > 0) & (error < 0.001), cuts, "redshift error not in (0, 0.001)")
    table = table.sort_by([(name, "ascending") for name in ("objID", "zErr", "z")])
    table = _keep(table, _first_of_each(table["objID"].to_numpy()), cuts, "repeats of an objID")
    table = _keep(
        table, (numbers(table, "z") > 0.002) & (numbers(table, "dered_r") < 21), cuts, "z <= 0.002 or r >= 21"
    )
    parts = table.filter(pc.field("z") < 0.5), table.filter(pc.field("z") >= 0.5)
    test = np.concatenate([_every_fifth(len(part)) for part in parts])
    return Dataset(pa.concat_tables(parts), "SDSS galaxies, the gg benchmark set", test=test, z_max=0.5, cuts=cuts)


def sdss_quasars() -> Dataset:
    """The qso benchmark."""
    cuts: dict[str, int] = {}
    table = read_table(fetch("sdss_quasars"))
    measured = np.all([numbers(table, f"{band}_mag") != 0 for band in "ugriz"], axis=0)
    table = _keep(table, measured, cuts, "a magnitude of 0").drop_columns("Mp")  # Mp follows from the redshift
    description = "the SDSS DR5 quasar catalogue (Schneider et al. 2007), the qso benchmark set"
    return Dataset(table, description, test=_every_fifth(len(table)), cuts=cuts)


def _with_ebv(table: pa.Table) -> pa.Table:
    """These files give the extinction in r, on the scale of DR13 and later."""
    return table.append_column("ebv", pa.array(numbers(table, "extinction_r") / EXTINCTION_COEFFICIENTS["sf11"]["r"]))


def galex_quasars() -> Dataset:
    cuts: dict[str, int] = {}
    columns = [*"ugriz", "fuv_mag", "nuv_mag", "extinction_r", "class", "spectrometric_redshift"]
    table = read_table(fetch("galex_quasars"), columns).rename_columns({"spectrometric_redshift": "redshift"})
    mags = np.column_stack([numbers(table, band) for band in "ugriz"])
    table = _keep(table, _first_of_each(mags), cuts, "repeats of the same ugriz")  # the file's IDs are rounded
    quasar = (numbers(table, "class") == 1) & (numbers(table, "redshift") > 0.01)
    table = _keep(table, quasar, cuts, "not a quasar with z > 0.01")
    return Dataset(_with_ebv(table), "SDSS quasars with GALEX photometry", cuts=cuts)


def psf_model_quasars() -> Dataset:
    return Dataset(read_table(fetch("psf_model_quasars")), "SDSS quasars with model and PSF magnitudes")


def red_galaxies() -> Dataset:
    table = read_table(fetch("red_galaxies")).drop_columns("velDisp")  # it comes from the spectrum
    return Dataset(_with_ebv(table), "SDSS early-type galaxies with Petrosian radii")
