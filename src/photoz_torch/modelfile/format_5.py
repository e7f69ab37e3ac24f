"""The step to format 5: from the attributes of nested estimators to the parts of a `Predictor`.

Like every step it knows only the two formats, and none of today's classes.
"""

from typing import Any

import numpy as np

from photoz_torch.modelfile.documents import Arrays

type Document = dict[str, Any]

_BAND_ENCODING = ("softening", "error_softening", "weak_error", "shallow_error", "typical_mags")
_TANH_MLP = ("centre", "scale", "weights", "root", "alpha", "relevance", "log_evidence", "gamma")
# What any estimator had learned, whichever its method.
_SHARED = (
    *("photometry_", "coverage_", "lower_", "z_range_", "z_quantiles_", "error_slots_"),
    *("rows_seen_", "beyond_", "below_", "offsets_"),
)


def add_array(arrays: Arrays, array: np.ndarray) -> Document:
    name = f"migrated_{len(arrays)}.npy"
    arrays[name] = array
    return {"array": name}


def _copy(value: Any, arrays: Arrays) -> Any:
    """For what two parts hold: a file may name each array only once."""
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return add_array(arrays, arrays[value["array"]])
    return {name: _copy(item, arrays) for name, item in value.items()}


def _taken(state: Document, *names: str) -> Document:
    return {name: state[f"{name}_"] for name in names}


def _weights(estimator: Document, parameters: Document, members: int, **shape: Any) -> Document:
    state, used = estimator["state"], estimator["state"]["settings_"]["dict"]
    shape |= {"inputs": state["inputs_"], "layers": used["layers"], "hidden": used["hidden"]}
    shape |= {"member": estimator["settings"].get("network"), "members": members}
    shape["takes_trust"] = "trust" in parameters
    return {"Weights": {"arguments": {"dict": shape}, "state": {"dict": parameters}}}


def _mixture_weights(estimator: Document, name: str, members: int, arrays: Arrays) -> Document:
    parameters = estimator["state"][name]["dict"]
    components = len(arrays[parameters["start"]["array"]]) // 3
    redshifts = [0 if estimator["state"]["lower_"] == 0 else -1, 1]
    return _weights(estimator, parameters, members, redshifts=redshifts, components=components)


def _ensemble(state: Document, weights: Document) -> Document:
    encoding = state["encoding_"]["encoding"]
    encoding["bands"] = {"bands": {name: encoding.pop(name) for name in _BAND_ENCODING}}
    rest = _taken(state, "encoding", "settings", "chosen", "history")
    return {"Ensemble": rest | {"weights": weights}}


def _spectra_region(state: Document, arrays: Arrays) -> Document | None:
    if not state.get("simulation_"):
        return None
    coverage = state["simulation_"]["simulation"]["spectra_coverage"]
    return {"SpectraRegion": {"coverage": _copy(coverage, arrays)}}


def _networks(estimator: Document, arrays: Arrays) -> Document:
    state, student = estimator["state"], None
    members = state["settings_"]["dict"]["members"]
    if state.get("student_"):
        weights = _mixture_weights(estimator, "student_", 1, arrays)
        student = {"Student": {"weights": weights, "cde_cost": state["mismatch_"]}}
    return {
        "ensemble": _ensemble(state, _mixture_weights(estimator, "parameters_", members, arrays)),
        "gaussians": state.get("gaussians_"),
        "student": student,
        "spectra_region": _spectra_region(state, arrays),
        "pretraining": state.get("pretraining_history_"),
    }


def _class_mixture(state: Document, arrays: Arrays) -> Document:
    """The classifier was a mixture network, of whose outputs only the first third had any use."""
    classifier, own = state["classifier_"], state["classifier_"]["state"]
    used, old = own["settings_"]["dict"], own["parameters_"]["dict"]
    kept = {
        name: x for name, x in old.items() if name.startswith("body") or name in ("noise", "scale")
    }
    kept["calibration"] = add_array(arrays, arrays[old["calibration"]["array"]][:1])
    for name in (f"body.weights.{used['layers']}", f"body.biases.{used['layers']}"):
        kept[name] = add_array(arrays, arrays[old[name]["array"]][:, : used["components"]])
    weights = _weights(classifier, kept, used["members"], outputs=used["components"])
    part = _taken(own, "slice_classes", "slice_floors") | {"ensemble": _ensemble(own, weights)}
    part |= {"classes": {"Classes": state["object_classes_"]["classes"]}, "rows": own["rows_seen_"]}

    by_class = {name: _density(x, arrays) for name, x in state["class_models_"]["dict"].items()}
    photometry, band = state["photometry_"]["photometry"], None
    if bands := photometry["bands"]:
        band = photometry["reference_band"] or ("r" if "r" in bands else bands[len(bands) // 2])
    return {
        "classifier": {"Classifier": part},
        "by_class": {"dict": by_class},
        "reference_band": band,
    }


def _density(estimator: Document, arrays: Arrays) -> Document:
    state, settings = estimator["state"], estimator["settings"]
    match estimator["kind"]:
        case "mixture_ensemble" if state.get("object_classes_"):
            name, own = "ClassMixture", _class_mixture(state, arrays)
        case "mixture_ensemble":
            name, own = "Networks", _networks(estimator, arrays)
        case "mlp":
            name, own = "BayesianRedshift", _taken(state, "z_centre", "z_scale", "beta")
            own["network"] = {"TanhMLP": _taken(state, *_TANH_MLP, "history")}
        case "mlp_classifier":
            name, own = "NearOrFar", {"network": {"TanhMLP": _taken(state, *_TANH_MLP, "history")}}
            own |= {"means": state["class_means_"], "sigmas": state["class_sigmas_"]}
            own["boundary"] = 0.5 if settings["threshold"] is None else settings["threshold"]
            own["labels"] = state["classes_"]
        case "two_step":
            name, own = "TwoStep", _taken(state, "trends")
            own |= {x: _density(state[f"{x}_"], arrays) for x in ("classifier", "near", "far")}
            own |= {x: settings[x] for x in ("near_range", "far_range", "reliable_range")}
        case "knn":
            name, own = "Neighbors", {"k": settings["k"], "p": settings["p"]}
            own |= _taken(state, "centre", "scale", "points", "z", "weight", "bags", "bandwidth")
        case "czr":
            name, own = "ColorRelation", _taken(state, "edges", "z", "colors", "covariances")
        case _:  # a user's own method
            learned = {key: value for key, value in state.items() if key not in _SHARED}
            name, own = "SimpleDensity", {"state": {"dict": learned}}
    redshifts = {"quantiles": state["z_quantiles_"], "lower": state["lower_"]}
    return {
        name: own | {"redshifts": {"TrainingRedshifts": redshifts | {"rows": state["rows_seen_"]}}}
    }


def _heads(state: Document, arrays: Arrays) -> list[Document]:
    heads: list[Document] = []
    for side, z in zip(("beyond", "below"), reversed(state["z_range_"]), strict=True):
        if model := state.get(f"{side}_"):
            heads.append({"RangeHead": {"side": side, "z": z, "density": _density(model, arrays)}})
    if region := _spectra_region(state, arrays):
        record = state["simulation_"]["simulation"]
        head = {name: value for name, value in record.items() if not name.endswith("coverage")}
        head |= {"bands": state["photometry_"]["photometry"]["bands"], "spectra_region": region}
        heads.append({"Simulation": head})
    return heads


def to_format_5(document: Document, arrays: Arrays) -> None:
    estimator = document["estimator"]
    state, settings = estimator["state"], estimator["settings"]
    if estimator["kind"] == "mixture_ensemble":  # early formats lack what fine-tuning inherits
        settings.update({"optional_errors": False, "network": None} | settings)
    predictor = _taken(state, "photometry", "coverage", "z_range", "error_slots") | {
        "density": _density(estimator, arrays),
        "heads": _heads(state, arrays),
        "optional_errors": settings.get("optional_errors", False),
        "offsets": state.get("offsets_"),
    }
    estimator["state"] = {"Predictor": predictor}
    for name, value in settings.items():
        if isinstance(value, dict) and "kind" in value:  # the two-step model's stages
            settings[name] = {"dict": {"kind": value["kind"]} | value["settings"]}
