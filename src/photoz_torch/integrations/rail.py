"""RAIL stages for every photoz-torch model."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from photoz_torch.catalog.columns import numbers
from photoz_torch.errors import require_extra
from photoz_torch.estimators import Estimator, build
from photoz_torch.modelfile import load, to_bytes
from photoz_torch.photometry import Photometry
from photoz_torch.predict.chunk import check_grid, grid_columns

require_extra("rail", "rail")

import qp  # noqa: E402
from ceci.config import StageParameter  # noqa: E402
from rail.core.common_params import SHARED_PARAMS  # noqa: E402
from rail.estimation.estimator import CatEstimator, CatInformer  # noqa: E402


class PhotozTorchInformer(CatInformer):
    """Train a model. RAIL pickles it as the bytes of our model file, which stay readable."""

    name = "PhotozTorchInformer"
    config_options = CatInformer.config_options.copy()
    config_options.update(
        bands=SHARED_PARAMS,
        err_bands=SHARED_PARAMS,
        ref_band=SHARED_PARAMS,
        redshift_col=SHARED_PARAMS,
        kind=StageParameter(str, "mixture_ensemble", msg="the kind of photoz-torch model"),
        settings=StageParameter(dict, {}, msg="arguments of the model's constructor"),
    )

    def run(self) -> None:
        config, table = self.config, self.get_data("input")
        table = table[config.hdf5_groupname] if config.hdf5_groupname else table
        recipe = Photometry(
            bands=list(config.bands),
            mag_err=",".join(config.err_bands) or None,
            reference_band=config.ref_band if config.ref_band in config.bands else None,
        )
        model = build(config.kind, photometry=recipe, **config.settings).fit(
            table, numbers(table, config.redshift_col)
        )
        self.model = to_bytes(model)
        self.add_data("model", self.model)


class PhotozTorchEstimator(CatEstimator):
    """Give p(z) on RAIL's grid.

    `model` is the informer's output, or the bytes of any `model.photoz`.
    """

    name = "PhotozTorchEstimator"
    config_options = CatEstimator.config_options.copy()
    _estimator: Estimator

    def _initialize_run(self) -> None:
        super()._initialize_run()
        with TemporaryDirectory() as folder:
            path = Path(folder, "model.photoz")
            path.write_bytes(self.model)
            self._estimator = load(path)
        check_grid(self._estimator, self.config.zmax)

    def _process_chunk(self, start: int, end: int, data: Any, first: bool) -> None:
        columns, pdf = self._estimator.predict_all(data)
        grid = np.linspace(self.config.zmin, self.config.zmax, self.config.nzbins)
        ancillary = grid_columns(columns, pdf, grid)
        ensemble = qp.Ensemble(
            qp.interp, data={"xvals": grid, "yvals": ancillary.pop("yvals"), "norm": False}
        )
        ensemble.set_ancil(
            ancillary | {name: columns[name] for name in ("z_phot", "z_err", "flags")}
        )
        self._do_chunk_output(ensemble, start, end, first, data=data)
