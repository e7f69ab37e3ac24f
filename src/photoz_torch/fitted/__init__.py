"""Fitted models as frozen data, and their predictions. Nothing here trains, or needs Lightning."""

from photoz_torch.fitted.parts import Density, Head, Options
from photoz_torch.fitted.predictor import Predictor

__all__ = ["Density", "Head", "Options", "Predictor"]
