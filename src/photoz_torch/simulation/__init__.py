"""Galaxies, quasars and stars through any filters, with a catalogue's noise, limits and gaps."""

from photoz_torch.photometry.filters import Filter, filter_names, load_filter
from photoz_torch.simulation.simulator import Simulated, Simulator
from photoz_torch.simulation.spectra import synthetic_fluxes

__all__ = ["Filter", "Simulated", "Simulator", "filter_names", "load_filter", "synthetic_fluxes"]
