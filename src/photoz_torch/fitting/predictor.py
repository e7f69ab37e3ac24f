"""The steps of every fit, around those of its method: from a `TrainingSet` to a `Predictor`."""

import logging
from dataclasses import replace
from typing import Protocol

import numpy as np

from photoz_torch.fitted import Density, Head, Options, Predictor
from photoz_torch.fitted.redshift_range import RangeHead
from photoz_torch.fitted.simulation import Simulation
from photoz_torch.fitting.inputs import Fit, FitOptions, TrainingSet
from photoz_torch.fitting.zero_points import find_offsets
from photoz_torch.photometry import Features
from photoz_torch.photometry.coverage import Coverage

log = logging.getLogger(__name__)

_LEAST_ROWS_ACROSS = 20  # outside one end of `z_range`, to train a `RangeHead`


class Method(Protocol):
    """An estimator, as this file needs it: it chooses the recipes, and gives them its settings.

    To be fine-tuned, a recipe gets the `old` model, already shifted to the new zero points.
    """

    @property
    def uses_errors(self) -> bool: ...

    @property
    def optional_errors(self) -> bool: ...

    def fit_parts(self, rows: TrainingSet, options: FitOptions, old: Predictor | None) -> Fit: ...

    def fit_range(
        self, rows: TrainingSet, z: float, options: FitOptions, old: Predictor | None, main: Density
    ) -> Density: ...


def fit_predictor(
    rows: TrainingSet, method: Method, options: FitOptions, old: Predictor | None = None
) -> Predictor:
    inside, offsets = rows.inside(), None
    error_slots = (inside or rows).features.slots_with_errors() if method.uses_errors else []
    if old:
        found = find_offsets(old, inside.features, inside.z, Options(options.device))
        offsets = dict(zip(old.photometry.bands, found.tolist(), strict=True))
        old, error_slots = old.shifted(old.feature_set.shift(found)), old.error_slots

    fit = method.fit_parts(rows, options, old)
    kept = _kept_heads(old, rows, options) if old else []
    ranges = _range_heads(rows, method, options, old, fit)
    options.when_done.close()
    return Predictor(
        photometry=rows.features.photometry,
        coverage=_coverage(rows, fit.simulated, options, old),
        density=fit.density,
        heads=[*ranges, *fit.heads, *kept],
        z_range=[float(end) for end in rows.z_range],
        error_slots=error_slots,
        optional_errors=method.optional_errors,
        offsets=offsets,
    )


def _coverage(
    rows: TrainingSet, simulated: TrainingSet | None, options: FitOptions, old: Predictor | None
) -> Coverage:
    """Where all that the model has learned from lies."""
    samples = [rows.inside().features] if rows.in_range.any() else []
    if simulated:
        samples.append(simulated.features[simulated.in_range | np.isnan(simulated.z)])
    if rows.labels is not None:  # stars too
        samples.append(rows.features)
    if old:
        coverage = old.coverage.extended_to(samples[0], options.outside_fraction, options.seed)
    else:
        coverage = options.coverage_of(samples[0])
    for sample in samples[1:]:
        coverage = options.coverage_of(sample).joined_with(coverage)
    return coverage


def _kept_heads(old: Predictor, rows: TrainingSet, options: FitOptions) -> list[Head]:
    """Fine-tuning keeps the heads that it does not fit again."""
    heads, spectra = [], rows.inside()
    for head in old.heads:
        if isinstance(head, Simulation):
            checked = spectra if rows.labels is None else rows
            region = head.spectra_region.joined_with(options.coverage_of(checked.features))
            head = replace(head, spectra=head.spectra + len(spectra), spectra_region=region)
        if not isinstance(head, RangeHead):
            heads.append(head)
    return heads


def _range_heads(
    rows: TrainingSet, method: Method, options: FitOptions, old: Predictor | None, fit: Fit
) -> list[RangeHead]:
    """One for each end of the range that enough rows lie across, or that the old model had."""
    everything = replace(rows[~np.isnan(rows.z)], z_range=TrainingSet.z_range)
    if fit.simulated:  # spectra alone cannot show what faint and distant objects are like
        samples = [everything, fit.simulated[~np.isnan(fit.simulated.z)]]
        z = np.concatenate([sample.z for sample in samples])
        features = Features.concatenate([sample.features for sample in samples])
        everything = TrainingSet(features, z, np.ones(len(z)), rows.target)

    heads, (low, high) = [], rows.z_range
    old_heads = {(x.side, x.z): x for x in old.range_heads} if old else {}
    sides = ("beyond", high, everything.z >= high), ("below", low, everything.z < low)
    for side, edge, across in sides:
        head = old_heads.get((side, edge))
        if across.sum() >= _LEAST_ROWS_ACROSS:
            log.info("learning to recognise the %s rows %s z = %g", f"{across.sum():,}", side, edge)
            start = replace(old, density=head.density) if old and head else None
            density = method.fit_range(everything, edge, options.for_part(side), start, fit.density)
            head = RangeHead(side, float(edge), density)
        if head:
            heads.append(head)
    return heads
