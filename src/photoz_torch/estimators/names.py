"""Keeping a catalogue's own columns apart from those that models give."""

from collections.abc import Collection

from photoz_torch.estimators import KINDS
from photoz_torch.outputs import FLAGS, P_BELOW, P_BEYOND, Z_ERR, Z_PHOT


def output_name(name: str, also_taken: Collection[str] = ()) -> str:
    """A copied column gives way if any model has one of its name, as SDSS's `flags` must."""
    columns = [Z_PHOT, Z_ERR, FLAGS, P_BEYOND, P_BELOW]
    for estimator in KINDS.values():
        columns += estimator.columns
    taken = {column.name for column in columns}.union(also_taken)
    return f"input_{name}" if name.lower() in taken else name
