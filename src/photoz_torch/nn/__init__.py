"""The networks and their mathematics. Knows nothing of catalogues."""

from photoz_torch.nn.mixture_network import MixtureNetwork
from photoz_torch.nn.tanh_mlp import TanhNetwork

__all__ = ["MixtureNetwork", "TanhNetwork"]
