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
from photoz_torch.photometry.features import Features, combine
from photoz_torch.photometry.mismatch import miscalibrations, repeated_values
from photoz_torch.photometry.overlap import count_shared, share_of
from photoz_torch.photometry.reader import Reader
from photoz_torch.photometry.subsample import Subsample

OTHER_FILES = -1  # in place of a file's number
_FILES_COMPARED = 5  # a comparison takes a fraction of a second, and a job may have many files


@dataclass(frozen=True)
class Inspection:
    """Counts and a subsample of some rows. Those of a catalogue's parts add up in any order."""

    census: Census
    subsample: Subsample
    rows_out_of_reach: int
    shared: np.ndarray  # as `count_shared` gives

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.census + other.census,
            self.subsample + other.subsample,
            self.rows_out_of_reach + other.rows_out_of_reach,
            self.shared + other.shared,
        )

    def to_arrays(self, prefix: str) -> dict[str, Any]:
        arrays: dict[str, Any] = {f"{prefix}rows_out_of_reach": self.rows_out_of_reach}
        arrays[f"{prefix}shared"] = self.shared
        for record in (self.census, self.subsample):
            arrays |= {prefix + field.name: getattr(record, field.name) for field in fields(record)}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any], prefix: str) -> Self:
        census = Census(*(arrays[prefix + field.name][()] for field in fields(Census)))
        subsample = Subsample(*(arrays[prefix + field.name] for field in fields(Subsample)))
        out_of_reach, shared = arrays[f"{prefix}rows_out_of_reach"], arrays[f"{prefix}shared"]
        return cls(census, subsample, int(out_of_reach), shared)


@dataclass(frozen=True)
class Findings:
    """Of a catalogue that was not refused.

    Attributes:
        measurements: For each magnitude or flux column, how many values of each kind it held.
        mismatches: What seems to be wrong with its photometry, in words.
        seen_in_training: An estimate of the share of its rows that trained the model.
    """

    measurements: dict[str, dict[str, int]]
    mismatches: list[str]
    seen_in_training: float


@dataclass(frozen=True)
class Inspector:
    """Holds catalogues against the training set of a `reader`, as far as that is known."""

    reader: Reader

    def inspect(self, features: Features, table: pa.Table | None = None) -> Inspection:
        """Some rows of a catalogue: their features, and their table if that is still at hand."""
        recipe, coverage = self.reader.recipe, self.reader.coverage
        return Inspection(
            Census.take(features, table, recipe),
            Subsample.take(features, table, recipe),
            int(coverage.out_of_reach(features).sum()) if coverage else 0,
            count_shared(features, self.reader.fingerprints),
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

    def _check(self, census: Census) -> None:
        census.check(self.reader.recipe, self.reader.needs_errors)

    def _oddity(self, features: Features, table: pa.Table) -> float:
        """Of one file. It is infinite if the file will be refused."""
        try:
            self._check(Census.take(features, table, self.reader.recipe))
        except PhotozError:
            return math.inf
        return self._distance(features.mags)

    def mismatches(self, subsample: Subsample, peers: float = 1) -> list[str]:
        reader = self.reader
        found = repeated_values(subsample, reader.recipe)
        if reader.coverage is None:
            return found
        return found + miscalibrations(
            subsample, reader.coverage, reader.feature_set, reader.recipe, peers
        )

    def judge_features(self, features: Features) -> Findings:
        """As `judge`, for rows that are in memory."""
        return self.judge([(None, self.inspect(features))])

    def judge(self, files: Iterable[tuple[Path | None, Inspection]]) -> Findings:
        """Refuse a file, or all of them, that cannot be what it is read as.

        A few of its rows might look plausible by chance, and get redshifts that mean nothing.
        An inspection without a path only counts towards the whole.
        """
        recipe, total, most_unusual = self.reader.recipe, None, []
        for path, inspection in files:
            total = inspection if total is None else total + inspection
            if path and inspection.census.rows >= ENOUGH_ROWS:
                with name_file_in_errors(path):
                    self._check(inspection.census)
                most_unusual.append((self._distance(inspection.subsample.mags), path, inspection))
                most_unusual.sort(key=lambda entry: -entry[0])
                del most_unusual[_FILES_COMPARED:]
        assert total is not None, "a job has at least one file"
        self._check(total.census)

        mismatches = self.mismatches(total.subsample)
        rows, far = total.census.rows, total.rows_out_of_reach
        if rows >= ENOUGH_ROWS and far > rows / 2:
            hint = "If they are fluxes, give their zero point (--flux-zero-point)"
            raise PhotozError(
                f"in {far:,} of {rows:,} rows, the values of {', '.join(recipe.mag_columns)} "
                f"are nothing like the training magnitudes. {' '.join(mismatches) or hint}"
            )
        by_file = {}
        for _, path, inspection in most_unusual:
            if inspection.census.rows < rows:
                by_file[path] = self.mismatches(inspection.subsample, rows / inspection.census.rows)
        if any(by_file.values()) and not (mismatches and all(by_file.values())):
            mismatches = [f"{path}: {text}" for path, found in by_file.items() for text in found]
        return Findings(total.census.by_column(recipe), mismatches, share_of(total.shared))

    def _distance(self, mags: np.ndarray) -> float:
        """Of some rows' median colours from the training set's."""
        coverage = self.reader.coverage
        if coverage is None or not self.reader.recipe.bands:
            return 0.0
        # NaN sorts last. For a small file this is ten times faster than nanmedian.
        ordered = np.sort(combine(mags, self.reader.feature_set.coverage_terms), axis=0)
        middle = np.isfinite(ordered).sum(0, keepdims=True) // 2
        medians = np.nan_to_num(np.take_along_axis(ordered, middle, 0)[0])
        return float(np.linalg.norm((medians - coverage.centre)[:-1]))
