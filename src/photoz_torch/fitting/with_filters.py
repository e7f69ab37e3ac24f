"""The recipe with filters and no labels: a simulation teaches both the classes and p(z)."""

import numpy as np

from photoz_torch.catalog.labels import GALAXY, QUASAR, STAR
from photoz_torch.fitted.by_class import SimulatedClasses
from photoz_torch.fitted.simulation import SpectraRegion
from photoz_torch.fitting.ensemble import EnsembleSettings
from photoz_torch.fitting.inputs import Fit, FitOptions, TrainingSet
from photoz_torch.fitting.pretrain import fit_with_spectra, fit_without_spectra
from photoz_torch.fitting.simulated_classes import fit_simulated_classifier
from photoz_torch.fitting.simulator import check_explained, fit_simulator, with_simulation


def fit_with_filters(rows: TrainingSet, settings: EnsembleSettings, options: FitOptions) -> Fit:
    nowhere = np.zeros(len(rows), bool)
    ruled_out = {GALAXY: nowhere, QUASAR: nowhere, STAR: ~np.isnan(rows.z)}
    simulator = fit_simulator(rows, settings, options, ruled_out)
    if rows.in_range.any():
        networks, simulator = fit_with_spectra(rows, simulator, settings, options)
    else:
        check_explained(simulator, options)
        networks = fit_without_spectra(rows, simulator, settings, options)
    classifier = fit_simulated_classifier(
        simulator, networks.bands, settings, options.for_part("classes")
    )
    density = SimulatedClasses(networks.redshifts, classifier, networks)
    region = networks.spectra_region or SpectraRegion()
    return with_simulation(density, simulator, rows, region, settings, options)
