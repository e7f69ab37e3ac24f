"""Data by the name that configs use."""

from collections.abc import Callable
from pathlib import Path

from photoz_torch.catalog.read import read_table
from photoz_torch.datasets import deep, public
from photoz_torch.datasets.dataset import Dataset
from photoz_torch.datasets.simulated import simulated_quasars
from photoz_torch.errors import check_choice

SAMPLE = Path(__file__).with_name("sample.parquet")

NAMED: dict[str, Callable[[], Dataset]] = {
    "sample": lambda: Dataset(read_table(SAMPLE), "the embedded sample of real SDSS galaxies"),
    "simulated_quasars": lambda: Dataset(simulated_quasars(), "simulated quasars", simulated=True),
    "sdss_galaxies": public.sdss_galaxies,
    "sdss_quasars": public.sdss_quasars,
    "sdss_classes": public.sdss_classes,
    "galex_quasars": public.galex_quasars,
    "psf_model_quasars": public.psf_model_quasars,
    "red_galaxies": public.red_galaxies,
    "zcosmos": deep.zcosmos,
    "vvds": deep.vvds,
    "jwst": deep.jwst,
    "desi": deep.desi,
    "des_sv": deep.des_sv,
}


def load_dataset(name: str) -> Dataset:
    check_choice("the data's name", name, NAMED)
    return NAMED[name]()
