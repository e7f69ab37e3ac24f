"""p(z): the `Mixture` class, and the tensor arithmetic under it."""

from photoz_torch.pdf.mixture import SECOND_PEAK, Mixture, as_mixture, spread

__all__ = ["SECOND_PEAK", "Mixture", "as_mixture", "spread"]
