"""A whole fitted model: from features to p(z) and the output columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from photoz_torch.description import Description
from photoz_torch.errors import PhotozError, check_number
from photoz_torch.fitted.by_class import ClassDensity, SimulatedClasses
from photoz_torch.fitted.classes import NO_CLASSES, Classes
from photoz_torch.fitted.fit_check import FitCheck
from photoz_torch.fitted.parts import Density, Head, Options, Part
from photoz_torch.fitted.redshift_range import RangeHead
from photoz_torch.fitted.simulation import Simulation
from photoz_torch.outputs import (
    FLAGS,
    P_BELOW,
    P_BEYOND,
    Z_ERR,
    Z_PHOT,
    Column,
    Columns,
    Flag,
    column_above,
    flag_where,
)
from photoz_torch.pdf import Mixture, spread
from photoz_torch.photometry import Features, FeatureSet, Measurements, Photometry, State
from photoz_torch.photometry.coverage import Coverage
from photoz_torch.photometry.features import Shift
from photoz_torch.placeholders import MAX_REDSHIFT


@dataclass(frozen=True, kw_only=True)
class Predictor(Part):
    """All that a fit has learned.

    Attributes:
        photometry: How the training set was read.
        coverage: Where it lies in colour and magnitude.
        density: Gives p(z).
        heads: Each adds columns or flags.
        z_range: The redshifts that it was trained for.
        error_slots: The magnitudes whose errors it uses.
        optional_errors: Whether it has learned to do without those.
        offsets: After fine-tuning, each band's zero point less the old model's.
    """

    photometry: Photometry
    coverage: Coverage
    density: Density
    heads: Sequence[Head]
    z_range: Sequence[float]
    error_slots: list[int]
    optional_errors: bool
    offsets: dict[str, float] | None

    @cached_property
    def feature_set(self) -> FeatureSet:
        return FeatureSet(self.photometry)

    @property
    def columns(self) -> tuple[Column, ...]:
        """What `predict` gives, in order."""
        of_heads = (column for head in self.heads for column in head.columns)
        return (Z_PHOT, Z_ERR, FLAGS, *self.density.columns, *of_heads)

    @property
    def classes(self) -> Classes:
        """Those that it tells apart. `NO_CLASSES` has all the same methods."""
        return self.density.classes if isinstance(self.density, ClassDensity) else NO_CLASSES

    @property
    def networks(self) -> Any:
        """The density, without any simulated classes around it."""
        return self.density.networks if isinstance(self.density, SimulatedClasses) else self.density

    @property
    def simulation(self) -> Simulation | None:
        return next((head for head in self.heads if isinstance(head, Simulation)), None)

    @property
    def fit_check(self) -> FitCheck | None:
        return next((head for head in self.heads if isinstance(head, FitCheck)), None)

    @property
    def range_heads(self) -> list[RangeHead]:
        return [head for head in self.heads if isinstance(head, RangeHead)]

    @property
    def spectra_coverage(self) -> Coverage | None:
        """Where its spectra lie, if it has seen any."""
        return self.simulation.spectra_region.coverage if self.simulation else self.coverage

    @property
    def constant_flags(self) -> int:
        """Those that every row gets, and that summaries therefore leave out."""
        return 0 if self.spectra_coverage else Flag.SIMULATION_ONLY.value

    def columns_above(self, redshifts: Sequence[float]) -> tuple[Column, ...]:
        """Those of `probabilities_above`. It refuses redshifts of which it can say nothing."""
        low, high = self.z_range
        for z in redshifts:
            check_number("a redshift of p_above", z, 0, MAX_REDSHIFT)
            if not low <= z <= high:
                raise PhotozError(
                    f"the model was trained for {max(low, 0):g} <= z < {high:g}, so it cannot give "
                    f"p_above_{z:g}"
                )
        return tuple(map(column_above, redshifts))

    def probabilities_above(
        self, redshifts: Sequence[float], columns: Columns, pdf: Mixture
    ) -> Columns:
        """From the results of `predict`. Unlike p(z), they allow for stars and for other ranges."""
        found, beyond, below = {}, columns.get(P_BEYOND.name, 0.0), columns.get(P_BELOW.name, 0.0)
        for column, z in zip(self.columns_above(redshifts), redshifts, strict=True):
            above = beyond + np.clip(1 - beyond - below, 0, 1) * (1 - pdf.cdf(z))
            found[column.name] = self.classes.redshift_probability(columns).clip(0) * above
        return found

    def with_head(self, head: Head) -> Self:
        """The same model with further columns."""
        names = {column.name for column in self.columns} & {column.name for column in head.columns}
        if names:
            raise PhotozError(f"the model has the column {names.pop()} already")
        return replace(self, heads=[*self.heads, head])

    def shifted(self, shift: Shift) -> Self:
        return replace(
            self,
            coverage=self.coverage.shifted(shift.colors_and_mag),
            density=self.density.shifted(shift),
            heads=[head.shifted(shift) for head in self.heads],
        )

    def describe(self, options: Options) -> Description:
        own = Description(record={"offsets": self.offsets} if self.offsets else {})
        if self.offsets and any(self.offsets.values()):
            listed = ", ".join(f"{band} {offset:+.3f}" for band, offset in self.offsets.items())
            text = f"These magnitudes seem offset from the old model's ({listed})"
            own += Description(summary=[f"{text}; it now expects that."])
        of_heads = (head.describe(options) for head in self.heads)
        return sum(of_heads, own + self.density.describe(options))

    def usable(self, features: Features) -> np.ndarray:
        """Which rows can be given a redshift."""
        has_inputs = features.has_inputs(self.density.handles_missing)
        return has_inputs & ~self.coverage.too_far_to_predict(features)

    def input_flags(self, features: Features, options: Options) -> np.ndarray:
        """The flags that follow from the photometry alone."""
        needed_errors = [] if self.optional_errors else self.error_slots
        lacks_input, lacks_error = self.density.gaps(features, needed_errors, options)
        slots = [x for x in self.feature_set.used_inputs if x < features.mags.shape[1]]
        flags = flag_where(self.coverage.outside(features), Flag.OUTSIDE_COVERAGE)
        flags |= flag_where(lacks_input, Flag.MISSING_BAND)
        flags |= flag_where(lacks_error, Flag.MISSING_ERROR)
        flags |= flag_where(features.measurements.undetected[:, slots].any(1), Flag.UNDETECTED_BAND)
        for head in self.heads:
            flags |= head.input_flags(features)
        return flags

    def predict(self, features: Features, options: Options) -> tuple[Columns, Mixture]:
        """The output columns and p(z). An unusable row gives NaN, and its flags say why."""
        usable = self.usable(features)
        columns, pdf = self._predict_usable(features[usable], options)
        flags = spread(columns.pop("flags"), usable, Flag.UNUSABLE)
        if not usable.all():
            flags[~usable] |= self.input_flags(features[~usable], options)
            too_far = self.coverage.too_far_to_predict(features)
            flags |= flag_where(too_far, Flag.NOT_MAGNITUDES | Flag.OUTSIDE_COVERAGE)
        for name, values in columns.items():
            columns[name] = spread(values.astype(float, copy=False), usable, np.nan)
        first = {"z_phot": columns["z_phot"], "z_err": columns["z_err"], "flags": flags}
        return first | columns, pdf.spread_over(usable)

    def _predict_usable(self, features: Features, options: Options) -> tuple[Columns, Mixture]:
        pdf, own = self.density.estimate(features, options)
        results = [self.density.summarize(pdf), own]
        results += [head.predict(features, pdf, options) for head in self.heads]
        columns: Columns = {}
        flags = self.input_flags(features, options)
        for result in results:
            columns |= result
            flags |= result.get("flags", 0)
        return columns | {"flags": flags}, pdf

    def self_test(self, options: Options) -> None:
        """Run one made-up row through every part, so that a damaged one shows now."""
        shape = (1, len(self.photometry.slots))
        row = Measurements(
            flux=np.full(shape, 10.0),
            error=np.full(shape, 1.0),
            state=np.full(shape, State.DETECTED, np.int8),
            invalid=np.zeros(shape, bool),
            extra=np.ones((1, len(self.photometry.extra))),
        )
        self._predict_usable(Features.of(row, self.feature_set), options)
        self.describe(options)
