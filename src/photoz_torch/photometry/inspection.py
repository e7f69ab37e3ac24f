"""What can be told of a catalogue as a whole. No row's result depends on it."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from photoz_torch.catalog.read import name_file_in_errors
from photoz_torch.errors import PhotozError
from photoz_torch.photometry.census import ENOUGH_ROWS, Census
from photoz_torch.photometry.coverage import Coverage
from photoz_torch.photometry.features import Features, FeatureSet, combine
from photoz_torch.photometry.mismatch import miscalibrations, repeated_values
from photoz_torch.photometry.recipe import Photometry
from photoz_torch.photometry.subsample import Subsample

OTHER_FILES = -1  # in place of a file's number
_FILES_COMPARED = 5  # a comparison takes a fraction of a second, and a job may have many files


@dataclass(frozen=True)
class Inspection:
    """Counts and a subsample of some rows. Those of a catalogue's parts add up in any order."""

    census: Census
    subsample: Subsample
    rows_out_of_reach: int

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.census + other.census,
            self.subsample + other.subsample,
            self.rows_out_of_reach + other.rows_out_of_reach,
        )

    def to_arrays(self, prefix: str) -> dict[str, Any]:
        arrays: dict[str, Any] = {f"{prefix}rows_out_of_reach": self.rows_out_of_reach}
        for record in (self.census, self.subsample):
            arrays |= {prefix + field.name: getattr(record, field.name) for field in fields(record)}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any], prefix: str) -> Self:
        census = Census(*(arrays[prefix + field.name][()] for field in fields(Census)))
        subsample = Subsample(*(arrays[prefix + field.name] for field in fields(Subsample)))
        return cls(census, subsample, int(arrays[f"{prefix}rows_out_of_reach"]))


@dataclass(frozen=True)
class Findings:
    """Of a catalogue that was not refused.

    Attributes:
        measurements: For each magnitude or flux column, how many values of each kind it held.
        mismatches: What seems to be wrong with its photometry, in words.
    """

    measurements: dict[str, dict[str, int]]
    mismatches: list[str]


@dataclass(frozen=True)
class Inspector:
    """Holds catalogues against a training set.

    Attributes:
        coverage, feature_set: The fitted model's.
        recipe: How the catalogue is read.
        needs_errors: Whether the model's results depend on its errors.
    """

    coverage: Coverage
    feature_set: FeatureSet
    recipe: Photometry
    needs_errors: bool

    def inspect(self, features: Features, table: pa.Table) -> Inspection:
        """Some rows of a catalogue, and the features that were read from them."""
        return Inspection(
            Census.take(features, table, self.recipe),
            Subsample.take(features, table, self.recipe),
            int(features.once(self.coverage.out_of_reach).sum()),
        )

    def inspect_files(
        self, features: Features, table: pa.Table, lengths: Mapping[int, int]
    ) -> dict[int, Inspection]:
        """For rows of several whole files, whose `lengths` are given by their numbers.

        The few that `judge` could single out get an inspection each. The `OTHER_FILES` share one.
        """
        if len(lengths) == 1:
            return dict.fromkeys(lengths, self.inspect(features, table))
        spans, start = {}, 0
        for number, length in lengths.items():
            if length >= ENOUGH_ROWS:
                spans[number] = slice(start, start + length)
            start += length
        oddity = {
            number: self._oddity(features[rows], table[rows]) for number, rows in spans.items()
        }
        inspections, is_rest = {}, np.ones(len(features), bool)
        for number in sorted(oddity, key=lambda number: -oddity[number])[:_FILES_COMPARED]:
            inspections[number] = self.inspect(features[spans[number]], table[spans[number]])
            is_rest[spans[number]] = False
        return inspections | {OTHER_FILES: self.inspect(features[is_rest], table.filter(is_rest))}

    def _oddity(self, features: Features, table: pa.Table) -> float:
        """Of one file. It is infinite if the file will be refused."""
        try:
            Census.take(features, table, self.recipe).check(self.recipe, self.needs_errors)
        except PhotozError:
            return math.inf
        return self._distance(features.mags)

    def mismatches(self, subsample: Subsample, peers: float = 1) -> list[str]:
        found = repeated_values(subsample, self.recipe)
        return found + miscalibrations(
            subsample, self.coverage, self.feature_set, self.recipe, peers
        )

    def judge(self, files: Iterable[tuple[Path | None, Inspection]]) -> Findings:
        """Refuse a file, or all of them, that cannot be what it is read as.

        A few of its rows might look plausible by chance, and get redshifts that mean nothing.
        An inspection without a path only counts towards the whole.
        """
        total, most_unusual = None, []
        for path, inspection in files:
            total = inspection if total is None else total + inspection
            if path and inspection.census.rows >= ENOUGH_ROWS:
                with name_file_in_errors(path):
                    inspection.census.check(self.recipe, self.needs_errors)
                most_unusual.append((self._distance(inspection.subsample.mags), path, inspection))
                most_unusual.sort(key=lambda entry: -entry[0])
                del most_unusual[_FILES_COMPARED:]
        assert total is not None, "a job has at least one file"
        total.census.check(self.recipe, self.needs_errors)

        mismatches = self.mismatches(total.subsample)
        rows, far = total.census.rows, total.rows_out_of_reach
        if rows >= ENOUGH_ROWS and far > rows / 2:
            hint = "If they are fluxes, give their zero point (--flux-zero-point)"
            raise PhotozError(
                f"in {far:,} of {rows:,} rows, the values of {', '.join(self.recipe.mag_columns)} "
                f"are nothing like the training magnitudes. {' '.join(mismatches) or hint}"
            )
        by_file = {}
        for _, path, inspection in most_unusual:
            if inspection.census.rows < rows:
                by_file[path] = self.mismatches(inspection.subsample, rows / inspection.census.rows)
        if any(by_file.values()) and not (mismatches and all(by_file.values())):
            mismatches = [f"{path}: {text}" for path, found in by_file.items() for text in found]
        return Findings(total.census.by_column(self.recipe), mismatches)

    def _distance(self, mags: np.ndarray) -> float:
        """Of some rows' median colours from the training set's."""
        if not self.recipe.bands:
            return 0.0
        # NaN sorts last. For a small file this is ten times faster than nanmedian.
        ordered = np.sort(combine(mags, self.feature_set.coverage_terms), axis=0)
        middle = np.isfinite(ordered).sum(0, keepdims=True) // 2
        medians = np.nan_to_num(np.take_along_axis(ordered, middle, 0)[0])
        return float(np.linalg.norm((medians - self.coverage.centre)[:-1]))
