"""The settings of the mixture ensemble, and the steps that its recipes share."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

import numpy as np

from photoz_torch.fitted.networks import Ensemble, Weights
from photoz_torch.fitting.inputs import FitOptions, effective_rows
from photoz_torch.nn import MixtureNetwork
from photoz_torch.nn.ensemble import NetworkFactory
from photoz_torch.photometry import Features
from photoz_torch.photometry.encoding import WEAK_INPUTS, BandEncoding, Encoding
from photoz_torch.photometry.filters import FilterLike
from photoz_torch.simulation.populations import WITH_STARS
from photoz_torch.training import EnsembleModule, PhotometryData
from photoz_torch.training.data import NOISE_LEVELS

FEW_ROWS, _MANY_ROWS = 1000, 30_000


@dataclass(frozen=True)
class EnsembleSettings:
    """The arguments of `MixtureEnsemble` of the same names, and two that its recipes set.

    Attributes:
        families: Those of the simulated objects.
        bands: The first step of the encoding, if other networks of the model have one to share.
    """

    members: int | None = None
    components: int | None = None
    layers: int | None = None
    hidden: int | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None
    noise: float | None = None
    tolerance: float = 0.0
    optional_errors: bool = False
    priors: Mapping[str, float] | None = None
    filters: Sequence[FilterLike] | str | None = None
    simulated_rows: int = 0
    network: NetworkFactory | None = None
    families: Sequence[str] = WITH_STARS
    bands: BandEncoding | None = None

    def sizes(self, weight: np.ndarray) -> Sizes:
        """Those that are given, and for the others, defaults that suit rows with these weights."""
        rows = effective_rows(weight)
        defaults = Sizes.for_rows(rows)
        # An epoch draws len(weight) rows, however few of them count.
        given: dict[str, Any] = {"epochs": max(1, round(defaults.epochs * rows / len(weight)))}
        for field in fields(Sizes):
            if getattr(self, field.name) is not None:
                given[field.name] = getattr(self, field.name)
        return replace(defaults, **given)


@dataclass(frozen=True)
class Sizes:
    """The settings that decide the cost of a fit. Its regularisation is chosen on held-out rows."""

    members: int
    components: int
    hidden: int
    batch_size: int
    epochs: int
    learning_rate: float
    layers: int = 4

    @classmethod
    def for_rows(cls, rows: float) -> Self:
        # Few rows support few components, and need more members to hold enough of them out.
        members, components = (10, 5) if rows < FEW_ROWS else (4, 12)
        batch_size = 2 ** round(np.log2(2.5 * rows**0.5))
        epochs = max(round(40 * min(1, (100_000 / rows) ** 0.5)), 10)
        learning_rate = float(np.clip(0.03 * (8000 / rows) ** 0.4, 0.005, 0.03))
        if rows >= _MANY_ROWS:  # larger batches and a higher learning rate then do as well
            batch_size, epochs, learning_rate = 2 * batch_size, min(epochs, 32), 1.7 * learning_rate
        hidden = 64 if rows < 200_000 else 128
        batch_size = int(np.clip(batch_size, 32, 4096))
        return cls(members, components, hidden, batch_size, epochs, learning_rate)


@dataclass(frozen=True)
class EnsembleTrainer:
    """Makes the data module and the network of one fit, and trains them."""

    settings: EnsembleSettings
    sizes: Sizes
    options: FitOptions
    encoding: Encoding

    def data[Data: PhotometryData](
        self, kind: type[Data], features: Features, y: np.ndarray, weight: Any, **changes: Any
    ) -> Data:
        noise = self.settings.noise
        arguments: dict[str, Any] = {
            "members": self.sizes.members,
            "batch_size": self.sizes.batch_size,
            "noise_levels": NOISE_LEVELS if noise is None else [noise],
            "encoding": self.encoding,
            "optional_errors": self.settings.optional_errors,
            "seed": self.options.seed,
        }
        return kind(features, y, weight, **arguments | changes)

    def shape(self, data: PhotometryData) -> dict[str, Any]:
        """The arguments of any `EnsembleNetwork`."""
        return {
            "inputs": data.inputs,
            "members": data.members,
            "layers": self.sizes.layers,
            "hidden": self.sizes.hidden,
            "member": self.settings.network,
            # The inputs for noisy or undetected bands start with no weight.
            "silent_inputs": WEAK_INPUTS * len(data.features.photometry.slots),
            "seed": self.options.seed,
        }

    def network(self, data: PhotometryData, z: np.ndarray, **more: Any) -> MixtureNetwork:
        components = self.sizes.components
        return MixtureNetwork(redshifts=z, components=components, **self.shape(data), **more)

    def train(self, module: EnsembleModule, data: PhotometryData) -> dict[str, np.ndarray]:
        """Train the module in place. Returns its history."""
        if self.settings.network is not None:
            module.seed = self.options.seed
        self.options.train(module, data, self.sizes.epochs, [self.sizes, *data.facts()])
        return {name: values for name, values in module.history.items() if "/" not in name}

    def train_and_calibrate(self, module: EnsembleModule, data: PhotometryData) -> Ensemble:
        history = self.train(module, data)
        before = module.network.calibration.clone()
        module.calibrate(data.calibration_batches(), self.sizes.members)
        network = module.network.float()

        noise = round(float(network.noise), 6)
        chosen: dict[str, float] = {"rows": len(np.unique(data.folds))}
        if len(data.noise_levels) > 1:
            chosen["noise"] = noise
        if network.trust is not None:
            chosen["trust"] = float(network.trust)
        log_factor, *others = (network.calibration.cpu() - before).tolist()
        chosen |= zip(network.CALIBRATION, [float(np.exp(log_factor)), *others], strict=True)
        used = asdict(replace(self.sizes, epochs=len(module.epoch_figures)))
        used |= {"weight_decay": module.weight_decay, "noise": noise}
        return Ensemble(self.encoding, Weights.of(network), used, chosen, history)
