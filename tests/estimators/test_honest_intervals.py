"""Tables on which trusting the tuned values gives intervals that are too narrow."""

import numpy as np
import pytest

from proxygp import Regressor
from proxygp.errors import InputError


def coverage(model, x, y):
    mean, std = model.predict(x, return_std=True)
    return np.mean(np.abs(y - mean) < 1.96 * std)


@pytest.mark.parametrize("rows", [9, 12])
def test_a_handful_of_rows(rows):
    def covered(seed):
        rng = np.random.default_rng(seed)
        x = rng.uniform(-2, 2, (500, 3))
        y = np.sin(2 * x[:, 0]) + x[:, 1] + rng.normal(0, 0.3, 500)
        return coverage(Regressor(seed=seed, max_steps=100).fit(x[:rows], y[:rows]), x[20:], y[20:])

    assert np.mean([covered(seed) for seed in range(8)]) > 0.9


@pytest.mark.parametrize("posterior", ["anchored", "gp"])
@pytest.mark.parametrize(("sample", "reading"), [(0.3, 0.02), (0.0, 0.3)])
def test_repeated_readings_give_the_noise_of_a_new_setting(posterior, sample, reading):
    def scores(seed):
        rng = np.random.default_rng(seed)
        x = rng.uniform(-2, 2, (1040, 2))
        truth = np.sin(x[:, 0]) + x[:, 1] / 2
        y = (truth + rng.normal(0, sample, 1040))[:, None] + rng.normal(0, reading, (1040, 8))
        model = Regressor(posterior=posterior, max_steps=100, seed=seed)
        model.fit(x[:40].repeat(8, 0), y[:40].ravel())
        error = np.sqrt(np.mean((model.predict(x[40:]) - truth[40:]) ** 2))
        noise = model.prior_["outputs"][0]["noise_variance"] * y[:40].var()
        return coverage(model, x[40:], y[40:, 0]), error, noise

    covered, error, noise = np.mean([scores(seed) for seed in range(5)], 0)
    assert 0.92 < covered < 0.98
    assert error < (0.2 if sample else 0.1)
    assert noise == pytest.approx(0.09, rel=0.25)


def test_a_few_levels_read_many_times_keep_the_noise_of_a_reading():
    x = np.eye(3).repeat(40, 0)
    y = x @ [0, 5, 20] + np.random.default_rng(0).normal(0, 1, 120)
    _, std = Regressor(max_steps=200).fit(x, y).predict(np.eye(3), return_std=True)
    assert std == pytest.approx(1, rel=0.2)


@pytest.mark.parametrize(("rows", "members", "cause"), [(1, 5, "One row"), (12, 1, "members=1")])
def test_intervals_without_a_basis_get_a_warning(rows, members, cause):
    x = np.linspace(0, 1, rows)[:, None]
    with pytest.warns(UserWarning, match=cause):
        Regressor(members=members, max_steps=20).fit(x, x[:, 0])


@pytest.mark.parametrize("posterior", ["anchored", "gp"])
def test_a_huge_input_gives_a_finite_value_or_an_error(posterior):
    x = np.random.default_rng(0).normal(size=(20, 2))
    model = Regressor("relu", posterior=posterior, max_steps=20).fit(x, x[:, 0])
    try:
        results = [*model.predict([[0, 1e39]], return_std=True), model.sample([[0, 1e39]], 2)]
    except InputError as error:
        assert "x1 is 1e+39" in str(error)
    else:
        assert all(np.isfinite(result).all() for result in results)


@pytest.mark.parametrize("value", [1e-12, -3e9])
def test_a_constant_target_of_any_size(value):
    x = np.random.default_rng(0).normal(size=(20, 2))
    predictions = Regressor(max_steps=50).fit(x, np.full(20, value)).predict(x)
    np.testing.assert_allclose(predictions, value, rtol=1e-3)


@pytest.mark.parametrize("wobble", [0, 2**-52])
def test_a_target_that_only_rounding_moves_is_constant(wobble):
    x = np.random.default_rng(0).normal(size=(35, 2))  # 35 shares do not sum to exactly one
    model = Regressor(max_steps=50, noise_floor=1e-8).fit(x, 1 + wobble * (x[:, 0] > 0))
    np.testing.assert_allclose(model.predict(x), 1, atol=1e-5)
    assert model.prior_["outputs"][0]["noise_variance"] == pytest.approx(1e-8, rel=0.01)


def test_levels_that_differ_at_random_are_predicted_from_their_own_readings():
    rng = np.random.default_rng(0)
    months, levels = np.arange(12.0)[:, None], rng.normal(0, 2, 12)
    y = levels.repeat(20) + rng.normal(0, 0.2, 240)
    model = Regressor(max_steps=100).fit(months.repeat(20, 0), y)
    mean, std = model.predict(months, return_std=True)
    assert mean == pytest.approx(levels, abs=0.15)
    assert std == pytest.approx(0.2, rel=0.2)
    assert model.predict([[5.5]], return_std=True)[1] > 1
