"""Read and write tables in chunks; sky geometry."""

from photoz_torch.catalog.formats import FileOptions
from photoz_torch.catalog.read import read_table
from photoz_torch.catalog.sky import crossmatch, stripe
from photoz_torch.catalog.write import write_table

__all__ = ["FileOptions", "crossmatch", "read_table", "stripe", "write_table"]
