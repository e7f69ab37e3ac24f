"""Replaying a training step on a GPU as a CUDA graph.

A step is some 200 small kernels, each of which takes longer to launch than to run. Recorded once,
they are two launches: one for the loss, and one for its gradient.
"""

import gc
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

type Parts = Sequence[Tensor | None]


class _Loss(nn.Module):
    """What torch can record: a module that takes only tensors, and holds all the weights."""

    def __init__(self, loss: Callable[[Parts], Tensor], network: nn.Module, like: Parts) -> None:
        super().__init__()
        self.loss, self.network = loss, network
        self.is_given = [part is not None for part in like]

    def forward(self, *tensors: Tensor) -> Tensor:
        given = iter(tensors)
        return self.loss([next(given) if is_given else None for is_given in self.is_given])


class ReplayedLoss:
    """A `loss` of the `network`, recorded on the first batch. Other shapes of batch run as usual.

    The loss must not read a value back from the GPU, nor send one to it.
    """

    def __init__(self, loss: Callable[[Parts], Tensor], network: nn.Module, first: Parts) -> None:
        self.loss, self.shapes = loss, _shapes(first)
        buffers = tuple(part.clone() for part in first if part is not None)
        # An earlier fit's graphs wait for the garbage collector. Freeing one spoils a recording.
        gc.collect()
        self.replay = torch.cuda.make_graphed_callables(_Loss(loss, network, first), buffers)

    def __call__(self, batch: Parts) -> Tensor:
        if _shapes(batch) != self.shapes:
            return self.loss(batch)
        # A copy, since the next step overwrites the result.
        return self.replay(*(part for part in batch if part is not None)).clone()  # type: ignore


def _shapes(batch: Parts) -> list[torch.Size | None]:
    return [None if part is None else part.shape for part in batch]
