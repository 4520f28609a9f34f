import numpy as np
import pytest
import torch

from proxygp.posteriors.anchored.ensemble import AnchoredEnsemble
from proxygp.posteriors.anchored.lbfgs import BatchedLBFGS
from proxygp.posteriors.anchored.training import train
from proxygp.priors.architecture import Architecture
from proxygp.priors.units import UNITS, Unit
from proxygp.proxy.gp import Prior


def build(expression, inputs, outputs=1, members=3, width=7, noise=0.05, device="cpu", **options):
    architecture = Architecture(expression, inputs, **options)
    generator = torch.Generator().manual_seed(0)
    anchors = AnchoredEnsemble.draw_anchors(architecture, width, outputs, members, generator)
    priors = [Prior(architecture.fixed_values(), noise)] * outputs
    return AnchoredEnsemble(architecture, priors, width, anchors.to(device))


class Cosines(Unit):
    """Fixed features, which make a network linear in its weights."""

    def __init__(self, options, inputs):
        pass

    def features(self, hyper, x, width, draw):
        return (torch.arange(width).to(x)[:, None] * x).cos()

    covariance = typical = None


@pytest.mark.parametrize("perturbed", [True, False])
def test_linear_members_match_bayesian_linear_regression(monkeypatch, perturbed, device):
    monkeypatch.setattr(Cosines, "name", "cosines", raising=False)
    monkeypatch.setitem(UNITS, "cosines", Cosines)
    members, width, noise = 3000, 4, 0.09
    ensemble = build("cosines(output_variance=2)", 1, 1, members, width, noise, device)
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (12, 1))
    y = np.sin(2 * x[:, 0]) + x[:, 0] ** 2
    targets = y + perturbed * rng.normal(0, noise**0.5, (members, 12))
    train(ensemble, torch.tensor(x), torch.tensor(targets), max_steps=200, tolerance=1e-7)

    probe = np.array([[0.0], [0.5], [2.5]])
    features, at = np.cos(x * np.arange(width)), np.cos(probe * np.arange(width))
    covariance = np.linalg.inv(features.T @ features / noise + np.eye(width) * width / 2)
    mean, variance = at @ covariance @ features.T @ y / noise, np.diag(at @ covariance @ at.T)
    draws = ensemble.predict(torch.tensor(probe))[0].cpu().numpy()
    assert (np.abs(draws.mean(0) - mean) < 4 * np.sqrt(variance / members)).all()
    if perturbed:
        np.testing.assert_allclose(draws.var(0), variance, rtol=0.1)
    else:
        assert draws.var(0)[0] < 0.5 * variance[0]


def test_anchors_are_draws_from_the_kernel():
    ensemble = build("erf(weight_variance=3, output_variance=2) + relu", 2, members=20_000)
    x = torch.tensor([[0.3, -1.0], [1.5, 0.2], [-0.7, 0.9]])
    draws = ensemble.predict(x)[0]
    expected = ensemble.architecture.kernel()(x).to_dense().detach()
    torch.testing.assert_close(draws.mT @ draws / len(draws), expected, atol=0.12, rtol=0)


@pytest.mark.parametrize("expression", ["erf", "relu", "leaky_relu(slope=0.3)"])
@pytest.mark.parametrize(("rows", "inputs", "bias"), [(1, 1, False), (131, 5, True)])
def test_compiled_gradient_matches_autograd(expression, rows, inputs, bias):
    ensemble = build(expression, inputs, outputs=2, ard=True, output_bias=bias)
    if ensemble.native() is None:
        pytest.skip("needs a C++ compiler")
    torch.manual_seed(0)
    x, y = 2 * torch.randn(rows, inputs), torch.randn(2, 1, rows)
    mask, point = torch.rand(3, rows) < 0.8, torch.randn_like(ensemble.anchors).flatten(0, 1)
    cost, gradient = ensemble.objective(x, y, mask)(point)
    ensemble.compiled = False
    plain_cost, plain_gradient = ensemble.objective(x, y, mask)(point)
    torch.testing.assert_close(cost, plain_cost, rtol=1e-4, atol=0)
    assert (gradient - plain_gradient).norm() < 1e-3 * plain_gradient.norm()


def test_jacobian_matches_finite_differences():
    ensemble = build("erf*rbf + erf(depth=2)", 2).double()
    torch.manual_seed(0)
    x, direction = torch.randn(4, 2), torch.randn_like(ensemble.anchors)
    slope = (ensemble.jacobian(x) @ direction[..., None])[..., 0]
    before = ensemble.predict(x)
    ensemble.weights += 1e-7 * direction
    torch.testing.assert_close(slope, (ensemble.predict(x) - before) / 1e-7, atol=1e-4, rtol=1e-4)


def test_lbfgs_solves_problems_of_unequal_difficulty_together():
    steepness = torch.tensor([1.0, 10.0, 100.0], dtype=torch.float64)

    def rosenbrock(point):
        point = point.clone().requires_grad_()
        a, b = point.mT
        cost = 1 + (1 - a) ** 2 + steepness * (b - a**2) ** 2
        return cost.detach(), torch.autograd.grad(cost.sum(), point)[0]

    optimiser = BatchedLBFGS(rosenbrock, torch.tensor([[-1.2, 1.0]] * 3, dtype=torch.float64))
    for _ in range(200):
        optimiser.step()
    torch.testing.assert_close(optimiser.point, torch.ones(3, 2).double(), atol=1e-5, rtol=0)


def test_training_stops_once_converged_and_resumes_warm(device):
    ensemble = build("erf", 1, device=device)
    x = torch.linspace(-2, 2, 30)[:, None]
    cold = train(ensemble, x, x[:, 0].sin(), max_steps=5000, tolerance=1e-4)
    warm = train(ensemble, x, x[:, 0].sin(), max_steps=5000, tolerance=1e-4)
    assert warm == 50 < cold < 5000
    assert (ensemble.predict(x).cpu() - x[:, 0].sin()).abs().max() < 0.25
