"""The two kinds of part that a fitted model is made of: one `Density`, and any `Head`s.

A part is a frozen dataclass of arrays, plain values and other parts. That is all that the model
file needs, which names each part by its class.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from photoz_torch.description import Description
from photoz_torch.outputs import Column, Columns, Flag, flag_where
from photoz_torch.pdf import Mixture
from photoz_torch.photometry import Features
from photoz_torch.photometry.coverage import Coverage
from photoz_torch.photometry.features import Shift
from photoz_torch.photometry.measurements import LARGEST_MAG_ERROR


@dataclass(frozen=True)
class Options:
    """What may change from one prediction to the next.

    Attributes:
        device, tolerance, priors, search: The estimators' arguments of these names.
        coverage: The whole model's. A student predicts only the rows inside it.
    """

    device: str = "cpu"
    tolerance: float = 0.0
    priors: Mapping[str, float] | None = None
    search: str = "auto"
    coverage: Coverage | None = None


@dataclass(frozen=True)
class Part:
    """Anything that a model has learned."""

    def shifted(self, shift: Shift) -> Self:
        """The part that gives the same results for a catalogue with other zero points.

        Fine-tuning calls it. A part that depends on the magnitudes must override it.
        """
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Without any cache, such as a search index, which could not be pickled."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


@dataclass(frozen=True)
class TrainingRedshifts(Part):
    """The redshifts that a density learned from.

    Attributes:
        quantiles: 33 evenly spaced ones.
        lower: Where p(z) is cut: 0, or minus infinity if `y` can be negative.
        rows: Their number, those before any fine-tuning included.
    """

    quantiles: np.ndarray
    lower: float
    rows: float

    def including(self, ends: np.ndarray, rows: float) -> Self:
        """With more `rows`, and reaching to the first and last of `ends`."""
        quantiles = self.quantiles.copy()
        quantiles[0], quantiles[-1] = min(quantiles[0], ends[0]), max(quantiles[-1], ends[-1])
        return type(self)(quantiles, self.lower, self.rows + rows)


@dataclass(frozen=True)
class Density(Part):
    """The part that gives p(z). A subclass writes `estimate`, which gets usable rows only."""

    redshifts: TrainingRedshifts

    @property
    def columns(self) -> tuple[Column, ...]:
        """Those that it gives besides `z_phot`, `z_err` and `flags`."""
        return ()

    @property
    def handles_missing(self) -> bool:
        """Whether it can use a row that lacks some bands."""
        return False

    def estimate(self, features: Features, options: Options) -> tuple[Mixture, Columns]:
        """p(z), and the columns that come with it, such as `z_phot` and any `flags`."""
        raise NotImplementedError

    def summarize(self, pdf: Mixture) -> Columns:
        """The columns that follow from p(z)."""
        flags = flag_where(pdf.has_several_peaks(), Flag.SEVERAL_PEAKS)
        return {"z_err": pdf.std(), "flags": flags}

    def pdf(self, features: Features, options: Options) -> Mixture:
        return self.estimate(features, options)[0]

    def z_phot(self, features: Features, options: Options) -> np.ndarray:
        """That column alone, to which a subclass may have a shorter way."""
        return self.estimate(features, options)[1]["z_phot"]

    def probability_above(self, z: float, features: Features, options: Options) -> np.ndarray:
        return 1 - self.pdf(features, options).cdf(z)

    def gaps(self, features: Features, error_slots: list[int], options: Options) -> np.ndarray:
        """(2, N): which rows lack an input that it uses, and which lack one of these errors."""
        no_input = np.isnan(features.inputs[:, features.feature_set.used_inputs])
        no_error = ~np.isnan(features.mags) & ~(features.mag_errors < LARGEST_MAG_ERROR)
        return np.array([no_input.any(1), no_error[:, error_slots].any(1)])

    def describe(self, options: Options) -> Description:
        return Description()


@dataclass(frozen=True)
class Head(Part):
    """A part that adds output columns or flags, and leaves p(z) as it is."""

    @property
    def columns(self) -> tuple[Column, ...]:
        """Those that `predict` gives."""
        return ()

    def predict(self, features: Features, pdf: Mixture, options: Options) -> Columns:
        """Its columns for usable rows, and any `flags`."""
        return {}

    def input_flags(self, features: Features) -> np.ndarray:
        """Flags that need no p(z), and that unusable rows get too."""
        return np.zeros(len(features), np.int16)

    def describe(self, options: Options) -> Description:
        return Description()
