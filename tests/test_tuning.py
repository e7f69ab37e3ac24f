"""The ensemble's choices on held-out rows."""

import numpy as np
import pytest
import torch
from conftest import rows_of
from numpy.testing import assert_allclose, assert_array_equal

from photoz_torch import MixtureEnsemble, Photometry
from photoz_torch.evaluation.metrics import ONE_SIGMA, interval_coverage
from photoz_torch.nn import MixtureNetwork
from photoz_torch.photometry import read_features
from photoz_torch.training import Batch, EnsembleModule, PhotometryData, calibration


def test_overstated_errors_get_less_noise(galaxies):
    def overstated(table):
        return table | {f"err_{band}": 10 * table[f"err_{band}"] for band in "ugriz"}

    train, test = overstated(galaxies.train), overstated(galaxies.test)
    levels, gains = [], []
    for seed in range(3):  # one fit of this size varies by as much as the gain
        options = {"components": 4, "layers": 2, "epochs": 20, "tolerance": 0, "random_state": seed}
        chosen, fixed = (
            MixtureEnsemble(2, noise=noise, **options).fit(train, galaxies.z)
            for noise in (None, 0.4)
        )
        assert fixed.settings_["noise"] == 0.4 and "noise" not in fixed.chosen_
        assert chosen.settings_["noise"] == chosen.chosen_["noise"]
        log_p = [each.predict_pdf(test).log_pdf(galaxies.z_test).mean() for each in (chosen, fixed)]
        levels.append(chosen.chosen_["noise"])
        gains.append(log_p[0] - log_p[1])
    assert max(levels) < 0.1 < np.mean(gains)


@pytest.mark.parametrize("seed", range(12))
def test_no_member_trains_on_its_fold_or_on_a_copy_of_it(seed, galaxies):
    rng = np.random.default_rng(seed)
    members, objects = rng.integers(1, 13), rng.integers(300, size=rng.integers(40, 600))
    features = read_features(rows_of(galaxies.train, objects), Photometry())
    weight = rng.exponential(size=len(objects)) if seed % 2 else None
    data = PhotometryData(features, objects, weight, members=members, batch_size=32, seed=seed)
    seen = torch.cat([batch.z for batch in data.epoch(seed)], dim=1).numpy()
    held_out = data.held_out()[0].z.numpy()
    assert len(seen) == members and len(np.unique(data.folds)) == data.folds.size
    for member, rows in enumerate(seen):
        own_fold = held_out[member * len(held_out) // members]
        assert not np.isin(rows, own_fold).any()
        assert seed % 2 or set(rows) | set(own_fold) == set(objects)


def test_levels_that_validate_badly_get_few_rows(galaxies):
    data = PhotometryData(read_features(galaxies.train, Photometry()), galaxies.z)
    for losses, expected in (([], [0.2] * 5), ([0, 0, 1, 1, 1], [0.47, 0.47, 0.02, 0.02, 0.02])):
        noise = torch.cat([batch.noise[0] for batch in data.epoch(0, losses)]).numpy()
        shares = [np.isclose(noise, level).mean() for level in data.noise_levels]
        assert_allclose(shares, expected, atol=0.035)


class Noisy(torch.nn.Module):
    """A member with one Gaussian of constant width, whose mean is the input of its own number."""

    def __init__(self, number):
        super().__init__()
        self.number = number

    def forward(self, x):
        return torch.nn.functional.pad(x[:, [self.number]], (1, 1))


def ensemble_of(members):
    numbers = iter(range(members))
    network = MixtureNetwork(
        members, np.array([-1.0, 1.0]), members, 1, member=lambda *_: Noisy(next(numbers))
    )
    network.gain.fill_(1), network.start.zero_(), network.shared_mean.zero_()
    network.highest.fill_(np.inf)
    return EnsembleModule(network)


@pytest.mark.parametrize(("width", "offset"), [(0.7, 0), (1.3, 0), (1, 0.1)])
def test_a_known_miscalibration_is_undone(width, offset):
    z = offset + width * torch.randn(20_000, generator=torch.Generator().manual_seed(0))
    module = ensemble_of(1)
    module.calibrate([Batch(torch.zeros(len(z), 1), z)])
    pdf = module(torch.zeros(1, 1))
    assert_allclose([pdf.mean()[0], pdf.std()[0]], [offset, width], atol=0.025)


def test_teams_of_two_calibrate_an_ensemble_of_ten(monkeypatch):
    monkeypatch.setattr(calibration, "BETWEEN_TEAMS", 0)  # these teams have no rows to differ in
    # Each member errs by itself as much as they all do together, and alone is calibrated.
    generator = torch.Generator().manual_seed(0)
    x, z = (0.5**0.5 * torch.randn(5, 6000, *shape, generator=generator) for shape in ([10], []))
    module = ensemble_of(10)
    before = interval_coverage(module(x[0]).cdf(z[0].numpy()), ONE_SIGMA)
    module.calibrate([Batch(x[:, 2000:], z[:, 2000:])])
    pit = module(x[:, :2000].flatten(0, 1)).cdf(z[:, :2000].flatten().numpy())
    # Calibrated for the teams alone, it would cover 81%.
    assert before > 0.87 and interval_coverage(pit, ONE_SIGMA) == pytest.approx(ONE_SIGMA, abs=0.04)


def test_few_rows_give_a_calibrated_pdf(galaxies):
    train, test = rows_of(galaxies.all, slice(150)), rows_of(galaxies.all, slice(3000, None))
    model = MixtureEnsemble().fit(train, train["redshift"])
    pit = model.predict_pdf(test).cdf(test["redshift"])
    assert 0.61 < interval_coverage(pit, ONE_SIGMA) < 0.75
    assert model.chosen_["rows"] == 150 and model.fitted_network().members == 10
    assert_array_equal(np.isfinite(model.history_["val_loss"]), [True] * model.settings_["epochs"])


def test_weights_of_any_size(galaxies):
    weight = np.append([1, 1], np.full(98, 1e-60))
    model = MixtureEnsemble(epochs=2).fit(
        rows_of(galaxies.train, slice(100)), galaxies.z[:100], weight
    )
    assert np.isfinite(model.predict(galaxies.test)).all()
