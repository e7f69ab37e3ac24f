"""Everything that can be said of a fitted model, given objects with known redshifts."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa

from photoz_torch.catalog.column_types import ArrowColumn
from photoz_torch.catalog.columns import to_arrow
from photoz_torch.errors import PhotozError
from photoz_torch.estimators import Estimator, output_name
from photoz_torch.evaluation import metrics
from photoz_torch.evaluation.classes import ClassScore
from photoz_torch.evaluation.metrics import CLASS_COLUMNS, SCORE_COLUMNS, Figures, Rows
from photoz_torch.evaluation.nz import Bins, StackedNz, TrueBin, stacked_nz, true_bins
from photoz_torch.evaluation.selection import true_redshifts
from photoz_torch.fitted.classes import TRUE_CLASS
from photoz_torch.fitting.inputs import effective_rows
from photoz_torch.outputs import Boundary, Column, Flag, count_flags, descriptions
from photoz_torch.pdf import Mixture
from photoz_torch.photometry import Features

Z_SPEC = Column("z_spec", "true redshift")
LEAST_VOUCHING = 10  # effective rows; from fewer, not even an error bar can be had
_MOST_DRAWS = 20_000
ROW = Column("row", "row number in the data, from 0")
_ADDED = (Z_SPEC, *SCORE_COLUMNS, TRUE_CLASS, *CLASS_COLUMNS, ROW)


@dataclass(frozen=True)
class Confusion:
    """How well a model tells which side of a boundary objects lie on.

    Attributes:
        boundary: The decision.
        counts: (2, 2): a row for each answer, and a column for each truth, as in Table 3 of
            D'Abrusco et al. (2007). Objects across the boundary come second.
    """

    boundary: Boundary
    counts: np.ndarray

    @classmethod
    def of(cls, boundary: Boundary, rows: Rows) -> Self:
        known = np.isfinite(rows[boundary.column]) & np.isfinite(rows["z_spec"])
        answer = rows[boundary.column][known] > 0.5
        truth = boundary.is_across(rows["z_spec"][known])
        return cls(
            boundary, np.bincount(2 * answer.astype(np.int8) + truth, minlength=4).reshape(2, 2)
        )

    @property
    def accuracy(self) -> float:
        return float(self.counts.trace() / max(self.counts.sum(), 1))

    @property
    def recall(self) -> np.ndarray:
        """The share of each class that is recognised."""
        return self.counts.diagonal() / np.maximum(self.counts.sum(0), 1)

    def to_json(self) -> dict[str, Any]:
        return {
            "boundary": self.boundary.z,
            "accuracy": self.accuracy,
            "recall": self.recall.tolist(),
            "confusion": self.counts.tolist(),
        }


@dataclass(frozen=True)
class MagnitudeBin:
    low: float
    high: float
    median: float
    figures: Figures


@dataclass(frozen=True)
class Score:
    """A model's results on some objects.

    Attributes:
        rows: The output columns, `z_spec`, and each row's density scores.
        pdf: Each row's p(z).
        features: Each row's inputs.
        overall: The metrics.
        errors: Their standard errors.
        control: The metrics for ignoring the photometry.
        clean: Those of the rows without a flag.
        estimates: The point metrics of each other column that estimates the redshift.
        by_magnitude: The metrics in bins of the reference magnitude.
        confusions: For each boundary that the model decides on, by its name.
        flags: The number of rows with each flag.
        row_count: The number of rows that `overall` and `flags` are of, unusable ones included.
        nz: The stacked p(z) beside the true redshifts.
        bins: The true bias of the mean redshift, in tomographic bins.
        classes: How well the classes are told apart, if the model and the rows have any.
        target, target_errors: The metrics to expect on a target catalogue, if there is one; and
            their standard errors.
    """

    rows: dict[str, np.ndarray]
    pdf: Mixture
    features: Features
    overall: Figures
    errors: Figures
    control: Figures
    clean: Figures
    estimates: dict[str, Figures]
    by_magnitude: list[MagnitudeBin]
    confusions: dict[str, Confusion]
    flags: dict[str, int]
    row_count: int
    nz: StackedNz
    bins: list[TrueBin]
    classes: ClassScore | None
    target: Figures | None = None
    target_errors: Figures | None = None

    @property
    def pit_histogram(self) -> np.ndarray:
        pit = self.rows["pit"]
        return np.histogram(pit[np.isfinite(pit)], 20, (0, 1))[0]

    @property
    def metrics(self) -> dict[str, Any]:
        """The figures as plain values, as `metrics.json` has them under `test`."""
        record: dict[str, Any] = {
            "all": self.overall,
            "errors": self.errors,
            "control": self.control,
            "clean": self.clean,
            "flags": self.flags,
            "pit_histogram": self.pit_histogram.tolist(),
            "nz": self.nz,
            "bins": [part.to_json() for part in self.bins],
            "by_magnitude": [
                {"low": part.low, "high": part.high, "mag": part.median, **part.figures}
                for part in self.by_magnitude
            ],
            **self.estimates,
            **{name: confusion.to_json() for name, confusion in self.confusions.items()},
        }
        if self.classes:
            record["classes"] = self.classes.to_json()
        if self.target is not None:
            record |= {"target": self.target, "target_errors": self.target_errors or {}}
        return record


def score_rows(
    model: Estimator, features: Features, z: np.ndarray, classes: np.ndarray | None = None
) -> tuple[dict[str, np.ndarray], Mixture]:
    """Each row's output columns, `z_spec` and scores; and its p(z). A star's `z_spec` is NaN."""
    columns, pdf = model.predict_all(features)
    of_classes = {}
    if classes is not None:
        z = true_redshifts(z, classes, model.predictor_.classes.stellar)
        of_classes = model.predictor_.classes.scores(columns, classes)
    return columns | {Z_SPEC.name: z} | metrics.density_scores(pdf, z) | of_classes, pdf


def has_both_redshifts(rows: Rows) -> np.ndarray:
    return np.isfinite(rows["z_phot"]) & np.isfinite(rows[Z_SPEC.name])


def measure(model: Estimator, rows: Rows, which: np.ndarray | slice = slice(None)) -> Figures:
    """All the metrics that the model has, on some of its scored rows."""
    figures = metrics.all_metrics(rows, which)
    if classifier := model.diagnostics().classifier:
        chosen = {name: rows[name][which] for name in (classifier.column, Z_SPEC.name)}
        figures[metrics.ACCURACY.name] = Confusion.of(classifier, chosen).accuracy
    return figures


def check_any_usable(rows: Rows) -> None:
    if not np.isfinite(rows["z_phot"]).any():
        raise PhotozError(
            f"none of the {len(rows['z_phot'])} rows to score on is usable: they lack bands, "
            "or are nothing like the training magnitudes"
        )
    if not has_both_redshifts(rows).any():
        raise PhotozError(
            f"none of the {len(rows['z_phot'])} rows to score on has a redshift; to count the "
            "flagged stars among them, use photoz predict"
        )


def control(model: Estimator, z: np.ndarray) -> Figures:
    """The score for ignoring the photometry: each object gets the training n(z) and median."""
    edges = model.z_quantiles_
    narrowest = max((edges[-5] - edges[4]) / 100, 1e-4)
    centres, widths = (edges[1:] + edges[:-1]) / 2, np.maximum(np.diff(edges) / 2, narrowest)

    def for_all_rows(values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(values.astype(np.float32), (len(z), len(values)))

    weights = for_all_rows(np.ones(len(centres)))
    pdf = Mixture(weights, for_all_rows(centres), for_all_rows(widths), model.lower_)
    rows = {"z_phot": np.full(len(z), np.median(edges)), "z_spec": z}
    rows |= metrics.density_scores(pdf, z)
    if classifier := model.diagnostics().classifier:
        rows[classifier.column] = classifier.is_across(rows["z_phot"]).astype(float)
    return measure(model, rows)


def _by_magnitude(rows: Rows, features: Features) -> list[MagnitudeBin]:
    """In up to six bins of equal numbers."""
    if not features.photometry.bands:
        return []
    mag = features.reference_mag
    known = np.isfinite(mag) & has_both_redshifts(rows)
    if not known.any():
        return []
    count = np.clip(known.sum() // 100, 1, 6)
    edges = np.unique(np.quantile(mag[known], np.linspace(0, 1, count + 1)))
    bins = []
    for low, high in pairwise(edges):
        inside = known & (mag >= low) & ((mag < high) | (high == edges[-1]))
        if inside.any():
            figures = metrics.all_metrics(rows, inside)
            bins.append(MagnitudeBin(low, high, float(np.median(mag[inside])), figures))
    return bins


def _reweighted(rows: Rows, weight: np.ndarray, which: np.ndarray) -> Figures:
    """By systematic resampling, which adds no noise to speak of."""
    draws, cumulative = min(10 * len(which), _MOST_DRAWS + len(which)), np.cumsum(weight[which])
    drawn = np.searchsorted(cumulative, (np.arange(draws) + 0.5) / draws * cumulative[-1])
    return metrics.all_metrics(rows, which[drawn])


def _expected(rows: Rows, weight: np.ndarray) -> tuple[Figures, Figures]:
    """The weighted metrics and their errors. `rows` is the effective number; few give no more."""
    # Stars are not among the rows that count here, so nothing can be said of the classes.
    rows = {name: x for name, x in rows.items() if name not in descriptions(metrics.CLASS_COLUMNS)}
    counted = np.flatnonzero((weight > 0) & has_both_redshifts(rows))
    count = {"rows": round(effective_rows(weight[counted])) if len(counted) else 0}
    if count["rows"] < LEAST_VOUCHING:
        return dict(count), {}
    errors = metrics.bootstrap(
        lambda which: _reweighted(rows, weight, counted[which]), len(counted)
    )
    return _reweighted(rows, weight, counted) | count, errors


def target_shares(model: Estimator, target: Features) -> Figures:
    """How much of a catalogue is unlike all that a model has seen, or unlike its spectra."""
    counts = count_flags(model.predictor_.input_flags(target, model.options))
    return {
        x.key: counts[x.key] / len(target) for x in (Flag.OUTSIDE_COVERAGE, Flag.SIMULATION_ONLY)
    }


def score(
    model: Estimator,
    features: Features,
    z: np.ndarray,
    weight: np.ndarray | None = None,
    classes: np.ndarray | None = None,
    bins: Bins | None = None,
) -> Score:
    """Score a fitted model.

    Args:
        model: The model.
        features: Objects that it was not trained on, from `model.features`.
        z: Their true redshifts.
        weight: If given, it makes these rows resemble a target catalogue, and the result has the
            accuracy to expect there.
        classes: Their true classes, from `read_labels`.
        bins: The edges of tomographic bins, or their number. By default there are up to four.
    """
    rows, pdf = score_rows(model, features, z, classes)
    check_any_usable(rows)
    z, known = rows[Z_SPEC.name], has_both_redshifts(rows)
    boundaries = [x.boundary for x in model.predictor_.range_heads if x.boundary.is_across(z).any()]
    if classifier := model.diagnostics().classifier:
        boundaries.insert(0, classifier)
    estimates = [column.name for column in model.predictor_.columns if column.estimates_redshift]
    target, target_errors = (None, None) if weight is None else _expected(rows, weight)
    return Score(
        rows=rows,
        pdf=pdf,
        features=features,
        overall=measure(model, rows),
        errors=metrics.bootstrap(lambda which: measure(model, rows, which), len(z)),
        control=control(model, z[known]),
        clean=metrics.all_metrics(rows, rows["flags"] == model.predictor_.constant_flags),
        estimates={name: metrics.point_metrics(rows[name], z) for name in estimates},
        by_magnitude=_by_magnitude(rows, features),
        confusions={boundary.name: Confusion.of(boundary, rows) for boundary in boundaries},
        flags=count_flags(rows["flags"]),
        row_count=len(z),
        nz=stacked_nz(pdf[known], np.linspace(0, max(1.1 * np.nanmax(z), 0.01), 41), z[known]),
        bins=true_bins(rows, pdf, bins),
        classes=ClassScore.of(model.predictor_.classes, rows),
        target=target,
        target_errors=target_errors,
    )


def prediction_descriptions(model: Estimator) -> dict[str, str]:
    return descriptions((*model.predictor_.columns, *_ADDED))


def predictions_table(
    rows: Mapping[str, np.ndarray], row_numbers: np.ndarray, ids: Mapping[str, ArrowColumn]
) -> pa.Table:
    """The ID column if `ids` has one, then the scored `rows`, then their numbers in the data."""
    added = [*rows, *descriptions(_ADDED)]
    columns = {output_name(name, added): column for name, column in ids.items()}
    columns |= {name: to_arrow(x) if x.dtype == object else x for name, x in rows.items()}
    return pa.table(columns | {ROW.name: row_numbers})
