"""Where tensors live."""

import re

import torch

from photoz_torch.errors import PhotozError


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
