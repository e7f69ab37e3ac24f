"""The same jobs on this machine's CPUs and on its GPU."""

from functools import partial

import numpy as np
import torch
from common import Scorecard, benchmark_set, resampled, timed

from photoz_torch import MixtureEnsemble, TwoStepRegressor
from photoz_torch.evaluation.metrics import point_metrics
from photoz_torch.neighbors import NeighborSearch


def fits(card):
    fit, test = benchmark_set("gg")
    rng = np.random.default_rng(0)
    queries = resampled(test, 2_000_000, rng).table
    cases = {
        "two-step, 446,000 resampled rows": (TwoStepRegressor, resampled(fit, 446_000, rng)),
        "ensemble, gg": (MixtureEnsemble, fit),
        "ensemble, 1,000,000 resampled rows": (MixtureEnsemble, resampled(fit, 1_000_000, rng)),
    }
    for name, (kind, rows) in cases.items():
        for device in ("cpu", "cuda"):
            kind(device=device).fit(*fit.where(slice(None, None, 100))).predict(
                test.table
            )  # imports and kernels
            model, seconds = timed(
                lambda kind=kind, rows=rows, device=device: kind(device=device).fit(*rows)
            )
            aimed = name == "ensemble, gg" and device == "cuda"
            card.add(f"{name}, {device}: seconds to fit", seconds, most=5 if aimed else None)
            card.add(
                f"{name}, {device}: NMAD", point_metrics(model.predict(test.table), test.z)["nmad"]
            )
            card.add(
                f"{name}, {device}: rows a second",
                2_000_000 / timed(lambda model=model: model.predict_columns(queries))[1],
                least=1e7 if aimed else None,
            )


def searches(card):
    rng = np.random.default_rng(0)
    for dimensions in (4, 16):
        reference, queries = (
            rng.normal(size=(55_746, dimensions)),
            rng.normal(size=(200_000, dimensions)),
        )
        rates = {}
        for method, device in (("auto", "cpu"), ("torch", "cuda")):
            search = NeighborSearch(reference, method, device)
            search.query(queries[:1000], 22)
            rates[device] = len(queries) / timed(partial(search.query, queries, 22))[1]
            card.add(
                f"22 neighbours in {dimensions} dimensions, {device}: rows a second", rates[device]
            )
        card.add(
            f"{dimensions} dimensions: times the CPU's", rates["cuda"] / rates["cpu"], least=20
        )


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), torch.__version__, f"{torch.get_num_threads()} CPU threads")
    card = Scorecard("gpu")
    searches(card)
    fits(card)
    card.finish()
