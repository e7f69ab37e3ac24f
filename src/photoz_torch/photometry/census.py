"""How many values of each kind a catalogue holds, and whether they can be what they are read as.

The counts never change what a value means. They are reported, or the catalogue is refused whole.
"""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from photoz_torch.errors import PhotozError
from photoz_torch.photometry.features import Features
from photoz_torch.photometry.measurements import LARGEST_MAG_ERROR
from photoz_torch.photometry.photometry import Photometry
from photoz_torch.photometry.reading import read_extinction

_BRIGHTEST_GALAXY_MAG = 5.0
ENOUGH_ROWS = 20  # fewer say too little about a whole column
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Census:
    """Counts over a catalogue's rows. Those of its parts can be added.

    Attributes:
        rows: All rows.
        rows_without_magnitudes: Those with an invalid value, or brighter than any galaxy.
        rows_with_rising_extinction: Those whose reddest band has more than their bluest.
        detected, undetected, unobserved: (M,), each slot's states.
        not_positive: (M,), the detected fluxes of 0 or less.
        with_limit: (M,), the non-detections that give a limit.
        invalid: (M,), the unobserved values that were no known marker.
        useless_error: (M,), the magnitudes whose error is missing, or far larger than the flux.
    """

    rows: int
    rows_without_magnitudes: int
    rows_with_rising_extinction: int
    detected: np.ndarray
    undetected: np.ndarray
    unobserved: np.ndarray
    not_positive: np.ndarray
    with_limit: np.ndarray
    invalid: np.ndarray
    useless_error: np.ndarray

    @classmethod
    def take(cls, features: Features, table: Any, photometry: Photometry) -> Self:
        """Count `features`, which `photometry` read from `table`. That may be None."""
        measurements, mags = features.measurements, features.mags
        detected, undetected = measurements.detected, measurements.undetected
        no_magnitudes = measurements.invalid.any(1)
        if photometry.bands and photometry.mag_range == Photometry.mag_range:
            no_magnitudes |= np.fmax.reduce(mags, axis=1) < _BRIGHTEST_GALAXY_MAG
        rising = 0
        if table is not None and len(photometry.extinction_columns) > 1:
            bluest, *_, reddest = read_extinction(table, photometry).values()
            rising = int(np.sum(reddest > bluest))
        useful_error = features.mag_errors < LARGEST_MAG_ERROR
        return cls(
            rows=len(features),
            rows_without_magnitudes=int(no_magnitudes.sum()),
            rows_with_rising_extinction=rising,
            detected=detected.sum(0),
            undetected=undetected.sum(0),
            unobserved=measurements.unobserved.sum(0),
            not_positive=(detected & (measurements.flux <= 0)).sum(0),
            with_limit=(undetected & (measurements.error > 0)).sum(0),
            invalid=measurements.invalid.sum(0),
            useless_error=(~np.isnan(mags) & ~useful_error).sum(0),
        )

    def __add__(self, other: Self) -> Self:
        names = [field.name for field in fields(self)]
        return type(self)(*(getattr(self, name) + getattr(other, name) for name in names))

    def by_column(self, photometry: Photometry) -> dict[str, dict[str, int]]:
        """Each slot's counts, under the name of its column."""
        kinds = ("detected", "not_positive", "undetected", "with_limit", "unobserved", "invalid")
        counts = {}
        for slot, column in enumerate(photometry.mag_columns):
            counts[column] = {kind: int(getattr(self, kind)[slot]) for kind in kinds}
        return counts

    def check(self, photometry: Photometry, needs_errors: bool, for_training: bool = False) -> None:
        """Refuse a catalogue that cannot be what `photometry` reads it as."""
        if self.rows < ENOUGH_ROWS:
            return
        # A prediction flags bad rows one by one, but training would learn from them.
        self._check_magnitudes(photometry, tolerated=0.1 if for_training else 0.5)
        self._check_limits(photometry)
        self._check_extinction(photometry)
        if needs_errors:
            self._check_errors(photometry)

    def _check_limits(self, photometry: Photometry) -> None:
        if photometry.bands and (self.with_limit > _NEARLY_ALL * self.rows).all():
            raise PhotozError(
                f"nearly every value is an upper limit. If an error like {photometry.limit_error} "
                "only means that there is none, say data.limit_error=null (--limit-error none)"
            )

    def _check_magnitudes(self, photometry: Photometry, tolerated: float) -> None:
        if self.rows_without_magnitudes > tolerated * self.rows:
            remedy = "check their zero point"
            if photometry.flux_zero_point is None:
                remedy = (
                    "if they are fluxes, give their zero point (data.flux_zero_point, or "
                    "--flux-zero-point); state any marker for a gap as unobserved"
                )
            raise PhotozError(
                f"{self.rows_without_magnitudes:,} of {self.rows:,} rows hold values in "
                f"{', '.join(photometry.mag_columns)} that cannot be a galaxy's magnitudes: "
                f"{remedy}"
            )

    def _check_extinction(self, photometry: Photometry) -> None:
        """Refuse transmissions that were read as magnitudes, or the reverse."""
        if self.rows_with_rising_extinction > self.rows / 2:
            kind = "mag" if photometry.has_transmissions else "transmission"
            raise PhotozError(
                f"the extinction from {photometry.extinction} rises from {photometry.bands[0]} to "
                f"{photometry.bands[-1]}, as no dust's does: list the bands from blue to red, or "
                f"say data.extinction_kind={kind} (--extinction-kind {kind})"
            )

    def _check_errors(self, photometry: Photometry) -> None:
        """Refuse errors of which, in most bands, nearly none can be used."""
        measured = self.detected - self.not_positive
        useless = (measured >= ENOUGH_ROWS) & (self.useless_error > _NEARLY_ALL * measured)
        slots = [slot for slot in photometry.error_columns if useless[slot]]
        if len(slots) > len(photometry.error_columns) / 2:
            option = "mag_ivar" if photometry.flux_zero_point is None else "flux_ivar"
            columns = ", ".join(photometry.error_columns[slot] for slot in slots)
            raise PhotozError(
                f"nearly all errors in {columns} "
                "are missing, or far larger than the flux. If they are inverse variances, say "
                f"data.{option}=true (--{option.replace('_', '-')}); to do without errors, say "
                "data.mag_err=null (--mag-err none)"
            )
