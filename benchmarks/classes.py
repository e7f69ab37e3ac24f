"""Telling galaxies, quasars and stars apart on desi; and the shipped model on SDSS's test rows."""

import numpy as np
from common import Scorecard, benchmark_set, photometry_of, timed
from sklearn.ensemble import HistGradientBoostingClassifier

from photoz_torch import Flag, MixtureEnsemble, load
from photoz_torch.catalog.columns import numbers
from photoz_torch.catalog.labels import read_labels
from photoz_torch.datasets import load_dataset
from photoz_torch.evaluation.metrics import all_metrics, point_metrics
from photoz_torch.evaluation.score import score_rows
from photoz_torch.modelfile.archive import model_path

MISSTATED_ERRORS = {
    "times 1/3": lambda error: error / 3,
    "times 3": lambda error: 3 * error,
    "with a floor of 0.02": lambda error: np.hypot(error, 0.02),
    "plus 0.05": lambda error: error + 0.05,
}


def boosted_trees(train, labels, test):
    """scikit-learn's, on asinh colours, r and the errors."""
    softening = np.nanmedian(train.measurements.error, axis=0)

    def inputs(rows):
        mags = -1.0857 * np.arcsinh(rows.measurements.flux / (2 * softening))
        return np.column_stack([np.diff(mags), mags[:, 1], np.log(rows.measurements.error)])

    trees = HistGradientBoostingClassifier(learning_rate=0.05, max_iter=500, early_stopping=True)
    trees.set_params(random_state=0).fit(inputs(train), labels)
    return trees.classes_, trees.predict_proba(inputs(test))


def desi(card):
    dataset, model = load_dataset("desi"), MixtureEnsemble(photometry=photometry_of("desi"))
    features, z = model.training_features(dataset.table), numbers(dataset.table, "z")
    labels, train, test = read_labels(dataset.table["spectype"]), ~dataset.test, dataset.test
    _, seconds = timed(lambda: model.fit(features[train], z[train], classes=labels[train]))
    rows = score_rows(model, features[test], z[test], labels[test])[0]
    figures, is_galaxy = all_metrics(rows), labels[test] == "galaxy"
    card.add("desi: seconds to fit", seconds)
    card.add("desi: accuracy in %", 100 * figures["class_accuracy"], least=95.7)
    card.add("desi: log loss", figures["class_log_loss"], most=0.125)
    names, p = boosted_trees(features[train], labels[train], features[test])
    card.add("boosted trees: accuracy in %", 100 * np.mean(names[p.argmax(1)] == labels[test]))
    card.add("boosted trees: log loss", -np.log(p[labels[test][:, None] == names]).mean())
    flagged = rows["flags"] & Flag.LIKELY_STAR > 0
    card.add("desi: % of stars flagged", 100 * flagged[labels[test] == "star"].mean())
    card.add("desi: % of others flagged", 100 * flagged[labels[test] != "star"].mean())

    galaxies = train & (labels == "galaxy")
    alone = MixtureEnsemble().fit(features[galaxies], z[galaxies]).predict(features[test])
    ours, theirs = (
        point_metrics(x[is_galaxy], z[test][is_galaxy]) for x in (rows["z_phot"], alone)
    )
    card.add("desi: galaxy NMAD", ours["nmad"])
    card.add("desi: the same of a model of galaxies alone", theirs["nmad"])
    card.add("desi: their ratio", ours["nmad"] / theirs["nmad"], most=1.03)


def real_stars():
    dataset = load_dataset("sdss_classes")
    table = dataset.table.filter(dataset.test & (read_labels(dataset.table["class"]) == "star"))
    columns = {band: numbers(table, f"dered_{band}") for band in "ugriz"}
    return columns | {f"err_{band}": numbers(table, f"err_{band}") for band in "ugriz"}, None


def shipped(card):
    model = load("sdss")
    card.add("sdss: megabytes", model_path("sdss").stat().st_size / 1e6, most=1)
    sets = {"galaxy": benchmark_set("gg")[1], "qso": benchmark_set("qso")[1], "star": real_stars()}
    for label, (table, z) in sets.items():
        for how, columns in (("with", table), ("without", {band: table[band] for band in "ugriz"})):
            name, count = f"sdss, {label}, {how} errors", len(table["u"])
            redshifts, labels = np.zeros(count) if z is None else z, np.full(count, label, object)
            figures = all_metrics(score_rows(model, model.features(columns), redshifts, labels)[0])
            card.add(f"{name}: % recognised", 100 * figures["class_accuracy"])
            if z is not None:
                most = 0.0155 if (label, how) == ("galaxy", "with") else None
                card.add(f"{name}: NMAD", figures["nmad"], most=most)
                card.add(f"{name}: % outliers", 100 * figures["outliers"])
                card.add(f"{name}: 68% coverage", 100 * figures["coverage_68"])
    galaxies, z = sets["galaxy"]
    for how, misstate in MISSTATED_ERRORS.items():
        errors = {f"err_{band}": misstate(galaxies[f"err_{band}"]) for band in "ugriz"}
        columns, name = model.predict_columns(galaxies | errors), f"sdss, galaxy, errors {how}"
        card.add(f"{name}: % called stars", 100 * np.mean(columns["p_star"] > 0.5), most=3)
        card.add(f"{name}: NMAD", point_metrics(columns["z_phot"], z)["nmad"])
    features = model.features({name: np.tile(x, 20) for name, x in sets["galaxy"].table.items()})
    seconds = timed(lambda: model.predict_columns(features), 3)[1]
    card.add("sdss: seconds for a million rows", 1e6 * seconds / len(features))


if __name__ == "__main__":
    card = Scorecard("classes")
    desi(card)
    shipped(card)
    card.finish()
