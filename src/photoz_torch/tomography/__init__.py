"""The redshift distributions of tomographic bins, with errors that include the model's."""

from photoz_torch.tomography.held_out import HeldOut
from photoz_torch.tomography.nz import tomography
from photoz_torch.tomography.results import Bin, Tomography

__all__ = ["Bin", "HeldOut", "Tomography", "tomography"]
