"""The true bias of `tomography`'s mean redshifts, and whether its errors cover it.

    python benchmarks/nz.py [gg] [zcosmos] [vvds] [des_sv]

The spectra are drawn from a set's training rows in proportion to 10^(-0.3 m), so they are brighter
than the catalogue. That is all other rows, in four bins of equal numbers. The method was developed
on training rows of gg, zcosmos, jwst and qso, with other draws; vvds and des_sv only confirm it.
"""

import sys

import numpy as np
from common import Scorecard, deep_set

from photoz_torch import MixtureEnsemble
from photoz_torch.catalog.columns import numbers
from photoz_torch.datasets import load_dataset
from photoz_torch.photometry import Features
from photoz_torch.tomography import HeldOut, tomography

# The name of the data, the number of spectra, and that of the draws.
SETS = {
    "gg": ("sdss_galaxies", 2500, 10),
    "zcosmos": ("zcosmos", 2500, 10),
    "vvds": ("vvds", 1500, 5),
}
MOST_ROWS = 20_000


def checked(model, spectra, features, z, bins=4, weight=None):
    """For each bin, a dict of its biases over 1 + z, and of the pulls of its mean and width."""
    z_phot, found = model.predict(features).astype(np.float32), []
    weight = np.ones(len(z)) if weight is None else weight
    for part in tomography(model, features, bins, spectra, weight=weight, realisations=2).bins:
        rows = (z_phot >= part.low) & (z_phot < part.high)
        mean = np.average(z[rows], weights=weight[rows])
        width = np.average((z[rows] - mean) ** 2, weights=weight[rows]) ** 0.5
        estimates = {"corrected": part, "stack": part.stack, "DIR": part.weighted_spectra}
        figures = {name: (x.mean - mean) / (1 + mean) for name, x in estimates.items()}
        # A bin that states no error counts as one whose error missed the truth.
        figures["pull"] = (part.mean - mean) / (part.mean_error or np.nan)
        figures["width pull"] = (part.width - width) / (part.width_error or np.nan)
        found.append(figures | {"true": mean, "mean": part.mean, "error": part.mean_error})
    return found


def summarise(card, label, bins, has_targets):
    def rms(name):
        return np.sqrt(np.nanmean([part[name] ** 2 for part in bins]))

    def target(**limits):
        return limits if has_targets else {}

    covered = 100 * np.mean([abs(part["pull"]) < 2 for part in bins])
    card.add(f"{label}: bins", len(bins))
    card.add(f"{label}: bins without errors", sum(part["error"] is None for part in bins))
    card.add(f"{label}: RMS bias / (1 + z)", rms("corrected"), **target(most=0.002))
    card.add(f"{label}: the same of the stack", rms("stack"))
    card.add(f"{label}: the same of the weighted spectra", rms("DIR"))
    card.add(f"{label}: % within two errors", covered, **target(least=88))
    card.add(f"{label}: RMS pull", rms("pull"), **target(least=0.7, most=1.3))
    card.add(f"{label}: RMS pull of the width", rms("width pull"))


def bright_spectra(card, label):
    name, count, draws = SETS[label]
    (train, z_train), (test, z_test) = deep_set(name)
    features, z = Features.concatenate([train, test]), np.concatenate([z_train, z_test])
    is_test, magnitude = np.arange(len(z)) >= len(z_train), features.reference_mag
    usable = np.isfinite(magnitude) & (z < (0.5 if label == "gg" else np.inf))
    chance = np.where(usable & ~is_test, 10 ** (-0.3 * magnitude), 0)
    of_all, of_test = [], []
    for draw in range(draws):
        rng = np.random.default_rng([2027, draw])
        drawn = rng.choice(len(z), count, replace=False, p=chance / chance.sum())
        model = MixtureEnsemble(random_state=draw).fit(features[drawn], z[drawn])
        spectra = HeldOut.cross_validated(model, features[drawn], z[drawn])
        others = rng.permutation(np.setdiff1d(np.flatnonzero(usable), drawn))[:MOST_ROWS]
        of_all += checked(model, spectra, features[others], z[others])
        of_test += checked(model, spectra, features[usable & is_test], z[usable & is_test])
    summarise(card, label, of_all, has_targets=label != "vvds")
    summarise(card, f"{label}, test rows alone", of_test, has_targets=False)


def des_sv(card):
    """Each fifth in turn is the catalogue, with its weights. The spectra have none."""
    dataset, parts = load_dataset("des_sv"), deep_set("des_sv")
    features = Features.concatenate([part for part, _ in parts])
    z, known = np.concatenate([z for _, z in parts]), numbers(dataset.table, "z") > 0.002
    weight = numbers(dataset.table, "weight")
    weight = np.concatenate([weight[known & ~dataset.test], weight[known & dataset.test]])
    folds, whole, binned = np.random.default_rng(0).permutation(len(z)) % 5, [], []
    for fold in range(5):
        train, test = folds != fold, folds == fold
        model = MixtureEnsemble().fit(features[train], z[train])
        spectra = HeldOut.cross_validated(model, features[train], z[train])
        whole += checked(model, spectra, features[test], z[test], 1, weight[test])
        binned += checked(model, spectra, features[test], z[test], 3, weight[test])
    for name in ("true", "mean", "error"):
        card.add(
            f"des_sv: the folds' average of the weighted {name}", np.mean([x[name] for x in whole])
        )
    card.add("des_sv: the largest pull of a fold", max(abs(x["pull"]) for x in whole), most=2)
    summarise(card, "des_sv in three bins", binned, has_targets=False)


if __name__ == "__main__":
    card = Scorecard("nz")
    for label in sys.argv[1:] or [*SETS, "des_sv"]:
        if label == "des_sv":
            des_sv(card)
        else:
            bright_spectra(card, label)
    card.finish()
