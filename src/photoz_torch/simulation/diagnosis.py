"""Starting a fit to colours: wrong curves and exchanged bands are refused, and far bands found.

That must come first, since the fit's corrections can make nearly anything look right.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import Self

import torch
from torch import Tensor

from photoz_torch.errors import PhotozError
from photoz_torch.photometry.filters import misplacements
from photoz_torch.photometry.measurements import MAG_PER_LN
from photoz_torch.simulation.calibration import Batch, Calibrator, Redshifts
from photoz_torch.simulation.likelihood import Observed
from photoz_torch.simulation.populations import Populations
from photoz_torch.simulation.search import Table

_BLUR, _SWAP_GAIN = 0.06, 1.0  # a share of the flux; nats a row
# Factors by which the curves may be off, and the nats a row that each must gain to be believed.
# Quasars alone, or Vega magnitudes, gain up to 6 at a factor of three.
_MISPLACEMENTS = {10: 1.5, 1 / 10: 1.5, 3: 8.0, 1 / 3: 8.0}

_OFFSETS = (0.15, 0.3, 0.45, 0.65, 0.9, 1.35, 1.9)  # magnitudes; the fit itself finds the first
_SCANNED_ROWS, _JUDGED_ROWS = 64, 1000
_CLEAR_GAIN, _SEVERAL_BANDS_GAIN = 0.3, 2.0  # nats a row
_DECISIVE = 40.0  # nats; the noise of a fit is about a third of this
_SPECTRA_AS_GOOD_AS_COLORS = 10
_WRONG_REDSHIFT = 10.0  # nats below a typical spectrum

_GROSS_STEPS, _GROSS_LEARNING_RATE, _GROSS_BLUR = 30, 5.0, 0.3
_GROSS_OFFSET = 0.25  # in ln(flux); the fit itself finds smaller ones


def fit_to_colors(
    start: Callable[[], Calibrator], steps: int, bands: Sequence[str], spectra: Redshifts | None
) -> tuple[Populations, Populations | None]:
    """The fitted populations, and any with other zero points that did about as well.

    Args:
        start: Gives a calibrator of new, uncorrected populations.
        steps: Of the whole fit.
        bands: Their names.
        spectra: They decide whether a band is far off.
    """
    usual, offset = start(), start()
    has_far_band = _find_far_band(offset, spectra)
    _check_curves(usual, offset, bands)
    if not has_far_band:
        return _fitted(usual, steps), None

    judge, several = Judge.of(start(), _JUDGED_ROWS, spectra), start()
    _find_gross_offsets(several)
    if judge.score(several.model) > judge.score(offset.model) + _SEVERAL_BANDS_GAIN:
        offset = several
    # A selection by colour can look like an offset. Only a short fit from each start can tell.
    plain, moved = (_fitted(each, steps // 3) for each in (usual, offset))
    gain = judge.log_posterior(moved) - judge.log_posterior(plain)
    best = _fitted(offset if gain > _DECISIVE else usual, steps - steps // 3)
    return best, moved if abs(gain) <= _DECISIVE else None


def _fitted(calibrator: Calibrator, steps: int) -> Populations:
    calibrator.fit_shares()
    calibrator.fit(steps)
    return calibrator.model


def _gain(other: Tensor, as_given: Tensor, corrected: Tensor) -> float:
    """In nats for a typical row; none if another zero point does as well."""
    return float((other - as_given).median()) if (other - corrected).median() > 0 else 0.0


def _check_curves(calibrator: Calibrator, corrected: Calibrator, bands: Sequence[str]) -> None:
    """Refuse colours that are far more like galaxies' at other wavelengths, or in another order.

    Args:
        calibrator: Of populations without corrections.
        corrected: The same after `_find_far_band`.
        bands: Their names.
    """
    model, batch = calibrator.model, calibrator.random_batch()
    before = calibrator.log_evidence(batch, _BLUR), corrected.log_evidence(batch, _BLUR)
    for factor, moved, filters in misplacements(model.view.filters, _MISPLACEMENTS):
        other = Populations(model.view._replace(filters=filters), model.families)
        gain = _gain(replace(calibrator, model=other).log_evidence(batch, _BLUR), *before)
        if gain > _MISPLACEMENTS[factor]:
            raise PhotozError(
                f"the curves {', '.join(moved)} cannot explain the catalogue: its colours are "
                f"far more like galaxies' or quasars' at {factor:.2g} times their wavelengths. "
                "Are they the right filters? A file's wavelengths are angstroms unless its "
                "header says otherwise, as in '# wavelength (nm)'"
            )

    gains = {}
    for words, columns in _other_orders(bands).items():
        flux, variance, seen = (part[:, columns] for part in batch.rows[:3])
        exchanged = batch._replace(rows=Observed(flux, variance, seen, batch.rows.magnitude))
        gains[words] = _gain(calibrator.log_evidence(exchanged, _BLUR), *before)
    words = max(gains, key=gains.__getitem__)
    if gains[words] > _SWAP_GAIN:
        raise PhotozError(
            f"the colours are far more like those of galaxies or quasars {words}. List the "
            "bands from blue to red, as the filters are; if the order is right, a zero point "
            "is far from AB, and needs ab_offsets"
        )


def _other_orders(bands: Sequence[str]) -> dict[str, list[int]]:
    order = list(range(len(bands)))
    others = {"in reverse order": order[::-1]}
    for blue, red in pairwise(order):
        words = f"with {bands[blue]} and {bands[red]} exchanged"
        others[words] = [*order[:blue], red, blue, *order[red + 1 :]]
    return others


@dataclass(frozen=True)
class Judge:
    """Scores any populations on the same rows: by their colours, and far more by any spectra."""

    calibrator: Calibrator
    batch: Batch
    spectra: tuple[Batch, Tensor] | None

    @classmethod
    def of(cls, calibrator: Calibrator, rows: int, spectra: Redshifts | None) -> Self:
        known = spectra and calibrator.spectra_batch(spectra, rows)
        return cls(calibrator, calibrator.random_batch(rows), known)

    @torch.no_grad()
    def score(self, model: Populations, tables: Sequence[Table] | None = None) -> float:
        """In nats a row. The shares are left free, or a rare class could never win."""
        calibrator = replace(self.calibrator, model=model, generator=torch.Generator())
        tables = tables or Table.all_of(model, self.batch.bins)
        by_member, log_shares = calibrator.by_member(self.batch, tables), torch.zeros(len(tables))
        for _ in range(10):
            log_shares = ((by_member + log_shares).softmax(1).mean(0) + 1e-4).log()
        of_colors = float((by_member + log_shares).logsumexp(1).mean())
        if self.spectra is None:
            return of_colors
        batch, step = self.spectra
        of_spectra = calibrator.at_redshifts(batch, tables, step).log_weight.logsumexp(1)
        of_spectra = of_spectra.clamp(min=of_spectra.median() - _WRONG_REDSHIFT).mean()
        trust = len(step) / (len(step) + _SPECTRA_AS_GOOD_AS_COLORS)
        return trust * float(of_spectra) + (1 - trust) * of_colors

    @torch.no_grad()
    def log_posterior(self, model: Populations) -> float:
        return self.calibrator.worth * self.score(model) - float(model.penalty())


@torch.no_grad()
def _find_far_band(calibrator: Calibrator, spectra: Redshifts | None) -> bool:
    """Try each band's zero point in turn, and keep the best if it is far off and clearly better."""
    model, judge = calibrator.model, Judge.of(calibrator, _SCANNED_ROWS, spectra)
    zero_points, tables = model.corrections["zero_points"], Table.all_of(model, judge.batch.bins)
    unit = MAG_PER_LN * model.WIDTHS["zero_points"]
    scores = {(0, 0.0): judge.score(model, tables) + _CLEAR_GAIN}
    for band, size, sign in product(range(len(zero_points)), _OFFSETS, (1, -1)):
        zero_points[band] = sign * size / unit
        scores[band, sign * size] = judge.score(model, tables)
        zero_points[band] = 0
    band, offset = max(scores, key=scores.__getitem__)
    is_far = abs(offset) > _OFFSETS[0]
    zero_points[band] = is_far * offset / unit
    return is_far


def _find_gross_offsets(calibrator: Calibrator) -> None:
    """Move several zero points as far as Vega's, where `fit` would never find its way."""
    zero_points = calibrator.model.corrections["zero_points"]
    optimizer = torch.optim.Adam([zero_points], betas=(0.5, 0.9))
    for step in range(_GROSS_STEPS):
        left = 1 - step / _GROSS_STEPS
        optimizer.param_groups[0]["lr"] = _GROSS_LEARNING_RATE * left
        optimizer.zero_grad()
        calibrator.loss(blur=_GROSS_BLUR * left).backward(inputs=[zero_points])
        optimizer.step()
    with torch.no_grad():
        zero_points -= zero_points.median()
        zero_points *= calibrator.model.bands.log_zero_points.abs() > _GROSS_OFFSET
