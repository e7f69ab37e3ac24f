"""What can be told of a catalogue as a whole. No row's result depends on it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from photoz_torch.catalog.read import name_file_in_errors
from photoz_torch.errors import PhotozError
from photoz_torch.photometry.census import ENOUGH_ROWS, Census
from photoz_torch.photometry.features import Features
from photoz_torch.photometry.mismatch import miscalibrations, repeated_values
from photoz_torch.photometry.reader import Reader
from photoz_torch.photometry.sampling import Subsample, count_shared, share_of

# Up to so many files are also compared with the training set one by one, in a moment each.
FEW_FILES = 8


@dataclass(frozen=True)
class Inspection:
    """Counts and a subsample of some rows. Those of a catalogue's parts add up in any order."""

    census: Census
    subsample: Subsample
    rows_too_far: int
    shared: np.ndarray  # as `count_shared` gives

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.census + other.census,
            self.subsample + other.subsample,
            self.rows_too_far + other.rows_too_far,
            self.shared + other.shared,
        )

    def to_arrays(self) -> dict[str, Any]:
        arrays: dict[str, Any] = {"too_far": self.rows_too_far, "shared": self.shared}
        for record in (self.census, self.subsample):
            arrays |= {field.name: getattr(record, field.name) for field in fields(record)}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        census = Census(*(arrays[field.name][()] for field in fields(Census)))
        subsample = Subsample(*(arrays[field.name] for field in fields(Subsample)))
        return cls(census, subsample, int(arrays["too_far"]), arrays["shared"])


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
        photometry, coverage = self.reader.photometry, self.reader.coverage
        return Inspection(
            Census.take(features, table, photometry),
            Subsample.take(features, table, photometry),
            int(coverage.too_far_to_predict(features).sum()) if coverage else 0,
            count_shared(features, self.reader.fingerprints),
        )

    def check(self, census: Census) -> None:
        """Refuse rows that cannot be what they are read as."""
        census.check(self.reader.photometry, self.reader.needs_errors)

    def mismatches(self, subsample: Subsample, peers: float = 1) -> list[str]:
        reader = self.reader
        found = repeated_values(subsample, reader.photometry)
        if reader.coverage is None:
            return found
        return found + miscalibrations(
            subsample, reader.coverage, reader.feature_set, reader.photometry, peers
        )

    def judge_features(self, features: Features) -> Findings:
        """As `judge`, for rows that are in memory."""
        return self.judge([(None, self.inspect(features))])

    def judge(self, files: Iterable[tuple[Path | None, Inspection]]) -> Findings:
        """Refuse a file, or all of them, that cannot be what it is read as.

        A few of its rows might look plausible by chance, and get redshifts that mean nothing.
        An inspection without a path only counts towards the whole.
        """
        photometry, total, first_files = (
            self.reader.photometry,
            None,
            list[tuple[Path, Inspection]](),
        )
        for path, inspection in files:
            total = inspection if total is None else total + inspection
            if path:
                with name_file_in_errors(path):
                    self.check(inspection.census)
                first_files = [*first_files, (path, inspection)][: FEW_FILES + 1]
        assert total is not None, "a job has at least one file"
        self.check(total.census)
        mismatches = self.mismatches(total.subsample)
        rows, far = total.census.rows, total.rows_too_far
        if rows >= ENOUGH_ROWS and far > rows / 2:
            hint = "If they are fluxes, give their zero point (--flux-zero-point)"
            raise PhotozError(
                f"in {far:,} of {rows:,} rows, the values of {', '.join(photometry.mag_columns)} "
                f"are nothing like the training magnitudes. {' '.join(mismatches) or hint}"
            )
        by_file = {}
        for path, inspection in first_files if len(first_files) <= FEW_FILES else ():
            if ENOUGH_ROWS <= inspection.census.rows < rows:
                by_file[path] = self.mismatches(inspection.subsample, rows / inspection.census.rows)
        if any(by_file.values()) and not (mismatches and all(by_file.values())):
            mismatches = [f"{path}: {text}" for path, found in by_file.items() for text in found]
        return Findings(total.census.by_column(photometry), mismatches, share_of(total.shared))
