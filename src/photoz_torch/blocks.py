"""Arithmetic on many rows at once, on any device. The rows run along a tensor's last axis."""

import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

# Vector kernels round a ragged tail differently, so blocks are padded and a row's result does not
# depend on its place.
ALIGNMENT = 256
# A GPU takes this many of a CPU's blocks at once, or launching its kernels would bound it.
_GPU_BLOCKS = 64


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
def in_blocks(
    function: Callable[..., Sequence[Tensor]], tensors: Sequence[Tensor], size: int
) -> Iterator[tuple[slice, list[Tensor]]]:
    """Apply `function` to a block of rows at a time, and yield those rows with its results.

    Args:
        function: Takes a block of each tensor, and gives tensors with as many rows.
        tensors: With equally many rows, on one device.
        size: About how many rows suit a CPU's cache.
    """
    rows = tensors[0].shape[-1]
    # An odd multiple: rows that lie a power of two apart would compete for the same cache lines.
    size = (size // ALIGNMENT | 1) * ALIGNMENT * (1 if tensors[0].is_cpu else _GPU_BLOCKS)
    for start in range(0, max(rows, 1), size):
        block = slice(start, start + size)
        parts = function(*(padded(tensor[..., block]) for tensor in tensors))
        yield block, [part[..., : rows - start] for part in parts]


def map_blocks(
    function: Callable[..., Sequence[Tensor]], tensors: Sequence[Tensor], size: int
) -> list[Tensor]:
    """The results of `in_blocks`, joined."""
    blocks = [parts for _, parts in in_blocks(function, tensors, size)]
    return (
        blocks[0]
        if len(blocks) == 1
        else [torch.cat(same, -1) for same in zip(*blocks, strict=True)]
    )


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


def highest(values: Tensor) -> Tensor:
    """(1, n): the place of each row's largest value. `argmax` is as slow as `where`."""
    places = torch.arange(len(values), dtype=values.dtype, device=values.device)[:, None]
    is_top = torch.eq(values, values.amax(0), out=torch.empty_like(values))
    return is_top.mul_(places).amax(0, keepdim=True).long()


def exp(x: Tensor) -> Tensor:
    """Through exp2, which is four times faster on some CPUs."""
    return torch.exp2(x * math.log2(math.e))


def asinh(x: Tensor) -> Tensor:
    """Ten times faster than torch's on a CPU, at the price of the last digits near 0."""
    size = x.abs().clamp_(max=1e15)
    return (size * size).add_(1).sqrt_().add_(size).log_().mul_(x.sign())
