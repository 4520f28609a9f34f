import numpy as np
import pytest
from scipy import integrate, stats

from proxygp import architecture
from proxygp.decisions.beliefs import log_improvement, log_normal_mass
from proxygp.decisions.surrogate import Normal, choose_warp


@pytest.mark.parametrize("mean", [-9.0, 0.3, 2.9, 3.1, 20.0, 400.0])
def test_log_improvement_matches_quadrature_far_into_the_tail(mean):
    density = stats.norm(mean, 2).logpdf
    gain = integrate.quad(
        lambda t: t * np.exp(density(1 - t) - density(1)), 0, 40, points=[0.01, 0.1, 1]
    )
    expected = np.log(gain[0]) + density(1) + np.log(1 - np.sqrt(0.5 / 4.5))
    belief = Normal(np.array([mean]), np.array([4.0]), np.array([0.5]))
    assert log_improvement(belief, 1.0)[0] == pytest.approx(expected, abs=1e-6)


def test_normal_mass_is_accurate_in_both_tails():
    low, high = np.array([-1, 50, -np.inf, -np.inf]), np.array([2, np.inf, -50, np.inf])
    tail, middle = stats.norm.logsf(50), np.log(stats.norm.cdf(2) - stats.norm.cdf(-1))
    np.testing.assert_allclose(log_normal_mass(low, high), [middle, tail, tail, 0])


def test_only_skewed_values_are_warped():
    x = np.random.default_rng(0).uniform(-0.5, 0.5, (40, 2))
    smooth, prior = np.sin(4 * x[:, 0]) + x[:, 1], architecture("cosine(smoothness=2.5)", 2)
    assert choose_warp(prior, x, smooth)[0].bend == np.inf
    warp, _ = choose_warp(prior, x, y := np.exp(4 * smooth))
    assert np.corrcoef(warp.apply(y), smooth)[0, 1] > 0.95 > 0.8 > np.corrcoef(y, smooth)[0, 1]
    np.testing.assert_allclose(warp.undo(warp.apply(y - 3)), y - 3)
