"""The evidence for single objects' redshifts."""

from photoz_torch.explanation.objects import Explanation, explain_objects

__all__ = ["Explanation", "explain_objects"]
