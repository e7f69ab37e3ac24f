"""What a user should worry about, given the n(z) of some bins."""

from collections.abc import Callable, Sequence

from photoz_torch.estimators import Estimator
from photoz_torch.outputs import about_flags, without
from photoz_torch.photometry.inspection import Findings
from photoz_torch.photometry.sampling import about_seen_rows
from photoz_torch.tomography.held_out import HeldOut
from photoz_torch.tomography.results import Bin

_UNLIKE, _STARS = 0.1, 0.02  # shares of a bin
_FEW_SPECTRA = 20

NO_SPECTRA = (
    "No held-out spectra are at hand, so each n(z) is the stacked p(z), uncorrected and without "
    "errors. Give the folder of the training run, or spectra that the model has never seen "
    "(--spectra)."
)


def _which(bins: Sequence[Bin], holds: Callable[[Bin], bool]) -> str:
    numbers = [str(number) for number, part in enumerate(bins, 1) if holds(part)]
    return f"bin{'s' * (len(numbers) > 1)} {', '.join(numbers)}" if numbers else ""


def about_catalogue(model: Estimator, findings: Findings, flags: dict[str, int]) -> list[str]:
    """All that `photoz predict` would say of it."""
    telling = without(flags, model.predictor_.constant_flags)
    found = findings.mismatches + about_flags(telling, flags["rows"])
    return found + about_seen_rows(findings.seen_in_training) + [*model.describe().caveats]


def _about_unlike(number: int, part: Bin) -> str:
    text = f"{part.unlike_spectra:.0%} of bin {number} is like no spectrum"
    if part.mean_error is None:
        return f"{text}. So it has no errors: its n(z) is the stacked p(z), and may be far off."
    return f"{text}. Its errors allow for the usual bias there, but nothing has measured that."


def about_bins(model: Estimator, bins: Sequence[Bin], spectra: HeldOut | None) -> list[str]:
    found = list(spectra.concerns) if spectra else [NO_SPECTRA]
    if which := _which(bins, lambda part: not part.rows):
        found.append(f"There are no objects in {which}.")
    for number, part in enumerate(bins, 1):
        if (part.unlike_spectra or 0) > _UNLIKE:
            found.append(_about_unlike(number, part))
    if which := _which(
        bins, lambda x: x.mean_error is not None and (x.effective_spectra or 0) < _FEW_SPECTRA
    ):
        found.append(
            f"Under {_FEW_SPECTRA} effective spectra fall in {which}, so even the errors are rough."
        )
    if which := _which(bins, lambda part: (part.stars or 0) > _STARS):
        found.append(f"Over {_STARS:.0%} of {which} is expected to be stars that were not flagged.")
    found += model.describe().concerns
    if model.predictor_.classes.has_redshifts.all():
        found.append("The model knows no stars. Any in the catalogue count as galaxies.")
    if any(part.mean_error is not None for part in bins):
        found.append(
            "The errors leave out any selection of the spectra by redshift at fixed colour and "
            "magnitude, and the sample variance of a small field."
        )
    return found
