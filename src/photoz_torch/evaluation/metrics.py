"""Figures of merit. Throughout, dz = z_phot - z_spec and e = dz / (1 + z_spec)."""

from collections.abc import Callable, Mapping

import numpy as np

from photoz_torch.mixture import Mixture

Rows = Mapping[str, np.ndarray]
Metrics = dict[str, float]

ONE_SIGMA = 0.682689
_RESAMPLES = 100
_RESAMPLE_ROWS = 20_000


def clipped_sigma(dz: np.ndarray, passes: int = 100) -> tuple[float, float]:
    """The standard deviation after clipping at 3 sigma, until nothing changes, and the fraction rejected.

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


def point_metrics(z_phot: np.ndarray, z: np.ndarray) -> Metrics:
    """Rows without a `z_phot` or a redshift are left out; `rows` counts the others."""
    known = np.isfinite(z_phot) & (z > -1)
    dz, z = (z_phot - z)[known], z[known]
    if not len(dz):
        return {"rows": 0}
    e, size = dz / (1 + z), np.abs(dz)
    low, median, high = np.quantile(e, [0.25, 0.5, 0.75])
    sigma_3, rejected = clipped_sigma(dz)
    metrics = {
        "sigma_3": sigma_3,
        "rejected": rejected,
        "sigma_3_one_pass": clipped_sigma(dz, 1)[0],
        "bias": dz.mean(),
        "rms": np.sqrt(np.mean(dz**2)),
        "interquartile": np.ptp(np.quantile(dz, [0.25, 0.75])),
        "nmad": 1.4826 * np.median(np.abs(e - median)),
        "median_e": median,
        "sigma_iqr": (high - low) / 1.349,
        "outliers": np.mean(np.abs(e) > 0.15),
        "outliers_iqr": np.mean(np.abs(e) > max(0.06, 3 * (high - low) / 1.349)),
        "var_dz": dz.var(),
        "var_abs_dz": size.var(),
        "var_e": e.var(),
        "var_abs_e": np.abs(e).var(),
        "mean_abs_e": np.abs(e).mean(),
        **{f"within_{limit}": np.mean(size < limit) for limit in (0.1, 0.2, 0.3)},
    }
    return {"rows": len(dz)} | {name: float(value) for name, value in metrics.items()}


def density_scores(pdf: Mixture, z: np.ndarray) -> dict[str, np.ndarray]:
    """How well each row's p(z) describes its true redshift."""
    log_p = pdf.log_pdf(z)
    return {"pit": pdf.cdf(z), "log_p": log_p, "cde": pdf.squared_integral() - 2 * np.exp(log_p), "crps": pdf.crps(z)}


def coverage(pit: np.ndarray, level: float) -> float:
    """How often the truth lies in the central interval that holds `level` of p(z)."""
    return float(np.mean(np.abs(pit - 0.5) <= level / 2))


def density_metrics(scores: Rows) -> Metrics:
    known = np.isfinite(scores["pit"])
    if not known.any():
        return {}
    pit = np.sort(scores["pit"][known])
    steps = np.arange(len(pit) + 1) / len(pit)
    return {
        "cde_loss": float(scores["cde"][known].mean()),
        "log_likelihood": float(scores["log_p"][known].mean()),
        "crps": float(scores["crps"][known].mean()),
        "ks": float(max((steps[1:] - pit).max(), (pit - steps[:-1]).max())),
        "pit_outliers": float(np.mean((pit < 1e-4) | (pit > 1 - 1e-4))),
        "coverage_68": coverage(pit, ONE_SIGMA),
        "coverage_95": coverage(pit, 0.95),
    }


def all_metrics(rows: Rows, which: np.ndarray | slice = slice(None)) -> Metrics:
    """Everything, from the columns `z_phot`, `z_spec` and those of `density_scores`."""
    scores = {name: rows[name][which] for name in ("pit", "log_p", "cde", "crps")}
    return point_metrics(rows["z_phot"][which], rows["z_spec"][which]) | density_metrics(scores)


def classification(p: np.ndarray, truth: np.ndarray) -> dict:
    """`confusion` has a row for each answer (no, yes) and a column for each truth, as the galaxy paper's Table 3."""
    known = np.isfinite(p)
    matrix = np.bincount(2 * (p[known] > 0.5) + truth[known], minlength=4).reshape(2, 2)
    recall = matrix.diagonal() / np.maximum(matrix.sum(0), 1)
    return {"accuracy": matrix.trace() / max(matrix.sum(), 1), "recall": recall.tolist(), "confusion": matrix.tolist()}


def bootstrap(statistic: Callable[[np.ndarray], Metrics], rows: int, seed: int = 0) -> Metrics:
    """The standard error of each figure that `statistic` makes of some row numbers."""
    rng = np.random.default_rng(seed)
    size = min(rows, _RESAMPLE_ROWS)  # errors fall as the root of the size, so large sets need no large resamples
    spread = mean_and_std([statistic(rng.integers(rows, size=size)) for _ in range(_RESAMPLES)])["std"]
    return {name: value * (size / rows) ** 0.5 for name, value in spread.items() if name != "rows"}


def mean_and_std(results: list[Metrics]) -> dict[str, Metrics]:
    """Over repeats, for the figures that all of them have."""
    names = [name for name in results[0] if all(name in result for result in results)]
    values = np.array([[result[name] for name in names] for result in results], float)
    mean, std = values.mean(0), values.std(0, ddof=min(1, len(results) - 1))
    return {"mean": dict(zip(names, mean.tolist(), strict=True)), "std": dict(zip(names, std.tolist(), strict=True))}
