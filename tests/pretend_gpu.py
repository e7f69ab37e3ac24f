"""A stand-in for a GPU, on which tensors keep CUDA's rules but are computed by the CPU.

NumPy cannot read them, they do not mix with the CPU's, and what crosses between the two is counted.
"""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

GPU, CPU = torch.device("cuda"), torch.device("cpu")
_HARMLESS = {"_parse_to", "device", "__set__", "_has_compatible_shallow_copy_type"}
_READ_BACK = {"item", "tolist", "nonzero", "bincount", "__bool__", "__int__", "__float__"}


class OnGpu(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl


def _is_gpu(value):
    if isinstance(value, str | torch.device):
        return str(value).startswith("cuda")
    return isinstance(value, OnGpu)


class PretendGpu(TorchFunctionMode):
    """`sent` and `returned` list the sizes of the tensors that crossed; `waits` counts reads."""

    def __init__(self):
        super().__init__()
        self.reset()

    def reset(self):
        self.sent, self.returned, self.waits = [], [], 0

    def _moved(self, tensor, to_gpu):
        if to_gpu != _is_gpu(tensor):
            (self.sent if to_gpu else self.returned).append(tensor.numel())
            return tensor.clone().as_subclass(OnGpu if to_gpu else Tensor)
        return tensor

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        given = tree_leaves((args, kwargs))
        if not any(map(_is_gpu, given)) or name in _HARMLESS:
            return function(*args, **kwargs)
        if name == "__get__" and function.__self__.__name__ in ("device", "is_cpu"):
            return GPU if function.__self__.__name__ == "device" else False
        if name in ("numpy", "__array__"):
            raise TypeError("NumPy cannot read a tensor on the GPU")
        if name == "cpu":
            return self._moved(args[0], False)
        self.waits += name in _READ_BACK

        def on_cpu(value):
            return CPU if _is_gpu(value) and not isinstance(value, Tensor) else value

        result = function(*tree_map(on_cpu, args), **tree_map(on_cpu, kwargs))
        if name == "to":
            places = [x for x in given[1:] if isinstance(x, str | torch.device | Tensor)]
            to_gpu = _is_gpu(places[0] if places else args[0])
            return self._moved(result.as_subclass(OnGpu if _is_gpu(args[0]) else Tensor), to_gpu)
        if name in ("tensor", "as_tensor", "new_tensor"):
            self.sent.append(result.numel())
        elif any(isinstance(x, Tensor) and x.ndim and not _is_gpu(x) for x in given):
            raise RuntimeError(f"{name} got tensors on two devices")

        def marked(value):
            return value.as_subclass(OnGpu) if isinstance(value, Tensor) else value

        return result if isinstance(result, torch.Size) else tree_map(marked, result)
