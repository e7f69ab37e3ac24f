"""The checks that suit a method, so that nothing above `estimators/` needs to know its class."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from photoz_torch.outputs import P_FAR, Boundary


def near_far_boundary(z: float) -> Boundary:
    return Boundary("classifier", "Near/far classifier", P_FAR.name, z, ("near", "far"))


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
