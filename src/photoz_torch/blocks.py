"""Row-wise tensor arithmetic in blocks that fit the cache."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

# Vector kernels round a ragged tail differently, so blocks are padded and a row's result does not
# depend on its place.
ALIGNMENT = 256


def map_blocks(
    function: Callable[..., Sequence[torch.Tensor]], arrays: Sequence[np.ndarray], size: int
) -> list[np.ndarray]:
    """Apply `function` to about `size` rows of `arrays` at a time, and join its results."""
    rows = len(arrays[0])
    size = max(1, size // ALIGNMENT) * ALIGNMENT
    results: list[np.ndarray] = []
    with torch.inference_mode():
        for start in range(0, max(rows, 1), size):
            count = min(size, rows - start)
            padded = max(1, -(-count // ALIGNMENT)) * ALIGNMENT
            parts = [
                part.cpu().numpy()
                for part in function(*(_pad(a[start : start + size], padded) for a in arrays))
            ]
            results = results or [np.empty((rows, *part.shape[1:]), part.dtype) for part in parts]
            for result, part in zip(results, parts, strict=True):
                result[start : start + count] = part[:count]
    return results


def _pad(block: np.ndarray, rows: int) -> torch.Tensor:
    padded = np.empty((rows, *block.shape[1:]), block.dtype)
    padded[: len(block)] = block
    padded[len(block) :] = block[-1] if len(block) else 1
    return torch.from_numpy(padded)
