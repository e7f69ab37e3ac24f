"""Rebuild the embedded sample from kcorrect/data/test/gst_tests_small.fits in the wheel of kcorrect
5.1.9.

Usage: python scripts/build_sample.py gst_tests_small.fits
"""

import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from photoz_torch.catalog.columns import numbers
from photoz_torch.catalog.read import read_table
from photoz_torch.datasets.named import SAMPLE
from photoz_torch.photometry import Photometry, read_features


def rebuild(source: str) -> None:
    table = read_table(source)
    model, petrosian = (
        read_features(
            table,
            Photometry(
                mag=name,
                mag_err=f"{name}_IVAR",
                extinction="EXTINCTION",
                flux_zero_point=22.5,
                flux_ivar=True,
            ),
        )
        for name in ("MODELFLUX", "PETROFLUX")
    )
    columns = {"redshift": numbers(table, "Z")}
    for prefix, values in (("", model.mags), ("err_", model.errors), ("petro_", petrosian.mags)):
        columns |= {prefix + band: column for band, column in zip("ugriz", values.T, strict=True)}
    for band in "JHK":
        mag = numbers(table, f"{band}_M_EXT")
        columns[f"twomass_{band.lower()}"] = np.where(mag > 0, mag, np.nan)
    rounded = {name: values.round(5).astype(np.float32) for name, values in columns.items()}
    positions = {name: numbers(table, name).round(6) for name in ("ra", "dec")}
    result = pa.table({"id": np.arange(len(table)), **positions, **rounded})
    pq.write_table(
        result, SAMPLE, compression="zstd", use_dictionary=False, use_byte_stream_split=True
    )


if __name__ == "__main__":
    rebuild(sys.argv[1])
