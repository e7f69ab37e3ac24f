"""N one-dimensional Gaussian mixtures: the one form that p(z) takes."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri
from torch import Tensor

from photoz_torch.catalog.columns import column_names, has_column, numbers, vectors
from photoz_torch.catalog.read import find_sources, read_whole
from photoz_torch.errors import PhotozError, check_count
from photoz_torch.nn import MixtureNetwork
from photoz_torch.outputs import MIXTURE_COLUMNS, descriptions
from photoz_torch.pdf import gaussians
from photoz_torch.pdf.gaussians import Gaussians
from photoz_torch.pdf.merging import merge
from photoz_torch.pdf.peaks import find_peaks
from photoz_torch.pdf.quantiles import find_quantiles
from photoz_torch.tensors import in_blocks, map_blocks, take

# Of a block. Large ones share out the cost of the few rows that need many steps.
_BLOCK_GAUSSIANS, _BLOCK_CELLS = 400_000, 400_000
_NETWORK_ROWS = 4096
_ROWS_SHOWN, _MOST_CURVES = 5, 20
SECOND_PEAK = 0.1  # the probability from which a second peak counts


class Peaks(NamedTuple):
    mode: np.ndarray  # (N,): where the density is highest
    z: np.ndarray  # (N, 3): most probable first, NaN where there are fewer
    probability: np.ndarray  # (N, 3): the mass between the neighbouring valleys


def _parameter(index: int) -> Any:
    """One of a mixture's (K, N) tensors, seen as an (N, K) array."""

    def get(mixture: Mixture) -> np.ndarray:
        return mixture.tensors[index].cpu().numpy().T

    def set_to(mixture: Mixture, values: np.ndarray) -> None:
        mixture.tensors[index] = _components_first(values).to(mixture.tensors[index])

    return property(get, set_to)


class Mixture:
    """The p(z) of N objects, each a mixture of K Gaussians. Index it to take some of the rows.

    p(z) is proportional to sum_k w_k N(z; mu_k, sigma_k) from `lower` on, and is 0 below. A row of
    NaN gives NaN throughout. The methods return NumPy arrays; if the parameters are tensors on a
    GPU, they compute there.

    Args:
        weights: (N, K). They need not add up to 1.
        means: (N, K). None lies below `lower`.
        sigmas: (N, K), the standard deviations.
        lower: Where p(z) is cut off.

    >>> p = Mixture(np.array([[0.75, 0.25]]), np.array([[1.0, 2.0]]), np.array([[0.1, 0.1]]))
    >>> p.mean().round(3), p.cdf(1.5).round(3), p.peaks().z.round(2)
    (array([1.25]), array([0.75]), array([[ 1.,  2., nan]]))
    """

    def __init__(
        self,
        weights: np.ndarray | Tensor,
        means: np.ndarray | Tensor,
        sigmas: np.ndarray | Tensor,
        lower: float = 0.0,
    ) -> None:
        parts = [_components_first(part) for part in (weights, means, sigmas)]
        is_single = all(part.dtype == torch.float32 for part in parts)
        self.tensors = parts if is_single else [part.double() for part in parts]
        self.lower = lower

    weights, means, sigmas = _parameter(0), _parameter(1), _parameter(2)

    @property
    def components(self) -> int:
        return len(self.tensors[0])

    def __len__(self) -> int:
        return self.tensors[0].shape[1]

    def __repr__(self) -> str:
        """With a line for each of the first rows."""
        cut = "" if self.lower == 0 else f", cut off at {self.lower:g}"
        rows = f"{len(self):,} row{'s' * (len(self) != 1)}"
        lines = [f"Mixture: {rows} of {self.components} Gaussians{cut}"]
        _, _, quantiles, peaks = self[:_ROWS_SHOWN].summary([0.16, 0.5, 0.84])
        for row, (low, median, high) in enumerate(quantiles):
            text = f"median {median:.4f}, 68% from {low:.4f} to {high:.4f}"
            if peaks.probability[row, 1] >= SECOND_PEAK:
                found = zip(peaks.z[row, :2], peaks.probability[row], strict=False)
                text += "; peaks at " + " and ".join(f"{z:.3f} ({p:.0%})" for z, p in found)
            lines.append(f"  {row}: {'no p(z)' if np.isnan(median) else text}")
        return "\n".join(lines + ["  ..."] * (len(self) > _ROWS_SHOWN))

    def __getitem__(self, rows: int | slice | np.ndarray) -> Self:
        if isinstance(rows, slice) and rows.step is None:
            return self.with_tensors(part[:, rows].clone() for part in self.tensors)
        index = self._tensor(np.atleast_1d(np.arange(len(self))[rows]), torch.int64)
        return self.with_tensors(take(part, index) for part in self.tensors)

    def to(self, device: torch.device | str) -> Self:
        """The same mixtures on another device."""
        return self.with_tensors(part.to(device) for part in self.tensors)

    def with_tensors(self, parts: Iterable[Tensor]) -> Self:
        """With other weights, means and widths, each (K, N) as in `tensors`."""
        weights, means, sigmas = parts
        return type(self)(weights.T, means.T, sigmas.T, self.lower)

    def _tensor(self, values: ArrayLike, dtype: torch.dtype | None = None) -> Tensor:
        """Like the parameters."""
        return self.tensors[0].new_tensor(np.array(values, float), dtype=dtype)

    def _map(
        self, function: Callable[..., Sequence[Tensor]], *more: Tensor, points: int = 1
    ) -> list[np.ndarray]:
        """`function` of each block's `Gaussians` and its part of `more`, with the rows first."""

        def on_block(
            weights: Tensor, means: Tensor, sigmas: Tensor, *rest: Tensor
        ) -> Sequence[Tensor]:
            return function(Gaussians.of(weights, means, sigmas, self.lower), *rest)

        size = min(_BLOCK_GAUSSIANS // self.components, _BLOCK_CELLS // max(points, 8))
        results: list[np.ndarray] = []
        for rows, parts in in_blocks(on_block, [*self.tensors, *more], size):
            results = results or [np.empty((*part.shape[:-1], len(self))) for part in parts]
            for result, part in zip(results, parts, strict=True):
                result[..., rows] = part.cpu().numpy()
        return [result.T for result in results]

    def _per_row(self, method: Callable[[Gaussians, Tensor], Tensor], z: ArrayLike) -> np.ndarray:
        if np.shape(z) not in ((), (len(self),)):
            raise PhotozError(
                f"z must be one value or one a row, ({len(self)},); got {np.shape(z)}. See on_grid"
            )
        return self._map(lambda g, x: [method(g, x[None])[0]], self._tensor(z).expand(len(self)))[0]

    def pdf(self, z: ArrayLike) -> np.ndarray:
        """The density at one redshift, or at one a row."""
        return np.exp(self.log_pdf(z))

    def log_pdf(self, z: ArrayLike) -> np.ndarray:
        return self._per_row(Gaussians.log_pdf, z)

    def cdf(self, z: ArrayLike) -> np.ndarray:
        return self._per_row(Gaussians.cdf, z).clip(0, 1)

    def crps(self, z: ArrayLike) -> np.ndarray:
        """The continuous ranked probability score, given the true redshift."""
        return self._per_row(gaussians.crps, z)

    def squared_integral(self) -> np.ndarray:
        return self._map(lambda g: [gaussians.squared_integral(g)])[0]

    def _on_points(self, method: Callable[[Gaussians, Tensor], Tensor], z: ArrayLike) -> np.ndarray:
        points = self._tensor(z).reshape(-1, 1)
        return self._map(lambda g: [method(g, points)], points=len(points))[0]

    def on_grid(self, grid: ArrayLike) -> np.ndarray:
        """The density of every row at every redshift of `grid`, (N, G)."""
        density = self._on_points(Gaussians.pdf, grid)
        density[:, np.ravel(grid) < self.lower] *= 0
        return density

    def in_bins(self, edges: ArrayLike) -> np.ndarray:
        """The probability of each bin, (N, len(edges) - 1).

        Unlike a grid, this cannot miss a narrow peak.
        """
        return self._on_points(lambda g, x: g.cdf(x).diff(dim=0).clamp_(min=0), edges)

    def quantile(self, q: ArrayLike) -> np.ndarray:
        """(N,) for one probability, (N, Q) for several."""
        levels = np.asarray(q, float)
        if not ((levels > 0) & (levels < 1)).all():
            raise PhotozError(f"a quantile's probability must lie between 0 and 1; got {levels}")
        # In single precision, the cdf cannot tell the far tails apart.
        if np.any(np.abs(levels - 0.5) > 0.4999) and self.tensors[0].dtype != torch.float64:
            return self.with_tensors(part.double() for part in self.tensors).quantile(q)
        result = self._on_points(find_quantiles, levels)
        return result if levels.ndim else result[:, 0]

    def median(self) -> np.ndarray:
        return self.quantile(0.5)

    def moments(self) -> list[np.ndarray]:
        """The mean and the standard deviation."""
        return self._map(Gaussians.moments)

    def mean(self) -> np.ndarray:
        return self.moments()[0]

    def std(self) -> np.ndarray:
        return self.moments()[1]

    def mode(self) -> np.ndarray:
        return self.peaks().mode

    def peaks(self) -> Peaks:
        """Up to three peaks, each parted from higher ones by a valley under half its height."""
        return Peaks(*self._map(find_peaks))

    def summary(self, q: Sequence[float]) -> tuple[np.ndarray, np.ndarray, np.ndarray, Peaks]:
        """The mean, standard deviation, quantiles and peaks, in one pass."""
        levels = self._tensor(q)[:, None]

        def everything(g: Gaussians) -> list[Tensor]:
            return [*g.moments(), find_quantiles(g, levels), *find_peaks(g)]

        mean, std, quantiles, *peaks = self._map(everything)
        return mean, std, quantiles, Peaks(*peaks)

    def sample(self, size: int | None = None, random_state: Any = None) -> np.ndarray:
        """Random redshifts: (N,), or (N, size).

        Args:
            size: How many to draw from each row.
            random_state: A seed, or a NumPy generator.
        """
        check_count("size", 1 if size is None else size)
        rng, shape = np.random.default_rng(random_state), (len(self), size or 1)
        means, sigmas = self.means.astype(float), self.sigmas.astype(float)
        kept = ndtr((means - self.lower) / sigmas)
        totals = np.cumsum(self.weights * kept, axis=1)
        levels, chosen = rng.random(shape) * totals[:, -1:], np.zeros(shape, int)
        for total in totals.T[:-1]:
            chosen += levels >= total[:, None]
        means, sigmas, kept = (np.take_along_axis(x, chosen, 1) for x in (means, sigmas, kept))
        z = means - sigmas * ndtri(kept * (1 - rng.random(shape)))
        return z[:, 0] if size is None else z

    def plot(self, ax: Any = None, z_true: ArrayLike | None = None, **style: Any) -> Any:
        """Draw a curve for each row, of at most 20, and return the axes.

        Args:
            ax: Matplotlib's axes. By default those of pyplot.
            z_true: A redshift to mark for each row.
            **style: Arguments of `ax.plot`.
        """
        if len(self) > _MOST_CURVES:
            raise PhotozError(f"choose at most {_MOST_CURVES} rows to draw, as in pdf[:5].plot()")
        if ax is None:
            from matplotlib import pyplot  # late: it is slow to import

            ax = pyplot.gca()
        marks = np.broadcast_to(np.nan if z_true is None else np.asarray(z_true, float), len(self))
        for row, (low, high) in enumerate(self.quantile([0.001, 0.999])):
            if np.isnan(low):
                continue
            # Quantiles put points on every peak, however narrow.
            z = self[row].quantile(np.linspace(0.001, 0.999, 200))[0]
            z = np.union1d(z, np.linspace(low, high, 200))
            (line,) = ax.plot(z, self[row].on_grid(z)[0], **style)
            if np.isfinite(marks[row]):
                ax.axvline(marks[row], color=line.get_color(), ls=":")
        ax.set(xlabel="z", ylabel="p(z)")
        return ax

    def has_several_peaks(self) -> np.ndarray:
        # Most rows are ruled out cheaply: one component has nearly all the weight, or all lie close
        # together.
        weights, means, sigmas = self.tensors
        is_shared = weights.amax(0) < (1 - SECOND_PEAK / 2) * weights.sum(0)
        rows = (is_shared & (means.amax(0) - means.amin(0) > sigmas.amin(0))).cpu().numpy()
        doubtful = self.with_tensors(
            part.float() for part in self[rows].tensors
        )  # which is twice as fast
        rows[rows] = doubtful.peaks().probability[:, 1] >= SECOND_PEAK
        return rows

    def replaced(self, rows: Tensor, others: Self) -> Self:
        """With `others` in the rows of these numbers."""
        pairs = zip(self.tensors, others.tensors, strict=True)
        return self.with_tensors(part.index_copy(1, rows, other) for part, other in pairs)

    def widened(self, factors: np.ndarray) -> Self:
        """With each row's Gaussians wider by its factor."""
        weights, means, sigmas = self.tensors
        return self.with_tensors([weights, means, sigmas * self._tensor(factors)])

    def spread_over(self, rows: np.ndarray) -> Self:
        """These mixtures where the mask `rows` is set, and NaN elsewhere."""
        if rows.all():
            return self
        index = self._tensor(np.flatnonzero(rows), torch.int64).expand(self.components, -1)
        blank = self.tensors[0].new_full((self.components, len(rows)), math.nan)
        return self.with_tensors(blank.scatter(1, index, part) for part in self.tensors)

    def to_columns(self) -> dict[str, np.ndarray]:
        """The parameters as columns of a table, for `read`."""
        values = [self.weights, self.means, self.sigmas]
        if self.lower != 0:
            values.append(np.full(len(self), self.lower))
        return dict(zip(descriptions(MIXTURE_COLUMNS), values, strict=False))

    @classmethod
    def read(cls, table: Any) -> Self:
        """The p(z) that `photoz predict --mixture` wrote.

        Args:
            table: Its output file or files, or any table with those rows and columns.
        """
        *names, lower = descriptions(MIXTURE_COLUMNS)
        if column_names(table) is None:
            sources = find_sources(table)
            stored = [name for name in sources[0].names if name.lower().startswith("pdf_")]
            table = read_whole(sources, stored) if stored else {}
        if not has_column(column_names(table) or [], f"{names[0]}[0]"):
            raise PhotozError(f"there is no column {names[0]}; predict with --mixture")
        weights, means, sigmas = (vectors(table, name).astype(np.float32) for name in names)
        has_lower = len(weights) and has_column(column_names(table) or [], lower)
        return cls(weights, means, sigmas, float(numbers(table, lower)[0]) if has_lower else 0.0)

    @classmethod
    def blend(
        cls, parts: Sequence[Self], shares: np.ndarray, components: int | None = None
    ) -> Self:
        """The mean of several p(z) of the same rows, perhaps merged into `components`.

        Args:
            parts: The p(z), each with a mass of 1.
            shares: (N, len(parts)), the weight of each in each row.
            components: The most Gaussians that the result may have.
        """
        first = parts[0]

        def on_block(of_parts: Tensor, *tensors: Tensor) -> list[Tensor]:
            weights, means, sigmas = list(tensors[::3]), tensors[1::3], tensors[2::3]
            for place, share in enumerate(of_parts):
                whole = Gaussians.of(weights[place], means[place], sigmas[place], first.lower)
                weights[place] = share * whole.weights
            joined = torch.cat(weights)
            return merge(joined, torch.cat(means), torch.cat(sigmas), components or len(joined))

        tensors = [tensor for part in parts for tensor in part.tensors]
        of_parts = tensors[0].new_tensor(shares.T.copy())
        return first.with_tensors(map_blocks(on_block, [of_parts, *tensors], _NETWORK_ROWS))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        of_each = (mixture.tensors for mixture in parts)
        return parts[0].with_tensors(torch.cat(same, 1) for same in zip(*of_each, strict=True))


def _components_first(values: np.ndarray | Tensor) -> Tensor:
    """From (N, K) to (K, N), with the rows next to each other in memory."""
    if isinstance(values, Tensor):
        return values.detach().T if values.stride(0) == 1 else values.detach().T.contiguous()
    values = np.asarray(values)
    return torch.from_numpy(np.array(values.T, np.result_type(values, np.float32), order="C"))


def as_mixture(network: MixtureNetwork, x: Tensor, components: int | None = None) -> Mixture:
    """The mean p(z) of a network's members for (inputs, rows), perhaps merged into `components`."""

    def on_block(block: Tensor) -> list[Tensor]:
        weights, means, sigmas = network(block.T).averaged()
        return merge(weights, means, sigmas, components or len(weights))

    weights, means, sigmas = (part.T for part in map_blocks(on_block, [x], _NETWORK_ROWS))
    return Mixture(weights, means, sigmas, network.lower)


def spread(values: np.ndarray, rows: np.ndarray, fill: float) -> np.ndarray:
    """`values` where the mask `rows` is set, and `fill` elsewhere."""
    if rows.all():
        return values
    result = np.full((len(rows), *values.shape[1:]), fill, values.dtype)
    result[rows] = values
    return result
