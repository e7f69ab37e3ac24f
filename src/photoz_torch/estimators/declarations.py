"""What a model says of itself, so that nothing above `estimators/` needs to know its class."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from photoz_torch.photometry import Features, FeatureSet
from photoz_torch.photometry.coverage import Coverage
from photoz_torch.photometry.features import combine


@dataclass(frozen=True)
class Student:
    """One network that stands in for several.

    Attributes:
        mismatch: The share of the CDE loss that it is expected to give up.
        is_used: Whether that is within the model's tolerance.
    """

    mismatch: float
    is_used: bool


@dataclass(frozen=True)
class Stage:
    """The record of one trained network.

    Attributes:
        step_name: What one step of training is called.
        history: Each quantity's value after each step. There is always a `loss`.
        alpha_history: Likewise the weight decay of each group of a Bayesian network's weights.
        log_evidence, gamma, beta: A Bayesian network's final values.
        relevance: Each feature's share of 1 / alpha.
        chosen: What the network chose on rows that it held out, by name.
        student: Its faster stand-in, if it has one.
    """

    step_name: str
    history: dict[str, np.ndarray]
    alpha_history: dict[str, np.ndarray] = field(default_factory=dict)
    log_evidence: float | None = None
    gamma: float | None = None
    beta: float | None = None
    relevance: dict[str, float] | None = None
    chosen: dict[str, float] | None = None
    student: Student | None = None


@dataclass(frozen=True)
class SimulationRecord:
    """The simulated objects that a model learned from, and how far spectra back them.

    Attributes:
        filters: Each band's filter, by name.
        centres: Their effective wavelengths, in angstroms.
        zero_points: Each band's magnitudes less the simulated ones, with a median of 0.
        error_scales: Each band's true noise, as a multiple of what the errors say.
        families: The share of each family of objects.
        real_rows: The number of real rows whose photometry the simulation was fitted to.
        spectra: The number of redshifts that the model has seen.
        sample: The colours and the magnitude of some of the objects, as `colors_and_mag`.
        coverage: Where they lie.
        spectra_coverage: Where the spectra lie, if there are any.
    """

    filters: list[str]
    centres: np.ndarray
    zero_points: np.ndarray
    error_scales: np.ndarray
    families: dict[str, float]
    real_rows: int
    spectra: int
    sample: np.ndarray
    coverage: Coverage
    spectra_coverage: Coverage | None = None

    def alone(self, features: Features) -> np.ndarray:
        """Which rows are like no spectrum, so that their redshifts rest on simulation alone."""
        if self.spectra_coverage is None:
            return np.ones(len(features), bool)
        return features.once(self.spectra_coverage.outside)

    def shifted(self, offsets: np.ndarray, feature_set: FeatureSet) -> Self:
        """For a catalogue with these (1, inputs) offsets in its magnitudes."""
        change = combine(offsets, feature_set.coverage_terms)[0]
        return replace(
            self,
            zero_points=self.zero_points + offsets[0, : len(self.zero_points)],
            sample=self.sample + change,
            coverage=self.coverage.shifted(change),
            spectra_coverage=self.spectra_coverage and self.spectra_coverage.shifted(change),
        )


@dataclass(frozen=True)
class Boundary:
    """An output column that gives the probability of lying across a redshift.

    Attributes:
        name: Its key among the results.
        title: Its heading in a report.
        column: The output column.
        z: The redshift.
        classes: What objects on this side, and across it, are called.
        across_is_above: Whether the column is for higher redshifts, or for lower ones.
    """

    name: str
    title: str
    column: str
    z: float
    classes: tuple[str, str]
    across_is_above: bool = True

    def is_across(self, z: np.ndarray) -> np.ndarray:
        return z > self.z if self.across_is_above else z < self.z


def near_far_boundary(column: str, z: float) -> Boundary:
    return Boundary("classifier", "Near/far classifier", column, z, ("near", "far"))


class NearFarLimits(NamedTuple):
    """Where near galaxies begin, where far ones begin, and where they end."""

    low: float
    boundary: float
    high: float


@dataclass(frozen=True)
class Diagnostics:
    """The checks that suit a model, besides those that suit all.

    Attributes:
        classifier: Its near/far decision, which gives it an `accuracy`.
        near_far: Its own division into near and far galaxies.
        bias_at: Its mean of z_phot - z_spec as a function of z_spec, once it is fitted.
        has_evidence: Whether its stages give it a `log_evidence`.
        variance_surface: Once it is fitted, gives var(dz) for every k up to its own and for several
            powers at once, from complete rows, their redshifts and the powers.
    """

    classifier: Boundary | None = None
    near_far: NearFarLimits | None = None
    bias_at: Callable[[np.ndarray], np.ndarray] | None = None
    has_evidence: bool = False
    variance_surface: Callable[..., np.ndarray] | None = None
