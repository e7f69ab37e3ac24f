"""From the config's plain values to the objects of an experiment."""

from dataclasses import fields
from typing import Any

from photoz_torch.datasets import Dataset, load_dataset
from photoz_torch.datasets.named import load_files
from photoz_torch.errors import PhotozError, check_choice, check_count, check_options
from photoz_torch.estimators import Estimator, build
from photoz_torch.evaluation.ablation import Groups, with_groups
from photoz_torch.evaluation.genetic import GeneticSearch
from photoz_torch.evaluation.grid import GridSearch
from photoz_torch.evaluation.sample import Labels, Selection
from photoz_torch.nn.device import pick_device
from photoz_torch.photometry import Photometry
from photoz_torch.report.sweep import HIGHER_IS_BETTER, LOWER_IS_BETTER

Config = dict[str, Any]

_SEARCHES: dict[str, type[GridSearch | GeneticSearch]] = {"grid": GridSearch, "genetic": GeneticSearch}
_OBJECTIVES = {"mlp": "sigma_3", "two_step": "sigma_3", "mlp_classifier": "accuracy", "mixture_ensemble": "cde_loss"}


def _given(cls: type, values: Config) -> Config:
    """The values that are fields of `cls`, with the word none as None."""
    known = {field.name: values[field.name] for field in fields(cls) if field.name in values}
    return {name: None if value == "none" else value for name, value in known.items()}


def labels(config: Config) -> Labels:
    given = _given(Labels, config["data"]) | {"weight": config["weights"]["column"]}
    if given["redshift"] is None:
        raise PhotozError("data.redshift must name the column of true redshifts")
    return Labels(**{name: None if value is None else str(value) for name, value in given.items()})  # type: ignore[arg-type]


def groups(config: Config) -> Groups:
    return config["ablation"]["groups"] or config["data"]["groups"]


def _galex_columns(config: Config) -> dict[str, str]:
    check_choice("galex", config["galex"], ("use", "require", None))
    columns = config["data"]["galex_mag"] if config["galex"] else {}
    if not isinstance(columns, dict):
        raise PhotozError(f"data.galex_mag must be {{fuv: COLUMN, nuv: COLUMN}}; got {columns!r}")
    return columns


def photometry(config: Config) -> Photometry:
    data = config["data"]
    given = _given(Photometry, data)
    ultraviolet = _galex_columns(config)
    if ultraviolet and config["galex"] == "use":
        bands = [*ultraviolet, *Photometry(bands=data["bands"]).bands]
        given |= {"bands": bands, "band_mag": ultraviolet, "band_mag_err": data["galex_mag_err"] or {}}
    recipe = Photometry(**given)
    return with_groups(recipe, groups(config)) if config["ablation"]["repeats"] else recipe


def selection(config: Config) -> Selection:
    return Selection(**config["selection"], detected=list(_galex_columns(config).values()))


def model(config: Config) -> Estimator:
    check_count("seed", config["seed"], 0, 2**31)
    if not isinstance(config.get("model"), dict) or "kind" not in config["model"]:
        raise PhotozError("choose a model, as in model=mixture_ensemble")
    estimator = build(**{"random_state": config["seed"], "photometry": photometry(config), **config["model"]})
    pick_device(config["device"])
    return estimator.set_params(device=config["device"]) if "device" in estimator.get_params(deep=False) else estimator


def dataset(config: Config, estimator: Estimator) -> Dataset:
    data, names = config["data"], labels(config)
    if data["name"] != "file":
        if data["path"] or data["test_path"]:
            raise PhotozError(f"data.path and data.test_path need data=file; this run would use data={data['name']}")
        return load_dataset(data["name"])
    if not isinstance(data["path"], str | list):
        raise PhotozError("data=file needs data.path=FILE")
    required = [*names.required, *selection(config).detected]
    recipe = estimator.recipe(photometry(config))
    return load_files(data["path"], data["test_path"], recipe, required, names.optional, names.identifiers)


def search(config: Config) -> GridSearch | GeneticSearch | None:
    if not (options := dict(config["search"] or {})):
        return None
    kind = options.pop("kind", None)
    check_choice("search.kind", kind, _SEARCHES)
    check_options("search", options, [field.name for field in fields(_SEARCHES[kind])])
    return _SEARCHES[kind](**options)


def objective(config: Config, estimator: Estimator) -> str:
    """What a sweep's winner is chosen by."""
    name: str = config["objective"] or _OBJECTIVES.get(estimator.kind, "var_dz")
    check_choice("objective", name, (*LOWER_IS_BETTER, *HIGHER_IS_BETTER))
    return name
