"""The Lightning modules and data modules, for the estimators and for a `Trainer` of your own."""

from photoz_torch.training.data import Batch, FullBatchData, PhotometryData
from photoz_torch.training.ensemble import EnsembleModule
from photoz_torch.training.evidence import ClassifierModule, RegressorModule
from photoz_torch.training.fine_tuning import FineTuningModule
from photoz_torch.training.simulated import SimulatedData

__all__ = [
    "Batch",
    "ClassifierModule",
    "EnsembleModule",
    "FineTuningModule",
    "FullBatchData",
    "PhotometryData",
    "RegressorModule",
    "SimulatedData",
]
