"""Exact nearest neighbours, whatever finds them.

The brute-force engines work in float32 on |q|^2 + |r|^2 - 2 q.r, which cancels badly. They only
propose candidates: these are ranked again in float64, and a row whose answer rounding could have
changed goes to the tree.
"""

import sys
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from photoz_torch.errors import PhotozError, check_choice
from photoz_torch.tensors import pick_device

METHODS = ("auto", "tree", "faiss", "torch")
_TREE_DIMENSIONS = 8  # up to here the tree beats brute force on a CPU
_SPARE = 8

# From (N, D) queries and k to the squared distances and row numbers, all on one device.
type Engine = Callable[[Tensor, int], tuple[Tensor, Tensor]]


def _has_exact_products(device: torch.device) -> bool:
    """Whether float32 products keep all their bits. TF32 would break the bound on their error."""
    backend = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    return backend.matmul.fp32_precision in ("none", "ieee")


def _faiss(points: np.ndarray, device: torch.device) -> Engine:
    import faiss  # late: on macOS its OpenMP runtime clashes with torch's

    index = faiss.IndexFlatL2(points.shape[1])
    index.add(points)

    def search(queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        squared, rows = index.search(queries.cpu().numpy(), k)
        return torch.from_numpy(squared).to(device), torch.from_numpy(rows).to(device)

    return search


def _torch(points: np.ndarray, device: torch.device) -> Engine:
    dtype = torch.float32 if _has_exact_products(device) else torch.float64
    reference = torch.from_numpy(points).to(device, dtype)
    norms = reference.square().sum(1)
    rows = max(1, (1 << 28 if device.type == "cuda" else 1 << 22) // len(reference))

    def search(queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        queries = queries.to(dtype)
        found = [
            torch.addmm(norms, block, reference.T, alpha=-2).topk(k, largest=False)
            for block in queries.split(rows)
        ]
        squared, index = (torch.cat(parts) for parts in zip(*found, strict=True))
        return squared + queries.square().sum(1, keepdim=True), index

    return search


def _fastest(dimensions: int, device: torch.device) -> str:
    if device.type == "cuda":
        return "torch"
    return "tree" if dimensions <= _TREE_DIMENSIONS or sys.platform == "darwin" else "faiss"


class NeighborSearch:
    """Euclidean neighbours among the rows of `reference`.

    >>> NeighborSearch(np.array([[0.0], [1.0], [3.0]])).query(np.array([[2.5]]), 2)
    (array([[0.5, 1.5]]), array([[2, 1]]))
    """

    def __init__(self, reference: np.ndarray, method: str = "auto", device: str = "cpu") -> None:
        check_choice("search", method, METHODS)
        self.reference = np.ascontiguousarray(reference, np.float64)
        self.device = pick_device(device)
        self.method = _fastest(reference.shape[1], self.device) if method == "auto" else method
        self.centre = np.median(self.reference, axis=0)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.reference, leafsize=32, balanced_tree=False)

    @cached_property
    def _engine(self) -> Engine:
        build = _faiss if self.method == "faiss" else _torch
        return build((self.reference - self.centre).astype(np.float32), self.device)

    @cached_property
    def _on_device(self) -> tuple[Tensor, Tensor]:
        """The reference and its centre."""
        reference, centre = torch.tensor(self.reference), torch.tensor(self.centre)
        return reference.to(self.device), centre.to(self.device)

    def query(self, points: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The distances and row numbers (N, k) of each point's neighbours, nearest first."""
        if k > len(self.reference):
            raise PhotozError(
                f"k = {k} is more than the {len(self.reference)} usable training rows"
            )
        if not np.isfinite(points).all():
            raise PhotozError("a neighbour search needs finite values")
        distance, index = np.empty((len(points), k)), np.empty((len(points), k), np.intp)
        search = self._by_tree if self.method == "tree" else self._by_brute_force
        values = 1 << (26 if self.device.type == "cuda" else 22)
        size = max(256, values // ((k + _SPARE) * points.shape[1]))
        for start in range(0, len(points), size):  # never with no points: that kills faiss
            rows = slice(start, start + size)
            distance[rows], index[rows] = search(np.ascontiguousarray(points[rows]), k)
        return distance, index

    def _by_tree(self, points: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        distance, index = self._tree.query(points, k, workers=torch.get_num_threads())
        return distance.reshape(-1, k), index.reshape(-1, k)

    def _by_brute_force(self, points: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        reference, centre = self._on_device
        queries = torch.tensor(points, dtype=torch.float64).to(self.device)
        centred, candidates = queries - centre, min(k + _SPARE, len(reference))
        rough, found = self._engine(centred.clamp(-1e15, 1e15).float(), candidates)
        found = found.sort().values  # so that equally distant rows come in one order
        squared, order = (reference[found] - queries[:, None]).square_().sum(2).sort(stable=True)
        nearest = squared[:, :k].sqrt()
        # A row left out looked no nearer than the last candidate. If it were in truth among the k
        # nearest, its norm would be at most |q| + d_k, which bounds its rounding error.
        reach = 2 * centred.norm(dim=1) + nearest[:, -1]
        slack = (points.shape[1] + 4) * torch.finfo(torch.float32).eps * reach**2
        results = (
            nearest,
            found.gather(1, order[:, :k]),
            ~(squared[:, k - 1] < rough[:, -1] - slack),
        )
        distance, index, doubtful = (part.cpu().numpy() for part in results)
        if doubtful.any():
            distance[doubtful], index[doubtful] = self._by_tree(points[doubtful], k)
        return distance, index
