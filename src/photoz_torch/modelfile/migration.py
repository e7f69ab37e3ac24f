"""From each format of the model file to the next.

A step edits the JSON document and the arrays in place, before any object is built from them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from photoz_torch.modelfile.documents import Arrays
from photoz_torch.modelfile.format_5 import Document, add_array, to_format_5
from photoz_torch.photometry.systems import EXTINCTION_COEFFICIENTS


def _estimator_to_format_2(estimator: Document, arrays: Arrays) -> None:
    state = estimator["state"]
    for value in state.values():
        if isinstance(value, dict) and "kind" in value:
            _estimator_to_format_2(value, arrays)

    highest = {"float": "inf"}
    if estimator["kind"] == "two_step":
        highest = estimator["settings"]["far_range"][1]
    state["z_range_"] = [{"float": "-inf"}, highest]

    # One zero point held for every band, also for those with a column of their own.
    photometry = state["photometry_"]["photometry"]
    if photometry["flux_zero_point"] is not None and photometry["band_mag"]["dict"]:
        photometry["flux_zero_point"] = {
            "dict": dict.fromkeys(photometry["bands"], photometry["flux_zero_point"])
        }

    # The range of the extra columns was not kept, so no value counts as outside it.
    extras = len(photometry["extra"])
    coverage = state["coverage_"]["coverage"]
    coverage["extra_low"] = add_array(arrays, np.full(extras, -np.inf))
    coverage["extra_high"] = add_array(arrays, np.full(extras, np.inf))

    if estimator["kind"] == "mixture_ensemble":
        _ensemble_to_format_2(state, arrays)


def _ensemble_to_format_2(state: Document, arrays: Arrays) -> None:
    """Its networks took Pogson's magnitudes, in which a non-detection is a gap like any other."""
    encoding = state["encoding_"]["encoding"]
    encoding["typical_mags"] = encoding.pop("offsets")
    slots = len(arrays[encoding["typical_mags"]["array"]])
    encoding["softening"] = add_array(arrays, np.zeros(slots))
    encoding["error_softening"] = 0.0
    encoding["weak_error"] = add_array(arrays, np.full(slots, np.inf))

    # The three new inputs of each band come last, and get no weight.
    first_layer = state["parameters_"][0]["array"]
    arrays[first_layer] = np.pad(arrays[first_layer], ((0, 0), (0, 0), (0, 3 * slots)))


def _to_format_2(document: Document, arrays: Arrays) -> None:
    provenance = document["provenance"]
    if "sketch" in provenance:
        provenance["fingerprints"] = provenance.pop("sketch")
    _estimator_to_format_2(document["estimator"], arrays)


def _estimator_to_format_3(estimator: Document, arrays: Arrays, rows: Any) -> None:
    """An ensemble's list of layers becomes the state of a `MixtureNetwork` that gives the same."""
    state = estimator["state"]
    state["rows_seen_"] = rows
    for value in state.values():
        if isinstance(value, dict) and "kind" in value:
            _estimator_to_format_3(value, arrays, rows)
    if estimator["kind"] != "mixture_ensemble":
        return

    layers = [arrays[layer["array"]] for layer in state["parameters_"]]
    state["inputs_"], outputs = layers[0].shape[2], layers[-1].shape[1]
    # The first layer is now doubled as it is used, and has an input for the level of noise.
    layers[0] = np.pad(layers[0] / 2, ((0, 0), (0, 0), (0, 1)))
    scale = state.pop("z_scale_")
    parameters = {
        "gain": np.ones((outputs, 1)),
        "start": np.zeros((outputs, 1)),
        "shared_mean": 0,
        "scale": scale,
        "curvature": 1e-9 / scale,
        "highest": np.inf,
        "noise": state["settings_"]["dict"]["noise"],
        "calibration": np.zeros(3),
        "typical_log_sigma": 0,
    }
    for depth, (weight, bias) in enumerate(zip(layers[::2], layers[1::2], strict=True)):
        parameters |= {f"body.weights.{depth}": weight, f"body.biases.{depth}": bias}
    added = {name: add_array(arrays, np.asarray(x, np.float32)) for name, x in parameters.items()}
    state["parameters_"], state["chosen_"] = {"dict": added}, {"dict": {}}


def _to_format_3(document: Document, arrays: Arrays) -> None:
    rows = document["provenance"].get("rows", {"float": "inf"})
    _estimator_to_format_3(document["estimator"], arrays, rows)


def _photometry_to_format_4(photometry: Document, has_filters: bool) -> None:
    """Each band gets by name what it got before, now that names and filters count for more."""
    coefficients = photometry["extinction_coefficients"]
    if has_filters and isinstance(coefficients, str):  # they were SDSS's, whatever the filters
        photometry["extinction_coefficients"] = {"dict": EXTINCTION_COEFFICIENTS[coefficients]}
    for name in (
        "mag_system",
        "ab_offsets",
        "flux_zero_point",
        "undetected",
        "unobserved",
        "extinction_coefficients",
    ):
        if not isinstance(photometry.get(name), dict):
            continue
        # A key served every band of that name in any letter case.
        given = photometry[name]["dict"]
        folded = {key.lower(): value for key, value in given.items()}
        names = [*photometry["bands"], *(photometry["extra"] if name == "unobserved" else ())]
        known = [key for key in names if key.lower() in folded]
        photometry[name] = {"dict": {key: given.get(key, folded[key.lower()]) for key in known}}


def _estimator_to_format_4(value: Any, arrays: Arrays) -> None:
    """For every estimator in `value`, however deep."""
    if not isinstance(value, dict):
        return
    for inner in value.values():
        _estimator_to_format_4(inner, arrays)
    if "photometry_" in value:
        photometry = value["photometry_"]["photometry"]
        _photometry_to_format_4(photometry, has_filters=bool(value.get("simulation_")))
        photometry["trained_units"] = []  # they were not kept
    if "encoding_" in value:
        encoding = value["encoding_"]["encoding"]
        bands = len(arrays[encoding["softening"]["array"]])
        encoding["shallow_error"] = add_array(arrays, np.full(bands, np.inf))


def _to_format_4(document: Document, arrays: Arrays) -> None:
    document["fingerprints"] = document["provenance"].pop("fingerprints", [])
    _estimator_to_format_4(document["estimator"], arrays)


def _classifiers_to_format_6(value: Any, arrays: Arrays) -> None:
    """For every one in `value`, however deep: no slice was boosted."""
    if isinstance(value, dict) and "Classifier" in value:
        slices = len(arrays[value["Classifier"]["slice_classes"]["array"]])
        value["Classifier"]["boosts"] = add_array(arrays, np.ones(slices))
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            _classifiers_to_format_6(inner, arrays)


def _to_format_6(document: Document, arrays: Arrays) -> None:
    _classifiers_to_format_6(document["estimator"]["state"], arrays)


# Each step, by the format that it starts from.
STEPS: dict[int, Callable[[Document, Arrays], None]] = {
    1: _to_format_2,
    2: _to_format_3,
    3: _to_format_4,
    4: to_format_5,
    5: _to_format_6,
}
