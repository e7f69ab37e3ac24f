"""From a dataset to the rows that an experiment may use, with every cut counted."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from photoz_torch.catalog.columns import has_column, locate, numbers
from photoz_torch.catalog.labels import (
    LEAST_ROWS,
    MOST_CLASSES,
    NO_LABEL,
    labels_by_redshift,
    read_labels,
    stellar_labels,
)
from photoz_torch.datasets import Dataset
from photoz_torch.datasets.selections import has_lrg_bands, lrg_by_colors, lrg_by_flag
from photoz_torch.errors import PhotozError, check_choice, check_number
from photoz_torch.estimators import Estimator
from photoz_torch.estimators.arguments import check_redshifts
from photoz_torch.evaluation.condition import Condition
from photoz_torch.evaluation.splits import number_objects
from photoz_torch.photometry import Features, Photometry
from photoz_torch.photometry.census import Census
from photoz_torch.photometry.mismatch import repeated_values
from photoz_torch.photometry.sampling import Subsample
from photoz_torch.placeholders import STAR_REDSHIFT, is_redshift, is_star

BY_REDSHIFT = "auto"  # in place of a column of classes
_NO_REDSHIFT, _NO_CLASS = "no valid redshift", "no class"
_STARS = f"stars (|z| < {STAR_REDSHIFT})"


@dataclass(frozen=True, kw_only=True)
class Labels:
    """The columns that describe an object, and that no model sees.

    Attributes:
        redshift: The true redshift, if there are any spectra.
        classes: Each object's class, or `auto` to tell stars from galaxies by their redshifts.
        id: Copied to the outputs, and used to find repeats.
        ra, dec: Also used to find repeats, if the table has them.
        target_flags: SDSS's, which mark its LRGs, if the table has them.
        weight: Training weights.
        petro_mag, petro_r50, psf_mag: In r. They complete the LRG colour cuts.
    """

    redshift: str | None = "redshift"
    classes: str | None = None
    id: str | None = None
    ra: str = "ra"
    dec: str = "dec"
    target_flags: str = "primTarget"
    weight: str | None = None
    petro_mag: str | None = None
    petro_r50: str | None = None
    psf_mag: str | None = None

    @property
    def required(self) -> list[str]:
        names = (self.redshift, self.weight, self.petro_mag, self.petro_r50, self.psf_mag)
        return [name for name in names if name]

    @property
    def identifiers(self) -> list[str]:
        return [self.id] if self.id else []

    @property
    def optional(self) -> list[str]:
        return [name for name in (self.ra, self.dec, self.target_flags) if name]

    def redshifts(self, table: pa.Table) -> np.ndarray:
        return numbers(table, self.redshift) if self.redshift else np.full(len(table), np.nan)

    @property
    def class_columns(self) -> list[str]:
        return [self.classes] if self.classes and self.classes != BY_REDSHIFT else []

    def class_labels(self, table: pa.Table) -> np.ndarray | None:
        if not self.class_columns:
            return labels_by_redshift(self.redshifts(table)) if self.classes else None
        return read_labels(table[locate(table.column_names, self.class_columns[0])[0]])

    def check_apart_from(self, photometry: Photometry, names: Sequence[str]) -> None:
        for what, name in (
            ("redshift", self.redshift),
            *(("class", x) for x in self.class_columns),
        ):
            label = name and locate(names, name)
            if any(locate(names, column) == label for column in photometry.columns):
                raise PhotozError(
                    f"the column {name!r} is named as both the {what} and an input of the model"
                )


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Cuts on the rows.

    Attributes:
        z_min, z_max: Keep z_min <= z < z_max.
        mag_max: Keep what is brighter, in the reference band.
        lrg: Keep luminous red galaxies: by `flag`, by `colors`, or with `auto` by the flag where
            the table has one.
        where: Keep the rows for which this holds.
        detected: Further magnitude columns, in which an object must have been detected.
    """

    z_min: float | None = None
    z_max: float | None = None
    mag_max: float | None = None
    lrg: str | None = None
    where: Condition | None = None
    detected: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name in ("z_min", "z_max", "mag_max"):
            if getattr(self, name) is not None:
                check_number(f"selection.{name}", getattr(self, name))
        check_choice("selection.lrg", self.lrg, ("auto", "flag", "colors", None))


@dataclass(frozen=True)
class DataSummary:
    """What a run read, and what became of the rows.

    Attributes:
        description: What the data is.
        simulated: Whether it is not real.
        cuts: The number of rows that each cut removed, in order.
        rows_selected: The number left.
        columns: How the photometry was read, in words.
        measurements: For each magnitude or flux column, how many values of each kind it held.
        redshift_column: Where the true redshifts came from, if there are any.
        redshift_cuts: The words for each cut on redshift that removed rows, by its side.
        redshift_range: The lowest and highest that were selected.
        features: The names of the model's inputs.
        checksum: Of the redshifts alone, so that runs with other features or cuts can be paired.
        notes: Whatever else was noticed, in words.
        mismatches: What seems to be wrong with the photometry, in words.
    """

    description: str
    simulated: bool
    cuts: dict[str, int]
    rows_selected: int
    columns: str
    measurements: dict[str, dict[str, int]]
    redshift_column: str | None
    redshift_cuts: dict[str, str]
    redshift_range: tuple[float, float]
    features: list[str]
    checksum: str
    notes: list[str]
    mismatches: list[str]

    @property
    def rows_read(self) -> int:
        return self.rows_selected + sum(self.cuts.values())


@dataclass(frozen=True)
class Spectra:
    """A dataset, ready for experiments. Arrays are over all its rows, so one split serves any cuts.

    Attributes:
        dataset: The table.
        features: The model's inputs.
        z: The redshifts as they are listed. With classes, a selected row need not have a valid one.
        classes: The true classes, if there are any.
        weight: The training weights that the table gives.
        objects: A number that the repeats of one object share.
        selected: The rows that pass every cut.
        unlabelled: For a model that simulates, the rows that fail only for want of a redshift.
        z_range: The cuts on redshift, as (low, high).
        outside_z_range: The rows that fail those cuts alone.
        stars: For a model that simulates, and has no classes: the rows that fail only as stars.
        lrg: Which rows are luminous red galaxies, if that can be told.
        summary: For reports.
    """

    dataset: Dataset
    features: Features
    z: np.ndarray
    classes: np.ndarray | None
    weight: np.ndarray
    objects: np.ndarray
    selected: np.ndarray
    unlabelled: np.ndarray
    z_range: tuple[float, float]
    outside_z_range: np.ndarray
    stars: np.ndarray
    lrg: np.ndarray | None
    summary: DataSummary

    def classes_of(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.classes is None else self.classes[rows]


def true_redshifts(z: np.ndarray, classes: np.ndarray | None, stellar: Sequence[str]) -> np.ndarray:
    """With NaN for stars and placeholders."""
    is_stellar = False if classes is None else np.isin(classes, stellar)
    return np.where(is_redshift(z) & ~np.asarray(is_stellar), z, np.nan)


def usable_rows(
    model: Estimator, features: Features, z: np.ndarray, classes: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """The cuts that apply to any training or scoring: the rows that pass, by the reason to fail."""
    stars = is_star(z)
    cuts = {_NO_REDSHIFT: is_redshift(z) | stars, _STARS: ~stars}
    if classes is not None:
        cuts = {_NO_CLASS: classes != NO_LABEL}
    return cuts | {"missing photometry": model.complete(features)}


def apply_cuts(cuts: Mapping[str, np.ndarray]) -> tuple[np.ndarray, dict[str, int]]:
    """The rows that pass all cuts, and how many each removes of those that were left."""
    selected = np.ones(len(next(iter(cuts.values()))), bool)
    removed = {}
    for reason, passed in cuts.items():
        removed[reason] = int((selected & ~passed).sum())
        selected &= passed
    return selected, removed


def describe_cuts(removed: Mapping[str, int]) -> str:
    counts = [f"{reason}: {count:,}" for reason, count in removed.items() if count]
    return "; ".join(counts) or "none"


def check_any_left(selected: int, removed: Mapping[str, int]) -> None:
    if not selected:
        raise PhotozError(
            f"the selection leaves none of the {sum(removed.values()):,} rows "
            f"(removed: {describe_cuts(removed)})"
        )


def redshift_bytes(z: np.ndarray) -> bytes:
    """What the checksum of a catalogue is made of."""
    return np.nan_to_num(z).tobytes()


def find_lrgs(
    table: Any, features: Features, labels: Labels, how: str | None
) -> tuple[np.ndarray | None, str]:
    """Which rows are luminous red galaxies, if that can be told; and by what."""
    has_flags = bool(labels.target_flags) and has_column(table.column_names, labels.target_flags)
    if how == "flag" or (how != "colors" and has_flags):
        return lrg_by_flag(table, labels.target_flags), "target flag"
    if how is None and not has_lrg_bands(features):
        return None, ""
    names = (labels.petro_mag, labels.petro_r50, labels.psf_mag)
    columns = [numbers(table, name) if name else None for name in names]
    return lrg_by_colors(features, *columns), "colour cuts"


def _about_few_redshifts(classes: np.ndarray, z: np.ndarray) -> list[str]:
    """A class of point sources may be stars, with a few quasars among them."""
    found = []
    for label in np.unique(classes):
        has_z = is_redshift(z[classes == label])
        if LEAST_ROWS <= has_z.sum() < len(has_z) / 2:
            found.append(
                f"Only {has_z.mean():.0%} of the class {label} have a redshift, and the rest are "
                "taken to be like them. If those are stars, label them star, or they get no flag."
            )
    return found


def select(dataset: Dataset, model: Estimator, labels: Labels, selection: Selection) -> Spectra:
    """Read a dataset for an unfitted model, and apply the cuts."""
    table: pa.Table = dataset.table
    if not len(table):
        raise PhotozError(f"{dataset.description} has no rows")
    features = model.training_features(table)
    photometry = features.photometry
    labels.check_apart_from(photometry, table.column_names)
    z = labels.redshifts(table)
    check_redshifts(features, z)
    weight = numbers(table, labels.weight) if labels.weight else np.ones(len(z))
    lrg, lrg_method = find_lrgs(table, features, labels, selection.lrg)
    objects, notes = number_objects(dataset, features, z, labels.id, (labels.ra, labels.dec))

    classes = labels.class_labels(table)
    if labels.classes == BY_REDSHIFT and np.sum(z == 0) > is_redshift(z).sum():
        raise PhotozError(
            "most redshifts are exactly 0, which may mean a star or no spectrum; name a column of "
            "classes as data.classes"
        )
    cuts = usable_rows(model, features, z, classes)
    if labels.redshift is None:
        del cuts[_NO_REDSHIFT]
    low, high = Photometry.mag_range
    for name in selection.detected:
        mag = numbers(table, name)
        cuts[f"no detection in {name}"] = (mag > low) & (mag < high)
    if labels.weight:
        cuts["no positive weight"] = np.isfinite(weight) & (weight > 0)
    if selection.mag_max is not None and photometry.bands:
        # An object without a positive flux there is fainter than any limit.
        no_flux = features.measurements.flux[:, features.feature_set.reference_slot] <= 0
        too_faint = no_flux | (features.reference_mag >= selection.mag_max)
        cuts[f"{photometry.reference} >= {selection.mag_max}"] = ~too_faint
    if selection.lrg and lrg is not None:
        cuts[f"not an LRG by {lrg_method}"] = lrg
    if dataset.own_test_file and dataset.test is not None:
        is_tested = np.isin(objects, objects[dataset.test])
        cuts["training rows that repeat a test object"] = dataset.test | ~is_tested
    passes_other_cuts = apply_cuts(cuts)[0]

    z_min = -math.inf if selection.z_min is None else selection.z_min
    z_max = min(dataset.z_max, math.inf if selection.z_max is None else selection.z_max)
    if where := selection.where:
        # Its limits on the redshift are cuts on redshift like any other.
        cuts[where.failure] = where.holds(table, ignoring_limits_on=labels.redshift)
        passes_other_cuts &= cuts[where.failure]
        if labels.redshift:
            low, high = where.limits_on(table, labels.redshift)
            z_min, z_max = max(z_min, low), min(z_max, high)
    unlabelled = ~is_redshift(z) & ~is_star(z)
    unlabelled = apply_cuts(cuts | {_NO_REDSHIFT if classes is None else _NO_CLASS: unlabelled})[0]
    stars = apply_cuts(cuts | {_STARS: is_star(z)})[0]
    stars &= model.learns_without_spectra and labels.redshift is not None and classes is None
    stellar = []
    if classes is not None:
        unlabelled &= classes == NO_LABEL
        stellar = stellar_labels(classes, z)
    true_z = true_redshifts(z, classes, stellar)
    unlabelled &= model.learns_without_spectra and labels.redshift is not None
    if unlabelled.any():
        notes.append(f"{unlabelled.sum():,} rows without a redshift are taken as the target.")
    sides = {"below": f"z < {round(z_min, 6)}", "beyond": f"z >= {round(z_max, 6)}"}
    if math.isfinite(z_min) and labels.redshift:
        cuts[sides["below"]] = ~(true_z < z_min)
    if math.isfinite(z_max) and labels.redshift:
        cuts[sides["beyond"]] = ~(true_z >= z_max)
    selected, removed = apply_cuts(cuts)
    check_any_left(int(selected.sum()), removed)
    if classes is not None:
        names, counts = np.unique(classes[selected], return_counts=True)
        listed = ", ".join(f"{name} {count:,}" for name, count in zip(names, counts, strict=True))
        if len(names) <= MOST_CLASSES:
            notes.append(f"Classes: {listed}. Taken for stars: {', '.join(stellar) or 'none'}.")
            notes += _about_few_redshifts(classes[selected], true_z[selected])
    elif removed.get(_STARS, 0) >= LEAST_ROWS and model.learns_classes and not stars.any():
        notes.append(
            "To have the model flag stars, name a column of classes as data.classes, or say "
            f"data.classes={BY_REDSHIFT} to find them by their redshifts."
        )

    summary = DataSummary(
        description=dataset.description,
        simulated=dataset.simulated,
        cuts=dataset.cuts | removed,
        rows_selected=int(selected.sum()),
        columns=photometry.describe(),
        measurements=Census.take(features, table, photometry).by_column(photometry),
        redshift_column=labels.redshift,
        redshift_cuts={side: cut for side, cut in sides.items() if removed.get(cut)},
        redshift_range=(
            float(np.fmin.reduce(true_z[selected])),
            float(np.fmax.reduce(true_z[selected])),
        ),
        features=features.names,
        checksum=hashlib.sha256(redshift_bytes(z)).hexdigest(),
        notes=notes,
        mismatches=repeated_values(Subsample.take(features, table, photometry), photometry),
    )
    return Spectra(
        dataset=dataset,
        features=features,
        z=z,
        classes=classes,
        weight=weight,
        objects=objects,
        selected=selected,
        unlabelled=unlabelled,
        z_range=(z_min, z_max),
        stars=stars,
        outside_z_range=passes_other_cuts & ~selected,
        lrg=lrg,
        summary=summary,
    )
