"""What a survey measured, however its catalogue wrote it down."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from photoz_torch.tensors import take

ZERO_POINT = 22.5  # the AB magnitude of one nanomaggy, which is the unit of every flux here
MAG_PER_LN = 2.5 / np.log(10)

# A magnitude error this large says that the flux is lost in the noise. It is no longer a width.
LARGEST_MAG_ERROR = 9.9
_FLUX_RANGE = (-1e15, 1e15)  # far beyond any real flux; the squares fit single precision


class State(IntEnum):
    """What is known of an object in one band."""

    DETECTED = 0  # a flux was measured; it may be lost in the noise, or negative
    UNDETECTED = 1  # the survey looked, and only says that it saw nothing
    UNOBSERVED = 2  # nothing is known


@dataclass(frozen=True)
class Measurements:
    """N objects in M bands. A band that has several magnitude types counts once for each.

    Attributes:
        flux: (N, M), in nanomaggies, corrected for extinction. 0 if undetected, NaN if unobserved.
        error: (N, M). The flux's error or, if undetected, its upper limit. NaN if not known.
        state: (N, M), each a `State`.
        invalid: (N, M). Where the catalogue held neither a magnitude nor a known marker.
            Such a band is unobserved.
        extra: (N, E). Further inputs such as sizes, with NaN for a gap.
    """

    flux: np.ndarray
    error: np.ndarray
    state: np.ndarray
    invalid: np.ndarray
    extra: np.ndarray

    def __len__(self) -> int:
        return len(self.flux)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(*(rows_of(getattr(self, field.name), rows) for field in fields(self)))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        arrays = []
        for field in fields(cls):
            arrays.append(np.concatenate([getattr(part, field.name) for part in parts]))
        return cls(*arrays)

    @property
    def detected(self) -> np.ndarray:
        return self.state == State.DETECTED.value

    @property
    def undetected(self) -> np.ndarray:
        return self.state == State.UNDETECTED.value

    @property
    def unobserved(self) -> np.ndarray:
        return self.state == State.UNOBSERVED.value


def rows_of(matrix: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
    """`matrix[rows]`, with each column still in one piece, since all work is on whole columns."""
    if isinstance(rows, slice) or not matrix.flags.f_contiguous:
        return matrix[rows]
    numbers = np.flatnonzero(rows) if np.asarray(rows).dtype == bool else rows
    return matrix.T.take(numbers, axis=1).T


def soften(flux: np.ndarray, softening: np.ndarray | float) -> np.ndarray:
    """The flux whose logarithm is the asinh magnitude of Lupton et al. (1999).

    It tends to `flux` well above `softening`, and stays positive below. Without softening, a flux
    of 0 or less gives NaN.
    """
    if np.any(softening):
        flux = (flux + np.sqrt(flux**2 + 4 * np.square(softening))) / 2
    return np.where(flux > 0, flux, np.nan)


def to_magnitude(flux: np.ndarray, softening: np.ndarray | float = 0.0) -> np.ndarray:
    """The AB magnitude: asinh with a `softening` in nanomaggies, and Pogson's without.

    >>> to_magnitude(np.array([100.0, 0.0]), 0.14).round(2)
    array([17.5 , 24.63])
    """
    return ZERO_POINT - MAG_PER_LN * np.log(soften(flux, softening))


def to_flux(magnitude: np.ndarray, softening: np.ndarray | float = 0.0) -> np.ndarray:
    """The inverse of `to_magnitude`."""
    softened = np.exp((ZERO_POINT - magnitude) / MAG_PER_LN)
    if np.any(softening):
        return softened - softening**2 / softened
    return softened


def flux_per_magnitude(flux: np.ndarray, softening: np.ndarray | float = 0.0) -> np.ndarray:
    """|d flux / d magnitude|, which turns a magnitude's error into a flux's."""
    if np.any(softening):
        return np.sqrt(flux**2 + 4 * np.square(softening)) / MAG_PER_LN
    return np.abs(flux) / MAG_PER_LN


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
