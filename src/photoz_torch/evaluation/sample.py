"""From a dataset to the rows that an experiment may use, with every cut counted."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from photoz_torch.catalog.columns import has_column, locate, numbers
from photoz_torch.catalog.values import Column, ruined_id
from photoz_torch.datasets import Dataset
from photoz_torch.datasets.selections import has_lrg_bands, lrg_by_colors, lrg_by_flag
from photoz_torch.errors import PhotozError, check_choice, check_number
from photoz_torch.estimators import Estimator
from photoz_torch.estimators.inputs import check_redshifts, is_redshift
from photoz_torch.evaluation.splits import find_objects
from photoz_torch.features import Features


@dataclass(frozen=True, kw_only=True)
class Labels:
    """The columns that describe an object, and that no model sees."""

    redshift: str = "redshift"
    id: str | None = None
    ra: str = "ra"  # positions and target flags are used if the table has them
    dec: str = "dec"
    target_flags: str = "primTarget"
    weight: str | None = None
    petro_mag: str | None = None  # these three, in r, complete the LRG colour cuts
    petro_r50: str | None = None
    psf_mag: str | None = None

    @property
    def required(self) -> list[str]:
        return [name for name in (self.redshift, self.weight, self.petro_mag, self.petro_r50, self.psf_mag) if name]

    @property
    def identifiers(self) -> list[str]:
        return [self.id] if self.id else []

    @property
    def optional(self) -> list[str]:
        return [name for name in (self.ra, self.dec, self.target_flags) if name]


@dataclass(frozen=True, kw_only=True)
class Selection:
    z_min: float | None = None
    z_max: float | None = None
    mag_max: float | None = None  # in the reference band
    lrg: str | None = None  # flag, colors, or auto: the flag where the table has one
    detected: Sequence[str] = ()  # further magnitude columns that must be in the range 0 to 40

    def __post_init__(self) -> None:
        for name in ("z_min", "z_max", "mag_max"):
            if getattr(self, name) is not None:
                check_number(f"selection.{name}", getattr(self, name))
        check_choice("selection.lrg", self.lrg, ("auto", "flag", "colors", None))


@dataclass(frozen=True)
class Sample:
    """Arrays over all the dataset's rows, so that one split serves every selection."""

    dataset: Dataset
    features: Features
    redshift: str  # the column
    z: np.ndarray
    weight: np.ndarray
    objects: np.ndarray
    selected: np.ndarray
    beyond: np.ndarray  # rows that pass every cut but the upper one in redshift
    lrg: np.ndarray | None
    ids: tuple[str, Column] | None
    cuts: dict[str, int]
    notes: list[str] = field(default_factory=list)

    def summary(self) -> dict[str, Any]:
        return {
            "description": self.dataset.description,
            "simulated": self.dataset.simulated,
            "rows_read": len(self.z) + sum(self.dataset.cuts.values()),
            "cuts": self.dataset.cuts | self.cuts,
            "rows_selected": int(self.selected.sum()),
            "columns": self.features.recipe.describe(),
            "redshifts": {
                "column": self.redshift,
                "range": [float(f(self.z[self.selected])) for f in (np.min, np.max)],
            },
            "features": self.features.recipe.feature_names,
            # Of the redshifts alone, so that runs with other features or cuts can be paired row by row.
            "checksum": hashlib.sha256(np.nan_to_num(self.z).tobytes()).hexdigest(),
            "notes": self.notes,
        }


def _lrg(table: Any, features: Features, labels: Labels, how: str | None) -> tuple[np.ndarray | None, str]:
    flagged = bool(labels.target_flags) and has_column(table.column_names, labels.target_flags)
    if how == "flag" or (how != "colors" and flagged):
        return lrg_by_flag(table, labels.target_flags), "target flag"
    if how is None and not has_lrg_bands(features):
        return None, ""
    extras = (numbers(table, name) if name else None for name in (labels.petro_mag, labels.petro_r50, labels.psf_mag))
    return lrg_by_colors(features, *extras), "colour cuts"


def _check_labels(labels: Labels, features: Features, names: list[str]) -> None:
    redshift = locate(names, labels.redshift)
    if any(locate(names, column) == redshift for column in features.recipe.columns):
        raise PhotozError(f"the column {labels.redshift!r} is named as both the redshift and an input of the model")
    if features.foreign.sum() > len(features) / 2:
        raise PhotozError("most rows do not hold magnitudes; if they are fluxes, give their zero point")


def _objects(table: Any, features: Features, labels: Labels, ids: Column | None, notes: list[str]) -> np.ndarray:
    if ids is not None and pa.types.is_nested(ids.type):
        raise PhotozError(f"the ID column {labels.id!r} must have one value a row")
    if ids is not None and (example := ruined_id(ids)):
        notes.append(
            f"IDs such as {example} have been rounded, probably by a spreadsheet, so they are not used to find repeats."
        )
        ids = None
    position = []
    if all(name and has_column(table.column_names, name) for name in (labels.ra, labels.dec)):
        try:
            position = [numbers(table, labels.ra), numbers(table, labels.dec)]
        except PhotozError:
            notes.append("The positions are not in decimal degrees, so they are not used to find repeats.")
    # Rows with no magnitudes at all would look like one object.
    fingerprints = np.where(
        np.isnan(features.inputs).all(1), np.arange(len(table), dtype=np.uint64), features.fingerprints()
    )
    if features.mags.shape[1] < 4:  # so few rounded magnitudes also agree by chance
        fingerprints ^= numbers(table, labels.redshift).round(3).view(np.uint64)
    return find_objects(fingerprints, ids, position)


def select(dataset: Dataset, model: Estimator, features: Features, labels: Labels, selection: Selection) -> Sample:
    table = dataset.table
    notes: list[str] = []
    if not len(table):
        raise PhotozError(f"{dataset.description} has no rows")
    _check_labels(labels, features, table.column_names)
    z = numbers(table, labels.redshift)
    check_redshifts(features, z)
    weight = numbers(table, labels.weight) if labels.weight else np.ones(len(z))
    lrg, method = _lrg(table, features, labels, selection.lrg)
    ids = None
    if labels.id:
        name = locate(table.column_names, labels.id)[0]
        ids = name, table[name]
    objects = _objects(table, features, labels, ids and ids[1], notes)

    tests = {"no valid redshift": is_redshift(z), "missing photometry": model.complete(features)}
    if (z == 0).any():
        tests["a redshift of exactly 0"] = z != 0  # a placeholder, not a measurement
    for name in selection.detected:
        tests[f"no detection in {name}"] = np.abs(numbers(table, name) - 20) < 20
    if labels.weight:
        tests["no positive weight"] = np.isfinite(weight) & (weight > 0)
    if selection.mag_max is not None and features.recipe.bands:
        tests[f"{features.recipe.reference} >= {selection.mag_max}"] = ~(features.reference_mag >= selection.mag_max)
    if selection.lrg and lrg is not None:
        tests[f"not an LRG by {method}"] = lrg
    if dataset.own_test_file and dataset.test is not None:
        tests["training rows that repeat a test object"] = dataset.test | ~np.isin(objects, objects[dataset.test])
    if selection.z_min is not None:
        tests[f"z < {selection.z_min}"] = z >= selection.z_min
    z_max = min(dataset.z_max, np.inf if selection.z_max is None else selection.z_max)
    beyond = np.all(list(tests.values()), axis=0) & (z >= z_max)
    if np.isfinite(z_max):
        tests[f"z >= {z_max}"] = z < z_max

    selected, cuts = np.ones(len(z), bool), {}
    for reason, passed in tests.items():
        cuts[reason] = int((selected & ~passed).sum())
        selected &= passed
    if not selected.any():
        removed = "; ".join(f"{reason}: {count:,}" for reason, count in cuts.items() if count)
        raise PhotozError(f"the selection leaves none of the {len(z):,} rows ({removed})")
    return Sample(dataset, features, labels.redshift, z, weight, objects, selected, beyond, lrg, ids, cuts, notes)
