"""Which features matter: Table 2 of D'Abrusco et al. (2007), for any named groups."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from photoz_torch.errors import PhotozError, check_count
from photoz_torch.evaluation.experiment import Experiment, quietly
from photoz_torch.evaluation.metrics import mean_and_std, point_metrics
from photoz_torch.photometry import Photometry

log = logging.getLogger(__name__)

Groups = Mapping[str, Sequence[str]]


def with_groups(recipe: Photometry, groups: Groups) -> Photometry:
    """A group's members are features of the recipe, or else columns, which are added to it."""
    if (
        not isinstance(groups, Mapping)
        or not groups
        or not all(isinstance(g, list | tuple) and g for g in groups.values())
    ):
        raise PhotozError(
            "the ablation needs named groups of columns, as in 'ablation.groups={size:[petroR50_r,petroR90_r]}'"
        )
    members = dict.fromkeys(str(name) for group in groups.values() for name in group)
    return replace(recipe, extra=[*recipe.extra, *(name for name in members if name not in recipe.feature_names)])


def ablate(experiment: Experiment, groups: Groups, repeats: int) -> dict[str, Any]:
    """Test scores with all features, without each group, and with the magnitudes alone, over the same random splits."""
    check_count("ablation.repeats", repeats, 2, 1000)
    features, z = experiment.sample.features, experiment.sample.z
    names = features.recipe.feature_names
    magnitudes = [name for name in names if name not in features.recipe.extra]
    groups = {**groups, "magnitudes": magnitudes}
    subsets = {"all": names} | {f"all but {key}": [n for n in names if n not in group] for key, group in groups.items()}
    subsets = {label: kept for label, kept in (subsets | {"magnitudes only": magnitudes}).items() if kept}

    scores: dict[str, list] = {label: [] for label in subsets}
    relevances = []
    for repeat in range(repeats):
        log.info("ablation: random split %d of %d", repeat + 1, repeats)
        split = experiment.split(repeat)
        for label, kept in subsets.items():
            subset = features.only(kept)
            with quietly():
                model = experiment.fit(experiment.model, subset, split.train | split.validation)
            result = point_metrics(model.predict_redshift(subset[split.test]), z[split.test])
            # Paired with the same split's full model, which takes out most of the scatter between splits.
            change = 0.0 if label == "all" else result["sigma_3"] - scores["all"][-1]["sigma_3"]
            scores[label].append(result | {"sigma_3_change": change})
            if label == "all" and hasattr(model, "relevance_"):
                relevances.append({key: sum(model.relevance_[n] for n in group) for key, group in groups.items()})
    return {
        "splits": repeats,
        "subsets": {label: {"features": subsets[label], **mean_and_std(results)} for label, results in scores.items()},
        "relevance": mean_and_std(relevances) if relevances else None,
    }
