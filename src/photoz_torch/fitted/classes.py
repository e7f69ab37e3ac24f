"""The classes of a model, such as galaxies, quasars and stars, and what tells them apart."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from photoz_torch.catalog.labels import GALAXY, QUASAR, STAR, as_label
from photoz_torch.description import Description, Stage
from photoz_torch.errors import PhotozError, check_choice, check_number
from photoz_torch.fitted.networks import Ensemble
from photoz_torch.fitted.parts import Options, Part
from photoz_torch.nn.ensemble import ClassNetwork
from photoz_torch.outputs import Column, Columns, Flag, flag_where
from photoz_torch.photometry import Features
from photoz_torch.photometry.features import Shift
from photoz_torch.tensors import map_blocks

TRUE_CLASS = Column("true_class", "the class in the data, in lower case")
_NETWORK_ROWS = 4096
_TINY = 1e-30  # so that the logarithm of a probability is finite
_LEAST_SCORED = 1e-6  # probability, so that one wrong label cannot decide the log loss


@dataclass(frozen=True)
class Classes(Part):
    """What a model knows of its classes.

    Attributes:
        labels: In lower case, the commonest first.
        shares: Of each among the training rows. The probabilities hold for this mix.
        stellar: The labels that count as stars.
        with_redshifts: The labels that have a p(z).
        star_limit: The reference magnitude that nine in ten of the stars are brighter than.
    """

    labels: list[str]
    shares: np.ndarray
    stellar: list[str]
    with_redshifts: list[str]
    star_limit: float | None = None

    @property
    def has_redshifts(self) -> np.ndarray:
        """A mask over the labels."""
        return np.isin(self.labels, self.with_redshifts)

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(map(probability_column, self.labels))

    def require(self, message: str) -> None:
        """Refuse what only makes sense with classes, if there are none."""
        if not self.labels:
            raise PhotozError(message)

    def numbers(self, labels: np.ndarray) -> np.ndarray:
        """Each row's place in `labels`, or -1."""
        places = np.full(len(labels), -1)
        for place, label in enumerate(self.labels):
            places[labels == label] = place
        return places

    def find(self, what: str, name: Any, among: list[str] | None = None) -> str:
        """The label that a user means."""
        check_choice(what, as_label(name), self.labels if among is None else among)
        return as_label(name)

    def mix(self, priors: Mapping[str, float] | None) -> np.ndarray:
        """The shares that `priors` state. The classes that they leave out divide the rest.

        >>> classes = Classes(["galaxy", "star", "qso"], np.array([0.6, 0.2, 0.2]), [], ["galaxy"])
        >>> classes.mix({"STAR": 0.6}).round(2).tolist()
        [0.3, 0.6, 0.1]
        """
        if priors is None:
            return self.shares
        self.require("priors need classes, and this model has none: give data.classes or filters")
        if not isinstance(priors, Mapping):
            raise PhotozError(f"priors must give shares by class, as {{star: 0.1}}; got {priors!r}")
        shares, is_open = self.shares.copy(), np.ones(len(self.labels), bool)
        for name, share in priors.items():
            place = self.labels.index(self.find("a class of the priors", name))
            check_number(f"the prior of {name}", share, 0, 1e15)
            shares[place], is_open[place] = share, False
        if is_open.any():
            rest = 1 - shares[~is_open].sum()
            if rest < -1e-9:
                raise PhotozError("priors that leave out a class must add up to at most 1")
            shares[is_open] *= max(rest, 0) / shares[is_open].sum()
        if not shares[self.has_redshifts].any():
            raise PhotozError("the priors rule out every class that has redshifts")
        return shares / shares.sum()

    def factors(self, priors: Mapping[str, float] | None) -> np.ndarray:
        """By how much `priors` change each class's share."""
        return self.mix(priors) / self.shares

    def check_priors(self, priors: Mapping[str, float] | None) -> None:
        self.mix(priors)

    def probabilities(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """(rows, classes), from a model's output columns."""
        values = [columns[probability_column(label).name] for label in self.labels]
        return np.reshape(values, (len(self.labels), len(columns["flags"]))).T

    def star_probability(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        return self.probabilities(columns)[:, np.isin(self.labels, self.stellar)].sum(1)

    def redshift_probability(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """That of being of any class that has a p(z)."""
        return 1 - self.probabilities(columns)[:, ~self.has_redshifts].sum(1)

    def scores(self, columns: Mapping[str, np.ndarray], labels: np.ndarray) -> Columns:
        """How well the output columns tell the true `labels`. NaN for a class that is unknown."""
        if not self.labels:
            return {}
        p, truth = self.probabilities(columns), self.numbers(labels)
        of_truth = np.where(truth >= 0, p[np.arange(len(p)), truth], np.nan)
        return {
            TRUE_CLASS.name: labels,
            "class_right": np.where(np.isnan(of_truth), np.nan, p.argmax(1) == truth),
            "class_log_p": np.log(of_truth.clip(min=_LEAST_SCORED)),
        }


NO_CLASSES = Classes([], np.empty(0), [], [])
# Those of any model with filters. A fit finds their shares.
SIMULATED_CLASSES = Classes([GALAXY, QUASAR, STAR], np.full(3, 1 / 3), [STAR], [GALAXY, QUASAR])


def probability_column(label: str) -> Column:
    return Column(f"p_{label}", f"probability of the class {label!a}")


def redshift_columns(label: str) -> tuple[Column, Column]:
    return (
        Column(f"z_phot_{label}", f"median of p(z), given the class {label!a}"),
        Column(f"z_err_{label}", f"standard deviation of p(z), given the class {label!a}"),
    )


@dataclass(frozen=True)
class Classifier(Part):
    """Networks that tell classes apart.

    A class with redshifts is cut into slices of redshift, which the networks learn as classes of
    their own. That teaches them more from each row, and lowered the log loss by 3% on DESI.

    Attributes:
        classes: What they are.
        ensemble: The networks, which have an output for each slice.
        slice_classes: The number of each slice's class.
        slice_floors: The redshift at which each begins.
        rows: The number that it has learned from.
        boosts: How many times too common each slice was among those, as a rare one must be.
    """

    classes: Classes
    ensemble: Ensemble
    slice_classes: np.ndarray
    slice_floors: np.ndarray
    rows: float
    boosts: np.ndarray

    def log_slices(self, features: Features, options: Options) -> np.ndarray:
        """(rows, slices), for the classes' own shares."""
        return self._log_sums(features, options, [1] * len(self.slice_classes))

    def log_probabilities(self, features: Features, options: Options) -> np.ndarray:
        """(rows, classes) under the priors of the options, up to a constant for each row."""
        with np.errstate(divide="ignore"):
            change = np.log(self.classes.factors(options.priors))
        return self._log_sums(features, options, np.bincount(self.slice_classes).tolist()) + change

    def _log_sums(self, features: Features, options: Options, sizes: list[int]) -> np.ndarray:
        """The log probability of each run of so many slices."""
        x = self.ensemble.inputs(features, options)
        network = self.ensemble.weights.on(x.device, ClassNetwork)
        log_boosts = x.new_tensor(self.boosts).log()[:, None]

        def on_block(block: Tensor) -> list[Tensor]:
            shares = (network(block.T).logits - log_boosts).softmax(1).mean(0)
            return [torch.stack([own.sum(0) for own in shares.split(sizes)]).clamp(_TINY).log()]

        return map_blocks(on_block, [x], _NETWORK_ROWS)[0].cpu().numpy().T

    def columns(self, log_p: np.ndarray) -> Columns:
        """The probabilities and the flag, from the result of `log_probabilities`."""
        p, names = normalised(log_p), (column.name for column in self.classes.columns)
        is_star = p[:, self.classes.has_redshifts].sum(1) < 0.5
        return dict(zip(names, p.T, strict=True)) | {"flags": flag_where(is_star, Flag.LIKELY_STAR)}

    def describe(self, options: Options) -> Description:
        classes = self.classes
        mix = zip(classes.labels, classes.mix(options.priors), strict=True)
        concern = (
            "The probabilities of the classes hold for this mix: "
            f"{', '.join(f'{label} {share:.1%}' for label, share in mix)}. For a catalogue with "
            "another, give --priors."
        )
        return Description(
            concerns=[concern],
            stages={"classes": Stage("epoch", self.ensemble.history)},
            record={"classes": asdict(classes)},
            facts={"classes": dict(zip(classes.labels, classes.shares.tolist(), strict=True))},
        )

    def shifted(self, shift: Shift) -> Self:
        return replace(self, ensemble=self.ensemble.shifted(shift))


def normalised(log_p: np.ndarray) -> np.ndarray:
    return torch.from_numpy(log_p).softmax(1).numpy()
