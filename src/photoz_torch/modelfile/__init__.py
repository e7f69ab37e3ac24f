"""Writing and reading model files, and bringing those of earlier releases up to date."""

from photoz_torch.modelfile.archive import (
    FORMAT,
    SavedModel,
    checksum,
    from_bytes,
    model_path,
    naming,
    read,
    save_fingerprints,
    to_bytes,
)
from photoz_torch.modelfile.documents import NOT_SAVED

__all__ = [
    "FORMAT",
    "NOT_SAVED",
    "SavedModel",
    "checksum",
    "from_bytes",
    "model_path",
    "naming",
    "read",
    "save_fingerprints",
    "to_bytes",
]
