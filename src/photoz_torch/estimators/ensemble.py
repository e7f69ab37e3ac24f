"""A calibrated p(z) from an ensemble of mixture-density networks."""

import hashlib
from dataclasses import asdict, dataclass, fields, replace
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from photoz_torch.blocks import map_blocks
from photoz_torch.errors import PhotozError, check_count, check_number
from photoz_torch.estimators.base import Columns, Estimator, Regressor
from photoz_torch.estimators.declarations import Stage
from photoz_torch.nn.device import pick_device
from photoz_torch.nn.mixture_network import forward, initial_parameters, truncated
from photoz_torch.outputs import Column, Flag, flag_where, peak_columns
from photoz_torch.pdf import SECOND_PEAK, Mixture
from photoz_torch.photometry import Features, Photometry
from photoz_torch.photometry.augmentation import augmented
from photoz_torch.photometry.encoding import WEAK_INPUTS, Encoding
from photoz_torch.photometry.scaling import standard_scaling

_QUANTILES = {"z_q025": 0.025, "z_q16": 0.16, "z_q84": 0.84, "z_q975": 0.975}
_LARGEST = {
    "members": 32,
    "components": 64,
    "layers": 16,
    "hidden": 1024,
    "epochs": 10**5,
    "batch_size": 10**6,
}


@dataclass(frozen=True)
class AdaptiveSettings:
    """The settings whose defaults follow the size of the training set."""

    hidden: int
    batch_size: int
    epochs: int
    learning_rate: float
    weight_decay: float
    noise: float

    @classmethod
    def for_rows(cls, rows: float) -> Self:
        """The smaller the set, the more it is regularised.

        The powers were fitted to the best settings on validation rows of the benchmark sets.
        """
        smallness, largeness = max(1, 10_000 / rows), max(1, rows / 10_000)
        epochs = 60 * np.clip((rows / 8000) ** 0.3, 0.6, 1) * min(1, (100_000 / rows) ** 0.5)
        learning_rate = max(0.02 / largeness**0.43, 0.005)
        decay_per_step = 4e-4 * smallness**1.4 * min(1, 50_000 / rows)
        return cls(
            hidden=64 if rows < 200_000 else 128,
            batch_size=int(2 ** np.clip(np.round(np.log2(2.5 * rows**0.5)), 5, 12)),
            epochs=max(round(epochs), 10),
            learning_rate=learning_rate,
            weight_decay=min(decay_per_step / learning_rate, 0.5),
            noise=0.4 / largeness**0.85,
        )


class MixtureEnsemble(Regressor):
    """A calibrated p(z) from several mixture-density networks: the model to use for science.

    Its inputs are the colours, one magnitude, the errors and any extra columns. Any may be missing,
    and it makes use of negative fluxes and limits. p(z) is the mean of the networks' mixtures, and
    `z_phot` its median. A setting left at None adapts to the number of rows.

    Args:
        members: The number of networks.
        components: The Gaussians that each gives.
        layers: The residual layers of each.
        hidden: The units in a layer.
        epochs: The passes over the training set.
        batch_size: The rows in a step.
        learning_rate: AdamW's, at its peak.
        weight_decay: AdamW's.
        noise: The share of each flux's error that is added to it anew in each epoch.
        checkpoint: A file to keep the training state in, so that a stopped fit resumes.
        device: `"cpu"`, `"cuda"`, `"cuda:N"` or `"auto"`.
        photometry: How the training table is written. By default it has the magnitudes u, g, r, i
            and z, and perhaps err_u to err_z.
        outside_fraction: The share of objects like the training set that are flagged as outside
            it. With 0, only the range of each colour is checked.
        random_state: The seed of all randomness in `fit`.

    Attributes:
        settings_: The settings that were used, by name.
        history_: The `loss` after each epoch.

    Example:
        >>> from photoz_torch.datasets import load_dataset
        >>> table = load_dataset("sample").table[::10]
        >>> model = MixtureEnsemble(epochs=2).fit(table, table["redshift"])
        >>> model.predict(table[:3]).shape
        (3,)
    """

    kind = "mixture_ensemble"
    columns = (
        Column("z_mean", "mean of p(z)", estimates_redshift=True),
        Column("z_median", "median of p(z)"),
        Column("z_mode", "mode of p(z)", estimates_redshift=True),
        *(Column(name, f"{100 * q:g}% quantile of p(z)") for name, q in _QUANTILES.items()),
        *peak_columns(1),
        *peak_columns(2),
        *peak_columns(3),
    )
    objective = "cde_loss"
    headline = ("nmad", "outliers", "bias", "cde_loss", "coverage_68", "ks")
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

    def check_settings(self) -> None:
        super().check_settings()
        settings = self.get_params() | asdict(self._adapted(np.ones(1)))
        for name, most in _LARGEST.items():
            check_count(name, settings[name], 1, most)
        for name in ("learning_rate", "weight_decay", "noise"):
            check_number(name, settings[name], 0, 10)
        pick_device(self.device)

    def _own_stages(self) -> dict[str, Stage]:
        return {"network": Stage("epoch", self.history_)}

    def _range_model(self, z: float) -> Estimator:
        """One small network for all redshifts, which copes with gaps as this model does."""
        return MixtureEnsemble(members=1, components=6, layers=2, epochs=20)

    def _adapted(self, weight: np.ndarray) -> AdaptiveSettings:
        """The settings that were given, and defaults for the others."""
        effective_rows = float(weight.sum() ** 2 / np.square(weight).sum())
        defaults = AdaptiveSettings.for_rows(effective_rows)
        # An epoch draws len(weight) rows, however few of them count.
        epochs = max(1, round(defaults.epochs * effective_rows / len(weight)))
        given = {"epochs": epochs}
        for field in fields(defaults):
            if getattr(self, field.name) is not None:
                given[field.name] = getattr(self, field.name)
        return replace(defaults, **given)

    def _fit(self, features: Features, z: np.ndarray, weight: np.ndarray) -> None:
        recipe, measurements = features.recipe, features.measurements
        for name, column in zip(
            [*recipe.mag_columns, *recipe.extra], features.inputs.T, strict=True
        ):
            if np.isnan(column).all():
                raise PhotozError(
                    f"the column {name!r} is missing in every training row; leave it out"
                )
        adapted, seed = self._adapted(weight), int(self.random_state)
        shape = {"members": self.members, "components": self.components, "layers": self.layers}
        self.settings_ = asdict(adapted) | shape
        self.encoding_ = Encoding.fit(features, self.error_slots_)
        self.z_scale_ = float(standard_scaling(z)[1])
        target = z / self.z_scale_

        def draw_inputs(rng: np.random.Generator) -> np.ndarray:
            rows = augmented(measurements, recipe, self.encoding_.softening, adapted.noise, rng)
            return self.encoding_(rows, features.feature_set)

        from photoz_torch.training import trainer  # late: Lightning is slow to import
        from photoz_torch.training.ensemble import EnsembleModule, Schedule

        inputs = self.encoding_(measurements[:1], features.feature_set).shape[1]
        weak_inputs = WEAK_INPUTS * len(recipe.slots)
        levels = (np.arange(self.components) + 0.5) / self.components
        start = initial_parameters(
            sizes=[inputs - weak_inputs, *[adapted.hidden] * self.layers],
            members=self.members,
            means=torch.tensor(np.quantile(target, levels)).float(),
            generator=torch.Generator().manual_seed(seed),
        )
        # These start with no weight, so a weak band is a gap until the rows show otherwise.
        start[0] = torch.nn.functional.pad(start[0], (0, weak_inputs))
        schedule = Schedule(
            adapted.epochs, adapted.batch_size, adapted.learning_rate, adapted.weight_decay, seed
        )
        module = EnsembleModule(start, draw_inputs, target, weight, self.lower_ == 0, schedule)
        if self.checkpoint is not None:
            digest = hashlib.sha256(repr((self.settings_, seed, features.names)).encode())
            for array in (measurements.flux, measurements.error, measurements.extra, z, weight):
                digest.update(array.tobytes())
            module.resume(Path(self.checkpoint), digest.hexdigest())
        trainer.train(module, pick_device(self.device), adapted.epochs, first=len(module.losses))
        self.parameters_ = [layer.detach().cpu().numpy() for layer in module.layers]
        self.history_ = {"loss": np.array(module.losses)}
        module.remove_checkpoint()

    def _magnitudes(self, features: Features) -> tuple[np.ndarray, np.ndarray]:
        return self.encoding_.magnitudes(features.measurements)

    def _estimate(self, features: Features) -> tuple[Mixture, Columns]:
        device, positive = pick_device(self.device), self.lower_ == 0
        parameters = [torch.tensor(array, device=device) for array in self.parameters_]
        members = len(parameters[0])

        def run(block: Tensor) -> list[Tensor]:
            inputs = block.to(device).T.expand(members, -1, -1)
            logits, means, log_sigmas = forward(parameters, inputs, positive)
            weights, inverse_sigmas = truncated(logits, means, log_sigmas, positive)
            parts = weights / members, means * self.z_scale_, self.z_scale_ / inverse_sigmas
            return [part.flatten(0, 1).T for part in parts]

        encoded = self.encoding_(features.measurements, features.feature_set)
        block_rows = self.chunk_rows if device.type == "cuda" else 512
        weights, means, sigmas = map_blocks(run, [encoded], block_rows)
        return Mixture(weights, means, sigmas, self.lower_), {}

    def _point(self, features: Features) -> np.ndarray:
        return self._estimate(features)[0].median()

    def _summarize(self, pdf: Mixture) -> Columns:
        mean, std, quantiles, peaks = pdf.summary([0.5, *_QUANTILES.values()])
        median, *others = quantiles.T
        columns = {
            "z_phot": median,
            "z_err": std,
            "flags": flag_where(peaks.probability[:, 1] >= SECOND_PEAK, Flag.SEVERAL_PEAKS),
            "z_mean": mean,
            "z_median": median,
            "z_mode": peaks.mode,
            **dict(zip(_QUANTILES, others, strict=True)),
        }
        for index in range(3):
            z, probability = peak_columns(index + 1)
            columns[z.name] = peaks.z[:, index]
            columns[probability.name] = peaks.probability[:, index]
        return columns
