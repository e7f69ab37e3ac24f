"""Where RAIL and ceci look for photoz-torch's stages."""

from photoz_torch.integrations.rail import (
    PhotozTorchEstimator,
    PhotozTorchInformer,
    PhotozTorchUsableRows,
)

__all__ = ["PhotozTorchEstimator", "PhotozTorchInformer", "PhotozTorchUsableRows"]
