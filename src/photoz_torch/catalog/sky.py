"""Sky geometry: matching by position, and SDSS stripes.

Angles are in degrees unless named otherwise.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from photoz_torch.catalog.column_types import with_metadata
from photoz_torch.catalog.columns import column_names, column_units, locate, numbers
from photoz_torch.errors import check_choice, check_number


class Matches(NamedTuple):
    left: np.ndarray  # matched rows of the left catalogue, ascending
    right: np.ndarray  # their partners
    separation_arcsec: np.ndarray
    several: np.ndarray  # left rows with more than one candidate


def _degrees_per(unit: str) -> float:
    """Degrees are taken for granted if there is no unit, or none that astropy knows."""
    from astropy import units  # late: it is slow to import

    spelled = {"h": "hourangle", "hour": "hourangle", "hours": "hourangle", "radians": "rad"}
    text = unit.strip().lower()
    parsed = units.Unit(spelled.get(text, text), parse_strict="silent")
    return float(parsed.to("deg")) if parsed.is_equivalent(units.deg) else 1.0


def degrees(table: Any, column: str) -> np.ndarray:
    """A table's column of angles, converted from the unit that the table gives it."""
    name = locate(column_names(table) or [], column)[0]
    return numbers(table, column) * _degrees_per(column_units(table).get(name, ""))


def _degrees(angles: Any) -> np.ndarray:
    """An astropy column or quantity may have another unit, or a mask."""
    scale = _degrees_per(str(getattr(angles, "unit", None) or ""))
    return np.where(np.ma.getmaskarray(angles), np.nan, np.asarray(angles, float) * scale)


def unit_vectors(ra: ArrayLike, dec: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have a position, and their unit vectors."""
    ra, dec = _degrees(ra), _degrees(dec)
    rows = np.flatnonzero((np.abs(ra) <= 360) & (np.abs(dec) <= 90))
    ra, dec = np.radians(ra[rows]), np.radians(dec[rows])
    return rows, np.column_stack([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)])


def crossmatch(
    left_ra: ArrayLike,
    left_dec: ArrayLike,
    right_ra: ArrayLike,
    right_dec: ArrayLike,
    *,
    radius_arcsec: float = 4.0,
    several: str = "reject",
) -> Matches:
    """Find each left row's partner within a radius. Rows without a position match nothing.

    A left row with several candidates is dropped, as in Ball et al. (2007), or takes the
    `"nearest"`.

    >>> crossmatch([10.0, 359.9999], [0, 0], [0.0001], [0]).left
    array([1])
    """
    check_number("radius_arcsec", radius_arcsec, 1e-6, 648_000)
    check_choice("several", several, ("reject", "nearest"))
    left_rows, left = unit_vectors(left_ra, left_dec)
    right_rows, right = unit_vectors(right_ra, right_dec)
    # A heap of equal positions, such as a placeholder, would make the search quadratic; two of them
    # say the same.
    key = right[:, 0] + np.pi * right[:, 1] + np.e * right[:, 2]
    order = np.argsort(key, kind="stable")
    spare = order[2:][(right[order[2:]] == right[order[:-2]]).all(1)]
    right_rows, right = np.delete(right_rows, spare), np.delete(right, spare, axis=0)
    limit = 2 * np.sin(np.radians(radius_arcsec / 3600) / 2)
    chord, index = KDTree(right, balanced_tree=False).query(
        left, k=2, distance_upper_bound=limit, workers=-1
    )
    found, crowded = np.isfinite(chord).T
    keep = found & ~crowded if several == "reject" else found
    separation = np.degrees(2 * np.arcsin(chord[keep, 0] / 2)) * 3600
    return Matches(left_rows[keep], right_rows[index[keep, 0]], separation, left_rows[crowded])


def join(
    left: pa.Table, right: pa.Table, matches: Matches, keep_unmatched: bool = False
) -> pa.Table:
    """The left columns, the right ones and `separation_arcsec`.

    A name that is taken gains `_right`.
    """
    partner, separation = np.full(len(left), -1), np.full(len(left), np.nan)
    partner[matches.left], separation[matches.left] = matches.right, matches.separation_arcsec
    rows = np.arange(len(left)) if keep_unmatched else matches.left
    right = right.take(pa.array(partner[rows], mask=partner[rows] < 0))
    names, taken = left.column_names, {name.lower() for name in left.column_names}
    for name in (*right.column_names, "separation_arcsec"):
        while name.lower() in taken:
            name += "_right"
        names.append(name)
        taken.add(name.lower())
    distance = with_metadata(pa.field("", pa.float64()), unit="arcsec")
    fields = zip([*left.schema, *right.schema, distance], names, strict=True)
    schema = pa.schema(field.with_name(name) for field, name in fields)
    return pa.table([*left.take(rows).columns, *right.columns, separation[rows]], schema=schema)


def stripe(ra: ArrayLike, dec: ArrayLike) -> np.ndarray:
    """The geometric SDSS stripe of each position, or 0 where there is none.

    >>> stripe([185, 0], [0, 0]).tolist()
    [10, 82]
    """
    result = np.zeros(np.shape(ra), np.int16)
    rows, vectors = unit_vectors(ra, dec)
    x, y, z = vectors.T
    node = np.radians(95)
    eta = (np.degrees(np.arctan2(z, y * np.cos(node) - x * np.sin(node))) - 32.5 + 180) % 360 - 180
    result[rows] = np.maximum(np.floor((eta + 58.75) / 2.5), 0)
    return result


def same_place(ra: np.ndarray, dec: np.ndarray, radius_arcsec: float) -> np.ndarray:
    """A number that rows linked by steps within the radius share; -1 without a position."""
    rows, vectors = unit_vectors(ra, dec)
    places, inverse = np.unique(vectors, axis=0, return_inverse=True)
    _, near = KDTree(places).query(
        places, k=5, distance_upper_bound=np.radians(radius_arcsec / 3600)
    )
    first, rank = np.nonzero(near < len(places))
    links = coo_array(
        (np.ones(len(first), bool), (first, near[first, rank])), shape=(len(places),) * 2
    )
    result = np.full(len(ra), -1)
    result[rows] = connected_components(links, directed=False)[1][inverse.ravel()]
    return result
