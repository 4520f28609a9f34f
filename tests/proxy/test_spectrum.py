import numpy as np
import pytest

from proxygp.proxy.seasons import CANDIDATES, candidate_periods


@pytest.mark.parametrize("period", [2.7, 12, 31])
@pytest.mark.parametrize("even", [True, False])
def test_the_period_comes_first_under_a_steep_trend(period, even):
    rng = np.random.default_rng(0)
    t = np.arange(120.0) if even else rng.uniform(0, 120, 120)
    x = np.column_stack([rng.normal(size=120), t])
    y = 5 * x[:, 0] + t + np.sin(2 * np.pi * t / period) + rng.normal(0, 0.2, 120)
    assert candidate_periods(x, y, 1)[0] == pytest.approx(period, rel=0.03)


def test_a_curved_trend_does_not_hide_the_period():
    t = np.linspace(-3, 3, 100)
    y = t**3 - 4 * t**2 + 0.2 * np.sin(2 * np.pi * t / 0.7)
    assert candidate_periods(t[:, None], y, 0)[0] == pytest.approx(0.7, rel=0.03)


def test_a_strong_and_a_weak_period_share_a_place_in_their_lists():
    x = np.random.default_rng(0).uniform(0, 10, (150, 2))
    y = np.sin(2 * np.pi * x / [1.3, 0.8]) @ [1, 0.35]
    first, second, *_ = zip(*(candidate_periods(x, y, column) for column in (0, 1)), strict=True)
    assert first[1] > 10
    assert second == pytest.approx((1.3, 0.8), rel=0.03)


def test_a_fundamental_that_is_missing_from_the_spectrum_is_offered():
    t = np.arange(200.0)
    y = np.sin(2 * np.pi * 2 * t / 24) + 0.7 * np.sin(2 * np.pi * 3 * t / 24)
    assert pytest.approx(24, rel=0.02) in candidate_periods(t[:, None], y, 0)


def test_noise_suggests_no_period():
    t = np.arange(100.0)
    assert candidate_periods(t[:, None], np.random.default_rng(0).normal(size=100), 0)[0] > 100


@pytest.mark.parametrize(
    ("t", "y"),
    [
        (np.ones(1), np.ones(1)),
        (np.full(20, 0.1), np.arange(20.0)),
        (np.arange(20.0) % 2, np.arange(20.0)),
        (np.arange(20.0), np.zeros(20)),
        (np.arange(20.0), np.full(20, 0.1)),
        (np.arange(40.0), 2 * np.arange(40.0)),
    ],
    ids=["one row", "constant input", "indicator", "zero target", "constant target", "line"],
)
def test_data_without_a_spectrum_gives_periods_longer_than_itself(t, y):
    periods = candidate_periods(t[:, None], y, 0)
    assert len(periods) == CANDIDATES
    assert np.isfinite(periods).all()
    assert min(periods) > np.ptp(t)
