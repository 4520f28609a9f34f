import importlib
import sys

import numpy as np
import pytest
import torch
from scipy import stats

import proxygp
from proxygp.errors import InputError

botorch = pytest.importorskip("botorch")
from botorch import acquisition  # noqa: E402
from botorch.acquisition.multi_objective import logei  # noqa: E402
from botorch.optim import optimize_acqf  # noqa: E402

X = torch.rand(25, 2, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
Y = 100 - 50 * torch.stack([(X - 0.3).square().sum(1), (X - 0.7).square().sum(1)], 1)
Y += 0.1 * torch.randn(25, 2, generator=torch.Generator().manual_seed(1))
NEW = torch.tensor([[0.1, 0.95], [0.15, 1.0], [1.2, 0.2]], dtype=torch.float64)
BOUNDS = torch.tensor([[0, 0], [1, 1]], dtype=torch.float64)


@pytest.fixture(scope="module")
def regressor():
    return proxygp.Regressor("cosine", posterior="gp").fit(X, Y)


@pytest.mark.parametrize(
    "settings",
    [{"posterior": "gp"}, {"max_steps": 30}, {"posterior": "gp", "likelihood": "lognormal"}],
)
def test_the_posterior_is_the_regressors(settings):
    regressor = proxygp.Regressor(**settings).fit(X, (Y - 95).div(20).exp())
    model = proxygp.botorch.as_model(regressor)
    posterior = model.posterior(NEW.expand(4, 3, 2), observation_noise=True)
    mean, std = regressor.predict(NEW, return_std=True)
    np.testing.assert_allclose(posterior.mean[2], mean, rtol=1e-5)
    np.testing.assert_allclose(posterior.variance[2].sqrt(), std, rtol=1e-3)
    assert posterior.rsample(torch.Size([5])).shape == (5, 4, 3, 2)


def test_expected_improvement_has_its_closed_form_and_finds_the_peak(regressor):
    model = proxygp.botorch.as_model(regressor).subset_output([1])
    mean, variance, _ = regressor.model_.moments(NEW).output(1)
    best, std = float(mean.max()), variance.sqrt().numpy()
    z = (mean.numpy() - best) / std
    value = acquisition.LogExpectedImprovement(model, best)(NEW[:, None]).exp()
    expected = std * (z * stats.norm.cdf(z) + stats.norm.pdf(z))
    np.testing.assert_allclose(value, expected, rtol=1e-3, atol=1e-8)
    torch.manual_seed(0)
    found, _ = optimize_acqf(acquisition.qLogNoisyExpectedImprovement(model, X), BOUNDS, 1, 2, 32)
    np.testing.assert_allclose(found[0], [0.7, 0.7], atol=0.06)


def test_hypervolume_improvement_finds_the_pareto_front(regressor, monkeypatch):
    # BoTorch would spend a minute compiling a faster form of the same sums.
    monkeypatch.setattr(logei, "_try_load_fused_kernel", lambda: None, raising=False)
    torch.manual_seed(0)
    value = logei.qLogNoisyExpectedHypervolumeImprovement(
        proxygp.botorch.as_model(regressor),
        [80.0, 80.0],
        X,
        sampler=botorch.sampling.SobolQMCNormalSampler(torch.Size([16])),
    )
    a, b = optimize_acqf(value, BOUNDS, 1, 2, 32)[0][0]
    assert abs(a - b) < 0.05 and 0.3 < a < 0.7


def test_imagined_observations_act_as_real_ones():
    regressor = proxygp.Regressor("cosine", posterior="gp", calibrate=False).fit(X, Y[:, 0])
    model, values = proxygp.botorch.as_model(regressor), torch.tensor([[[70.0]], [[80.0]]])
    posterior = model.condition_on_observations(NEW[:1], values).posterior(NEW, None, True)
    mean, std = regressor.partial_fit(NEW[:1], [80.0]).predict(NEW, return_std=True)
    np.testing.assert_allclose(posterior.mean[1, :, 0], mean, rtol=1e-5)
    np.testing.assert_allclose(posterior.variance[1, :, 0].sqrt(), std, rtol=1e-3)
    points = torch.rand(3, 5, 2, dtype=torch.float64, requires_grad=True)
    acquisition.qKnowledgeGradient(model, num_fantasies=4)(points).sum().backward()
    assert points.grad.isfinite().all() and points.grad.abs().min() > 0


def test_mistakes_are_explained(regressor, monkeypatch):
    with pytest.raises(InputError, match="x0"):
        proxygp.botorch.as_model(regressor).posterior(torch.zeros(1, 3))
    monkeypatch.setitem(sys.modules, "botorch.models", None)
    monkeypatch.delitem(sys.modules, "proxygp.botorch")
    with pytest.raises(ImportError, match="pip install botorch"):
        importlib.import_module("proxygp.botorch")


def test_a_posterior_transform_is_given_the_inputs():
    x = torch.rand(8, 2, generator=torch.Generator().manual_seed(0)).double()
    model = proxygp.botorch.as_model(
        proxygp.Regressor(posterior="gp", prior="default").fit(x, x[:, 0])
    )
    assert model.posterior(x, posterior_transform=lambda posterior, X: X) is x
