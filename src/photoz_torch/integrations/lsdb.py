"""Redshifts for an LSDB catalogue."""

from os import PathLike
from typing import Any

from photoz_torch.errors import PhotozError
from photoz_torch.estimators import Estimator
from photoz_torch.estimators.saving import load
from photoz_torch.predict.chunk import in_single_precision


def _with_redshifts(partition: Any, model: Estimator, prefix: str) -> Any:
    columns = {
        prefix + name: values
        for name, values in in_single_precision(model.predict_columns(partition)).items()
    }
    if taken := [name for name in columns if name in partition.columns]:
        raise PhotozError(
            f"the catalogue already has {', '.join(taken)}; give a prefix, such as prefix='photoz_'"
        )
    return partition.assign(**columns)


def add_redshifts(catalog: Any, model: Estimator | str | PathLike, prefix: str = "") -> Any:
    """The catalogue with the model's output columns added, computed lazily for each partition."""
    model = model if isinstance(model, Estimator) else load(model)
    return catalog.map_partitions(
        _with_redshifts, model, prefix, meta=_with_redshifts(catalog.meta, model, prefix)
    )
