"""One chunk of a catalogue to output columns."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from photoz_torch.catalog.columns import locate, to_arrow
from photoz_torch.catalog.formats import FileOptions
from photoz_torch.catalog.qp import NO_REDSHIFT
from photoz_torch.catalog.sky import degrees, stripe
from photoz_torch.errors import check_count, check_number
from photoz_torch.estimators import Estimator, output_name
from photoz_torch.outputs import MIXTURE_COLUMNS, Column, descriptions
from photoz_torch.pdf import Mixture
from photoz_torch.photometry import Features, Photometry

log = logging.getLogger(__name__)

MAX_GRID_POINTS = 10_001
GRID_COLUMNS = ("yvals", "zmode", "grid_mass")
STRIPE = Column("stripe", "geometric SDSS stripe; 0 if there is none")


@dataclass(frozen=True, kw_only=True)
class Request:
    """How to read a catalogue, and what to write besides the model's own columns.

    Args:
        id: The ID column, which is written first. By default the training set's, if it is there.
        keep: Further columns to copy.
        grid: (highest redshift, points) of the p(z) grid, which starts at 0.
        mixture: Whether to write the parameters of p(z), which `Mixture.read` takes back.
        position: The RA and Dec columns. If given, rows are written by SDSS stripe.
        photometry: How the catalogue is written, if not as the training set was. See
            `Photometry.respelled`.
        absent: Bands that a file may lack. They are then unobserved in all its rows.
        files: The format or the column names of text files that do not say.
        p_above: Redshifts, for each of which the probability of lying beyond it is written.
    """

    id: str | None = None
    keep: Sequence[str] = ()
    grid: tuple[float, int] | None = None
    mixture: bool = False
    position: tuple[str, str] | None = None
    photometry: Photometry | None = None
    absent: Sequence[str] = ()
    files: FileOptions | None = None
    p_above: Sequence[float] = ()

    @property
    def copied(self) -> list[str]:
        """The input columns that go to the output."""
        return [*filter(None, [self.id]), *(self.position or ()), *self.keep]


def default_grid(
    model: Estimator, z_max: float | None = None, points: int | None = None
) -> tuple[float, int]:
    """To a fifth beyond the training redshifts, in at least 300 steps of at most 0.01."""
    if z_max is None:
        z_max = max(round(1.2 * float(model.z_quantiles_[-1]), 1), 0.1)
    check_number("the p(z) grid's upper end", z_max, 0.01, 100)
    if points is None:
        points = max(300, round(z_max / 0.01)) + 1
    check_count("the number of p(z) grid points", points, 2, MAX_GRID_POINTS)
    return z_max, points


def cell_edges(grid: np.ndarray) -> np.ndarray:
    """Of the cell around each point. The first and the last are half cells."""
    return np.concatenate([grid[:1], (grid[1:] + grid[:-1]) / 2, grid[-1:]])


def grid_columns(
    columns: dict[str, np.ndarray], pdf: Mixture, grid: np.ndarray
) -> dict[str, np.ndarray]:
    """p(z) for qp, normalised on the grid.

    Each value is the mean density around its point, so that no narrow peak is missed. A row that
    has nothing on the grid is 0 throughout, and so adds nothing to a sum.
    """
    edges = cell_edges(grid)
    density = pdf.in_bins(edges)
    density[np.isnan(density[:, 0])] = 0
    mass = density.sum(1)
    density /= np.where(mass > 0, mass, 1)[:, None]
    density = np.divide(density, np.diff(edges), out=np.empty(density.shape, np.float32))
    mode = columns.get("z_mode")
    if mode is None:
        mode = np.where(mass > 0, grid[density.argmax(1)], columns["z_phot"])
    return {"yvals": density, "zmode": np.nan_to_num(mode, nan=NO_REDSHIFT), "grid_mass": mass}


def check_grid(model: Estimator, z_max: float, z_min: float = -math.inf) -> None:
    lowest, highest = model.z_quantiles_[[0, -1]]
    lost = "What lies beyond it is cut off; grid_mass says how much of each p(z) is left."
    if z_max < highest:
        message = "The p(z) grid ends at %g, but the training redshifts reach %.3g. %s"
        log.warning(message, z_max, highest, lost)
    if z_min > lowest:
        message = "The p(z) grid begins at %g, but the training redshifts at %.3g. %s"
        log.warning(message, z_min, lowest, lost)


def in_single_precision(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """That is far finer than any photometric redshift, and halves the file."""
    narrowed = dict(columns)
    for name, values in columns.items():
        if values.dtype.kind == "f":
            narrowed[name] = values.astype(np.float32, order="C", copy=False)
    return narrowed


def described(model: Estimator, request: Request) -> dict[str, str]:
    """Each column that a job may write of its own, with its description."""
    above = model.predictor_.columns_above(request.p_above)
    return descriptions((*model.predictor_.columns, *above, *MIXTURE_COLUMNS, STRIPE))


def copied_name(model: Estimator, request: Request, name: str) -> str:
    """What an input column is called in the output."""
    return output_name(name, (*GRID_COLUMNS, *described(model, request)))


def predict_chunk(
    model: Estimator, chunk: pa.Table, features: Features, request: Request, copied: Sequence[str]
) -> pa.Table:
    """The ID, the model's columns, then the kept ones.

    Args:
        model: A fitted model.
        chunk: Rows of the catalogue.
        features: What the model makes of them.
        request: What to write.
        copied: The columns to copy, as the first input file spells them.
    """
    parts = []
    for columns, pdf in model.predict_chunks(features, request.p_above):
        if request.grid:
            columns |= grid_columns(columns, pdf, np.linspace(0, *request.grid))
        if request.mixture:
            columns |= pdf.to_columns()
        columns = in_single_precision(columns)
        parts.append(pa.table({name: to_arrow(values) for name, values in columns.items()}))
    result = pa.concat_tables(parts)
    if request.position:
        ra, dec = (degrees(chunk, name) for name in request.position)
        result = result.append_column(STRIPE.name, pa.array(stripe(ra, dec)))
    for index, name in enumerate(copied):
        stored = locate(chunk.column_names, name)[0]
        field = chunk.schema.field(stored).with_name(copied_name(model, request, name))
        is_id = request.id and index == 0
        result = result.add_column(0 if is_id else result.num_columns, field, chunk[stored])
    return result
