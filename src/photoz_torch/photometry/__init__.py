"""From a catalogue's columns to measurements, and from measurements to a model's features."""

from photoz_torch.photometry.features import Features, FeatureSet, read_features
from photoz_torch.photometry.measurements import Measurements, State
from photoz_torch.photometry.photometry import Photometry
from photoz_torch.photometry.reading import read_measurements

__all__ = [
    "FeatureSet",
    "Features",
    "Measurements",
    "Photometry",
    "State",
    "read_features",
    "read_measurements",
]
