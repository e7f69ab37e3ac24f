"""Redshifts for catalogues of any size."""

from photoz_torch.predict.chunk import Request, default_grid
from photoz_torch.predict.job import Summary, predict_files

__all__ = ["Request", "Summary", "default_grid", "predict_files"]
