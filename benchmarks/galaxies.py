"""The two-step model's accuracy on gg and lrg, and the Bayesian network's speed and memory."""

import warnings
from tempfile import TemporaryDirectory

import numpy as np
from common import Scorecard, benchmark_set, in_new_process, timed, train
from sklearn.neural_network import MLPRegressor

from photoz_torch import BayesianMLPRegressor

_LARGE_FIT = """
import sys, numpy as np
from common import benchmark_set, resampled, timed
from photoz_torch import TwoStepRegressor
rows = benchmark_set("gg")[0]
TwoStepRegressor().fit(*rows.where(slice(None, None, 50)))  # for the imports
rows = resampled(rows, int(sys.argv[1]), np.random.default_rng(0))
print(timed(lambda: TwoStepRegressor().fit(*rows), 5)[1])
"""


def accuracy(card):
    for name in ("gg", "lrg"):
        with TemporaryDirectory() as folder:
            test = train(folder, f"+experiment={name}", "data=sdss_galaxies", "report=false")[
                "test"
            ]
        gg = name == "gg"
        card.add(f"{name}: test rows", test["all"]["rows"])
        card.add(
            f"{name}: classifier accuracy",
            test["classifier"]["accuracy"],
            least=0.975 if gg else None,
        )
        card.add(f"{name}: sigma_3", test["all"]["sigma_3"], most=0.0215 if gg else 0.0178)
        card.add(
            f"{name}: sigma_3, 0.01 < z < 0.25",
            test["near"]["sigma_3"],
            most=0.0198 if gg else None,
        )
        card.add(f"{name}: sigma_3, 0.25 < z < 0.48", test["far"]["sigma_3"])
        card.add(f"{name}: 68% coverage", test["all"]["coverage_68"])
        if gg:
            card.add("gg: galaxies beyond z = 0.5 that are recognised", test["beyond"]["recall"][1])
            card.add("gg: nearer ones that are mistaken for them", 1 - test["beyond"]["recall"][0])


def speed(card):
    fit, test = (rows.where(rows.z <= 0.27) for rows in benchmark_set("gg"))
    x, held = (np.column_stack([rows.table[band] for band in "ugriz"]) for rows in (fit, test))
    x, held = ((values - x.mean(0)) / x.std(0) for values in (x, held))
    BayesianMLPRegressor(max_rounds=1).fit(x[:500], fit.z[:500])  # for the imports
    settings = {
        "activation": "tanh",
        "solver": "lbfgs",
        "alpha": 0.1,
        "max_iter": 1500,
        "tol": 1e-9,
    }
    found = {"ours": [], "scikit-learn": []}
    for seed in range(3):
        peer = MLPRegressor(hidden_layer_sizes=(24,), random_state=seed, **settings)
        for name, model in (
            ("ours", BayesianMLPRegressor(hidden=24, random_state=seed)),
            ("scikit-learn", peer),
        ):
            with warnings.catch_warnings(action="ignore"):
                seconds = timed(lambda model=model: model.fit(x, fit.z))[1]
            found[name].append((seconds, np.sqrt(np.mean((model.predict(held) - test.z) ** 2))))
    ours, peer = (np.median(values, axis=0) for values in found.values())
    for name, (seconds, rms) in zip(found, (ours, peer), strict=True):
        card.add(f"near network, {name}: seconds", seconds)
        card.add(f"near network, {name}: RMS", rms)
    card.add("near network: RMS over scikit-learn's", ours[1] / peer[1], most=1.01)
    card.add("near network: times faster than scikit-learn", peer[0] / ours[0], least=8)


def size(card):
    seconds = {}
    for rows in (55_750, 446_000):
        words, _, peak = in_new_process(_LARGE_FIT, rows)
        seconds[rows] = float(words[0])
        card.add(f"two-step fit to {rows:,} rows: seconds", seconds[rows])
    card.add("growth in time for 8 times the rows", seconds[446_000] / seconds[55_750], most=8)
    card.add("peak memory at 446,000 rows, GB", peak, most=1.5)


if __name__ == "__main__":
    card = Scorecard("galaxies")
    for part in (accuracy, speed, size):
        part(card)
    card.finish()
