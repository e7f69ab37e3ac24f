"""RAIL stages for every photoz-torch model."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from photoz_torch.catalog.columns import column_names, numbers
from photoz_torch.catalog.qp import NO_REDSHIFT
from photoz_torch.catalog.read import all_have, read_whole
from photoz_torch.catalog.source import row_ranges
from photoz_torch.errors import PhotozError, check_number, check_options, require_extra
from photoz_torch.estimators import Estimator, build
from photoz_torch.estimators.saving import from_bytes, load, to_bytes, warn_of_training_rows
from photoz_torch.photometry import Photometry, read_measurements
from photoz_torch.photometry.stream import find_photometry
from photoz_torch.predict.chunk import check_grid, grid_columns

require_extra("ceci", "rail")

import qp  # noqa: E402
from ceci.config import StageParameter  # noqa: E402
from rail.core.common_params import SHARED_PARAMS  # noqa: E402
from rail.core.data import Hdf5Handle, ModelHandle, QPHandle, TableHandle  # noqa: E402
from rail.core.stage import RailStage  # noqa: E402
from rail.estimation.estimator import CatEstimator, CatInformer  # noqa: E402

_MAG_LIMITS = StageParameter(dict, {}, msg="by column, the limit of a non-detection that has none")
_DEVICE = StageParameter(str, "cpu", msg="cpu, cuda, cuda:N or auto")
_LONGEST_ID = 100
_CECI_ARGUMENTS = ("name", "stage_name", "config", "aliases", "connections", "comm", "mpi")
_CECI_DEBUGGING = ("pdb", "cprofile", "memmon", "trace")


class _Stage:
    """What our stages add to ceci's."""

    config: Any

    @classmethod
    def get_module(cls) -> str:
        """ceci would run `python -m photoz_torch`, but runs itself for a module of RAIL's."""
        return "rail.photoz_torch"

    def load_configs(self: Any, args: Any) -> None:
        """ceci takes any option at all. One dict may still serve the informer and the estimator."""
        super().load_configs(args)  # type: ignore[misc]
        known = [*PhotozTorchInformer.config_options, *PhotozTorchEstimator.config_options]
        known += [*self.input_tags(), *self.output_tags(), *_CECI_ARGUMENTS, *_CECI_DEBUGGING]
        known += self._aliases.values()
        shared = self.get_input("config")
        if isinstance(shared, str):
            shared = yaml.safe_load(Path(shared).read_text(encoding="utf-8"))
        known += (shared or {}).get("global") or {}  # those may be meant for other stages
        check_options(self.name, self.config.keys(), known)


def _markers(config: Any) -> dict[str, float]:
    """As arguments of `Photometry`."""
    stated = {"undetected": config.nondetect_val, "unobserved": config.nonobserved_val}
    return {name: value for name, value in stated.items() if value is not None}


def _with_limits(table: Any, model: Estimator, photometry: Photometry, limits: Mapping) -> Any:
    """The photometry, with `limits` written beside the non-detections that lack their own."""
    if not limits:
        return table
    has_errors = (
        len(photometry.error_columns) == len(photometry.slots)
        and photometry.limit_error is not None
    )
    if not model.handles_missing or not has_errors or photometry.flux_zero_point is not None:
        raise PhotozError("mag_limits needs the mixture ensemble, and magnitudes with errors")
    found = read_measurements(table, photometry)
    columns = {name: np.array(numbers(table, name)) for name in photometry.columns}
    for slot, name in enumerate(photometry.mag_columns):
        check_number(f"mag_limits[{name!r}]", limits.get(name), *photometry.mag_range)
        rows = found.undetected[:, slot] & np.isnan(found.error[:, slot])
        columns[name][rows] = limits[name]
        columns[photometry.error_columns[slot]][rows] = photometry.limit_error
    return columns


class PhotozTorchInformer(_Stage, CatInformer):
    """Train a model. RAIL pickles it as the bytes of our model file, which stay readable."""

    name = "PhotozTorchInformer"
    entrypoint_function = "inform"
    config_options = CatInformer.config_options.copy()
    config_options.update(
        bands=SHARED_PARAMS,
        err_bands=SHARED_PARAMS,
        ref_band=SHARED_PARAMS,
        redshift_col=SHARED_PARAMS,
        nondetect_val=SHARED_PARAMS,
        nonobserved_val=SHARED_PARAMS,
        mag_limits=_MAG_LIMITS,
        kind=StageParameter(str, "mixture_ensemble", msg="the kind of photoz-torch model"),
        settings=StageParameter(dict, {}, msg="arguments of the model's constructor"),
        seed=StageParameter(int, 0, msg="of all randomness in training"),
        device=_DEVICE,
    )

    def _photometry(self) -> Photometry:
        config = self.config
        is_stated = config.ref_band in config.bands or config.ref_band != SHARED_PARAMS["ref_band"]
        return Photometry(
            bands=list(config.bands),
            mag_err=",".join(config.err_bands) or None,
            reference_band=config.ref_band if is_stated else None,
            **_markers(config),  # type: ignore[arg-type]
        )

    def run(self) -> None:
        config, table, photometry = self.config, self.get_data("input"), self._photometry()
        table = _in_group(table, config.hdf5_groupname)
        settings = {"random_state": config.seed, **config.settings}
        model = build(config.kind, photometry=photometry, **settings)
        if "device" not in config.settings:
            model.set_if_known(device=config.device)
        z = numbers(table, config.redshift_col)
        model.fit(_with_limits(table, model, photometry, config.mag_limits), z)
        self.model = to_bytes(model)
        warn_of_training_rows(model, "The model")
        self.add_data("model", self.model)


class PhotozTorchEstimator(_Stage, CatEstimator):
    """Give p(z) on RAIL's grid. An unusable row has a p(z) of 0, and point estimates of -99.

    `model` is the informer's output, or the path or the bytes of any `model.photoz`. What is not
    stated about the catalogue is taken to be as in the training set.
    """

    name = "PhotozTorchEstimator"
    entrypoint_function = "estimate"
    config_options = CatEstimator.config_options.copy()
    config_options.update(
        bands=StageParameter(list, [], msg="the magnitude columns, in the model's order"),
        err_bands=StageParameter(list, [], msg="their errors"),
        nondetect_val=StageParameter(float, required=False, msg="marks a non-detection"),
        nonobserved_val=StageParameter(float, required=False, msg="marks a gap"),
        mag_limits=_MAG_LIMITS,
        device=_DEVICE,
    )
    _estimator: Estimator
    _photometry: Photometry

    def open_model(self, tag: str = "model", **kwargs: Any) -> Any:
        given = kwargs.get(tag)
        path = given.path if isinstance(given, ModelHandle) and not given.has_data else given
        if isinstance(path, str | PathLike) and not _is_pickle(Path(path)):
            self.model = self._estimator = load(path, self.config.device)
        else:
            kwargs[tag] = str(given) if isinstance(given, PathLike) else given
            content = super().open_model(tag, **kwargs)
            if not isinstance(content, bytes):
                raise PhotozError("the model must come from PhotozTorchInformer or photoz train")
            self._estimator = from_bytes(content, self.config.device)
        check_grid(self._estimator, self.config.zmax, self.config.zmin)

        changes: dict[str, Any] = _markers(self.config)
        for name, columns in (("mag", self.config.bands), ("mag_err", self.config.err_bands)):
            if columns:
                changes[name] = ",".join(columns)
        self._photometry = self._estimator.photometry_.respelled(**changes)
        self._check_order()
        return self.model

    def _check_order(self) -> None:
        trained = self._estimator.photometry_
        for old, new in (
            (trained.mag_columns, self._photometry.mag_columns),
            (list(trained.error_columns.values()), list(self._photometry.error_columns.values())),
        ):
            if sorted(old) == sorted(new) and old != new:
                raise PhotozError(f"the model's bands are in the order {', '.join(old)}")

    def input_iterator(self, tag: str, **kwargs: Any) -> Iterable:
        """In a pipeline, RAIL can only go through HDF5. Our reader takes any other file."""
        config, handle = self.config, self.get_handle(tag, allow_missing=True)
        if handle.has_data or Path(handle.path or "None").suffix in (".hdf5", ""):
            return super().input_iterator(tag, **kwargs)
        sources = find_photometry(handle.path, self._photometry)
        photometry = self._estimator.reader(self._photometry).photometry_for(sources[0].names)
        labels = [name for name in (config.id_col, config.redshift_col) if all_have(sources, name)]
        table = read_whole(sources, [*photometry.columns, *labels])
        self._input_length = len(table)
        own = row_ranges(0, len(table), config.chunk_size)[self.rank :: self.size]
        return ((start, end, table[start:end]) for start, end in own)

    def _process_chunk(self, start: int, end: int, data: Any, first: bool) -> None:
        config, model = self.config, self._estimator
        try:
            model.reader(self._photometry).photometry_for(_names(data)).check_columns(_names(data))
        except PhotozError as error:
            raise PhotozError(f"{error}. In RAIL, the options are bands and err_bands") from error
        table = _with_limits(data, model, self._photometry, config.mag_limits)
        columns, pdf = model.predict_all(model.features(table, self._photometry))
        grid = np.linspace(config.zmin, config.zmax, config.nzbins)
        ancillary = grid_columns(columns, pdf, grid)
        for name in ("z_phot", "z_err", "flags"):
            ancillary[name] = np.nan_to_num(columns[name], nan=NO_REDSHIFT)
        ensemble = _ensemble(grid, ancillary.pop("yvals"), ancillary)
        # As plain arrays: a chunk of a pandas table does not count its rows from 0.
        copied = {config.id_col, config.redshift_col} & {*_names(data)}
        labels = {name: _plain(data[name]) for name in copied}
        if config.id_col in labels and (ids := labels[config.id_col]).dtype.kind == "S":
            # RAIL would cut all IDs to the width of the first chunk's.
            if ids.dtype.itemsize > _LONGEST_ID:
                raise PhotozError(f"an ID is longer than the limit of {_LONGEST_ID} bytes")
            labels[config.id_col] = ids.astype(f"S{_LONGEST_ID}")
        self._do_chunk_output(ensemble, start, end, first, labels)

    def _finalize_run(self) -> None:
        super()._finalize_run()
        if self.config.output_mode == "return":
            # Joining the chunks has made them (N, 1), which RAIL's own summarisers cannot take.
            ensemble = self.get_data("output")
            ensemble.set_ancil({name: np.ravel(values) for name, values in ensemble.ancil.items()})

    def calculate_point_estimates(self, qp_dist: qp.Ensemble, grid: Any = None) -> qp.Ensemble:
        return _with_marked_gaps(super().calculate_point_estimates(qp_dist, grid))

    def _calculate_summary_stats(self, qp_dstn: qp.Ensemble) -> qp.Ensemble:
        return _with_marked_gaps(super()._calculate_summary_stats(qp_dstn))


class PhotozTorchUsableRows(_Stage, RailStage):
    """Drop the rows without a redshift from an ensemble and from its catalogue alike.

    RAIL's evaluators and its equal-count classifier cannot be told to leave a row out.
    """

    name = "PhotozTorchUsableRows"
    entrypoint_function = "select"
    config_options = RailStage.config_options.copy()
    config_options.update(hdf5_groupname=SHARED_PARAMS)
    inputs = (("input", QPHandle), ("truth", TableHandle))
    outputs = (("output", QPHandle), ("usable_truth", Hdf5Handle))

    def select(self, ensemble: Any, truth: Any) -> dict[str, Any]:
        """The handles `output` and `usable_truth`."""
        self.set_data("input", ensemble)
        self.set_data("truth", truth)
        self.run()
        self.finalize()
        return {tag: self.get_handle(tag) for tag in self.output_tags()}

    def run(self) -> None:
        ensemble, truth = self.get_data("input"), self.get_data("truth")
        group = self.config.hdf5_groupname
        truth = _in_group(truth, group)
        if "z_phot" not in (ensemble.ancil or {}):
            raise PhotozError("the ensemble must come from PhotozTorchEstimator or photoz predict")
        if (rows := len(truth[_names(truth)[0]])) != ensemble.npdf:
            raise PhotozError(f"the catalogue has {rows} rows, and the ensemble {ensemble.npdf}")
        usable = ensemble.ancil["z_phot"] != NO_REDSHIFT
        ancillary = {name: values[usable] for name, values in ensemble.ancil.items()}
        density = np.atleast_2d(ensemble.objdata["yvals"])[usable]
        self.add_data("output", _ensemble(ensemble.metadata["xvals"], density, ancillary))
        kept = {name: _plain(truth[name])[usable] for name in _names(truth)}
        self.add_data("usable_truth", {group: kept} if group else kept)


def _is_pickle(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(2) != b"PK"


def _names(table: Any) -> list[str]:
    return column_names(table) or []


def _in_group(table: Any, group: str | None) -> Any:
    """Only HDF5 has groups, though RAIL names one by default."""
    return table[group] if group in _names(table) else table


def _plain(column: Any) -> np.ndarray:
    """As HDF5 can hold it."""
    values = np.asarray(column)
    return np.char.encode(values.astype(str)) if values.dtype.kind in "OU" else values


def _ensemble(grid: np.ndarray, density: np.ndarray, ancillary: dict) -> qp.Ensemble:
    parameters = {"xvals": np.ravel(grid), "yvals": density, "norm": False}
    ensemble = qp.Ensemble(qp.interp, data=parameters, ancil=ancillary)
    # Saved with it, or qp would divide a row of zeros by its sum on reading.
    ensemble.gen_obj.metadata["norm"] = np.array([False])
    return ensemble


def _with_marked_gaps(ensemble: qp.Ensemble) -> qp.Ensemble:
    """RAIL would give a p(z) of 0 a mean and a mode of 0."""
    is_empty = ensemble.ancil["grid_mass"] == 0
    for name, values in ensemble.ancil.items():
        if name.startswith("z") and name not in ("z_phot", "z_err"):
            estimates = np.array(values, float).reshape(len(is_empty))
            ensemble.ancil[name] = np.where(is_empty, ensemble.ancil["z_phot"], estimates)
    return ensemble
