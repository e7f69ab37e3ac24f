"""The two-step model's accuracy on gg and lrg, and the Bayesian network's speed and memory."""

import warnings
from functools import partial
from itertools import product
from tempfile import TemporaryDirectory

import numpy as np
from common import Scorecard, benchmark_set, in_new_process, timed, train
from sklearn.compose import TransformedTargetRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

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


@threadpool_limits.wrap(limits=1)  # on two, scikit-learn's thread pools get in each other's way
def speed(card):
    """The time that each takes to the same RMS, on standardised inputs and redshifts."""
    fit, test = (rows.where(rows.z <= 0.27) for rows in benchmark_set("gg"))
    x, held = (np.column_stack([rows.table[band] for band in "ugriz"]) for rows in (fit, test))
    x, held = ((values - x.mean(0)) / x.std(0) for values in (x, held))
    BayesianMLPRegressor(max_rounds=1).fit(x[:500], fit.z[:500])  # for the imports

    def ours(seed, length):
        return BayesianMLPRegressor(hidden=24, max_rounds=length, random_state=seed)

    def peer(seed, length):
        settings = {"activation": "tanh", "solver": "lbfgs", "alpha": 0.1, "tol": 1e-9}
        network = MLPRegressor(
            hidden_layer_sizes=(24,), max_iter=length, random_state=seed, **settings
        )
        return TransformedTargetRegressor(network, transformer=StandardScaler())

    def progress(make, lengths):
        """The median seconds and RMS of three seeds, for fits of each length."""
        runs = []
        for length, seed in product(lengths, range(3)):
            with warnings.catch_warnings(action="ignore"):
                model, seconds = timed(partial(make(seed, length).fit, x, fit.z))
            runs.append((seconds, np.sqrt(np.mean((model.predict(held) - test.z) ** 2))))
        return np.median(np.reshape(runs, (len(lengths), 3, 2)), axis=1).T

    found = {"ours": progress(ours, (1, 2, 3, 5, 10, 30))}
    found["scikit-learn"] = progress(peer, (100, 200, 400, 800, 1600))
    common = 1.01 * max(rms.min() for _, rms in found.values())
    card.add("near network: an RMS that both reach", common)
    needed = {}
    for name, (seconds, rms) in found.items():
        needed[name] = np.interp(-common, -np.minimum.accumulate(rms), seconds)
        card.add(f"near network, {name}: seconds to that RMS", needed[name])
        card.add(f"near network, {name}: seconds of the longest fit", seconds[-1])
        card.add(f"near network, {name}: its RMS", rms[-1])
    card.add("near network: times faster to that RMS", needed["scikit-learn"] / needed["ours"])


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
