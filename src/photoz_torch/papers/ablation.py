"""Which features matter: Table 2 of D'Abrusco et al. (2007), for any named groups."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from photoz_torch.catalog.labels import stellar_labels
from photoz_torch.errors import PhotozError, check_count
from photoz_torch.evaluation.experiment import Experiment
from photoz_torch.evaluation.folds import quietly
from photoz_torch.evaluation.metrics import Figures, Spread, point_metrics
from photoz_torch.evaluation.selection import true_redshifts
from photoz_torch.photometry import FeatureSet, Photometry

log = logging.getLogger(__name__)

ALL = "all"


@dataclass(frozen=True)
class Subset:
    """Some of the features, and their test scores over the splits.

    Attributes:
        features: Their names.
        spread: Of the point metrics, and of `sigma_3_change` from the same split's full model.
        removed_group: The one group that is left out, if there is one.
    """

    features: list[str]
    spread: Spread
    removed_group: str | None


@dataclass(frozen=True)
class AblationResult:
    """`relevance` is each group's share of 1 / alpha in the full model, if that has one."""

    splits: int
    subsets: dict[str, Subset]
    relevance: Spread | None


@dataclass(frozen=True)
class Ablation:
    """Scores with all features, without each group, and with the magnitudes alone.

    Attributes:
        groups: Each one's members: features of the model, or else columns to add to them.
        repeats: The number of random splits.
    """

    groups: Mapping[str, Sequence[str]]
    repeats: int

    def __post_init__(self) -> None:
        check_count("ablation.repeats", self.repeats, 2, 1000)
        members = list(self.groups.values()) if isinstance(self.groups, Mapping) else []
        if not members or not all(isinstance(group, list | tuple) and group for group in members):
            raise PhotozError(
                "the ablation needs named groups of columns, as in "
                "'ablation.groups={size:[petroR50_r,petroR90_r]}'"
            )

    def extended(self, photometry: Photometry) -> Photometry:
        """With the groups' columns as extras."""
        members = dict.fromkeys(str(name) for group in self.groups.values() for name in group)
        features = FeatureSet(photometry).names
        return replace(
            photometry, extra=[*photometry.extra, *(n for n in members if n not in features)]
        )

    def run(self, experiment: Experiment) -> AblationResult:
        spectra = experiment.spectra
        stellar = [] if spectra.classes is None else stellar_labels(spectra.classes, spectra.z)
        features, z = spectra.features, true_redshifts(spectra.z, spectra.classes, stellar)
        magnitudes = [name for name in features.names if name not in features.photometry.extra]
        groups = {**self.groups, "magnitudes": magnitudes}
        subsets: dict[str, tuple[list[str], str | None]] = {ALL: (features.names, None)}
        for group, members in groups.items():
            subsets[f"all but {group}"] = [n for n in features.names if n not in members], group
        subsets["magnitudes only"] = magnitudes, None
        subsets = {label: subset for label, subset in subsets.items() if subset[0]}

        scores: dict[str, list[Figures]] = {label: [] for label in subsets}
        relevances = []
        for repeat in range(self.repeats):
            log.info("ablation: random split %d of %d", repeat + 1, self.repeats)
            split = experiment.split(repeat)
            for label, (names, _) in subsets.items():
                subset = features.only(names)
                with quietly():
                    model = experiment.fit(experiment.model, subset, split.fitted)
                figures = point_metrics(model.predict_redshift(subset[split.test]), z[split.test])
                scores[label].append(figures)
                # Pairing by split takes out most of the scatter between splits.
                figures["sigma_3_change"] = figures["sigma_3"] - scores[ALL][-1]["sigma_3"]
                stages = list(model.describe().stages.values())
                if label == ALL and len(stages) == 1 and "relevance" in stages[0].learned:
                    relevances.append(_by_group(stages[0].learned["relevance"], groups))

        results = {}
        for label, (names, removed_group) in subsets.items():
            results[label] = Subset(names, Spread.of(scores[label]), removed_group)
        return AblationResult(self.repeats, results, Spread.of(relevances) if relevances else None)


def _by_group(relevance: Mapping[str, float], groups: Mapping[str, Sequence[str]]) -> Figures:
    totals = {}
    for group, members in groups.items():
        totals[group] = sum(relevance.get(name, 0.0) for name in members)
    return totals
