"""Training data: the embedded sample, simulated quasars, pinned public sets and users' files."""

from photoz_torch.datasets.dataset import Dataset
from photoz_torch.datasets.named import load_dataset

__all__ = ["Dataset", "load_dataset"]
