"""A calibrated p(z) from an ensemble of mixture-density networks."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields, replace
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, Self
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from photoz_torch.errors import PhotozError, check_choice, check_count, check_number
from photoz_torch.estimators.arguments import (
    OtherRows,
    check_no_empty_column,
    effective_rows,
    lacks_redshift,
    sample_weights,
    target_rows,
)
from photoz_torch.estimators.base import Columns, Estimator, Regressor
from photoz_torch.estimators.declarations import Stage, Student
from photoz_torch.estimators.inheritance import inherit
from photoz_torch.estimators.networks import NetworkEstimator, TrainerArguments
from photoz_torch.nn.device import pick_device
from photoz_torch.nn.mixture_network import MixtureNetwork, NetworkFactory
from photoz_torch.outputs import Column, Flag, flag_where, peak_columns
from photoz_torch.pdf import SECOND_PEAK, Mixture, as_mixture
from photoz_torch.photometry import Features, Photometry
from photoz_torch.photometry.coverage import Coverage
from photoz_torch.photometry.encoding import WEAK_INPUTS, Encoding
from photoz_torch.photometry.filters import FilterLike, load_filters

if TYPE_CHECKING:
    from photoz_torch.training import EnsembleModule, PhotometryData

log = logging.getLogger(__name__)

_QUANTILES = {"z_q025": 0.025, "z_q16": 0.16, "z_q84": 0.84, "z_q975": 0.975}
MOST_COMPONENTS = 64
_LARGEST = {
    "members": 32,
    "components": MOST_COMPONENTS,
    "layers": 16,
    "hidden": 1024,
    "epochs": 10**5,
    "batch_size": 10**6,
}
_SHAPE = ("members", "components", "layers", "hidden")
_MANY_ROWS, _FEW_ROWS, _VERY_FEW_ROWS = 30_000, 1000, 500
# An old model needs fewer rows to learn from, and more to be judged on.
_FINE_TUNING_HELD_OUT = 0.25
# Where no spectra check it, a simulation is wrong in ways that its own rows cannot show. This
# factor on the widths made up for that on three surveys.
_UNVALIDATED_WIDTH = 1.25
GAUSSIANS = 12  # of a p(z). Merging 48 into so many changes the CDE loss by about 0.01%

# Each model's networks. They stay outside it, since predicting must leave an estimator as it was.
_BUILT: WeakKeyDictionary[Any, dict] = WeakKeyDictionary()


@dataclass(frozen=True)
class AdaptiveSettings:
    """The settings whose defaults follow the size of the training set."""

    members: int
    components: int
    hidden: int
    batch_size: int
    epochs: int
    learning_rate: float

    @classmethod
    def for_rows(cls, rows: float) -> Self:
        """These set the cost of a fit. Its regularisation is chosen on held-out rows."""
        # Few rows support few components, and need more members to hold enough of them out.
        members, components = (10, 5) if rows < _FEW_ROWS else (4, 12)
        batch_size = 2 ** round(np.log2(2.5 * rows**0.5))
        epochs = max(round(40 * min(1, (100_000 / rows) ** 0.5)), 10)
        learning_rate = float(np.clip(0.03 * (8000 / rows) ** 0.4, 0.005, 0.03))
        if rows >= _MANY_ROWS:  # fewer and bolder steps then do as well
            batch_size, epochs, learning_rate = 2 * batch_size, min(epochs, 32), 1.7 * learning_rate
        hidden = 64 if rows < 200_000 else 128
        batch_size = int(np.clip(batch_size, 32, 4096))
        return cls(members, components, hidden, batch_size, epochs, learning_rate)


class MixtureEnsemble(Regressor, NetworkEstimator):
    """A calibrated p(z) from several mixture-density networks: the model to use for science.

    Its inputs are the colours, one magnitude, the errors and any extra columns. Any may be missing,
    and it makes use of negative fluxes and limits. p(z) is the mean of the networks' mixtures, and
    `z_phot` its median. Each pair of networks holds out a fold of the rows, on which the fit
    chooses its regularisation and recalibrates p(z). A setting left at None adapts to the rows.

    For speed, the networks' Gaussians are merged into 12, and the fit ends by teaching one network
    to give the same p(z). If that student is within the `tolerance`, it predicts the ordinary rows:
    those without gaps, and within the coverage.

    With `filters`, it first learns from galaxies and quasars that are simulated to match the
    catalogue. It then needs few spectra or none, and reaches fainter than they do.

    If `fit` gets `classes`, the model is a classifier and one such ensemble for each class that has
    redshifts. p(z) is then their mean by probability, given that the object is not a star.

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
        tolerance: The share of the CDE loss that may be given up for faster prediction. With 0, the
            fit makes no student, and p(z) keeps all the networks' Gaussians. A fitted model follows
            a change of it.
        optional_errors: Whether it also learns to do without errors, so that a catalogue need not
            have any, or may have scaled them or added a floor. That costs a little accuracy.
        priors: With classes, their shares in the catalogue that is predicted, as `{"star": 0.1}`.
            Those left out divide the rest as in the training set. A fitted model follows a change.
        filters: For each band, a name that `photoz filters` lists, a file of two columns
            (angstroms, and response per photon), or a `Filter`.
        simulated_rows: With `filters`, how many objects to simulate.
        network: In place of the built-in one: `network(inputs, outputs)` gives an `nn.Module` from
            (rows, inputs) to (rows, outputs). `load` then needs it too.
        trainer: Arguments of Lightning's `Trainer`, as a dict, or a new `Trainer` itself.
        checkpoint: A file, or an existing folder, to keep the training state in, so that a stopped
            fit resumes.
        device: `"cpu"`, `"cuda"`, `"cuda:N"` or `"auto"`.
        photometry: How the training table is written. By default it has the magnitudes u, g, r, i
            and z, and perhaps err_u to err_z.
        outside_fraction: The share of objects like the training set that are flagged as outside
            it. With 0, only the range of each colour is checked.
        random_state: The seed of all randomness in `fit`.

    Attributes:
        settings_: The settings that were used, by name.
        chosen_: What was chosen on the held-out rows, by name. After fine-tuning, the calibration
            is that added to the old one.
        gaussians_: The number into which those of all networks are merged, or None.
        student_: The student's weights, or None.
        mismatch_: The share of the CDE loss that the student is expected to give up.
        classifier_, class_models_: With classes, the parts, which then hold all but `settings_`.
        history_: The `loss`, the `val_loss` and the best `noise` after each epoch.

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
    learns_classes = True
    inherited = (*_SHAPE, "network", "optional_errors")
    settings_: dict[str, Any]
    encoding_: Encoding
    gaussians_: int | None = None
    student_: dict[str, np.ndarray] | None = None
    mismatch_: float | None = None
    pretraining_history_: dict[str, np.ndarray] | None = None
    classifier_: MixtureEnsemble
    class_models_: dict[str, MixtureEnsemble]
    _network_class: ClassVar[type[MixtureNetwork]] = MixtureNetwork
    _families: Sequence[str] | None = None  # of the simulated objects, if not all

    def __init__(
        self,
        members: int | None = None,
        *,
        components: int | None = None,
        layers: int = 4,
        hidden: int | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        noise: float | None = None,
        tolerance: float = 0.004,
        optional_errors: bool = False,
        priors: Mapping[str, float] | None = None,
        filters: Sequence[FilterLike] | str | None = None,
        simulated_rows: int = 200_000,
        network: NetworkFactory | None = None,
        trainer: TrainerArguments = None,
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
        self.tolerance = tolerance
        self.optional_errors = optional_errors
        self.priors = priors
        self.filters = filters
        self.simulated_rows = simulated_rows
        self.network = network
        self.trainer = trainer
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
            if settings[name] is not None:
                check_number(name, settings[name], 0, 10)
        check_number("tolerance", self.tolerance, 0, 1)
        check_choice("optional_errors", self.optional_errors, (True, False))
        check_count("simulated_rows", self.simulated_rows, 1000, 10**7)
        if self.network is not None and not callable(self.network):
            raise PhotozError(
                f"network must be a function of (inputs, outputs); got {self.network!r}"
            )

    @property
    def simulates(self) -> bool:
        return self.filters is not None

    @property
    def can_lack_errors(self) -> bool:
        return self.optional_errors

    def recipe(self, photometry: Photometry, tables: Sequence[Sequence[str]]) -> Photometry:
        if self.filters is not None and isinstance(photometry.extinction_coefficients, str):
            filters = load_filters(self.filters, photometry.bands)
            photometry = photometry.for_filters(each.centre for each in filters)
        return super().recipe(photometry, tables)

    def adapted_settings(self) -> dict[str, Any]:
        return self.settings_

    def _own_stages(self) -> dict[str, Stage]:
        if self.object_classes_:
            stages = {"classes": Stage("epoch", self.classifier_.history_)}
            for label, part in self.class_models_.items():
                for name, stage in part._own_stages().items():
                    stages[f"z_{label}" if name == "network" else f"z_{label} {name}"] = stage
            return stages
        student = self._student(self.tolerance)
        main = Stage("epoch", self.history_, chosen=self.chosen_ or None, student=student)
        stages = {"network": main}
        if self.pretraining_history_:
            return {"pretraining": Stage("epoch", self.pretraining_history_)} | stages
        return stages

    def _student(self, tolerance: float) -> Student | None:
        if self.mismatch_ is None:
            return None
        return Student(self.mismatch_, tolerance > 0 and self.mismatch_ <= tolerance)

    def _range_model(self, z: float) -> Estimator:
        """One small network for all redshifts, which copes with gaps as this model does."""
        shape: dict[str, Any] = {"members": 1, "components": 6, "layers": 2, "epochs": 12}
        return MixtureEnsemble(**shape, optional_errors=self.optional_errors)

    def _adapted(self, weight: np.ndarray) -> AdaptiveSettings:
        """The settings that were given, and defaults for the others."""
        rows = effective_rows(weight)
        defaults = AdaptiveSettings.for_rows(rows)
        # An epoch draws len(weight) rows, however few of them count.
        epochs = max(1, round(defaults.epochs * rows / len(weight)))
        given = {"epochs": epochs}
        for field in fields(defaults):
            if getattr(self, field.name) is not None:
                given[field.name] = getattr(self, field.name)
        return replace(defaults, **given)

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        z_range: Sequence[float] | None = None,
        init_from: Estimator | str | PathLike | None = None,
        target: Any = None,
        classes: Any = None,
    ) -> Self:
        """Learn from objects with known redshifts or, with `filters`, perhaps from none.

        With `filters`, `y` may be None, and the rows of `X` whose redshift is NaN or another
        placeholder join the `target`.

        Args:
            X, y, sample_weight, z_range, init_from, target: As for `Estimator.fit`.
            classes: Each row's class, as a name or a number. Rows without one are left out, and
                stars need no redshift. A model that has classes keeps them when it is fine-tuned.
        """
        if self.filters is not None and init_from is not None:
            raise PhotozError("filters start a model anew from simulations: leave out init_from")
        old = None if init_from is None else inherit(self, init_from)
        if classes is not None or (old and old.object_classes_):
            from photoz_torch.estimators import by_class  # it imports this

            by_class.fit(self, X, y, sample_weight, z_range, old, target, classes)
            return self
        if self.priors is not None:
            raise PhotozError("priors are those of classes, and this model has none")
        if self.filters is None:
            return super().fit(X, y, sample_weight, z_range, old, target)
        features = self.training_features(X)
        target = target_rows(target, features)
        if y is None:
            from photoz_torch.estimators import pretraining

            self.check_settings()
            weight = sample_weights(sample_weight, len(features))
            usable = self.complete(features) & (weight > 0)
            pretraining.fit_without_spectra(self, features[usable], weight[usable], target, z_range)
            return self
        unlabelled = target_rows(features[lacks_redshift(y, len(features))], features)
        target = Features.concatenate([target, unlabelled])
        return super().fit(features, y, sample_weight, z_range, None, target)

    def _fit_toward(
        self, others: OtherRows, features: Features, z: np.ndarray, weight: np.ndarray
    ) -> None:
        from photoz_torch.training import DimmedData, EnsembleModule

        self.settings_ = asdict(self._adapted(weight)) | {"layers": self.layers}
        if self.filters is not None:
            from photoz_torch.estimators import pretraining

            pretraining.fit_with_spectra(self, others, features, z, weight)
            return
        check_no_empty_column(features)
        members = self.settings_["members"]
        if self.members is None and len(z) < _VERY_FEW_ROWS:
            members *= 2  # so that every row has a say in the calibration. One of each pair is kept
        self.encoding_ = self._new_encoding(features)
        if unreached := DimmedData.unreached(features, others.target):
            data = self._data(features, z, weight, members, DimmedData, unreached=unreached)
        else:
            data = self._data(features, z, weight, members)
        network = self._new_network(data.inputs, z, members=members)
        module = EnsembleModule(network, self.settings_["learning_rate"], self.weight_decay)
        with self._trained(module, data):
            self._distil([features, others.target])

    def _new_encoding(self, features: Features) -> Encoding:
        return Encoding.fit(features, self.error_slots_)

    def _new_network(
        self, inputs: int, z: np.ndarray, trust: bool = False, **shape: int
    ) -> MixtureNetwork:
        return self._network_class(
            inputs,
            z,
            **{name: self.settings_[name] for name in _SHAPE} | shape,
            member=self.network,
            # A weak band is a gap until the rows show otherwise.
            silent_inputs=WEAK_INPUTS * len(self.photometry_.slots),
            takes_trust=trust,
            seed=int(self.random_state),
        )

    def _fine_tune(self, old: Self, features: Features, z: np.ndarray, weight: np.ndarray) -> None:
        from photoz_torch.training import FineTuningModule

        shape = {name: old.settings_[name] for name in _SHAPE}
        self.settings_ = asdict(self._adapted(weight)) | shape
        self.encoding_ = old.encoding_
        options: dict[str, Any] = {"held_out": _FINE_TUNING_HELD_OUT}
        options["trust"] = old.parameters_.get("trust", 1.0)
        if self.noise is None and len(z) < _FEW_ROWS:  # the old rows chose better than these could
            options["noise_levels"] = [old.settings_["noise"]]
        data = self._data(features, z, weight, shape["members"], **options)
        network = old.fitted_network()
        network.make_room_for(z)
        module = FineTuningModule(
            network.train(),
            effective_rows(weight),
            old.rows_seen_,
            len(self.encoding_.centre),
            self.settings_["learning_rate"],
            self.weight_decay,
        )
        with self._trained(module, data):
            if _are_equal(self.parameters_, old.parameters_):
                self.gaussians_, self.student_ = old.gaussians_, old.student_
                self.mismatch_ = old.mismatch_
            else:
                self._distil([features], rehearse=True)
        self.chosen_["kept_share"] = module.kept_share
        if record := old.simulation_:
            region = Coverage.fit(features, self.outside_fraction, self.random_state)
            if record.spectra_coverage:
                region = record.spectra_coverage.joined_with(region)
            spectra = record.spectra + len(z)
            self.simulation_ = replace(record, spectra=spectra, spectra_coverage=region)

    def _shift(self, offsets: np.ndarray) -> None:
        if not self.object_classes_:  # whose parts are shifted on their own
            self.encoding_ = self.encoding_.shifted(offsets, self.feature_set)
        if self.simulation_:
            self.simulation_ = self.simulation_.shifted(offsets, self.feature_set)

    def _data(
        self,
        features: Features,
        z: np.ndarray,
        weight: np.ndarray | None,
        members: int,
        kind: Any = None,
        **more: Any,
    ) -> Any:
        """A `PhotometryData`, or another `kind` of it."""
        from photoz_torch.training.data import NOISE_LEVELS, PhotometryData

        settings = {
            "members": members,
            "batch_size": self.settings_["batch_size"],
            "noise_levels": NOISE_LEVELS if self.noise is None else [self.noise],
            "encoding": self.encoding_,
            "optional_errors": self.optional_errors,
            "seed": int(self.random_state),
        }
        return (kind or PhotometryData)(features, z, weight, **settings | more)

    @contextmanager
    def _optimized(
        self,
        module: EnsembleModule,
        data: PhotometryData,
        epochs: int,
        stage: str | None = None,
    ) -> Iterator[dict[str, np.ndarray]]:
        """Train the module, and yield its history. Any checkpoint stays until the block ends."""
        if self.network is not None:
            module.seed = int(self.random_state)
        with self._training(module, data, epochs, [self.settings_, *data.facts()], stage):
            yield {name: values for name, values in module.history.items() if "/" not in name}

    @contextmanager
    def _trained(self, module: EnsembleModule, data: PhotometryData) -> Iterator[None]:
        """The main training and its calibration, after which the block distils the result."""
        with self._optimized(module, data, self.settings_["epochs"]) as self.history_:
            self._calibrate(module, data)
            yield

    def _calibrate(self, module: EnsembleModule, data: PhotometryData) -> None:
        before = module.network.calibration.clone()
        module.calibrate(data.choices(), self.settings_["members"])
        network, self.inputs_ = module.network.float(), data.inputs
        self.parameters_ = _arrays(network)
        noise = round(float(network.noise), 6)
        self.settings_ |= {
            "epochs": len(module.epoch_figures),
            "weight_decay": module.weight_decay,
            "noise": noise,
        }
        log_factor, slope, shift = (network.calibration.cpu() - before).tolist()
        self.chosen_ = {
            "rows": len(np.unique(data.folds)),
            **({"noise": noise} if len(data.noise_levels) > 1 else {}),
            **({} if network.trust is None else {"trust": float(network.trust)}),
            "width_factor": float(np.exp(log_factor)),
            "width_slope": slope,
            "shift": shift,
        }

    def _distil(self, samples: Sequence[Features], rehearse: bool = False) -> None:
        """Settle the shortcuts of prediction. The arguments are those of `TransferData`."""
        from photoz_torch.training.distillation import TransferData, distil

        members, each = self.settings_["members"], self.settings_["components"]
        if not self.tolerance or members == 1:
            return
        self.gaussians_ = min(max(GAUSSIANS, each), members * each)
        if self.network is not None:  # a network of the user's own is the one that they want run
            return
        network = self.fitted_network().to(pick_device(self.device))
        rows, epochs = len(samples[0]), self.settings_["epochs"]
        effort = min(1, epochs / AdaptiveSettings.for_rows(rows).epochs)
        data = TransferData(
            network,
            self.encoding_,
            samples,
            self.gaussians_,
            effort=effort,
            rehearse=rehearse,
            optional_errors=self.optional_errors,
            seed=int(self.random_state),
        )
        if not data.taught:
            return
        try:
            student, self.mismatch_ = distil(data)
        except PhotozError:  # it diverged, which must not cost the ensemble
            log.warning("No single network could learn the ensemble's p(z), so all will predict.")
        else:
            self.student_ = _arrays(student)

    def fitted_network(self) -> MixtureNetwork:
        """A copy of the trained networks, which take the inputs that `encoding_` makes."""
        return self._network_of(self.parameters_, self.settings_["members"])

    def _network_of(self, parameters: dict[str, np.ndarray], members: int) -> MixtureNetwork:
        # Only the sign of these is not loaded.
        redshifts = np.array([0.0 if self.lower_ == 0 else -1.0, 1.0])
        shape = {"members": members, "components": len(parameters["start"]) // 3}
        network = self._new_network(self.inputs_, redshifts, "trust" in parameters, **shape)
        network.load_state_dict({name: torch.tensor(x) for name, x in parameters.items()})
        return network.eval()

    def _ready(self, parameters: dict[str, np.ndarray], members: int, x: Tensor) -> MixtureNetwork:
        """A network on the device of `x`, which is built once for all chunks."""
        built, key = _BUILT.setdefault(self, {}), (members, x.device)
        if key not in built or built[key][0] is not parameters:
            built[key] = parameters, self._network_of(parameters, members).to(x.device)
        return built[key][1]

    def _gaps(self, features: Features) -> tuple[np.ndarray, np.ndarray]:
        encoding = (self.classifier_ if self.object_classes_ else self).encoding_
        flux, errors = encoding.softened(features.tensors(torch.device("cpu")))
        return np.isnan(flux.numpy().T), np.isnan(errors.numpy().T)

    def _encoded(self, features: Features) -> Tensor:
        """The networks' inputs, on the model's device."""
        return self.encoding_(features.tensors(pick_device(self.device)), features.feature_set)

    def _smooth_pdf(self, features: Features) -> Mixture:
        if self.object_classes_:
            return self._by_class(features, smooth=True)[0]
        return self._widened(self._ensembles_pdf(self._encoded(features), 0), features)

    def _ensembles_pdf(self, x: Tensor, tolerance: float) -> Mixture:
        network = self._ready(self.parameters_, self.settings_["members"], x)
        return as_mixture(network, x, self.gaussians_ if tolerance else None)

    def _widened(self, pdf: Mixture, features: Features) -> Mixture:
        if not self.simulation_:
            return pdf
        return pdf.widened(np.where(self.simulation_.alone(features), _UNVALIDATED_WIDTH, 1))

    def _pdf(self, features: Features, whole: MixtureEnsemble) -> Mixture:
        """From these networks, with the tolerance and the coverage of the model they belong to."""
        x, student = self._encoded(features), self._student(whole.tolerance)
        if not (self.student_ and student and student.is_used):
            return self._widened(self._ensembles_pdf(x, whole.tolerance), features)
        pdf = as_mixture(self._ready(self.student_, 1, x), x)
        # Unusual rows are few, and on them it matters most that the members disagree.
        outside = torch.from_numpy(features.once(whole.coverage_.outside)).to(x.device)
        unusual = (outside | self.encoding_.has_gaps(x)).nonzero()[:, 0]
        if len(unusual):
            pdf = pdf.replaced(unusual, self._ensembles_pdf(x[:, unusual], whole.tolerance))
        return self._widened(pdf, features)

    def _by_class(self, features: Features, smooth: bool = False) -> tuple[Mixture, Columns]:
        from photoz_torch.estimators import by_class  # it imports this

        return by_class.estimate(self, features, smooth)

    def _estimate(self, features: Features) -> tuple[Mixture, Columns]:
        return self._by_class(features) if self.object_classes_ else (self._pdf(features, self), {})

    def predict_pdf(self, X: Any, given: str | None = None) -> Mixture:
        """p(z) for every row of `X`; with classes, perhaps `given` that it is of one of them."""
        if given is None:
            return super().predict_pdf(X)
        if not self.object_classes_:
            raise PhotozError("this model has no classes")
        part = self.class_models_[
            self.object_classes_.find("given", given, self.object_classes_.with_redshifts)
        ]
        return self._pdf_of_usable(X, lambda features: part._pdf(features, self))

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
            "z_median": median.copy(),
            "z_mode": peaks.mode,
            **dict(zip(_QUANTILES, others, strict=True)),
        }
        for index in range(3):
            z, probability = peak_columns(index + 1)
            columns[z.name] = peaks.z[:, index]
            columns[probability.name] = peaks.probability[:, index]
        return columns


def _arrays(network: MixtureNetwork) -> dict[str, np.ndarray]:
    return {name: x.cpu().numpy() for name, x in network.state_dict().items()}


def _are_equal(some: dict[str, np.ndarray], others: dict[str, np.ndarray]) -> bool:
    return all(np.array_equal(values, others[name]) for name, values in some.items())
