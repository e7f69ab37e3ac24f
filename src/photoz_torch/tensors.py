"""Tensors on any device: choosing it, seeded random numbers there, and arithmetic in blocks.

The rows run along a tensor's last axis.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from photoz_torch.errors import PhotozError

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


class Draws:
    """A stream of random tensors.

    Args:
        seed: One number or several.
        device: Where they are made. A GPU gives another stream than a CPU.

    >>> Draws(0).choice([1.0, 2.0], 3, chances=[0, 1]).tolist()
    [2.0, 2.0, 2.0]
    """

    def __init__(self, seed: int | Sequence[int], device: torch.device | str = "cpu") -> None:
        self.device = torch.device(device)
        state = int(np.random.SeedSequence(seed).generate_state(1)[0])
        self.generator = torch.Generator(self.device).manual_seed(state)

    def uniform(self, *shape: int, low: float = 0.0, high: float = 1.0) -> Tensor:
        return torch.empty(shape, device=self.device).uniform_(low, high, generator=self.generator)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device)

    def integers(self, limit: int, count: int) -> Tensor:
        return torch.randint(limit, (count,), generator=self.generator, device=self.device)

    def shuffled(self, values: Tensor) -> Tensor:
        return values[torch.randperm(len(values), generator=self.generator, device=self.device)]

    def choice(self, values: ArrayLike, count: int, chances: ArrayLike | None = None) -> Tensor:
        options = torch.tensor(np.asarray(values), dtype=torch.float32, device=self.device)
        if chances is None:
            return options[self.integers(len(options), count)]
        limits = options.new_tensor(np.cumsum(chances)[:-1])
        return options[torch.bucketize(self.uniform(count), limits, right=True)]


def pick_device(name: str) -> torch.device:
    """`cpu`, `cuda`, `cuda:1`, or `auto` for CUDA where there is one."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(name)):
        raise PhotozError(f"device must be cpu, cuda, cuda:N or auto; got {name!r}")
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise PhotozError(
            f"device {name} was asked for, but torch {torch.__version__} sees no such GPU; use cpu"
        )
    return device
