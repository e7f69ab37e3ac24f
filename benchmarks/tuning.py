"""What the ensemble makes of held-out rows, fine-tuning, and the cost of Lightning. One thread."""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import argparse
import time

import numpy as np
import torch
from common import Scorecard, benchmark_set, deep_set, evenly, grid_metrics, timed
from sklearn.preprocessing import scale

from photoz_torch import MixtureEnsemble, Photometry, TwoStepRegressor
from photoz_torch.evaluation.metrics import ONE_SIGMA, interval_coverage, point_metrics
from photoz_torch.nn import MixtureNetwork, TanhNetwork
from photoz_torch.photometry import read_features
from photoz_torch.training import EnsembleModule, FullBatchData, PhotometryData, RegressorModule
from photoz_torch.training.trainer import fit as run_trainer
from photoz_torch.training.trainer import make_trainer

TOP = {"zcosmos": 3, "vvds": 5, "jwst": 14, "des_sv": 3, "desi": 6}
# The highest CDE loss, and the range of the 68% intervals' coverage.
TARGETS = {
    "jwst": (-8.0, 0.645, 0.715),
    "zcosmos": (-16.8, 0.645, 0.715),
    "vvds": (-9.85, 0.645, 0.715),
    "des_sv": (None, None, None),
    "desi": (None, None, None),
    "zcosmos/100": (-7.93, 0.61, 0.75),
    "vvds/200": (None, None, None),
    "jwst/300": (-3.90, 0.61, 0.75),
}
OFFSETS = {"u": 0.1, "g": -0.05, "r": 0.03, "z": 0.06}


def on_grid(model, X, z, top):
    """As a peer's densities would be scored, and the coverage without the grid's blur."""
    grid, pdf = np.linspace(0, top, max(300, round(100 * top)) + 1), model.predict_pdf(X)
    figures = grid_metrics(pdf.on_grid(grid), grid, z)[0] | point_metrics(model.predict(X), z)
    return figures | {"exact coverage_68": interval_coverage(pdf.cdf(z), ONE_SIGMA)}


def deep_sets(card):
    for task, (most, low, high) in TARGETS.items():
        name, _, count = task.partition("/")
        (features, z), test = deep_set(name)
        rows = evenly(int(count), len(z)) if count else slice(None)
        model = MixtureEnsemble().fit(features[rows], z[rows])
        figures = on_grid(model, *test, TOP[name])
        card.add(f"{task}: cde_loss", figures["cde_loss"], most=most)
        card.add(f"{task}: coverage_68", figures["coverage_68"], least=low, most=high)
        for key in ("exact coverage_68", "nmad", "outliers"):
            card.add(f"{task}: {key}", figures[key])
        card.add(f"{task}: noise chosen", model.settings_["noise"])
        card.add_shortcuts(task, model, *test)


def overstated_errors(card):
    fit, test = benchmark_set("lrg")
    for rows in (fit, test):
        rows.table.update({f"err_{band}": 5 * rows.table[f"err_{band}"] for band in "ugriz"})
    model = MixtureEnsemble().fit(*fit)
    figures = on_grid(model, *test, 0.6)
    card.add("lrg, errors times 5: cde_loss", figures["cde_loss"], most=-19.4)
    for key in ("coverage_68", "exact coverage_68", "nmad", "outliers"):
        card.add(f"lrg, errors times 5: {key}", figures[key])
    card.add("lrg, errors times 5: noise chosen", model.settings_["noise"])


def fine_tuning(card):
    """The offsets are simulated."""
    fit, test = benchmark_set("gg")
    spare = np.zeros(len(fit.z), bool)
    spare[evenly(300, len(fit.z))] = True

    def shifted(rows):
        return rows._replace(table=rows.table | {b: rows.table[b] + x for b, x in OFFSETS.items()})

    def nmad(model, rows):
        return point_metrics(model.predict(rows.table), rows.z)["nmad"]

    for kind in (MixtureEnsemble, TwoStepRegressor):
        old, more = kind().fit(*fit.where(~spare)), fit.where(spare)
        label = f"gg, {kind.kind}"
        card.add(f"{label}: nmad", before := nmad(old, test))
        after = nmad(kind().fit(*more, init_from=old), test)
        card.add(f"{label}, 300 more rows: nmad", after, most=1.03 * before)
        rivals = [nmad(model, shifted(test)) for model in (old, kind().fit(*shifted(more)))]
        card.add(f"{label}, offsets, old model: nmad", rivals[0])
        card.add(f"{label}, offsets, new model on 300 rows: nmad", rivals[1])
        tuned = kind().fit(*shifted(more), init_from=old)
        card.add(
            f"{label}, offsets, fine-tuned: nmad", nmad(tuned, shifted(test)), most=min(rivals)
        )

        bright, faint = fit.where(fit.table["r"] < 17.77), fit.where(fit.table["r"] > 18.5)
        old = kind().fit(*bright)
        tuned = kind().fit(*faint.where(evenly(1000, len(faint.z))), init_from=old)
        for part, rows in (("bright", test.table["r"] < 17.77), ("faint", test.table["r"] > 18.5)):
            for name, model in (("bright model", old), ("with 1,000 faint rows", tuned)):
                card.add(f"{label}, {name}: nmad of {part} rows", nmad(model, test.where(rows)))


class TimedRounds(RegressorModule):
    seconds = 0.0

    def training_step(self, batch, batch_idx):
        start = time.perf_counter()
        super().training_step(batch, batch_idx)
        self.seconds += time.perf_counter() - start


def overhead(card):
    def plain_loop(module, data):
        optimizer = torch.optim.AdamW(module.parameters(), lr=0.01, fused=True)
        for epoch in range(4):
            for batch in data.epoch(epoch):
                optimizer.zero_grad()
                module.batch_loss(batch).backward()
                torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0, foreach=True)
                optimizer.step()

    def lightning(module, data, **arguments):
        run_trainer(make_trainer(arguments, torch.device("cpu"), 4), module, data)

    loops = plain_loop, lambda *parts: lightning(*parts, limit_val_batches=0), lightning
    for name, batch_size in (("lrg", 256), ("gg", 512)):
        rows = benchmark_set(name)[0]
        data = PhotometryData(
            read_features(rows.table, Photometry()), rows.z, batch_size=batch_size
        )
        seconds = np.empty((3, len(loops)))
        for repeat, index in np.ndindex(seconds.shape):
            module = EnsembleModule(MixtureNetwork(data.inputs, rows.z))
            seconds[repeat, index] = timed(lambda: loops[index](module, data))[1]  # noqa: B023
        plain, bare, validated = seconds.min(0)
        card.add(f"{name}, ensemble: Lightning over a plain loop", bare / plain)
        card.add(f"{name}, ensemble: the same with validation", validated / plain)

        x = read_features(rows.table, Photometry()).values
        known = np.isfinite(x).all(1)
        data = FullBatchData(scale(x[known]), scale(rows.z[known]))
        module = TimedRounds(TanhNetwork(x.shape[1], generator=torch.Generator().manual_seed(0)))
        whole = timed(lambda: lightning(module, data, max_epochs=60))[1]  # noqa: B023
        card.add(f"{name}, Bayesian network: the fit over its rounds alone", whole / module.seconds)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (deep_sets, overstated_errors, fine_tuning, overhead)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"of {', '.join(parts)}")
    card = Scorecard("tuning")
    for name in parser.parse_args().parts:
        parts[name](card)
    card.finish()
