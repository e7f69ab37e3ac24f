"""Saving and loading models, and bringing the files of earlier releases up to date."""

from photoz_torch.modelfile.archive import FORMAT, from_bytes, load, model_path, save, to_bytes

__all__ = ["FORMAT", "from_bytes", "load", "model_path", "save", "to_bytes"]
