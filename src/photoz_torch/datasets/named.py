"""The named sets: the embedded sample, public catalogues, and the benchmarks made from them."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from photoz_torch.catalog.columns import numbers
from photoz_torch.catalog.read import read_table
from photoz_torch.datasets.dataset import Dataset, every_fifth, keep_rows
from photoz_torch.datasets.download import fetch
from photoz_torch.datasets.simulated import simulated_quasars
from photoz_torch.errors import check_choice
from photoz_torch.photometry import Photometry, read_measurements
from photoz_torch.photometry.systems import EXTINCTION_COEFFICIENTS
from photoz_torch.placeholders import STAR_REDSHIFT

_DERED = [f"{kind}_{band}" for band in "ugriz" for kind in ("dered", "err")]
_JWST_BANDS = "f435w,f606w,f814w,f090w,f115w,f150w,f200w,f277w,f356w,f410m,f444w"
SAMPLE = Path(__file__).with_name("sample.parquet")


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


def _benchmark_set(
    table: pa.Table, photometry: Photometry, redshift: str, description: str, cuts: dict[str, int]
) -> Dataset:
    """The cuts that the deep benchmark sets share."""
    distant = numbers(table, redshift) > STAR_REDSHIFT
    table = keep_rows(table, distant, cuts, f"z <= {STAR_REDSHIFT}")
    measurements = read_measurements(table, photometry)
    seen = measurements.flux[:, photometry.bands.index(photometry.reference)] > 0
    enough = (~measurements.unobserved).sum(1) >= 3
    reason = f"no positive flux in {photometry.reference}, or under three observed bands"
    table = keep_rows(table, seen & enough, cuts, reason)
    return Dataset(table, description, test=every_fifth(len(table)), cuts=cuts)


def zcosmos() -> Dataset:
    cuts: dict[str, int] = {}
    table = read_table(fetch("zcosmos"))
    confidence = numbers(table, "cc")
    secure = (confidence >= 3) & (confidence < 5)
    table = keep_rows(table, secure, cuts, "confidence class not 3 or 4")
    photometry = Photometry(
        bands="ubgvrizjk", mag="%_photzi25", mag_err="e%_photzi25", reference_band="i"
    )
    return _benchmark_set(table, photometry, "zpec", "zCOSMOS-bright galaxies", cuts)


def vvds() -> Dataset:
    cuts: dict[str, int] = {}
    table = read_table(fetch("vvds"))
    secure = np.isin(numbers(table, "ds_spectra.ZFLAGS"), (3, 4, 23, 24))
    table = keep_rows(table, secure, cuts, "redshift flag not 3, 4, 23 or 24")
    photometry = Photometry(mag="MAG_AUTO_%", mag_err="MAGERR_AUTO_%", reference_band="i")
    return _benchmark_set(table, photometry, "ds_spectra.Z", "VVDS-Deep galaxies", cuts)


def jwst() -> Dataset:
    photometry = Photometry(
        bands=_JWST_BANDS, mag_err="%_err", flux_zero_point=23.9, reference_band="f277w"
    )
    table = read_table(fetch("jwst"))
    return _benchmark_set(table, photometry, "zspec", "galaxies with HST and JWST photometry", {})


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


NAMED: dict[str, Callable[[], Dataset]] = {
    "sample": lambda: Dataset(read_table(SAMPLE), "the embedded sample of real SDSS galaxies"),
    "simulated_quasars": lambda: Dataset(simulated_quasars(), "simulated quasars", simulated=True),
    "sdss_galaxies": sdss_galaxies,
    "sdss_quasars": sdss_quasars,
    "sdss_classes": sdss_classes,
    "galex_quasars": galex_quasars,
    "psf_model_quasars": psf_model_quasars,
    "red_galaxies": red_galaxies,
    "zcosmos": zcosmos,
    "vvds": vvds,
    "jwst": jwst,
    "desi": desi,
    "des_sv": des_sv,
}


def load_dataset(name: str) -> Dataset:
    check_choice("the data's name", name, NAMED)
    return NAMED[name]()
