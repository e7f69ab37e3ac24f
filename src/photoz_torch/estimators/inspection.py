"""What a fitted model can tell of a catalogue as a whole. No row's result depends on it."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np

from photoz_torch.catalog.columns import column_names
from photoz_torch.errors import PhotozError
from photoz_torch.estimators.base import Estimator
from photoz_torch.files import atomic
from photoz_torch.photometry import Features, Photometry
from photoz_torch.photometry.census import Census
from photoz_torch.photometry.mismatch import miscalibrations, repeated_values
from photoz_torch.photometry.subsample import Subsample


@dataclass(frozen=True)
class Inspection:
    """Counts and a subsample of some rows. Those of a catalogue's parts add up in any order."""

    census: Census
    subsample: Subsample
    rows_out_of_reach: int

    @classmethod
    def of(cls, model: Estimator, features: Features, table: Any, recipe: Photometry) -> Self:
        """For the `features` that `recipe` read from `table`."""
        recipe = model.recipe_for(column_names(table) or [], recipe)
        return cls(
            Census.take(features, table, recipe),
            Subsample.take(features, table, recipe),
            int(model.coverage_.out_of_reach(features).sum()),
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.census + other.census,
            self.subsample + other.subsample,
            self.rows_out_of_reach + other.rows_out_of_reach,
        )

    def check(self, model: Estimator, recipe: Photometry) -> None:
        """Refuse a catalogue that cannot be what it is read as.

        A few of its rows might look plausible by chance, and get redshifts that mean nothing.
        """
        self.census.check_magnitudes(recipe, tolerated=0.5)
        if self.rows_out_of_reach > self.census.rows / 2:
            raise PhotozError(
                f"in {self.rows_out_of_reach:,} of {self.census.rows:,} rows, the values of "
                f"{', '.join(recipe.mag_columns)} are nothing like the training magnitudes. "
                + " ".join(self.mismatches(model, recipe) or [_FLUX_HINT])
            )
        self.census.check_extinction(recipe)
        if model.uses_errors:
            self.census.check_errors(recipe)

    def mismatches(self, model: Estimator, recipe: Photometry) -> list[str]:
        """What seems to be wrong with the catalogue's photometry, in words."""
        found = repeated_values(self.subsample, recipe)
        return found + miscalibrations(self.subsample, model.coverage_, model.feature_set)

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {"rows_out_of_reach": self.rows_out_of_reach}
        for record in (self.census, self.subsample):
            arrays |= {field.name: getattr(record, field.name) for field in fields(record)}
        with atomic(path) as scratch, scratch.open("wb") as file:
            np.savez(file, **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            census = Census(*(arrays[field.name][()] for field in fields(Census)))
            subsample = Subsample(*(arrays[field.name] for field in fields(Subsample)))
            return cls(census, subsample, int(arrays["rows_out_of_reach"]))


_FLUX_HINT = "If they are fluxes, give their zero point (--flux-zero-point)"
