"""FlexZBoost and GPz through RAIL, with its defaults but for the bands, depths and grid."""

import contextlib
import io
from tempfile import TemporaryDirectory

import flexcode.regression_models  # noqa: F401  (so that importing it is not timed)
import numpy as np
from common import timed
from rail.estimation.algos import flexzboost, gpz

PEERS = {
    "FlexZBoost": (flexzboost.FlexZBoostInformer, flexzboost.FlexZBoostEstimator),
    "GPz": (gpz.GPzInformer, gpz.GPzEstimator),
}
DEPTHS = {
    "ugriz": (22.0, 22.2, 22.2, 21.3, 20.5),
    "ugrizy": (27.79, 29.04, 29.06, 28.62, 27.98, 27.05),
}


def run_peer(name, bands, fit, test, grid):
    """The densities on `grid`, the seconds to fit, and the seconds to predict them."""
    options = {
        "hdf5_groupname": "",
        "bands": list(bands),
        "err_bands": [f"err_{band}" for band in bands],
        "ref_band": "r" if bands == "ugriz" else "i",
        "mag_limits": dict(zip(bands, DEPTHS[bands], strict=True)),
        "replace_error_vals": [0.1] * len(bands),
        "zmin": 0.0,
        "zmax": float(grid[-1]),
        "nzbins": len(grid),
    }

    def stage(cls, **more):
        known = {key: value for key, value in options.items() if key in cls.config_options}
        return cls.make_stage(name=cls.name, **known, **more)

    def copied(rows):  # RAIL edits its input
        return {column: values.copy() for column, values in rows.table.items()}

    informer, estimator = PEERS[name]
    np.random.seed(0)  # noqa: NPY002  (GPz draws from the global generator)
    with (
        TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        model, fitting = timed(
            lambda: stage(informer, model="model.pkl").inform(copied(fit) | {"redshift": fit.z})
        )
        density, predicting = timed(
            lambda: stage(estimator, model=model).estimate(copied(test)).data.pdf(grid)
        )
    density = np.nan_to_num(density).clip(0) + 1e-300
    return density / np.trapezoid(density, grid)[:, None], fitting, predicting
