"""One chunk of a catalogue to output columns."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from photoz_torch.catalog.columns import locate, numbers, to_arrow
from photoz_torch.catalog.sky import stripe
from photoz_torch.errors import check_count, check_number
from photoz_torch.estimators import Estimator
from photoz_torch.flags import Flag
from photoz_torch.mixture import Mixture

log = logging.getLogger(__name__)

MAX_GRID_POINTS = 10_001
GRID_COLUMNS = ("yvals", "zmode", "grid_mass")

DESCRIPTIONS = {
    "z_phot": "photometric redshift",
    "z_err": "standard deviation of p(z)",
    "flags": "0 is clean; " + ", ".join(f"{flag.value} {str(flag.name).lower()}" for flag in Flag),
    "p_far": "probability of lying beyond the near/far boundary",
    "z_phot_corr": "z_phot with the polynomial correction",
    "p_beyond": "probability of lying beyond the model's redshift range",
    **{f"z_{name}": f"{name} of p(z)" for name in ("mean", "median", "mode")},
    **{
        f"z_q{name}": f"{level}% quantile of p(z)"
        for name, level in (("025", 2.5), ("16", 16), ("84", 84), ("975", 97.5))
    },
    **{f"z_peak{rank}": f"redshift of the peak of rank {rank} by probability" for rank in "123"},
    **{f"z_peak{rank}_{end}": f"{end} end of peak {rank}" for rank in "123" for end in ("low", "high")},
    **{f"p_peak{rank}": f"probability of peak {rank}" for rank in "123"},
    "stripe": "geometric SDSS stripe; 0 if there is none",
}


@dataclass(frozen=True, kw_only=True)
class Request:
    """What is wanted besides the model's own columns."""

    id: str | None = None
    keep: Sequence[str] = ()
    grid: tuple[float, int] | None = None  # p(z) from 0 to this redshift, at this many points
    position: tuple[str, str] | None = None  # the RA and Dec columns, to find each row's stripe

    @property
    def copied(self) -> list[str]:
        return [*filter(None, [self.id]), *(self.position or ()), *self.keep]


def default_grid(model: Estimator, z_max: float | None = None, points: int | None = None) -> tuple[float, int]:
    """To a fifth beyond the training redshifts, in at least 300 steps of at most 0.01."""
    z_max = max(round(1.2 * float(model.z_quantiles_[-1]), 1), 0.1) if z_max is None else z_max
    check_number("the p(z) grid's upper end", z_max, 0.01, 100)
    points = max(300, round(z_max / 0.01)) + 1 if points is None else points
    check_count("the number of p(z) grid points", points, 2, MAX_GRID_POINTS)
    return z_max, points


def grid_columns(columns: dict[str, np.ndarray], pdf: Mixture, grid: np.ndarray) -> dict[str, np.ndarray]:
    """p(z) for qp: the mean density around each grid point, so that no peak is missed, normalised on the grid."""
    edges = np.concatenate([grid[:1], (grid[1:] + grid[:-1]) / 2, grid[-1:]])
    density = pdf.in_bins(edges)
    mass = density.sum(1)
    with np.errstate(invalid="ignore"):
        density /= mass[:, None] * np.diff(edges)
    mode = np.where(mass > 0, columns.get("z_mode", grid[density.argmax(1)]), np.nan)
    return {"yvals": density.astype(np.float32), "zmode": mode[:, None], "grid_mass": mass}


def check_grid(model: Estimator, z_max: float) -> None:
    if z_max < (highest := model.z_quantiles_[-1]):
        log.warning(
            "The p(z) grid ends at %g, but the training redshifts reach %.3g. What lies beyond it is cut off; "
            "grid_mass says how much of each p(z) is left.",
            z_max,
            highest,
        )


def narrowed(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Single precision is far finer than any photometric redshift, and halves the file."""
    return {name: values.astype(np.float32) if values.dtype.kind == "f" else values for name, values in columns.items()}


def output_name(name: str, also: Collection[str] = ()) -> str:
    """A copied column gives way if it is named like one of ours, as SDSS's `flags` is."""
    return f"input_{name}" if name.lower() in (*DESCRIPTIONS, *GRID_COLUMNS, *also) else name


def predict_chunk(
    model: Estimator, chunk: pa.Table, request: Request, names: Sequence[str], foreign: bool = False
) -> pa.Table:
    """The ID, the model's columns, then the kept ones. `names` are the copied columns, as the output spells them.

    With `foreign`, no row is taken for magnitudes.
    """
    features, parts = model.features(chunk), []
    for columns, pdf in model.predict_chunks(replace(features, foreign=features.foreign | foreign)):
        if request.grid:
            columns |= grid_columns(columns, pdf, np.linspace(0, *request.grid))
        parts.append(pa.table({name: to_arrow(values) for name, values in narrowed(columns).items()}))
    result: Any = pa.concat_tables(parts)
    if request.position:
        result = result.append_column("stripe", pa.array(stripe(*(numbers(chunk, name) for name in request.position))))
    for place, name in enumerate(names):
        stored = locate(chunk.column_names, name)[0]
        field = chunk.schema.field(stored).with_name(output_name(name))
        result = result.add_column(0 if request.id and not place else result.num_columns, field, chunk[stored])
    return result
