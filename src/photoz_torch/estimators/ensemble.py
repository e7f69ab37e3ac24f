"""A calibrated p(z) from an ensemble of mixture-density networks."""

import hashlib
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from photoz_torch.blocks import map_blocks
from photoz_torch.errors import PhotozError, check_count, check_number
from photoz_torch.estimators.base import Columns, Regressor
from photoz_torch.estimators.encoding import Encoding, perturbed
from photoz_torch.estimators.inputs import standard_scaling
from photoz_torch.features import Features
from photoz_torch.flags import Flag, flag_where
from photoz_torch.mixture import SECOND_PEAK, Mixture
from photoz_torch.nn.device import pick_device
from photoz_torch.nn.mixture_network import forward, initial_parameters, truncated
from photoz_torch.photometry import Photometry

_QUANTILES = {"z_q025": 0.025, "z_q16": 0.16, "z_median": 0.5, "z_q84": 0.84, "z_q975": 0.975}


def adapted_settings(rows: float) -> dict[str, Any]:
    """Defaults for a training set of this size: the smaller it is, the more it is regularised."""
    batch_size = int(2 ** np.clip(np.round(np.log2(2.5 * rows**0.5)), 5, 12))
    epochs = 60 * np.clip((rows / 8000) ** 0.3, 0.6, 1) * min(1, (100_000 / rows) ** 0.5)
    small, large = max(1, 10_000 / rows), max(1, rows / 10_000)
    learning_rate = max(0.02 / large**0.43, 0.005)
    return {
        "hidden": 64 if rows < 200_000 else 128,
        "batch_size": batch_size,
        "epochs": max(round(epochs), 10),
        "learning_rate": learning_rate,
        "weight_decay": min(4e-4 / learning_rate * small**1.4 * min(1, 50_000 / rows), 0.5),
        "noise": 0.4 / large**0.85,
    }


class MixtureEnsemble(Regressor):
    """`members` networks of `layers` residual layers, each giving `components` Gaussians; p(z) is their mean.

    Inputs are the colours, a magnitude, the errors if there are any, and the recipe's extra columns; any may be
    missing. A setting left at None adapts to the number of rows (see `settings_`). `noise` is the share of each
    magnitude's error that is added anew in each epoch. With a `checkpoint` path, a stopped fit resumes.
    `z_phot` is the median.
    """

    kind = "mixture_ensemble"
    uses_errors = True
    handles_missing = True
    chunk_rows = 1 << 14

    def __init__(
        self,
        members: int = 4,
        *,
        components: int = 12,
        layers: int = 4,
        hidden: int | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        noise: float | None = None,
        checkpoint: str | PathLike | None = None,
        device: str = "cpu",
        photometry: Photometry | None = None,
        outside_fraction: float = 0.01,
        random_state: int = 0,
    ) -> None:
        self.members = members
        self.components = components
        self.layers = layers
        self.hidden = hidden
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.noise = noise
        self.checkpoint = checkpoint
        self.device = device
        self.photometry = photometry
        self.outside_fraction = outside_fraction
        self.random_state = random_state

    def _settings(self, weight: np.ndarray) -> dict[str, Any]:
        effective = float(weight.sum() ** 2 / np.square(weight).sum())
        settings = adapted_settings(effective)
        settings["epochs"] = max(1, round(settings["epochs"] * effective / len(weight)))
        for name in (*settings, "members", "components", "layers"):
            settings[name] = settings[name] if getattr(self, name) is None and name in settings else getattr(self, name)
        for name, most in {
            "members": 32,
            "components": 64,
            "layers": 16,
            "hidden": 1024,
            "epochs": 10**5,
            "batch_size": 10**6,
        }.items():
            check_count(name, settings[name], 1, most)
        for name in ("learning_rate", "weight_decay", "noise"):
            check_number(name, settings[name], 0, 10)
        return settings

    def _fit(self, features: Features, z: np.ndarray, weight: np.ndarray) -> None:
        settings = self.settings_ = self._settings(weight)
        device, seed = pick_device(self.device), int(self.random_state)
        for name, column in zip([*features.recipe.mag_columns, *features.recipe.extra], features.inputs.T, strict=True):
            if np.isnan(column).all():
                raise PhotozError(f"the column {name!r} is missing in every training row; leave it out")

        from photoz_torch.nn import mixture_training, trainer  # late: Lightning takes seconds to import

        encoding = self.encoding_ = Encoding.fit(features, self.error_slots_)
        self.z_scale_ = float(standard_scaling(z)[1])
        target = z / self.z_scale_
        means = torch.tensor(np.quantile(target, (np.arange(self.components) + 0.5) / self.components)).float()
        sizes = [encoding(features[:1]).shape[1], *[settings["hidden"]] * self.layers]
        module = mixture_training.EnsembleModule(
            initial_parameters(sizes, self.members, means, torch.Generator().manual_seed(seed)),
            lambda rng: encoding(perturbed(features, settings["noise"], rng)),
            target,
            weight,
            self.lower_ == 0,
            mixture_training.Schedule(
                settings["epochs"], settings["batch_size"], settings["learning_rate"], settings["weight_decay"], seed
            ),
        )
        if self.checkpoint is not None:
            digest = hashlib.sha256(repr((settings, seed, features.recipe.feature_names)).encode())
            for array in (features.inputs, features.errors, z, weight):
                digest.update(array.tobytes())
            module.resume(Path(self.checkpoint), digest.hexdigest())
        trainer.train(module, device, settings["epochs"], first=len(module.losses))
        self.parameters_ = [layer.detach().cpu().numpy() for layer in module.layers]
        self.history_ = {"loss": np.array(module.losses)}
        if self.checkpoint is not None:
            Path(self.checkpoint).unlink(missing_ok=True)

    def _estimate(self, features: Features) -> tuple[Mixture, Columns]:
        device, positive = pick_device(self.device), self.lower_ == 0
        parameters = [torch.tensor(array, device=device) for array in self.parameters_]
        members = len(parameters[0])

        def run(block: Tensor) -> list[Tensor]:
            logits, means, log_sigmas = forward(parameters, block.to(device).T.expand(members, -1, -1), positive)
            weights, rates = truncated(logits, means, log_sigmas, positive)
            return [part.flatten(0, 1).T for part in (weights / members, means * self.z_scale_, self.z_scale_ / rates)]

        arrays = map_blocks(run, [self.encoding_(features)], self.chunk_rows if device.type == "cuda" else 512)
        return Mixture(arrays[0], arrays[1], arrays[2], self.lower_), {}

    def _point(self, features: Features) -> np.ndarray:
        return self._estimate(features)[0].median()

    def _summarize(self, pdf: Mixture) -> Columns:
        mean, std, levels, peaks = pdf.summary(list(_QUANTILES.values()))
        quantiles = dict(zip(_QUANTILES, levels.T, strict=True))
        median = quantiles.pop("z_median")
        columns = {
            "z_phot": median,
            "z_err": std,
            "z_mean": mean,
            "z_median": median,
            "z_mode": peaks.mode,
            **quantiles,
        }
        for rank in range(3):
            columns |= {f"z_peak{rank + 1}": peaks.z[:, rank], f"p_peak{rank + 1}": peaks.probability[:, rank]}
        return columns | {"flags": flag_where(peaks.probability[:, 1] >= SECOND_PEAK, Flag.SEVERAL_PEAKS)}
