"""Near and far galaxies, and the correction of Equation 8, as in D'Abrusco et al. (2007)."""

from dataclasses import dataclass
from typing import Any

from photoz_torch.estimators import Estimator
from photoz_torch.estimators.diagnostics import NearFarLimits
from photoz_torch.evaluation.metrics import Figures, Rows, all_metrics, point_metrics

PAPER_LIMITS = NearFarLimits(low=0.01, boundary=0.25, high=0.48)
_PAPER_Z_MAX = 0.5
MAIN_SAMPLE_LIMIT = 17.7  # in r: fainter than this, SDSS took spectra of LRGs only

# The figures that each paper gives, with a few of today's.
GALAXY_METRICS = (
    *("sigma_3", "rejected", "sigma_3_one_pass", "bias", "rms", "interquartile"),
    *("nmad", "outliers"),
)
QUASAR_METRICS = (
    *("var_dz", "var_abs_dz", "var_e", "var_abs_e", "mean_abs_e"),
    *("within_0.1", "within_0.2", "within_0.3", "bias", "sigma_3", "nmad", "outliers"),
)


@dataclass(frozen=True)
class NearFar:
    """Metrics on either side of the boundary, by true redshift.

    Attributes:
        limits: The two ranges.
        near, far: The metrics in each.
        equation_8: Those after the paper's correction that needs the true redshift, and so can
            never be applied to a new galaxy. None for a model without such a correction.
    """

    limits: NearFarLimits
    near: Figures
    far: Figures
    equation_8: Figures | None

    def to_json(self) -> dict[str, Any]:
        record: dict[str, Any] = {
            "near_far_limits": self.limits,
            "near": self.near,
            "far": self.far,
        }
        if self.equation_8 is not None:
            record["equation_8_uses_true_redshift"] = self.equation_8
        return record


def near_and_far(model: Estimator, rows: Rows) -> NearFar | None:
    """From a model's scored rows, if it is a model of nearby galaxies."""
    diagnostics = model.diagnostics()
    limits = diagnostics.near_far
    if limits is None:
        if model.z_quantiles_[-3] > _PAPER_Z_MAX:  # the 94th percentile
            return None
        limits = PAPER_LIMITS
        if diagnostics.classifier is not None:
            limits = limits._replace(boundary=diagnostics.classifier.z)
    z = rows["z_spec"]
    near = all_metrics(rows, (z > limits.low) & (z <= limits.boundary))
    far = all_metrics(rows, (z > limits.boundary) & (z < limits.high))
    equation_8 = None
    if diagnostics.bias_at is not None:
        equation_8 = point_metrics(rows["z_phot"] - diagnostics.bias_at(z), z)
    return NearFar(limits, near, far, equation_8)
