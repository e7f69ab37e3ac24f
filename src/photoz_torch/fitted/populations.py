"""A fitted simulation as plain data, from which its populations can be made again."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from photoz_torch.fitted.parts import Part
from photoz_torch.photometry import Features
from photoz_torch.photometry.features import Shift
from photoz_torch.photometry.filters import Filter
from photoz_torch.photometry.measurements import MAG_PER_LN
from photoz_torch.photometry.survey import Noise, first_type
from photoz_torch.simulation import Simulator
from photoz_torch.simulation.likelihood import Observed
from photoz_torch.simulation.population import View
from photoz_torch.simulation.populations import Populations


@dataclass(frozen=True, kw_only=True)
class SavedPopulations(Part):
    """It holds nothing of any one real object.

    Attributes:
        filters, magnitudes: Of the `View`.
        families: Those that occur.
        corrections: The populations' parameters and their bases, by name.
        noise: That of the catalogue that they were fitted to.
        gains: Factors that take the model's fluxes to that catalogue's. Fine-tuning changes them.
    """

    filters: list[Filter]
    magnitudes: np.ndarray
    families: list[str]
    corrections: dict[str, np.ndarray]
    noise: Noise
    gains: np.ndarray

    @classmethod
    def of(cls, simulator: Simulator) -> Self:
        model = simulator.population
        return cls(
            filters=list(simulator.filters),
            magnitudes=model.view.magnitudes.numpy(),
            families=model.families,
            corrections={name: x.numpy() for name, x in model.state_dict().items()},
            noise=simulator.survey.noise,
            gains=np.ones(len(simulator.filters)),
        )

    def build(self) -> Populations:
        log_weights = torch.tensor(self.noise.weights, dtype=torch.float32).log()
        view = View(self.filters, log_weights, torch.tensor(self.magnitudes))
        model = Populations(view, self.families)
        model.load_state_dict({name: torch.tensor(x) for name, x in self.corrections.items()})
        return model.requires_grad_(False)

    def observed(self, features: Features) -> Observed:
        real = first_type(features)
        real = replace(real, flux=real.flux * self.gains, error=real.error * self.gains)
        return Observed.of(real, self.noise)

    def shifted(self, shift: Shift) -> Self:
        return replace(self, gains=self.gains * np.exp(shift.slots[: len(self.gains)] / MAG_PER_LN))
