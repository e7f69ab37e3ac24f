"""What a user should worry about, given the n(z) of some bins."""

from collections.abc import Callable, Sequence

from photoz_torch.estimators import Estimator
from photoz_torch.evaluation.concerns import about_stars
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


def about_bins(model: Estimator, bins: Sequence[Bin], spectra: HeldOut | None) -> list[str]:
    found = list(spectra.concerns) if spectra else [NO_SPECTRA]
    if model.provenance_.get("simulated"):
        found.append("The model was trained on simulated data.")
    if which := _which(bins, lambda part: not part.rows):
        found.append(f"There are no objects in {which}.")
    if which := _which(bins, lambda part: (part.unlike_spectra or 0) > _UNLIKE):
        found.append(
            f"Over {_UNLIKE:.0%} of {which} is like no spectrum. The errors allow for the bias "
            "that models usually have there, but nothing has measured it."
        )
    if spectra and (
        which := _which(bins, lambda x: bool(x.rows) and (x.effective_spectra or 0) < _FEW_SPECTRA)
    ):
        found.append(
            f"Under {_FEW_SPECTRA} effective spectra fall in {which}, so even the errors are rough."
        )
    if which := _which(bins, lambda part: (part.stars or 0) > _STARS):
        found.append(f"Over {_STARS:.0%} of {which} is expected to be stars that were not flagged.")
    found += about_stars(model)
    if not model.object_classes_:
        found.append("The model knows no stars. Any in the catalogue count as galaxies.")
    if spectra:
        found.append(
            "The errors leave out any selection of the spectra by redshift at fixed colour and "
            "magnitude, and the sample variance of a small field."
        )
    return found
