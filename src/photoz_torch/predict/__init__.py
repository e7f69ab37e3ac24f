"""Redshifts for catalogues of any size."""

from photoz_torch.predict.chunk import Request, default_grid
from photoz_torch.predict.job import predict_files

__all__ = ["Request", "default_grid", "predict_files"]
