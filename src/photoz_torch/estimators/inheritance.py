"""What a model that is to be fine-tuned must share with the old one."""

from copy import copy
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING

from sklearn.utils.validation import check_is_fitted

from photoz_torch.errors import PhotozError
from photoz_torch.estimators.arguments import as_recipe
from photoz_torch.photometry import Features

if TYPE_CHECKING:
    from photoz_torch.estimators.base import Estimator


def inherit[Model: Estimator](model: Model, init_from: Estimator | str | PathLike) -> Model:
    """Give `model` the shape of the one to be fine-tuned, and return that one."""
    if model.inherited is None:
        raise PhotozError(
            f"the model {model.kind} cannot be fine-tuned; fit it to old and new rows together"
        )
    if isinstance(init_from, str | PathLike):
        from photoz_torch.modelfile import load  # it imports this

        init_from = load(init_from, network=model.get_params(deep=False).get("network"))
    if not (kind := getattr(init_from, "kind", None)):
        raise PhotozError(f"init_from must be a fitted model or its file; got {init_from!r}")
    if not isinstance(init_from, type(model)):
        raise PhotozError(
            f"init_from is a model of the kind {kind}, and this one is {model.kind}; "
            f"choose model={kind}"
        )
    check_is_fitted(init_from)
    model.set_params(**{name: getattr(init_from, name) for name in model.inherited})
    if model.photometry is None and init_from.photometry is not None:
        # The old zero point was stated for the old rows' units.
        units = init_from.photometry_.trained_units
        model.photometry = replace(as_recipe(init_from.photometry), trained_units=units)
    recipe = as_recipe(model.photometry)
    if init_from.simulation_ and recipe.bands == init_from.photometry_.bands:
        model.photometry = recipe.for_filters(init_from.simulation_.centres)
    return copy(init_from)  # it may be this very model


def check_same_features(old: Estimator, features: Features) -> None:
    """Refuse rows for fine-tuning that were not read into the old model's features."""
    if features.recipe.bands:
        old.photometry_.check_same_measurements(features.recipe)
    if features.names != old.feature_set.names:
        raise PhotozError(
            f"init_from has the features {', '.join(old.feature_set.names)}, and these rows "
            f"have {', '.join(features.names)}"
        )
