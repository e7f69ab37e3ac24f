"""A calibrated p(z) from an ensemble of mixture-density networks."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from os import PathLike
from typing import Any, Self

import numpy as np

from photoz_torch.catalog.labels import NO_LABEL, read_labels
from photoz_torch.errors import PhotozError, check_choice, check_count, check_number
from photoz_torch.estimators.arguments import per_row, target_rows, with_labels
from photoz_torch.estimators.base import Estimator, Regressor, explain_shared_arguments, learned
from photoz_torch.fitted import Density, Predictor
from photoz_torch.fitted.by_class import ClassMixture
from photoz_torch.fitted.classes import NO_CLASSES
from photoz_torch.fitted.networks import PDF_COLUMNS, NetworkDensity, Student
from photoz_torch.fitting.inputs import Fit, FitOptions, TrainerArguments, TrainingSet
from photoz_torch.nn import MixtureNetwork
from photoz_torch.nn.ensemble import NetworkFactory
from photoz_torch.pdf import Mixture
from photoz_torch.photometry import Features, Photometry
from photoz_torch.photometry.filters import FilterLike, load_filters
from photoz_torch.placeholders import is_redshift, is_star

_LARGEST = {
    "members": 32,
    "components": 64,
    "layers": 16,
    "hidden": 1024,
    "epochs": 10**5,
    "batch_size": 10**6,
}
# One small network for all redshifts recognises objects outside the range, and copes with gaps.
_FOR_RANGE: dict[str, Any] = {"members": 1, "components": 6, "layers": 2, "epochs": 12}


@explain_shared_arguments
@dataclass(eq=False, repr=False)
class MixtureEnsemble(Regressor):
    """A calibrated p(z) from several mixture-density networks: the model to use for science.

    Its inputs are the colours, one magnitude, the errors and any extra columns. Any may be missing,
    and it makes use of negative fluxes and limits. p(z) is the mean of the networks' mixtures, and
    `z_phot` its median. Each pair of networks holds out a fold of the rows, on which the fit
    chooses its regularisation and recalibrates p(z). A setting left at None adapts to the rows.

    For speed, the networks' Gaussians are merged into 12, and the fit ends by teaching one network
    to give the same p(z). If that student is within the `tolerance`, it predicts the ordinary rows:
    those without gaps, and within the coverage.

    With `filters`, it first learns from galaxies, quasars and stars that are simulated to match the
    catalogue. It then needs few spectra or none, reaches fainter than they do, and gives
    `p_galaxy`, `p_qso` and `p_star`.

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
        tolerance: The share of the conditional density estimation (CDE) loss that may be given up
            for faster prediction. With 0, the fit makes no student, and p(z) keeps all the
            networks' Gaussians. A fitted model follows a change of it.
        optional_errors: Whether it also learns to do without errors, so that a catalogue need not
            have any, or may have scaled them or added a floor. That costs a little accuracy.
        priors: With classes or filters, the shares of the classes in the catalogue that is
            predicted, as `{"star": 0.1}`. Those left out divide the rest as in the training set. A
            fitted model follows a change.
        filters: For each band, a name that `photoz filters` lists, a file of two columns
            (angstroms, and response per photon), or a `Filter`.
        simulated_rows: With `filters`, how many objects to simulate.
        network: In place of the built-in one: `network(inputs, outputs)` gives an `nn.Module` from
            (rows, inputs) to (rows, outputs). `load` then needs it too.

    Attributes:
        settings_: The settings that were used, by name.
        chosen_: What was chosen on the held-out rows, by name. After fine-tuning, the calibration
            is that added to the old one.
        history_: The `loss`, the `val_loss` and the best `noise` after each epoch.
        gaussians_: The number into which those of all networks are merged, or None.
        student_: The student, or None.
        mismatch_: The share of the CDE loss that the student is expected to give up, or None.
        simulation_: With `filters`, what the simulated objects were like; or else None.
        classifier_, class_models_: With classes, the parts, which then hold all but `settings_`.

    Example:
        >>> from photoz_torch.datasets import load_dataset
        >>> table = load_dataset("sample").table[::10]
        >>> model = MixtureEnsemble(epochs=2).fit(table, table["redshift"])
        >>> model.predict(table[:3]).shape
        (3,)
    """

    kind = "mixture_ensemble"
    columns = PDF_COLUMNS
    objective = "cde_loss"
    headline = (
        *("nmad", "outliers", "bias", "cde_loss", "coverage_68", "ks"),
        *("class_accuracy", "class_log_loss"),
    )
    uses_errors = True
    handles_missing = True
    learns_classes = True
    inherited = ("members", "components", "layers", "hidden", "network", "optional_errors")

    chosen_ = learned("networks.ensemble.chosen")
    history_ = learned("networks.ensemble.history")
    encoding_ = learned("networks.ensemble.encoding")
    gaussians_ = learned("networks.gaussians")
    simulation_ = learned("simulation")
    classifier_ = learned("density.classifier")
    class_models_ = learned("density.by_class")

    members: int | None = None
    _: KW_ONLY
    components: int | None = None
    layers: int = 4
    hidden: int | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None
    noise: float | None = None
    tolerance: float = 0.004
    optional_errors: bool = False
    priors: Mapping[str, float] | None = None
    filters: Sequence[FilterLike] | str | None = None
    simulated_rows: int = 200_000
    network: NetworkFactory | None = None
    trainer: TrainerArguments = None
    checkpoint: str | PathLike | None = None
    device: str = "cpu"
    photometry: Photometry | None = None
    outside_fraction: float = 0.01
    random_state: int = 0

    @property
    def settings_(self) -> Mapping[str, Any]:
        return self.describe().settings

    @property
    def student_(self) -> Student | None:
        return getattr(self.predictor_.networks, "student", None)

    @property
    def mismatch_(self) -> float | None:
        return self.student_.cde_cost if self.student_ else None

    def check_settings(self) -> None:
        super().check_settings()
        for name, most in _LARGEST.items():
            if getattr(self, name) is not None or name == "layers":
                check_count(name, getattr(self, name), 1, most)
        for name in ("learning_rate", "weight_decay", "noise"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), 0, 10)
        check_number("tolerance", self.tolerance, 0, 1)
        check_choice("optional_errors", self.optional_errors, (True, False))
        check_count("simulated_rows", self.simulated_rows, 1000, 10**7)
        if self.network is not None and not callable(self.network):
            raise PhotozError(
                f"network must be a function of (inputs, outputs); got {self.network!r}"
            )

    @property
    def learns_without_spectra(self) -> bool:
        return self.filters is not None

    def training_photometry(
        self, photometry: Photometry, tables: Sequence[Sequence[str]]
    ) -> Photometry:
        if self.filters is not None and isinstance(photometry.extinction_coefficients, str):
            filters = load_filters(self.filters, photometry.bands)
            photometry = photometry.for_filters(each.centre for each in filters)
        return super().training_photometry(photometry, tables)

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
        placeholder join the `target`. Those within 0.002 of 0 are known stars.

        Args:
            X, y, sample_weight, z_range, init_from, target: As for `Estimator.fit`.
            classes: Each row's class, as a name or a number. Rows without one are left out, and
                stars need no redshift. A model that has classes keeps them when it is fine-tuned.
        """
        if self.filters is not None and init_from is not None:
            raise PhotozError("filters start a model anew from simulations: leave out init_from")
        old = self.inherit(init_from)
        features = self.training_features(X)
        has_spectra = y is not None or self.filters is None or classes is not None
        z = per_row("y", y, len(features)) if has_spectra else np.full(len(features), np.nan)
        given = self._training_set(features, z, sample_weight, z_range, old, target)

        rows, unlabelled = given, ~is_redshift(z) & ~is_star(z)
        if classes is None:
            self.classes_without_labels(old.predictor if old else None).check_priors(self.priors)
        else:
            labels, density = read_labels(classes), old and old.predictor.density
            known = density.classes if isinstance(density, ClassMixture) else NO_CLASSES
            rows = with_labels(given, labels, z, known)
            unlabelled &= labels == NO_LABEL
        if self.filters is not None and has_spectra:
            more = target_rows(features[unlabelled], features)
            is_known_star = is_star(z) & (given.weight > 0) & (classes is None)
            stars = target_rows(features[is_known_star], features)
            rows = replace(rows, target=Features.concatenate([rows.target, more]), stars=stars)
        return self._fit_rows(rows, old, has_spectra)

    # The recipes are imported late, since they load Lightning.

    def fit_parts(self, rows: TrainingSet, options: FitOptions, old: Predictor | None) -> Fit:
        from photoz_torch.fitting.choice import fit_ensemble
        from photoz_torch.fitting.ensemble import EnsembleSettings

        before: Any = old and old.density
        return fit_ensemble(rows, self.settings_as(EnsembleSettings), options, before)

    def fit_range(
        self, rows: TrainingSet, z: float, options: FitOptions, old: Predictor | None, main: Density
    ) -> Density:
        from photoz_torch.fitting.ensemble import EnsembleSettings
        from photoz_torch.fitting.fine_tune import fit_networks

        assert isinstance(main, NetworkDensity)
        settings = EnsembleSettings(
            **_FOR_RANGE, optional_errors=self.optional_errors, bands=main.bands
        )
        before: Any = old and old.density
        return fit_networks(rows, settings, options, before)

    def fitted_network(self) -> MixtureNetwork:
        """A copy of the trained networks, which take the inputs that `encoding_` makes."""
        return self.predictor_.networks.ensemble.weights.build(MixtureNetwork)

    def predict_pdf(self, X: Any, given: str | None = None) -> Mixture:
        """p(z) for every row of `X`; with classes, perhaps `given` that it is of one of them."""
        if given is None:
            return super().predict_pdf(X)
        density, classes = self._density, self.predictor_.classes
        classes.require("this model has no classes")
        label = classes.find("given", given, classes.with_redshifts)
        return self._on_usable(X, partial(density.pdf_given, label))
