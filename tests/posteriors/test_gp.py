"""The exact Gaussian process, against dense SciPy computations."""

import numpy as np
import pytest
import torch
from scipy import linalg

from proxygp.errors import InputError
from proxygp.posteriors import POSTERIORS
from proxygp.posteriors.gp import exact
from proxygp.priors.architecture import Architecture
from proxygp.proxy.gp import Prior
from proxygp.rows import Rows
from proxygp.settings import Settings

ONE = torch.ones(1).double()
SHALLOW = ["erf", "leaky_relu * erf + relu(dims=[1])", "rbf + periodic(period=1.3, dims=[0])"]
POINTS = torch.tensor([[0.1, 0.2], [0.15, 0.2], [-1.0, 0.9], [2.5, 0.0], [-6.0, 7.0]]).double()


def data(count, seed=0):
    generator = torch.Generator().manual_seed(seed)
    x = 3 * torch.rand(count, 2, generator=generator).double() - 1.5
    y = (2 * x[:, :1]).sin() * x[:, 1:] + 0.1 * torch.randn(count, 1, generator=generator)
    return Rows.of(x, y, 0.5 + torch.rand(count, generator=generator).double())


def fitted(expression, rows, noise=0.01, **settings):
    architecture = Architecture(expression, 2, output_bias=True)
    priors = [Prior(architecture.fixed_values(), noise)]
    posterior = POSTERIORS["gp"](Settings(**settings), architecture, 1)
    posterior.condition(rows, priors)
    return posterior, priors


def dense(posterior, prior, rows, x):
    both, known = torch.cat([rows.x, x]), rows.size
    kernel = posterior.architecture.covariance(prior.values, both, both).numpy()
    noisy = kernel[:known, :known] + np.diag(prior.noise / rows.weights[:, 0].numpy())
    gain = linalg.solve(noisy, kernel[:known, known:], assume_a="pos").T
    return gain @ rows.y[:, 0].numpy(), kernel[known:, known:] - gain @ kernel[:known, known:]


@pytest.mark.parametrize("expression", [*SHALLOW, "relu(depth=3)"])
def test_moments_and_covariance_match_scipy(expression):
    rows = data(811)
    posterior, (prior,) = fitted(expression, rows)
    mean, covariance = dense(posterior, prior, rows, POINTS)
    moments = posterior.moments(POINTS.repeat(400, 1)).output(0).take(slice(-5, None))
    np.testing.assert_allclose(moments.mean, mean, atol=1e-8)
    np.testing.assert_allclose(moments.variance, covariance.diagonal(), atol=1e-8)
    np.testing.assert_allclose(posterior.covariance(POINTS)[0], covariance, atol=1e-8)


@pytest.mark.parametrize("expression", SHALLOW)
def test_paths_match_scipy_near_and_far_from_the_data(expression):
    rows = data(30)
    posterior, (prior,) = fitted(expression, rows)
    mean, covariance = dense(posterior, prior, rows, POINTS)
    misses = posterior.paths(2000, ONE, 0)(POINTS.mT)[0].numpy() - mean
    products = misses[:, :, None] * misses[:, None]
    for draws, expected in ((misses, 0), (products, covariance)):
        assert (abs(draws.mean(0) - expected) < 4 * draws.std(0) / np.sqrt(2000)).all()


def test_more_paths_leave_the_first_ones_as_they_were():
    posterior, _ = fitted("erf(depth=2)", data(30))
    few, many = (posterior.paths(count, ONE, 1)(POINTS.mT) for count in (2, 9))
    torch.testing.assert_close(few, many[:, :2])


def test_held_out_moments_are_those_of_a_fit_without_the_group():
    rows = data(70)._replace(groups=torch.arange(70) ** 2 % 41)
    posterior, priors = fitted("erf", rows)
    folds = rows.groups % 3 - 1
    held = posterior.held_out(rows, priors, folds).output(0)
    for i, row in enumerate((folds >= 0).nonzero()[:, 0]):
        others = rows.take(rows.groups != rows.groups[row])
        mean, variance = dense(posterior, priors[0], others, rows.x[row, None])
        assert (held.mean[i], held.variance[i]) == pytest.approx((mean[0], variance[0, 0]))


@pytest.mark.parametrize("expression", ["erf", "relu"])
def test_repeated_rows_without_noise_are_interpolated(expression):
    rows = data(10).take(torch.arange(200) % 10)
    posterior, _ = fitted(expression, rows, noise=1e-20)
    moments = posterior.moments(rows.x)
    torch.testing.assert_close(moments.mean, rows.y, atol=1e-5, rtol=0)
    assert ((moments.variance > 0) & (moments.variance < 1e-8)).all()


def test_added_rows_reuse_the_factor_and_change_no_bit(monkeypatch):
    rows, folds = data(300), torch.zeros(300, dtype=torch.long)
    grown, priors = fitted("erf + relu", rows.take(torch.arange(100)))
    for count in (131, 257, 291):
        grown.condition(part := rows.take(torch.arange(count)), priors)
        grown.held_out(part, priors, folds[:count])
    fresh, _ = fitted("erf + relu", rows)
    expected = (*fresh.held_out(rows, priors, folds), *fresh.moments(POINTS))

    sizes, grow = [], exact._grown
    monkeypatch.setattr(exact, "_grown", lambda *parts: sizes.append(len(parts[2])) or grow(*parts))
    grown.condition(rows, priors)
    found = (*grown.held_out(rows, priors, folds), *grown.moments(POINTS))
    assert all(map(torch.equal, found, expected))
    assert sizes == [12, 12]


@pytest.mark.parametrize("changed", ["x", "y", "weights", "noise", "values"])
def test_nothing_stale_is_reused(changed):
    rows = data(70)
    posterior, (prior,) = fitted("erf", rows)
    if changed == "noise":
        prior = Prior(prior.values, 0.1)
    elif changed == "values":
        prior = Prior({key: 2 * value for key, value in prior.values.items()}, prior.noise)
    else:
        rows = rows._replace(**{changed: getattr(rows, changed).flip(0)})
    posterior.condition(rows, [prior])
    mean, _ = dense(posterior, prior, rows, POINTS)
    np.testing.assert_allclose(posterior.moments(POINTS).mean[:, 0], mean, atol=1e-8)


def test_a_restored_posterior_has_gradients_after_inference_mode():
    rows = data(20)
    posterior, priors = fitted("erf", rows)
    posterior.restore({}, rows, priors)
    with torch.inference_mode():
        posterior.moments(POINTS)
    x = POINTS.clone().requires_grad_()
    assert torch.autograd.gradcheck(lambda x: posterior.moments(x)[:2], x)


def test_impossible_work_is_refused():
    posterior, _ = fitted("erf", data(20))
    with pytest.raises(InputError, match="GB of memory"):
        posterior.paths(10**10, ONE)
    with pytest.raises(InputError, match="GB of memory"):
        posterior.covariance(POINTS[:1].expand(10**7, 2))
    with pytest.raises(InputError, match="overflows"):
        fitted("relu", data(20)._replace(x=1e200 * data(20).x))
