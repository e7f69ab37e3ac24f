"""Figures of merit, each defined once.

Throughout, dz = z_phot - z_spec and e = dz / (1 + z_spec).
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from photoz_torch.outputs import Column
from photoz_torch.pdf import Mixture

type Rows = Mapping[str, np.ndarray]
type Figures = dict[str, float]  # by the metric's name

ONE_SIGMA = 0.682689
OUTLIER = 0.15
_RESAMPLES = 100
_RESAMPLE_ROWS = 20_000

SCORE_COLUMNS = (
    Column("pit", "probability below the true redshift"),
    Column("log_p", "log of p(z) at the true redshift"),
    Column("cde", "this row's CDE loss"),
    Column("crps", "continuous ranked probability score"),
)
CLASS_COLUMNS = (
    Column("class_right", "1 if the true class is the likeliest, and else 0"),
    Column("class_log_p", "log of the probability of the true class"),
)


def clipped_sigma(dz: np.ndarray, passes: int = 100) -> tuple[float, float]:
    """The standard deviation after clipping at 3 sigma, and the fraction rejected.

    >>> clipped_sigma(np.array([-1.0, 1.0] * 20 + [100.0] * 2))
    (1.0, 0.047619047619047616)
    """
    kept = dz
    for _ in range(passes):
        inside = np.abs(kept - kept.mean()) <= 3 * kept.std()
        if inside.all() or not inside.any():
            break
        kept = kept[inside]
    return float(kept.std()), (len(dz) - len(kept)) / len(dz)


def interval_coverage(pit: np.ndarray, level: float) -> float:
    """How often the truth lies in the central interval that holds `level` of p(z)."""
    return float(np.mean(np.abs(pit - 0.5) <= level / 2))


def _distance_from_uniform(pit: np.ndarray) -> float:
    """The Kolmogorov-Smirnov statistic."""
    excess = np.sort(pit)
    excess -= np.arange(len(pit), dtype=excess.dtype) / len(pit)
    return max(excess.max(), 1 / len(pit) - excess.min())


class Residuals:
    """What the metrics of `z_phot` share, so that each step is taken once."""

    def __init__(self, z_phot: np.ndarray, z: np.ndarray) -> None:
        self.dz = z_phot - z
        self.e = self.dz / (1 + z)

    @cached_property
    def clipped(self) -> tuple[float, float]:
        return clipped_sigma(self.dz)

    @cached_property
    def e_quartiles(self) -> list[float]:
        return np.quantile(self.e, [0.25, 0.5, 0.75]).tolist()

    def nmad(self) -> float:
        return 1.4826 * np.median(np.abs(self.e - self.e_quartiles[1]), overwrite_input=True)

    def sigma_iqr(self) -> float:
        return (self.e_quartiles[2] - self.e_quartiles[0]) / 1.349

    def outliers(self, limit: float) -> float:
        return np.mean(np.abs(self.e) > limit)

    def within(self, limit: float) -> float:
        return np.mean(np.abs(self.dz) < limit)


@dataclass(frozen=True)
class Metric:
    """A figure of merit.

    Attributes:
        name: Its key in results, and its name as an objective.
        label: Its name in tables.
        format: How its value is printed.
        better: Which way is better, if one is; only then can a sweep be won by it.
        function: Of `Residuals` for a point metric, and else of the `SCORE_COLUMNS` or the
            `CLASS_COLUMNS`. None for a figure that the model or a search supplies.
    """

    name: str
    label: str
    format: str
    better: Literal["lower", "higher"] | None = None
    function: Callable[[Any], float] | None = None


POINT_METRICS = (
    Metric("rows", "objects", ",.0f", None, lambda r: len(r.dz)),
    Metric("sigma_3", "sigma_3", ".4f", "lower", lambda r: r.clipped[0]),
    Metric("rejected", "rejected by clipping", ".1%", None, lambda r: r.clipped[1]),
    Metric(
        "sigma_3_one_pass", "sigma_3, one pass", ".4f", "lower", lambda r: clipped_sigma(r.dz, 1)[0]
    ),
    Metric("bias", "bias", ".4f", None, lambda r: r.dz.mean()),
    Metric("rms", "RMS", ".4f", "lower", lambda r: np.sqrt(np.mean(r.dz**2))),
    Metric(
        "interquartile",
        "interquartile error",
        ".4f",
        "lower",
        lambda r: np.ptp(np.quantile(r.dz, [0.25, 0.75])),
    ),
    Metric("nmad", "NMAD", ".4f", "lower", Residuals.nmad),
    Metric("median_e", "median dz/(1+z)", ".4f", None, lambda r: r.e_quartiles[1]),
    Metric("sigma_iqr", "sigma from the IQR", ".4f", "lower", Residuals.sigma_iqr),
    Metric("outliers", "outliers", ".2%", "lower", lambda r: r.outliers(OUTLIER)),
    Metric(
        "outliers_iqr",
        "outliers by the IQR",
        ".2%",
        None,
        lambda r: r.outliers(max(0.06, 3 * r.sigma_iqr())),
    ),
    Metric("var_dz", "var(dz)", "#.4g", "lower", lambda r: r.dz.var()),
    Metric("var_abs_dz", "var(|dz|)", "#.4g", "lower", lambda r: np.abs(r.dz).var()),
    Metric("var_e", "var(dz/(1+z))", "#.3g", "lower", lambda r: r.e.var()),
    Metric("var_abs_e", "var(|dz|/(1+z))", "#.3g", "lower", lambda r: np.abs(r.e).var()),
    Metric("mean_abs_e", "mean |dz|/(1+z)", ".4f", "lower", lambda r: np.abs(r.e).mean()),
    Metric("within_0.1", "|dz| < 0.1", ".1%", "higher", lambda r: r.within(0.1)),
    Metric("within_0.2", "|dz| < 0.2", ".1%", "higher", lambda r: r.within(0.2)),
    Metric("within_0.3", "|dz| < 0.3", ".1%", "higher", lambda r: r.within(0.3)),
)
DENSITY_METRICS = (
    Metric("cde_loss", "CDE loss", ".2f", "lower", lambda s: s["cde"].mean(dtype=float)),
    Metric(
        "log_likelihood", "log-likelihood", ".3f", "higher", lambda s: s["log_p"].mean(dtype=float)
    ),
    Metric("crps", "CRPS", ".4f", "lower", lambda s: s["crps"].mean(dtype=float)),
    Metric("ks", "PIT: KS", ".3f", None, lambda s: _distance_from_uniform(s["pit"])),
    Metric(
        "pit_outliers",
        "PIT outliers",
        ".2%",
        None,
        lambda s: 1 - interval_coverage(s["pit"], 0.9998),
    ),
    Metric(
        "coverage_68", "68% coverage", ".1%", None, lambda s: interval_coverage(s["pit"], ONE_SIGMA)
    ),
    Metric("coverage_95", "95% coverage", ".1%", None, lambda s: interval_coverage(s["pit"], 0.95)),
)
CLASS_METRICS = (
    Metric("class_accuracy", "class accuracy", ".2%", "higher", lambda s: s["class_right"].mean()),
    Metric("class_log_loss", "class log loss", ".3f", "lower", lambda s: -s["class_log_p"].mean()),
)
ACCURACY = Metric("accuracy", "near/far accuracy", ".2%", "higher")
LOG_EVIDENCE = Metric("log_evidence", "log evidence", ",.1f", "higher")
METRICS = {
    m.name: m for m in (*POINT_METRICS, *DENSITY_METRICS, *CLASS_METRICS, ACCURACY, LOG_EVIDENCE)
}


def _measure(metrics: Sequence[Metric], argument: Any) -> Figures:
    return {metric.name: float(metric.function(argument)) for metric in metrics if metric.function}


def point_metrics(z_phot: np.ndarray, z: np.ndarray) -> Figures:
    """Rows without a `z_phot` or a redshift are left out; `rows` counts the others."""
    known = np.isfinite(z_phot) & (z > -1)
    if not known.any():
        return {"rows": 0}
    if not known.all():
        z_phot, z = z_phot[known], z[known]
    return _measure(POINT_METRICS, Residuals(z_phot, z)) | {"rows": len(z)}


def density_scores(pdf: Mixture, z: np.ndarray) -> dict[str, np.ndarray]:
    """How well each row's p(z) describes its true redshift: the `SCORE_COLUMNS`."""
    log_p = pdf.log_pdf(z)
    cde = pdf.squared_integral() - 2 * np.exp(log_p)
    return {"pit": pdf.cdf(z), "log_p": log_p, "cde": cde, "crps": pdf.crps(z)}


def density_metrics(scores: Rows) -> Figures:
    """From the result of `density_scores`. Rows of NaN are left out."""
    known = np.isfinite(scores["pit"])
    if not known.any():
        return {}
    if not known.all():
        scores = {column.name: scores[column.name][known] for column in SCORE_COLUMNS}
    return _measure(DENSITY_METRICS, scores)


def class_metrics(rows: Rows, which: np.ndarray | slice = slice(None)) -> Figures:
    """From the `CLASS_COLUMNS`, if the rows have them. Rows of NaN are left out."""
    scores = {c.name: rows[c.name][which] for c in CLASS_COLUMNS if c.name in rows}
    if not scores or not (known := np.isfinite(scores["class_right"])).any():
        return {}
    return _measure(CLASS_METRICS, {name: values[known] for name, values in scores.items()})


def all_metrics(rows: Rows, which: np.ndarray | slice = slice(None)) -> Figures:
    """Of some rows, from their `z_phot`, `z_spec`, `SCORE_COLUMNS` and any `CLASS_COLUMNS`."""
    scores = {column.name: rows[column.name][which] for column in SCORE_COLUMNS}
    figures = point_metrics(rows["z_phot"][which], rows["z_spec"][which])
    return figures | density_metrics(scores) | class_metrics(rows, which)


def bootstrap(statistic: Callable[[np.ndarray], Figures], rows: int, seed: int = 0) -> Figures:
    """The standard error of each figure that `statistic` makes of some row numbers."""
    rng = np.random.default_rng(seed)
    # Errors fall as the root of the size, so a large set needs no large resamples.
    size = min(rows, _RESAMPLE_ROWS)
    resamples = [statistic(rng.integers(rows, size=size)) for _ in range(_RESAMPLES)]
    errors = Spread.of(resamples).std
    errors.pop("rows", None)
    for name in errors:
        errors[name] *= (size / rows) ** 0.5
        if name in METRICS and METRICS[name].format.endswith("%"):
            errors[name] = max(errors[name], 1 / rows)  # a share of 0 is not certain either
    return errors


@dataclass(frozen=True)
class Spread:
    """The mean and the standard deviation of figures over repeats."""

    mean: Figures
    std: Figures

    @classmethod
    def of(cls, repeats: Sequence[Figures]) -> Spread:
        """For the figures that all repeats have."""
        mean, std = {}, {}
        for name in repeats[0]:
            if all(name in figures for figures in repeats):
                values = np.array([figures[name] for figures in repeats], float)
                mean[name] = float(values.mean())
                std[name] = float(values.std(ddof=min(1, len(values) - 1)))
        return cls(mean, std)
