"""From the config's plain values to the objects of a run. All are checked before data is read."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Self

from sklearn.base import clone

from photoz_torch.catalog.formats import FileOptions
from photoz_torch.catalog.source import Source
from photoz_torch.cli import trainer
from photoz_torch.datasets import Dataset, load_dataset
from photoz_torch.datasets.files import load_files
from photoz_torch.errors import PhotozError, check_choice, check_count, check_options
from photoz_torch.estimators import Estimator, build
from photoz_torch.estimators.saving import load
from photoz_torch.evaluation.condition import Condition
from photoz_torch.evaluation.experiment import Search, SplitPlan
from photoz_torch.evaluation.grid import GridSearch
from photoz_torch.evaluation.selection import Labels, Selection
from photoz_torch.evaluation.sweep import choose_objective
from photoz_torch.papers.ablation import Ablation
from photoz_torch.papers.genetic import GeneticSearch
from photoz_torch.photometry import Photometry
from photoz_torch.photometry.filters import load_filters
from photoz_torch.photometry.stream import find_photometry, with_absent_bands
from photoz_torch.tensors import pick_device

type Config = dict[str, Any]

ROWS_WITHOUT_SPECTRA = 500_000  # enough that most cuts leave plenty
_SEARCHES: dict[str, Callable[..., Search]] = {"grid": GridSearch, "genetic": GeneticSearch}


@dataclass(frozen=True)
class RunSettings:
    """What one training run is to do."""

    config: Config
    photometry: Photometry
    model: Estimator
    labels: Labels
    selection: Selection
    plan: SplitPlan
    search: Search | None
    ablation: Ablation | None
    objective: str
    even_weights: bool
    files: FileOptions
    target_files: FileOptions
    absent: list[str]
    trainer: trainer.Arguments
    init_from: Estimator | None

    @classmethod
    def of(cls, config: Config, in_sweep: bool) -> Self:
        weights = config["weights"]
        check_choice("report", config["report"], (True, False))
        check_choice("overwrite", config["overwrite"], (True, False))
        check_choice("weights.even", weights["even"], (True, False))
        check_count("seed", config["seed"], 0, 2**31)
        if weights["even"] and weights["target"]:
            raise PhotozError("weights.even and weights.target pull different ways; choose one")

        ablation = _ablation(config)
        photometry = ablation.extended(_photometry(config)) if ablation else _photometry(config)
        model = _model(config, photometry)
        arguments = _trainer(config, model)
        init_from = _init_from(config, model)
        _check_filters(config, model, photometry, in_sweep)
        _check_classes(config, model, init_from)
        model.check_settings()
        absent = _names(config["data"]["absent"])
        model.check_absent_bands(absent)
        return cls(
            config=config,
            photometry=photometry,
            model=model,
            labels=_labels(config),
            selection=_selection(config),
            plan=_plan(config, in_sweep),
            search=_search(config, model),
            ablation=ablation,
            objective=choose_objective(model, config["objective"]),
            even_weights=weights["even"],
            files=FileOptions(config["data"]["format"], config["data"]["names"]),
            target_files=FileOptions(weights["target_format"], weights["target_names"]),
            absent=absent,
            trainer=arguments,
            init_from=init_from,
        )

    @property
    def trains_networks(self) -> bool:
        return "trainer" in self.model.get_params()

    def load_data(self) -> Dataset:
        data = self.config["data"]
        if data["name"] != "file":
            if data["path"] or data["test_path"]:
                raise PhotozError(
                    "data.path and data.test_path need data=file; "
                    f"this run would use data={data['name']}"
                )
            return load_dataset(data["name"])
        if not data["path"] or not isinstance(data["path"], str | list):
            raise PhotozError("data=file needs data.path=FILE")
        paths = data["path"], self.labels.redshift and data["test_path"]
        training, test = (
            find_photometry(each, self.photometry, self.files, self.absent) if each else []
            for each in paths
        )
        photometry = self.model.training_photometry(
            self.photometry, [source.names for source in (*training, *test)]
        )
        # Only now is it known how the errors are spelled.
        training = [with_absent_bands(source, photometry, self.absent) for source in training]
        test = [with_absent_bands(source, photometry, self.absent) for source in test]
        labels, where = self.labels, self.selection.where
        return load_files(
            training,
            test,
            photometry,
            self.model.uses_errors,
            [*labels.required, *self.selection.detected],
            labels.optional,
            labels.identifiers,
            [*labels.class_columns, *(where.columns if where else ())],
            None if labels.redshift else ROWS_WITHOUT_SPECTRA,
        )

    def find_target(self, photometry: Photometry) -> list[Source]:
        """The tables of `weights.target`, if any."""
        paths = self.config["weights"]["target"]
        return find_photometry(paths, photometry, self.target_files, self.absent) if paths else []


def _names(value: Any) -> list[str]:
    """From a list, or from one string with commas."""
    listed = value if isinstance(value, list) else str(value or "").split(",")
    return [str(name).strip() for name in listed if name]


def _selection(config: Config) -> Selection:
    options = dict(config["selection"])
    if options["where"] is not None:
        options["where"] = Condition(options["where"])
    return Selection(**options, detected=[*_galex_columns(config).values()])


def _fields_of(cls: Any, values: Config) -> Config:
    """The values that are fields of the dataclass `cls`, with the word none as None."""
    known = {field.name: values[field.name] for field in fields(cls) if field.name in values}
    return {name: None if value == "none" else value for name, value in known.items()}


def _labels(config: Config) -> Labels:
    given = _fields_of(Labels, config["data"]) | {"weight": config["weights"]["column"]}
    for name, column in given.items():
        if column is not None:
            given[name] = str(column)  # YAML makes a number of a name such as 2
    return Labels(**given)


def _ablation(config: Config) -> Ablation | None:
    options = config["ablation"]
    if not options["repeats"]:
        return None
    return Ablation(options["groups"] or config["data"]["groups"], options["repeats"])


def _galex_columns(config: Config) -> dict[str, str]:
    check_choice("galex", config["galex"], ("use", "require", None))
    columns = config["data"]["galex_mag"] if config["galex"] else {}
    if not isinstance(columns, dict):
        raise PhotozError(f"data.galex_mag must be {{fuv: COLUMN, nuv: COLUMN}}; got {columns!r}")
    return columns


def _photometry(config: Config) -> Photometry:
    data = config["data"]
    given = _fields_of(Photometry, data)
    ultraviolet = _galex_columns(config)
    if ultraviolet and config["galex"] == "use":
        given["bands"] = [*ultraviolet, *Photometry(bands=data["bands"]).bands]
        given["band_mag"] = ultraviolet
        given["band_mag_err"] = data["galex_mag_err"] or {}
    return Photometry(**given)


def _model(config: Config, photometry: Photometry) -> Estimator:
    if not isinstance(config.get("model"), dict) or "kind" not in config["model"]:
        raise PhotozError("choose a model, as in model=mixture_ensemble")
    pick_device(config["device"])
    options = dict(config["model"])
    if "network" in options:
        options["network"] = trainer.built("model.network", options["network"])
    if config["data"]["filters"] is not None:
        if "filters" not in build(options["kind"]).get_params():
            raise PhotozError(
                f"the model {options['kind']} cannot use filters; choose model=mixture_ensemble"
            )
        options["filters"] = config["data"]["filters"]
    model = build(**{"random_state": config["seed"], "photometry": photometry, **options})
    return model.set_if_known(device=config["device"])


def _check_filters(
    config: Config, model: Estimator, photometry: Photometry, in_sweep: bool
) -> None:
    if model.learns_without_spectra:
        load_filters(config["data"]["filters"], photometry.bands)
    if config["data"]["redshift"] not in (None, "none"):
        return
    if not model.learns_without_spectra:
        raise PhotozError(
            "data.redshift must name the column of true redshifts. Without any spectra, give "
            "data.filters"
        )
    split = config["split"]
    scores = split["folds"], split["validate"], split["repeats"] != 1, config["ablation"]["repeats"]
    if in_sweep or config["search"] or any(scores):
        raise PhotozError("sweeps, searches, folds, repeats and ablations need data.redshift")


def _check_classes(config: Config, model: Estimator, init_from: Estimator | None) -> None:
    if config["data"]["classes"] in (None, "none"):
        known = model.classes_without_labels(init_from.predictor_ if init_from else None)
        known.check_priors(config["model"].get("priors"))
    elif not model.learns_classes:
        raise PhotozError(
            f"the model {model.kind} cannot learn classes; choose model=mixture_ensemble"
        )
    elif config["data"]["redshift"] in (None, "none") or config["search"]:
        raise PhotozError("data.classes needs data.redshift, and does not go with a search")


def _trainer(config: Config, model: Estimator) -> trainer.Arguments:
    arguments = trainer.read_arguments(config["trainer"], config["device"])
    if arguments:
        if "trainer" not in model.get_params():
            raise PhotozError(f"trainer.* is for networks, and the model {model.kind} has none")
        clone(model).set_params(trainer=arguments).check_settings()
    return arguments


def _init_from(config: Config, model: Estimator) -> Estimator | None:
    if config["init_from"] is None:
        return None
    if config["search"] or config["ablation"]["repeats"]:
        raise PhotozError("init_from keeps the old model's features: leave out search and ablation")
    model.inherit(path := str(config["init_from"]))
    return load(path, network=getattr(model, "network", None))


def _plan(config: Config, in_sweep: bool) -> SplitPlan:
    options = dict(config["split"])
    if options["seed"] is None:
        options["seed"] = config["seed"]
    if in_sweep:
        options["validate"] = True
    return SplitPlan(**options)


def _search(config: Config, model: Estimator) -> Search | None:
    options = dict(config["search"] or {})
    if not options:
        return None
    kind = options.pop("kind", None)
    check_choice("search.kind", kind, _SEARCHES)
    check_options("search", options, inspect.signature(_SEARCHES[kind]).parameters)
    search = _SEARCHES[kind](**options)
    search.check(model)
    return search
