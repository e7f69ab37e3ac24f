"""Which of the ensemble's recipes suits some rows."""

from photoz_torch.fitted.networks import Networks
from photoz_torch.fitting.ensemble import EnsembleSettings
from photoz_torch.fitting.fine_tune import fine_tune
from photoz_torch.fitting.inputs import Fit, FitOptions, TrainingSet
from photoz_torch.fitting.pretrain import fit_with_spectra, fit_without_spectra
from photoz_torch.fitting.supervised import fit_supervised


def fit_networks(
    rows: TrainingSet, settings: EnsembleSettings, options: FitOptions, old: Networks | None
) -> Fit:
    """The p(z) of all the rows, or of one class's."""
    if old:
        return Fit(fine_tune(rows, settings, options, old))
    if settings.filters is None:
        return Fit(fit_supervised(rows, settings, options))
    if rows.in_range.any():
        return fit_with_spectra(rows, settings, options)
    return fit_without_spectra(rows, settings, options)
