"""Measurements on the device that computes with them."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from photoz_torch.blocks import take
from photoz_torch.photometry.measurements import Measurements

_FLUX_RANGE = (-1e15, 1e15)  # far beyond any real flux; the squares fit single precision


class MeasurementTensors(NamedTuple):
    """As `Measurements`, but with the rows along the last axis.

    Attributes:
        flux, error: (M, N), in single precision. An unobserved band has a flux of NaN.
        undetected: (M, N), 1 for a non-detection and 0 otherwise.
        extra: (E, N), in double precision, since they may have any offset.
    """

    flux: Tensor
    error: Tensor
    undetected: Tensor
    extra: Tensor

    @classmethod
    def of(cls, rows: Measurements, device: torch.device | str = "cpu") -> Self:
        bands = np.empty((3, *rows.flux.T.shape), np.float32)
        with np.errstate(over="ignore"):
            bands[0], bands[1], bands[2] = rows.flux.T, rows.error.T, rows.undetected.T
        flux, error, undetected = torch.from_numpy(bands).to(device).clamp(*_FLUX_RANGE)
        extra = torch.from_numpy(np.array(rows.extra.T, float, order="C")).to(device)
        return cls(flux, error, undetected, extra)

    @property
    def rows(self) -> int:
        return self.flux.shape[1]

    def take(self, rows: Tensor) -> Self:
        """The rows with these numbers."""
        return type(self)(*(take(part, rows) for part in self))
