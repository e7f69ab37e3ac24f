"""The head that recognises objects beyond, or below, the redshifts that a model was trained for."""

from dataclasses import dataclass, replace
from typing import Self

from photoz_torch.description import Description
from photoz_torch.fitted.parts import Density, Head, Options
from photoz_torch.outputs import P_BELOW, P_BEYOND, Boundary, Column, Columns, Flag, flag_where
from photoz_torch.pdf import Mixture
from photoz_torch.photometry import Features
from photoz_torch.photometry.features import Shift


@dataclass(frozen=True)
class RangeHead(Head):
    """One end of the range.

    Attributes:
        side: `"beyond"` or `"below"`.
        z: Where the range ends.
        density: It learned from the rows on both sides.
    """

    side: str
    z: float
    density: Density

    @property
    def columns(self) -> tuple[Column, ...]:
        return (P_BEYOND if self.side == "beyond" else P_BELOW,)

    @property
    def boundary(self) -> Boundary:
        if self.side == "beyond":
            title = "Recognising more distant objects"
            return Boundary("beyond", title, P_BEYOND.name, self.z, ("nearer", "beyond"))
        title = "Recognising nearer objects"
        return Boundary("below", title, P_BELOW.name, self.z, ("farther", "below"), False)

    def predict(self, features: Features, pdf: Mixture, options: Options) -> Columns:
        p, flag = self.density.probability_above(self.z, features, options), Flag.BEYOND_RANGE
        if self.side == "below":
            p, flag = 1 - p, Flag.BELOW_RANGE
        return {self.boundary.column: p, "flags": flag_where(p > 0.5, flag)}

    def shifted(self, shift: Shift) -> Self:
        return replace(self, density=self.density.shifted(shift))

    def describe(self, options: Options) -> Description:
        return Description(stages=self.density.describe(options).stages_within(self.side))
