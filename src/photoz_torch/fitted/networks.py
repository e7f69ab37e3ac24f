"""A trained ensemble, and the p(z) of mixture-density networks."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from photoz_torch.description import MAIN_STAGE, Description, Stage
from photoz_torch.fitted.parts import Density, Options, Part
from photoz_torch.fitted.simulation import SpectraRegion
from photoz_torch.nn import MixtureNetwork
from photoz_torch.nn.ensemble import EnsembleNetwork
from photoz_torch.outputs import Column, Columns, Flag, flag_where, peak_columns
from photoz_torch.pdf import SECOND_PEAK, Mixture, as_mixture
from photoz_torch.photometry import Features
from photoz_torch.photometry.encoding import BandEncoding, Encoding
from photoz_torch.photometry.features import Shift
from photoz_torch.tensors import pick_device

GAUSSIANS = 12  # kept after merging. From 48, that changes the CDE loss by about 0.01%
_QUANTILES = {"z_q025": 0.025, "z_q16": 0.16, "z_q84": 0.84, "z_q975": 0.975}
PDF_COLUMNS = (
    Column("z_mean", "mean of p(z)", estimates_redshift=True),
    Column("z_median", "median of p(z)"),
    Column("z_mode", "mode of p(z)", estimates_redshift=True),
    *(Column(name, f"{100 * q:g}% quantile of p(z)") for name, q in _QUANTILES.items()),
    *(column for rank in (1, 2, 3) for column in peak_columns(rank)),
)
# Where no spectra check it, a simulation is wrong in ways that its own rows cannot show. This
# factor on the widths made up for that on three surveys.
_UNCHECKED_WIDTH = 1.25
_TRUST_IN_WORDS = {
    0.0: "preferred the calibrated simulation to the spectra themselves",
    0.5: "preferred a blend of spectra and simulation",
    1.0: "preferred the spectra to the simulation wherever there are any",
}


@dataclass(frozen=True)
class Weights(Part):
    """A trained `EnsembleNetwork` as plain data: its constructor's `arguments`, and its `state`."""

    arguments: dict[str, Any]
    state: dict[str, np.ndarray]

    @classmethod
    def of(cls, network: EnsembleNetwork) -> Self:
        state = {name: x.cpu().numpy() for name, x in network.state_dict().items()}
        return cls(network.arguments(), state)

    def build[Network: EnsembleNetwork](self, kind: type[Network]) -> Network:
        """A new module with these weights."""
        network = kind(**self.arguments)
        network.load_state_dict({name: torch.tensor(x) for name, x in self.state.items()})
        return network.eval()

    @cached_property
    def _built(self) -> dict[torch.device, Any]:
        return {}

    def on[Network: EnsembleNetwork](self, device: torch.device, kind: type[Network]) -> Network:
        """The module to predict with, which is built once for all chunks."""
        if device not in self._built:
            self._built[device] = self.build(kind).to(device)
        return self._built[device]


@dataclass(frozen=True)
class Ensemble(Part):
    """Trained networks, with the encoding of their inputs.

    Attributes:
        encoding, weights: What it takes to run them.
        settings: Those that they were trained with, by name.
        chosen: What was chosen on held-out rows, by name.
        history: The `loss`, the `val_loss` and the best `noise` after each epoch.
    """

    encoding: Encoding
    weights: Weights
    settings: dict[str, Any]
    chosen: dict[str, float]
    history: dict[str, np.ndarray]

    def inputs(self, features: Features, options: Options) -> Tensor:
        bands = self.encoding.bands.of_features(features, pick_device(options.device))
        return self.encoding.scaled(bands)

    def shifted(self, shift: Shift) -> Self:
        return replace(self, encoding=self.encoding.shifted(shift))


@dataclass(frozen=True)
class Student(Part):
    """One network that stands in for several, and the share of the CDE loss that this gives up."""

    weights: Weights
    cde_cost: float

    def is_within(self, tolerance: float) -> bool:
        return tolerance > 0 and self.cde_cost <= tolerance

    def in_words(self, tolerance: float) -> str:
        cost = f"about {self.cde_cost:.2%} of the CDE loss"
        if self.is_within(tolerance):
            text = "For speed, one network stands in for the ensemble on ordinary rows."
            return f"{text} It costs {cost}."
        enough = math.floor(1000 * self.cde_cost + 1) / 1000
        return (
            f"The whole ensemble predicts, since a single network would cost {cost}. To accept "
            f"that and predict over twice as fast, give photoz predict --tolerance {enough:g}."
        )


@dataclass(frozen=True)
class NetworkDensity(Density):
    """A p(z) from mixture-density networks. `z_phot` is its median."""

    @property
    def bands(self) -> BandEncoding:
        """The first step of encoding a row, which the model's networks share."""
        raise NotImplementedError

    @property
    def columns(self) -> tuple[Column, ...]:
        return PDF_COLUMNS

    @property
    def handles_missing(self) -> bool:
        return True

    def z_phot(self, features: Features, options: Options) -> np.ndarray:
        return self.pdf(features, options).median()

    def summarize(self, pdf: Mixture) -> Columns:
        mean, std, quantiles, peaks = pdf.summary([0.5, *_QUANTILES.values()])
        median, *others = quantiles.T
        columns = {
            "z_phot": median,
            "z_err": std,
            "flags": flag_where(peaks.probability[:, 1] >= SECOND_PEAK, Flag.SEVERAL_PEAKS),
            "z_mean": mean,
            "z_median": median.copy(),
            "z_mode": peaks.mode,
            **dict(zip(_QUANTILES, others, strict=True)),
        }
        for index in range(3):
            z, probability = peak_columns(index + 1)
            columns[z.name] = peaks.z[:, index]
            columns[probability.name] = peaks.probability[:, index]
        return columns

    def gaps(self, features: Features, error_slots: list[int], options: Options) -> np.ndarray:
        bands = self.bands.of_features(features, pick_device(options.device))
        counts = torch.stack([bands.gaps.sum(0), bands.bad_errors[error_slots].sum(0)])
        return counts.cpu().numpy() > 0


@dataclass(frozen=True)
class Networks(NetworkDensity):
    """The mean p(z) of an ensemble.

    Attributes:
        ensemble: The networks.
        gaussians: How many are kept when those of all networks are merged, with any tolerance.
        student: Within the tolerance, it predicts the rows without gaps inside the coverage.
        spectra_region: If it was pretrained on a simulation. Outside it, p(z) is widened.
        pretraining: The history of that, if spectra followed it.
    """

    ensemble: Ensemble
    gaussians: int | None = None
    student: Student | None = None
    spectra_region: SpectraRegion | None = None
    pretraining: dict[str, np.ndarray] | None = None

    @property
    def bands(self) -> BandEncoding:
        return self.ensemble.encoding.bands

    def estimate(self, features: Features, options: Options) -> tuple[Mixture, Columns]:
        x = self.ensemble.inputs(features, options)
        if self.student and options.coverage and self.student.is_within(options.tolerance):
            pdf = as_mixture(self.student.weights.on(x.device, MixtureNetwork), x)
            # Unusual rows are few, and on them it matters most that the members disagree.
            outside = torch.from_numpy(options.coverage.outside(features)).to(x.device)
            unusual = (outside | self.ensemble.encoding.has_gaps(x)).nonzero()[:, 0]
            if len(unusual):
                pdf = pdf.replaced(unusual, self._of_members(x[:, unusual], options))
        else:
            pdf = self._of_members(x, options)
        if self.spectra_region:
            pdf = pdf.widened(np.where(self.spectra_region.outside(features), _UNCHECKED_WIDTH, 1))
        return pdf, {}

    def _of_members(self, x: Tensor, options: Options) -> Mixture:
        network = self.ensemble.weights.on(x.device, MixtureNetwork)
        return as_mixture(network, x, self.gaussians if options.tolerance else None)

    def shifted(self, shift: Shift) -> Self:
        region = self.spectra_region and self.spectra_region.shifted(shift)
        return replace(self, ensemble=self.ensemble.shifted(shift), spectra_region=region)

    def describe(self, options: Options) -> Description:
        summary, learned = [], dict[str, Any]()
        if chosen := self.ensemble.chosen:
            summary.append(_choices_in_words(chosen))
            learned["held_out"] = chosen
        if student := self.student:
            summary.append(student.in_words(options.tolerance))
            is_used = student.is_within(options.tolerance)
            learned["student"] = {"mismatch": student.cde_cost, "is_used": is_used}
        stages = {"pretraining": Stage("epoch", self.pretraining)} if self.pretraining else {}
        stages[MAIN_STAGE] = Stage("epoch", self.ensemble.history, learned)
        return Description(summary=summary, stages=stages, settings=self.ensemble.settings)


def _choices_in_words(chosen: dict[str, float]) -> str:
    choices = []
    if "noise" in chosen:
        choices.append(f"chose a noise of {chosen['noise']:g} times the errors")
    if "trust" in chosen:
        choices.append(_TRUST_IN_WORDS[chosen["trust"]])
    if "kept_share" in chosen:
        choices.append(f"kept {chosen['kept_share']:.0%} of the change to its weights")
    if chosen["width_factor"] != 1:
        choices.append(f"scaled the widths of p(z) by {chosen['width_factor']:.2f}")
    rows = f"{chosen['rows']:,} training rows that some of its networks held out"
    return f"On {rows}, it {', and '.join(choices)}."
