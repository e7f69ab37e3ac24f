"""The bits of the `flags` column."""

from enum import IntFlag

import numpy as np


class Flag(IntFlag):
    """Why a row is doubtful; 0 is clean."""

    UNUSABLE = 1
    MISSING_BAND = 2
    MISSING_ERROR = 4
    OUTSIDE_COVERAGE = 8
    SEVERAL_PEAKS = 16
    OUTSIDE_RANGE = 32
    BEYOND_RANGE = 64
    NOT_MAGNITUDES = 128


MEANINGS = {
    Flag.UNUSABLE: "no redshift could be given",
    Flag.MISSING_BAND: "a magnitude or other input is missing",
    Flag.MISSING_ERROR: "a photometric error that the model uses is missing",
    Flag.OUTSIDE_COVERAGE: "outside the training set's colours and magnitudes",
    Flag.SEVERAL_PEAKS: "p(z) has several peaks",
    Flag.OUTSIDE_RANGE: "z_phot is outside the model's reliable range",
    Flag.BEYOND_RANGE: "probably more distant than the model reaches",
    Flag.NOT_MAGNITUDES: "the values are nothing like the training magnitudes",
}


def flag_where(condition: np.ndarray, flag: Flag) -> np.ndarray:
    return condition.astype(np.int16) * np.int16(flag)


def count_flags(flags: np.ndarray) -> dict[str, int]:
    """How many rows carry each bit, by its lower-case name."""
    return {str(flag.name).lower(): int(np.count_nonzero(flags & flag.value)) for flag in Flag}
