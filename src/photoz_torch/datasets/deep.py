"""Public catalogues that reach far fainter than SDSS, with gaps, limits and negative fluxes."""

import numpy as np
import pyarrow as pa

from photoz_torch.catalog.columns import numbers
from photoz_torch.catalog.read import read_table
from photoz_torch.datasets.dataset import Dataset, every_fifth, keep_rows
from photoz_torch.datasets.download import fetch
from photoz_torch.photometry import Photometry, read_measurements
from photoz_torch.placeholders import STAR_REDSHIFT

_JWST_BANDS = "f435w,f606w,f814w,f090w,f115w,f150w,f200w,f277w,f356w,f410m,f444w"


def _benchmark_set(
    table: pa.Table, recipe: Photometry, redshift: str, description: str, cuts: dict[str, int]
) -> Dataset:
    """The cuts that the deep benchmark sets share."""
    distant = numbers(table, redshift) > STAR_REDSHIFT
    table = keep_rows(table, distant, cuts, f"z <= {STAR_REDSHIFT}")
    measurements = read_measurements(table, recipe)
    seen = measurements.flux[:, recipe.bands.index(recipe.reference)] > 0
    enough = (~measurements.unobserved).sum(1) >= 3
    reason = f"no positive flux in {recipe.reference}, or under three observed bands"
    table = keep_rows(table, seen & enough, cuts, reason)
    return Dataset(table, description, test=every_fifth(len(table)), cuts=cuts)


def zcosmos() -> Dataset:
    cuts: dict[str, int] = {}
    table = read_table(fetch("zcosmos"))
    confidence = numbers(table, "cc")
    secure = (confidence >= 3) & (confidence < 5)
    table = keep_rows(table, secure, cuts, "confidence class not 3 or 4")
    recipe = Photometry(
        bands="ubgvrizjk", mag="%_photzi25", mag_err="e%_photzi25", reference_band="i"
    )
    return _benchmark_set(table, recipe, "zpec", "zCOSMOS-bright galaxies", cuts)


def vvds() -> Dataset:
    cuts: dict[str, int] = {}
    table = read_table(fetch("vvds"))
    secure = np.isin(numbers(table, "ds_spectra.ZFLAGS"), (3, 4, 23, 24))
    table = keep_rows(table, secure, cuts, "redshift flag not 3, 4, 23 or 24")
    recipe = Photometry(mag="MAG_AUTO_%", mag_err="MAGERR_AUTO_%", reference_band="i")
    return _benchmark_set(table, recipe, "ds_spectra.Z", "VVDS-Deep galaxies", cuts)


def jwst() -> Dataset:
    recipe = Photometry(
        bands=_JWST_BANDS, mag_err="%_err", flux_zero_point=23.9, reference_band="f277w"
    )
    table = read_table(fetch("jwst"))
    return _benchmark_set(table, recipe, "zspec", "galaxies with HST and JWST photometry", {})


def desi() -> Dataset:
    """Galaxies, quasars and stars, told apart by `spectype`."""
    cuts: dict[str, int] = {}
    table = read_table(fetch("desi")).drop_columns("chi2")  # it comes from the spectrum
    seen = (numbers(table, "flux_ivar_r") > 0) & (numbers(table, "flux_r") > 0)
    table = keep_rows(table, seen, cuts, "no positive flux in r")
    description = "DESI DR1 objects with Legacy Surveys photometry"
    return Dataset(table, description, test=every_fifth(len(table)), cuts=cuts)


def des_sv() -> Dataset:
    """With a `weight` that makes the spectra resemble the photometric sample."""
    files = {path.name: path for path in fetch("des_sv")}
    table = read_table(files["main_valid_magauto.cat"]).drop_columns("col1")  # an unnamed index
    weights = read_table(files["des_sv_main_standard_weights"], names=["field", "number", "weight"])
    description = "DES Science Verification galaxies (Sanchez et al. 2014)"
    table = table.append_column("weight", weights["weight"])
    return Dataset(table, description, test=every_fifth(len(table)))
