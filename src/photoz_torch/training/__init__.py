"""The Lightning modules and data modules, for the estimators and for a `Trainer` of your own."""

from photoz_torch.training.data import Batch, FullBatchData, PhotometryData, SimulatedData
from photoz_torch.training.ensemble import EnsembleModule
from photoz_torch.training.evidence import ClassifierModule, RegressorModule
from photoz_torch.training.fine_tuning import FineTuningModule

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
