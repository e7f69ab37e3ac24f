"""Saving and loading models, and bringing the files of earlier releases up to date."""

from photoz_torch.modelfile.archive import (
    FORMAT,
    checksum,
    from_bytes,
    is_saved_in,
    load,
    model_path,
    save,
    save_fingerprints,
    to_bytes,
)

__all__ = [
    "FORMAT",
    "checksum",
    "from_bytes",
    "is_saved_in",
    "load",
    "model_path",
    "save",
    "save_fingerprints",
    "to_bytes",
]
