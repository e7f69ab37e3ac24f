"""What `tomography` finds."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Distribution:
    """An n(z): its mean, its standard deviation, and its density at each point of the grid."""

    mean: float
    width: float
    nz: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Bin:
    """The objects with low <= z_phot < high. An empty bin has only its edges.

    Attributes:
        rows: Their number.
        weight: Their total weight.
        mean, width, nz: Their n(z), corrected by the spectra if there are any.
        mean_error, width_error, nz_error: Standard errors. None without spectra, or if too much of
            the bin is unlike them; n(z) is then the stack.
        realisations: (realisations, points). One row of every bin together is one draw.
        stack: The mean p(z), as it is.
        weighted_spectra: The spectra of this bin, weighted to resemble it (DIR), if it has any.
        effective_spectra: How many of equal weight those are worth.
        unlike_spectra: The share of the bin that no spectrum resembles.
        stars: The share that is expected to be stars, if the model knows any. n(z) is of the rest.
    """

    low: float
    high: float
    rows: int = 0
    weight: float = 0.0
    mean: float | None = None
    mean_error: float | None = None
    width: float | None = None
    width_error: float | None = None
    effective_spectra: float | None = None
    unlike_spectra: float | None = None
    stars: float | None = None
    nz: np.ndarray | None = None
    nz_error: np.ndarray | None = None
    stack: Distribution | None = None
    weighted_spectra: Distribution | None = None
    realisations: np.ndarray | None = field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True)
class Tomography:
    """The n(z) of each bin of a catalogue.

    Attributes:
        bins: In order of redshift.
        z: The grid. Each value of an n(z) is the mean density around its point.
        covariance: Of the bins' means and then their widths, NaN for a bin without errors.
            None without spectra.
        spectra: The number of held-out spectra.
        folds: The number of copies of the model that held them out; 0 if they are new to it.
        left_out: The number of the catalogue's rows that are in no bin, by the reason.
        concerns: What to worry about, in words.
    """

    bins: list[Bin]
    z: np.ndarray
    covariance: np.ndarray | None
    spectra: int
    folds: int
    left_out: dict[str, int]
    concerns: list[str]

    def to_json(self) -> dict[str, Any]:
        """All but the realisations."""
        record = asdict(self)
        for part in record["bins"]:
            del part["realisations"]
        if self.covariance is not None:
            record["mean_covariance"] = self.covariance[: len(self.bins), : len(self.bins)]
        return record
