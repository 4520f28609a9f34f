import numpy as np
import pandas as pd
import pytest
from scipy import stats

from proxygp import Regressor
from proxygp.errors import InputError
from proxygp.estimators.datasets import hold_out
from proxygp.estimators.evaluation import Forecast, effects


def held(x, y=None, fraction=0.25, seed=0, **options):
    x = pd.DataFrame({"x": np.asarray(x, float)})
    split = hold_out(x, x if y is None else pd.DataFrame({"y": y}), fraction, seed, **options)
    assert sorted([*split.train[0].index, *split.test[1].index]) == list(x.index)
    return sorted(split.test[0].index)


@pytest.mark.parametrize("seed", range(3))
def test_repeated_settings_stay_together_gaps_included(seed):
    first, second = held([0, 1, 2, np.nan, -0.0, 1, 2, np.nan], seed=seed)
    assert second == first + 4


def test_groups_that_share_a_setting_stay_together():
    x, groups = [0, 1, 1, 2, 3, 4, 4, 5], np.arange(4).repeat(2)
    assert held(x, fraction=0.4, groups=groups) in ([0, 1, 2, 3], [4, 5, 6, 7])


def test_batches_of_the_same_settings_are_still_split_by_batch():
    rows = held([0, 1, 2] * 4, groups=np.arange(4).repeat(3))
    assert len(rows) == 3 and len({row // 3 for row in rows}) == 1


def test_the_latest_rows_are_held_out_and_a_day_is_never_cut():
    assert held(range(8), times=[9, 1, 2, 9, np.nan, 3, 9, 4]) == [0, 3, 6]


@pytest.mark.parametrize("seed", range(3))
def test_every_label_is_left_to_train_on(seed):
    rows = held(range(10), pd.Categorical(list("abcdeeeeee")), fraction=0.5, seed=seed)
    assert len(rows) == 5 and min(rows) >= 4


def test_one_setting_is_split_by_row_and_one_group_is_refused():
    assert len(held([1] * 8)) == 2
    with pytest.raises(InputError, match="one group"):
        held(range(8), groups=[0] * 8)


def test_scores_assume_no_distribution():
    actual = np.array([0.01, 1.0, 2.0, 5.0])  # the 95% interval runs from 0.025 to 3.69
    scores = Forecast.of(stats.expon(scale=np.ones(4)), actual).scores()
    error = np.mean((actual - 1) ** 2)
    expected = {"rmse": error**0.5, "nll": actual.mean(), "coverage": 0.5}
    assert scores == pytest.approx(expected | {"r2": 1 - error / actual.var()})


def test_an_effect_follows_its_term_and_its_band_is_no_narrower_than_the_noise_allows():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.uniform(-2, 2, (100, 2)), columns=["a", "b"])
    model = Regressor(calibrate=False).fit(x, np.sin(2 * x.a) + rng.normal(0, 0.2, 100))
    values, mean, (lower, upper) = (effect := effects(model, x))(("a",))
    truth = np.sin(2 * values)
    assert np.abs(mean - truth).mean() < 0.1
    assert (upper - lower).min() > 2 * 1.96 * 0.2 / 100**0.5 and (upper - lower).mean() < 0.4
    assert ((lower < truth) & (truth < upper)).mean() > 0.8
    assert np.ptp(effect(("b",)).mean) < 0.15


def test_an_effects_band_is_that_of_the_sampled_curves():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"a": np.arange(6.0).repeat(3)})
    model = Regressor(posterior="gp", likelihood="lognormal", calibrate=False)
    values, _, band = effects(model.fit(x, np.exp(x.a + rng.normal(0, 0.3, 18))), x)(("a",))
    draws = model.sample(pd.DataFrame(values, columns=["a"]), 500)
    np.testing.assert_allclose(band[..., 0], np.quantile(draws, [0.025, 0.975], 0), rtol=0.1)
