"""The data modules: all rows at once for the Bayesian networks, and batches for the ensemble."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from lightning.pytorch.utilities import move_data_to_device
from numpy.typing import ArrayLike
from torch import Tensor

from photoz_torch.errors import PhotozError
from photoz_torch.photometry import Features
from photoz_torch.photometry.augmentation import Augmenter
from photoz_torch.photometry.encoding import Encoding
from photoz_torch.photometry.measurements import MeasurementTensors
from photoz_torch.tensors import Draws

# In units of each flux's error, which may overstate the scatter many times.
NOISE_LEVELS = (0.0, 0.06, 0.15, 0.4, 1.0)
_NOISE_TOLERANCE = 0.01  # nats a row: levels this close to the best one are still used freely
_LEAST_SHARE = 0.02  # so that a level that has fallen behind can still be judged
_MOST_HELD_OUT = 1500  # rows in a fold; more would hardly sharpen the choices
_LEAVE_ONE_OUT_ROWS = 1024
TRUSTS = (0.0, 0.5, 1.0)
# The chance of a simulated row to be shown with each trust, if spectra lie near it.
_NEAR_SPECTRA = (0.85, 0.13, 0.02)
_SIMULATED_A_STEP, _MOST_AN_EPOCH = 256, 10_000


class Rows(NamedTuple):
    """A batch for the Bayesian networks. A plain (x, target) will do too.

    Attributes:
        x: (rows, inputs), standardised.
        target, weight: (rows,).
        trained_on: Whether these validation rows are among the training rows.
    """

    x: Tensor
    target: Tensor
    weight: Tensor | None = None
    trained_on: bool = False


class FullBatchData(LightningDataModule):
    """All rows as one batch, so that an epoch is one round of the evidence framework.

    Args:
        x: (rows, inputs), standardised.
        target: (rows,): standardised redshifts, or the classes 0 and 1.
        weight: (rows,), averaging 1.
        validation: The `x` and `target` of other rows. By default, some training rows are scored as
            if each had been left out in turn.
        generator: For shuffling the rows, so that the first few are a fair sample.
    """

    def __init__(
        self,
        x: ArrayLike,
        target: ArrayLike,
        weight: ArrayLike | None = None,
        validation: tuple[ArrayLike, ArrayLike] | None = None,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        weight = np.ones(np.shape(target)) if weight is None else weight
        order = torch.randperm(np.shape(target)[0], generator=generator)
        inputs, targets, weights = (_tensor(values)[order] for values in (x, target, weight))
        self.rows = Rows(inputs, targets, weights)
        if validation is None:
            first = slice(_LEAVE_ONE_OUT_ROWS)
            self.validation = Rows(inputs[first], targets[first], weights[first], trained_on=True)
        else:
            self.validation = Rows(_tensor(validation[0]), _tensor(validation[1]))

    def train_dataloader(self) -> _OneBatch:
        return _OneBatch(self.rows)

    def val_dataloader(self) -> _OneBatch:
        return _OneBatch(self.validation)


class Batch(NamedTuple):
    """A batch for the ensemble. A plain (x, z) will do too.

    The members are divided evenly among the teams, and a team is validated as one ensemble. Without
    the first axis, all members are one team.

    Attributes:
        x: (teams, rows, inputs).
        z, weight: (teams, rows).
        noise: The level of noise in the rows: one value, or (teams, rows).
        trust: Likewise, how far spectra are trusted over simulated rows.
    """

    x: Tensor
    z: Tensor
    weight: Tensor | None = None
    noise: Tensor | None = None
    trust: Tensor | None = None


def for_members(values: Tensor, members: int) -> Tensor:
    """From one entry for each team to one for each member."""
    return values if len(values) == members else values.repeat_interleave(members // len(values), 0)


class EpochRows(NamedTuple):
    """The rows of one epoch: their inputs, (rows, inputs), and the rest, each (rows,)."""

    x: Tensor
    z: Tensor
    noise: Tensor
    trust: Tensor

    @classmethod
    def concatenate(cls, parts: Sequence[EpochRows]) -> EpochRows:
        return cls(*map(torch.cat, zip(*parts, strict=True)))


class PhotometryData(LightningDataModule):
    """Spectra for the ensemble: shown anew in each epoch, with a fold held out by each team.

    A team is two members, so that the held-out rows show what averaging does. With an odd number of
    members, all are one team.

    Each training row gets one of the `noise_levels`, and there is a validation loader for each. The
    better a level did in the last validation, the more rows get it in the next epoch.

    With a trainer on a GPU, the rows go there once, and each epoch is made there.

    Args:
        features: The rows, from `read_features` or a model's `features`. Each needs some band.
        z: Their redshifts, all valid; or, for a `ClassNetwork`, their classes' numbers.
        weight: Rows are drawn in proportion to this.
        members: The number of networks.
        batch_size: The rows that each sees in a step, over all processes.
        noise_levels: The shares of each flux's error that may be added to it.
        held_out: The share of the rows in each fold, up to 1,500 rows.
        encoding: By default it is fitted to `features`.
        optional_errors: Whether a quarter of the rows are shown without their errors.
        trust: For a network that takes one: 0 if the rows are simulated.
        seed: An epoch's rows follow from this, its number and the last validation alone.

    Attributes:
        inputs: The number of inputs that a network gets.
        folds: (teams, rows), the row numbers that each team never trains on.
        training_weights: (teams, all rows), which are 0 for those.
    """

    def __init__(
        self,
        features: Features,
        z: ArrayLike,
        weight: ArrayLike | None = None,
        *,
        members: int = 4,
        batch_size: int = 256,
        noise_levels: Sequence[float] = NOISE_LEVELS,
        held_out: float = 0.1,
        encoding: Encoding | None = None,
        optional_errors: bool = False,
        trust: float = 1.0,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.trust = float(trust)
        self.features, self.z = features, _tensor(z)
        if self.z.shape != (len(features),) or not self.z.isfinite().all():
            raise PhotozError("PhotometryData needs one finite redshift for each row")
        self.weight = np.ones(len(features)) if weight is None else np.asarray(weight, float)
        self.members, self.noise_levels, self.seed = members, np.array(noise_levels, float), seed
        self.encoding = encoding or Encoding.fit(features, features.slots_with_errors())
        self.augmenter = Augmenter.of(features, self.encoding.bands.softening, optional_errors)
        self.inputs = self.encode(features[:1]).shape[1]
        self.device = torch.device("cpu")
        self._on_device: dict[str, Any] = {}

        teams = 1 if members % 2 else members // 2
        size = int(np.clip(min(held_out, 1 / teams) * len(features), 1, _MOST_HELD_OUT))
        self.folds, self.training_weights = self._divide(teams, size)
        self._rows_an_epoch = len(features) - size
        self.steps = max(1, round(self._rows_an_epoch / batch_size))

    def _divide(self, teams: int, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The folds, and each team's weights, which are 0 for its fold and for copies of it."""
        rng, rows = np.random.default_rng(self.seed), len(self.features)
        objects = np.unique(self.features.fingerprints(), return_inverse=True)[1]
        if np.bincount(objects).max() > size:  # inputs this coarse do not tell objects apart
            objects = np.arange(rows)
        order = np.argsort(rng.permutation(rows)[objects], kind="stable")
        folds = np.resize(order, (teams, size))
        weights = [np.where(np.isin(objects, objects[fold]), 0, self.weight) for fold in folds]
        return folds, np.array(weights)

    def encode(self, features: Features) -> Tensor:
        """Any rows as the network's inputs, (rows, inputs)."""
        rows = MeasurementTensors.of(features.measurements)
        return self.encoding(rows, features.feature_set).T.contiguous()

    def setup(self, stage: str) -> None:
        assert self.trainer is not None
        device = self.trainer.strategy.root_device
        self.device = device if device.type == "cuda" else torch.device("cpu")
        self._on_device.clear()

    def teardown(self, stage: str) -> None:
        self.device = torch.device("cpu")
        self._on_device.clear()

    def _tensors(self, name: str, make: Callable[[], Any]) -> Any:
        """What `make` gives, which goes to the device on the first call."""
        if name not in self._on_device:
            self._on_device[name] = move_data_to_device(make(), self.device)
        return self._on_device[name]

    def facts(self) -> list[np.ndarray]:
        """The arrays that decide the batches, by which a checkpoint knows its own fit."""
        rows = self.features.measurements
        return [self.noise_levels, rows.flux, rows.error, rows.extra, self.z.numpy(), self.weight]

    def noise_shares(self, losses: Sequence[float]) -> np.ndarray:
        """The share of the rows to get each level, given each one's loss on the held-out rows."""
        excess = np.array(losses) - min(losses) if len(losses) else np.zeros(len(self.noise_levels))
        # Few held-out rows cannot rule a level out.
        shares = np.exp(-excess / (_NOISE_TOLERANCE + 3 / self.folds.size))
        shares = np.maximum(shares / shares.sum(), _LEAST_SHARE)
        return shares / shares.sum()

    def _shown(
        self, rows: MeasurementTensors, z: Tensor, levels: Tensor, draws: Draws
    ) -> EpochRows:
        """Any rows with these levels of noise, and with new gaps and limits."""
        x = self.encoding(self.augmenter(rows, levels, draws), self.features.feature_set)
        return EpochRows(x.T.contiguous(), z, levels, torch.full_like(z, self.trust))

    def _spectra(self) -> tuple[MeasurementTensors, Tensor, Tensor]:
        """The rows, their redshifts, and the running total of each team's weights."""
        totals = torch.from_numpy(self.training_weights).cumsum(1)
        return MeasurementTensors.of(self.features.measurements), self.z, totals

    def _rows_of_epoch(self, draws: Draws, shares: np.ndarray) -> tuple[EpochRows, Tensor]:
        """The rows, and (members, visits): the order in which each member meets them."""
        levels = draws.choice(self.noise_levels, len(self.features), shares)
        rows, z, all_totals = self._tensors("spectra", self._spectra)
        shown, order = self._shown(rows, z, levels, draws), []
        count = self._rows_an_epoch
        for totals in all_totals:
            # Evenly spaced draws: with equal weights, each row exactly once.
            places = torch.arange(count, dtype=totals.dtype, device=self.device)
            places += draws.uniform(1, low=0.01, high=0.99)
            visits = torch.searchsorted(totals, places / count * totals[-1])
            order += [draws.shuffled(visits) for _ in range(self.members // len(self.folds))]
        return shown, torch.stack(order)

    def epoch(self, number: int, losses: Sequence[float] = ()) -> Iterator[Batch]:
        """One epoch's batches, with rows of its own for each member."""
        draws = Draws([self.seed, number], self.device)
        shown, order = self._rows_of_epoch(draws, self.noise_shares(losses))
        rank, processes = 0, 1
        if self.trainer is not None:
            rank, processes = self.trainer.global_rank, self.trainer.world_size
        if order.shape[1] // self.steps < processes:
            raise PhotozError(f"a batch has too few rows to share among {processes} processes")
        # A few rows come twice, so that all batches have one size.
        order = torch.cat([order, order[:, : -order.shape[1] % self.steps]], 1)
        for batch in order.chunk(self.steps, dim=1):
            batch = batch[:, rank::processes]
            rows = batch.flatten()
            x, z, noise, trust = (
                part.index_select(0, rows).unflatten(0, batch.shape) for part in shown
            )
            yield Batch(x, z, None, noise, trust)

    def held_out(self) -> list[Batch]:
        """The folds as they were measured, once for each level of noise that may be assumed."""
        x = self.encode(self.features[self.folds.ravel()]).unflatten(0, self.folds.shape)
        weight = self.weight[self.folds]
        z, weight = self.z[self.folds], _tensor(weight / weight.max())  # or it could underflow
        return [
            Batch(x, z, weight, _tensor(level), _tensor(self.trust)) for level in self.noise_levels
        ]

    def calibration_batches(self) -> list[Batch]:
        """The folds, once for each condition that the fit may end by choosing."""
        return self.held_out()

    def train_dataloader(self) -> _Epochs:
        return _Epochs(self)

    def val_dataloader(self) -> list[_OneBatch]:
        return [_OneBatch(batch) for batch in self._tensors("held out", self.held_out)]


class _Epochs:
    """A loader that makes each epoch when the trainer starts on it."""

    def __init__(self, data: PhotometryData) -> None:
        self.data = data

    def __len__(self) -> int:
        return self.data.steps

    def __iter__(self) -> Iterator[Batch]:
        trainer = self.data.trainer
        if trainer is None:
            yield from self.data.epoch(0)
        else:
            losses = getattr(trainer.lightning_module, "validation_losses", ())
            yield from self.data.epoch(trainer.current_epoch, losses)


class _OneBatch:
    """A loader of one batch. Lightning would take a plain list for several loaders."""

    def __init__(self, batch: tuple) -> None:
        self.batch = batch

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[tuple]:
        yield self.batch


def _tensor(values: ArrayLike) -> Tensor:
    return torch.from_numpy(np.asarray(values).astype(np.float32))


class SimulatedRows(NamedTuple):
    """One team's simulated objects, their redshifts, and which of them lie near spectra."""

    features: Features
    z: np.ndarray
    near_spectra: np.ndarray


class SimulatedData(PhotometryData):
    """Spectra and simulated rows in each batch, with an input that says how far to trust spectra.

    At a trust of 0 a network meets only simulated rows, and at 1 hardly any, except where there are
    no spectra. The held-out rows then choose.

    Attributes:
        simulated: For each team, rows from a simulation that has not seen its fold. Set it before
            training.
    """

    simulated: Sequence[SimulatedRows] = ()

    def _simulated(self) -> list[tuple[MeasurementTensors, Tensor, Tensor]]:
        return [
            (MeasurementTensors.of(rows.measurements), torch.tensor(z).float(), torch.tensor(near))
            for rows, z, near in self.simulated
        ]

    def _rows_of_epoch(self, draws: Draws, shares: np.ndarray) -> tuple[EpochRows, Tensor]:
        real, order = super()._rows_of_epoch(draws, shares)
        parts = [real._replace(trust=draws.choice(TRUSTS[1:], len(real.z)))]
        count = min(_SIMULATED_A_STEP * self.steps, _MOST_AN_EPOCH)
        for objects, z, near_spectra in self._tensors("simulated", self._simulated):
            rows = draws.integers(len(z), count)
            shown = self._shown(objects.take(rows), z[rows], z.new_zeros(count), draws)
            trust = torch.where(
                near_spectra[rows],
                draws.choice(TRUSTS, count, _NEAR_SPECTRA),
                draws.choice(TRUSTS, count),
            )
            # They have the right noise already, whichever level is assumed.
            noise = draws.choice(self.noise_levels, count, shares)
            parts.append(shown._replace(noise=noise, trust=trust))
        added = len(real.z) + torch.arange(len(self.simulated) * count, device=self.device)
        added = for_members(added.view(-1, count), len(order))
        shuffled = [draws.shuffled(visits) for visits in torch.cat([order, added], 1)]
        return EpochRows.concatenate(parts), torch.stack(shuffled)

    def facts(self) -> list[np.ndarray]:
        return [*super().facts(), *(rows.features.measurements.flux for rows in self.simulated)]

    def calibration_batches(self) -> list[Batch]:
        folds = self.held_out()
        return [fold._replace(trust=torch.tensor(trust)) for trust in TRUSTS for fold in folds]
