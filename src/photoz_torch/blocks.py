"""Arithmetic on many rows at once, on any device. The rows run along a tensor's last axis."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

# Vector kernels round a ragged tail differently, so blocks are padded and a row's result does not
# depend on its place.
ALIGNMENT = 256
_GPU_BLOCKS = (
    64  # a GPU takes this many CPU blocks at once, or launching its kernels would bound it
)


def padded(rows: Tensor) -> Tensor:
    """With the last row repeated up to a multiple of `ALIGNMENT`."""
    if not rows.shape[-1]:
        return rows.new_ones(*rows.shape[:-1], ALIGNMENT)
    missing = -rows.shape[-1] % ALIGNMENT
    if not missing:
        return rows
    return torch.cat([rows, rows[..., -1:].expand(*rows.shape[:-1], missing)], -1)


def take(values: Tensor, rows: Tensor) -> Tensor:
    """`values[:, rows]`, but faster on a CPU."""
    return values.gather(1, rows.expand(len(values), -1))


@torch.no_grad()
def map_blocks(
    function: Callable[..., Sequence[Tensor]], tensors: Sequence[Tensor], size: int
) -> list[Tensor]:
    """Apply `function` to a block of rows of the `tensors` at a time, and join its results.

    Args:
        function: Takes a block of each tensor, and gives tensors with as many rows.
        tensors: With equally many rows, on one device.
        size: About how many rows suit a CPU's cache.
    """
    rows = tensors[0].shape[-1]
    size = max(1, size // ALIGNMENT) * ALIGNMENT * (1 if tensors[0].is_cpu else _GPU_BLOCKS)
    if rows <= size:
        return [part[..., :rows] for part in function(*map(padded, tensors))]
    results: list[Tensor] = []
    for start in range(0, rows, size):
        block = slice(start, start + size)
        parts = function(*(padded(tensor[..., block]) for tensor in tensors))
        results = results or [part.new_empty(*part.shape[:-1], rows) for part in parts]
        for result, part in zip(results, parts, strict=True):
            result[..., block] = part[..., : rows - start]
    return results


# On a CPU, torch takes Boolean masks an element at a time, and `where` costs thirty products. So
# busy code keeps its masks as the numbers 0 and 1, and chooses with `lerp`.


def less(a: Tensor, b: Tensor | float) -> Tensor:
    """1 where a < b, and 0 elsewhere or at a NaN. `b` must fit the shape of `a`."""
    return torch.lt(a, b, out=torch.empty_like(a))


def greater(a: Tensor, b: Tensor | float) -> Tensor:
    """Likewise where a > b."""
    return torch.gt(a, b, out=torch.empty_like(a))


def finite(a: Tensor) -> Tensor:
    """1 where `a` is a finite number, and 0 elsewhere."""
    return less(a.abs(), math.inf)


def exp(x: Tensor) -> Tensor:
    """Through exp2, which is four times faster on some CPUs."""
    return torch.exp2(x * math.log2(math.e))


def asinh(x: Tensor) -> Tensor:
    """Ten times faster than torch's on a CPU, at the price of the last digits near 0."""
    size = x.abs().clamp_(max=1e15)
    return (size * size).add_(1).sqrt_().add_(size).log_().mul_(x.sign())
