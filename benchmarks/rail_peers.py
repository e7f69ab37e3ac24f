"""FlexZBoost, GPz and BPZ through RAIL, with its defaults but for the bands, depths and grid."""

import contextlib
import io
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import flexcode.regression_models  # noqa: F401  (so that importing it is not timed)
import numpy as np
import rail.core
from common import Rows, timed
from rail.estimation.algos import bpz_lite, flexzboost, gpz

from photoz_torch.photometry.filters import load_filter
from photoz_torch.photometry.measurements import MAG_PER_LN, to_magnitude

PEERS = {
    "FlexZBoost": (flexzboost.FlexZBoostInformer, flexzboost.FlexZBoostEstimator),
    "GPz": (gpz.GPzInformer, gpz.GPzEstimator),
}
DEPTHS = {
    "ugriz": (22.0, 22.2, 22.2, 21.3, 20.5),
    "ugrizy": (27.79, 29.04, 29.06, 28.62, 27.98, 27.05),
}


def as_magnitudes(features, z):
    """Rows as RAIL's users prepare them, and each band's 1-sigma depth.

    A flux under 1 sigma is 99, with that limit as its error. An unobserved band is -99.
    """
    rows, table, depths = features.measurements, {}, {}
    for place, band in enumerate(features.photometry.bands):
        flux, error = rows.flux[:, place], rows.error[:, place]
        depths[band] = float(to_magnitude(np.nanquantile(error, 0.2)))
        seen, limit = (
            flux > np.nan_to_num(error),
            np.nan_to_num(to_magnitude(error), nan=depths[band]),
        )
        unobserved = rows.unobserved[:, place]
        table[band] = np.select([seen, unobserved], [to_magnitude(flux), -99.0], 99.0)
        mag_error = MAG_PER_LN * error / np.where(seen, flux, 1)
        table[f"err_{band}"] = np.select([seen, unobserved], [np.nan_to_num(mag_error), 0.0], limit)
    return Rows(table, z), depths


def _run(informer, estimator, depths, reference, fit, test, grid, warm=False, **more):
    options = {
        "hdf5_groupname": "",
        "bands": list(depths),
        "err_bands": [f"err_{band}" for band in depths],
        "ref_band": reference,
        "mag_limits": depths,
        "replace_error_vals": [0.1] * len(depths),
        "zmin": 0.0,
        "zmax": float(grid[-1]),
        "nzbins": len(grid),
    } | more

    def stage(cls, **more):
        known = {key: value for key, value in options.items() if key in cls.config_options}
        return cls.make_stage(name=cls.name, **known, **more)

    def copied(rows):  # RAIL edits its input
        return {column: values.copy() for column, values in rows.table.items()}

    np.random.seed(0)  # noqa: NPY002  (GPz draws from the global generator)
    with (
        TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        model, fitting = timed(
            lambda: stage(informer, model="model.pkl").inform(copied(fit) | {"redshift": fit.z})
        )

        def predict(rows):
            return stage(estimator, model=model).estimate(copied(rows)).data.pdf(grid)

        if warm:
            predict(test.where(slice(500)))
        density, predicting = timed(lambda: predict(test))
    density = np.nan_to_num(density).clip(0) + 1e-300
    return density / np.trapezoid(density, grid)[:, None], fitting, predicting


def run_peer(name, depths, reference, fit, test, grid, warm=False):
    """The densities on `grid`, the seconds to fit, and the seconds to predict them."""

    def without_gaps(rows):  # these two know only non-detections
        table = {key: np.where(x == -99, 99.0, x) for key, x in rows.table.items()}
        return Rows(table, rows.z)

    return _run(*PEERS[name], depths, reference, without_gaps(fit), without_gaps(test), grid, warm)


def run_bpz(filters, depths, reference, test, grid, floors):
    """As `run_peer`, once for each error floor; with the HDF-N prior and Madau's absorption."""
    templates = Path(rail.core.__file__).parents[1] / "examples_data/estimation_data/data/SED"
    with TemporaryDirectory() as folder:
        shutil.copytree(templates, Path(folder, "SED"))
        Path(folder, "AB").mkdir()
        Path(folder, "FILTER").mkdir()
        for curve in map(load_filter, filters):
            np.savetxt(
                Path(folder, "FILTER", f"{curve.name}.res"), np.c_[curve.wavelength, curve.response]
            )
        options = {
            "bpz_ref_data_path": folder,
            "filter_list": list(filters),
            "madau_flag": "yes",
            "dz": float(grid[1]),
            "override_file_offsets": True,
            "zp_offsets": [0.0] * len(filters),
        }
        stages = bpz_lite.BPZliteInformer, bpz_lite.BPZliteEstimator
        no_redshifts = Rows(test.table, np.zeros(len(test.z)))
        return [
            _run(
                *stages,
                depths,
                reference,
                no_redshifts,
                test,
                grid,
                zp_errors=[floor] * len(filters),
                **options,
            )
            for floor in floors
        ]
