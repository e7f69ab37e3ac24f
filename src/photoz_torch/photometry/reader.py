"""How a model reads a catalogue."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from photoz_torch.photometry.coverage import Coverage
from photoz_torch.photometry.error_columns import with_available_errors
from photoz_torch.photometry.features import Features, FeatureSet
from photoz_torch.photometry.reading import read_measurements
from photoz_torch.photometry.recipe import Photometry


@dataclass(frozen=True)
class Reader:
    """All that it takes to turn a catalogue's tables into a model's features, and to check them.

    Attributes:
        recipe: How the catalogue is written.
        feature_set: What the model takes.
        needs_errors: Whether the catalogue must have the recipe's errors.
        ignores_errors: Whether errors only mark limits, since the model has never seen any.
        coverage: Where the training set lies, if the model is fitted.
        fingerprints: Of its training rows, as far as they are known.
    """

    recipe: Photometry
    feature_set: FeatureSet
    needs_errors: bool = False
    ignores_errors: bool = False
    coverage: Coverage | None = None
    fingerprints: Sequence[str] = ()

    def for_columns(self, names: Sequence[str]) -> Self:
        """For a table with these columns. Errors that are not needed are read if they are there."""
        if self.needs_errors or not self.recipe.bands:
            return self
        return replace(self, recipe=with_available_errors(self.recipe, [names]))

    def features(self, table: Any) -> Features:
        measurements = read_measurements(table, self.recipe)
        if self.ignores_errors:
            measurements.error[measurements.detected] = np.nan
        return Features.of(measurements, self.feature_set)
