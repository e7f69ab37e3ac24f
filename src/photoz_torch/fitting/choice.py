"""Which of the ensemble's recipes suits some rows."""

from dataclasses import replace

from photoz_torch.fitted.by_class import ClassMixture, SimulatedClasses
from photoz_torch.fitted.networks import Networks
from photoz_torch.fitting.classes import fit_classes
from photoz_torch.fitting.ensemble import EnsembleSettings
from photoz_torch.fitting.fine_tune import fit_networks
from photoz_torch.fitting.inputs import Fit, FitOptions, TrainingSet
from photoz_torch.fitting.with_filters import fit_with_filters


def fit_ensemble(
    rows: TrainingSet,
    settings: EnsembleSettings,
    options: FitOptions,
    old: Networks | ClassMixture | SimulatedClasses | None,
) -> Fit:
    before = old.networks if isinstance(old, SimulatedClasses) else old
    if rows.labels is not None or isinstance(before, ClassMixture):
        return fit_classes(rows, settings, options, before)
    if settings.filters is not None:
        return fit_with_filters(rows, settings, options)
    networks = fit_networks(rows, settings, options, before)
    if isinstance(old, SimulatedClasses):
        return Fit(replace(old, redshifts=networks.redshifts, networks=networks))
    return Fit(networks)
