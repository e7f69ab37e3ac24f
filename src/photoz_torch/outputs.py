"""The output columns that several models share, and the bits of `flags`."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntFlag
from typing import Self

import numpy as np

type Columns = dict[str, np.ndarray]  # by name, with one value a row

_COMMON = 0.1  # the share of rows from which a flag says something of the whole catalogue


class Flag(IntFlag):
    """Why a row is doubtful: the bits of the `flags` column, in which 0 is clean.

    Attributes:
        meaning: What the bit says of one row.
        warning: What it means for a catalogue in which the bit is common, if anything.

    >>> Flag.UNUSABLE.meaning
    'no redshift could be given'
    """

    meaning: str
    warning: str

    UNUSABLE = 1, "no redshift could be given", "have no redshift"
    MISSING_BAND = 2, "a band or other input is missing"
    MISSING_ERROR = 4, "a photometric error that the model uses is missing"
    OUTSIDE_COVERAGE = (
        8,
        "unlike the objects that the model learned from",
        "lie outside the training set's colours and magnitudes: do not trust their redshifts",
    )
    SEVERAL_PEAKS = (
        16,
        "p(z) has several peaks",
        "have a p(z) with several peaks, which z_phot and z_err alone describe poorly",
    )
    OUTSIDE_RANGE = 32, "z_phot is outside the model's reliable range"
    BEYOND_RANGE = (
        64,
        "probably more distant than the model reaches",
        "are probably more distant than the model reaches",
    )
    NOT_MAGNITUDES = (
        128,
        "the values are nothing like the training magnitudes",
        "hold values that are nothing like the training magnitudes",
    )
    UNDETECTED_BAND = 256, "a band is undetected"
    BELOW_RANGE = (
        512,
        "probably nearer than the model reaches",
        "are probably nearer than the model reaches",
    )
    SIMULATION_ONLY = (
        1024,
        "like no training spectrum: the redshift rests on simulation alone",
        "are like no training spectrum, so their redshifts rest on simulation alone",
    )
    LIKELY_STAR = (
        2048,
        "probably a star, or of another class without redshifts",
        "are probably stars, or of another class without redshifts, so that theirs mean nothing",
    )

    def __new__(cls, bit: int, meaning: str = "", warning: str = "") -> Self:
        flag = int.__new__(cls, bit)
        flag._value_ = bit
        flag.meaning = meaning
        flag.warning = warning
        return flag

    @property
    def key(self) -> str:
        """The name in files and tables."""
        return str(self.name).lower()


def flag_where(condition: np.ndarray | np.bool, flag: Flag) -> np.ndarray:
    return np.asarray(condition, np.int16) * np.int16(flag)


def count_flags(flags: np.ndarray) -> dict[str, int]:
    """How many rows carry each bit."""
    return {flag.key: int(np.count_nonzero(flags & flag.value)) for flag in Flag}


def without(counts: Mapping[str, int], flags: int) -> dict[str, int]:
    """The counts of all other flags than these."""
    return {flag.key: counts.get(flag.key, 0) for flag in Flag if not flag & flags}


def about_flags(counts: Mapping[str, int], rows: int) -> list[str]:
    """What it means when a flag is common."""
    found = []
    for flag in Flag:
        share = counts.get(flag.key, 0) / max(rows, 1)
        if flag.warning and share > _COMMON:
            found.append(f"{share:.0%} of the objects {flag.warning}.")
    return found


@dataclass(frozen=True)
class Column:
    """An output column.

    Args:
        name: Its name in tables and files.
        description: A line of plain ASCII, which files keep beside the column.
        estimates_redshift: Whether it is an alternative to `z_phot`, which reports then score too.
    """

    name: str
    description: str
    estimates_redshift: bool = False


def descriptions(columns: tuple[Column, ...]) -> dict[str, str]:
    return {column.name: column.description for column in columns}


def peak_columns(rank: int) -> tuple[Column, Column]:
    """The place and the probability of a peak of p(z); the likeliest has rank 1."""
    return (
        Column(f"z_peak{rank}", f"redshift of the peak of rank {rank} by probability"),
        Column(f"p_peak{rank}", f"probability of peak {rank}"),
    )


def column_above(z: float) -> Column:
    return Column(f"p_above_{z:g}", f"probability of being no star, and of lying beyond z = {z:g}")


Z_PHOT = Column("z_phot", "photometric redshift")
Z_ERR = Column("z_err", "standard deviation of p(z)")
FLAGS = Column("flags", "0 is clean; " + ", ".join(f"{flag.value} {flag.key}" for flag in Flag))
P_FAR = Column("p_far", "probability of lying beyond the near/far boundary")
P_BEYOND = Column("p_beyond", "probability of lying beyond the model's redshift range")
P_BELOW = Column("p_below", "probability of lying below the model's redshift range")
MIXTURE_COLUMNS = (
    Column("pdf_weights", "relative weights of the Gaussians of p(z)"),
    Column("pdf_means", "means of the Gaussians of p(z)"),
    Column("pdf_sigmas", "standard deviations of the Gaussians of p(z)"),
    Column("pdf_lower", "where p(z) is cut off, if not at 0"),
)


@dataclass(frozen=True)
class Boundary:
    """An output column that gives the probability of lying across a redshift.

    Attributes:
        name: Its key among the results.
        title: Its heading in a report.
        column: The output column.
        z: The redshift.
        classes: What objects on this side, and across it, are called.
        across_is_above: Whether the column is for higher redshifts, or for lower ones.
    """

    name: str
    title: str
    column: str
    z: float
    classes: tuple[str, str]
    across_is_above: bool = True

    def is_across(self, z: np.ndarray) -> np.ndarray:
        return z > self.z if self.across_is_above else z < self.z
