"""The public SDSS catalogues, and the benchmark sets made from them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from photoz_torch.catalog.columns import numbers
from photoz_torch.catalog.read import read_table
from photoz_torch.datasets.dataset import Dataset, every_fifth, keep_rows
from photoz_torch.datasets.download import fetch
from photoz_torch.photometry.systems import EXTINCTION_COEFFICIENTS

_DERED = [f"{kind}_{band}" for band in "ugriz" for kind in ("dered", "err")]


def _first_of_each(keys: np.ndarray) -> np.ndarray:
    return np.isin(np.arange(len(keys)), np.unique(keys, axis=0, return_index=True)[1])


def sdss_galaxies() -> Dataset:
    """The gg benchmark, followed by the galaxies beyond z = 0.5."""
    cuts: dict[str, int] = {}
    table = read_table(fetch("sdss_galaxies"), ["objID", *_DERED, "z", "zErr"])
    error = numbers(table, "zErr")
    table = keep_rows(
        table, (error > 0) & (error < 0.001), cuts, "redshift error not in (0, 0.001)"
    )
    table = table.sort_by([(name, "ascending") for name in ("objID", "zErr", "z")])
    table = keep_rows(table, _first_of_each(table["objID"].to_numpy()), cuts, "repeats of an objID")
    table = keep_rows(
        table,
        (numbers(table, "z") > 0.002) & (numbers(table, "dered_r") < 21),
        cuts,
        "z <= 0.002 or r >= 21",
    )
    parts = table.filter(pc.field("z") < 0.5), table.filter(pc.field("z") >= 0.5)
    test = np.concatenate([every_fifth(len(part)) for part in parts])
    return Dataset(
        pa.concat_tables(parts),
        "SDSS galaxies, the gg benchmark set",
        test=test,
        z_max=0.5,
        cuts=cuts,
    )


def sdss_quasars() -> Dataset:
    """The qso benchmark."""
    cuts: dict[str, int] = {}
    table = read_table(fetch("sdss_quasars"))
    measured = np.all([numbers(table, f"{band}_mag") != 0 for band in "ugriz"], axis=0)
    table = keep_rows(table, measured, cuts, "a magnitude of 0").drop_columns(
        "Mp"
    )  # Mp follows from the redshift
    description = "the SDSS DR5 quasar catalogue (Schneider et al. 2007), the qso benchmark set"
    return Dataset(table, description, test=every_fifth(len(table)), cuts=cuts)


def sdss_classes() -> Dataset:
    """Stars and quasars, in the columns of `sdss_galaxies`. They are not a natural mix."""
    cuts: dict[str, int] = {}
    # subClass is left out: it comes from the spectrum.
    table = read_table(fetch("sdss_classes"), ["objID", *_DERED, "z", "zErr", "class"])
    table = keep_rows(table, _first_of_each(table["objID"].to_numpy()), cuts, "repeats of an objID")
    return Dataset(table, "SDSS stars and quasars", test=every_fifth(len(table)), cuts=cuts)


def _with_ebv(table: pa.Table) -> pa.Table:
    """These files give the extinction in r, on the scale of DR13 and later."""
    return table.append_column(
        "ebv", pa.array(numbers(table, "extinction_r") / EXTINCTION_COEFFICIENTS["sf11"]["r"])
    )


def galex_quasars() -> Dataset:
    cuts: dict[str, int] = {}
    columns = [*"ugriz", "fuv_mag", "nuv_mag", "extinction_r", "class", "spectrometric_redshift"]
    table = read_table(fetch("galex_quasars"), columns).rename_columns(
        {"spectrometric_redshift": "redshift"}
    )
    mags = np.column_stack([numbers(table, band) for band in "ugriz"])
    table = keep_rows(
        table, _first_of_each(mags), cuts, "repeats of the same ugriz"
    )  # the file's IDs are rounded
    quasar = (numbers(table, "class") == 1) & (numbers(table, "redshift") > 0.01)
    table = keep_rows(table, quasar, cuts, "not a quasar with z > 0.01")
    return Dataset(_with_ebv(table), "SDSS quasars with GALEX photometry", cuts=cuts)


def psf_model_quasars() -> Dataset:
    return Dataset(
        read_table(fetch("psf_model_quasars")), "SDSS quasars with model and PSF magnitudes"
    )


def red_galaxies() -> Dataset:
    table = read_table(fetch("red_galaxies")).drop_columns("velDisp")  # it comes from the spectrum
    return Dataset(_with_ebv(table), "SDSS early-type galaxies with Petrosian radii")
