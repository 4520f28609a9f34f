import numpy as np
import pytest
import torch

from proxygp.errors import InputError
from proxygp.posteriors.anchored import Anchored
from proxygp.posteriors.anchored.descent import (
    NEGLECTED_SHARE,
    CompiledDescent,
    Loss,
    PlainDescent,
    descent,
    inverse_curvature,
)
from proxygp.posteriors.anchored.lbfgs import BatchedLBFGS
from proxygp.posteriors.anchored.posterior import train_on_all_rows
from proxygp.posteriors.ensembles.batch import Networks
from proxygp.priors.architecture import Architecture
from proxygp.priors.units import UNITS, Unit
from proxygp.proxy.gp import Prior
from proxygp.settings import Settings

SHALLOW = [
    "erf",
    "relu",
    "leaky_relu(slope=0.3)",
    "cosine",
    "cosine(smoothness=1.5)",
    "tanh + silu",
    "erf(dims=[2, 0]) + relu*cosine(smoothness=2.5, dims=[1])*erf",
]


def build(expression, x, y, members=3, width=7, noise=0.05, device="cpu", **options):
    """`y` broadcasts to `[outputs, members, rows]`."""
    architecture, device = Architecture(expression, x.shape[1], **options), torch.device(device)
    y = (y * torch.ones(1, members, 1)).float().to(device)
    priors = [Prior(architecture.fixed_values(), noise)] * len(y)
    networks = Networks(architecture, width, priors, device)
    generator = torch.Generator().manual_seed(0)
    anchors = torch.randn(len(y), members, networks.size, generator=generator).to(device)
    return Loss(networks, anchors, x.to(y), y, torch.full_like(y, 1 / noise))


def predicted(loss, weights, x):
    return loss.networks.predict(x.mT, loss.networks.unwhitened(weights)).cpu()


def random_loss(expression, rows, width, bias=True):
    torch.manual_seed(0)
    x, y = 2 * torch.randn(rows, 3), torch.randn(2, 1, rows)
    loss = build(expression, x, y, width=width, ard=True, output_bias=bias)
    return loss._replace(trust=loss.trust * 2 * torch.rand(3, rows).round(decimals=1))


def both_descents(loss, start, stiff):
    stiff = torch.tensor([stiff] * 2)
    if not isinstance(compiled := descent(loss, start, stiff), CompiledDescent):
        assert loss.networks.description().is_shallow
        pytest.skip("needs a C++ compiler")
    return compiled, PlainDescent(loss, start, stiff)


class Cosines(Unit):
    """Fixed features, which make a network linear in its weights."""

    def __init__(self, options, inputs):
        pass

    def features(self, hyper, x, width, draw):
        return (torch.arange(width).to(x)[:, None] * x).cos()

    covariance = typical = None


del UNITS["cosines"]  # it has no kernel, so other tests must not find it


@pytest.mark.parametrize("perturbed", [True, False])
def test_linear_members_match_bayesian_linear_regression(monkeypatch, perturbed, device):
    monkeypatch.setitem(UNITS, "cosines", Cosines)
    members, width, noise = 3000, 4, 0.09
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (12, 1))
    y = np.sin(2 * x[:, 0]) + x[:, 0] ** 2
    targets = torch.tensor(y + perturbed * rng.normal(0, noise**0.5, (members, 12)))
    expression = "cosines(output_variance=2)"
    loss = build(expression, torch.tensor(x), targets, members, width, noise, device)
    weights, _ = train_on_all_rows(loss, loss.anchors, Settings(max_steps=200, tolerance=1e-7))

    probe = np.array([[0.0], [0.5], [2.5]])
    features, at = np.cos(x * np.arange(width)), np.cos(probe * np.arange(width))
    covariance = np.linalg.inv(features.T @ features / noise + np.eye(width) * width / 2)
    mean, variance = at @ covariance @ features.T @ y / noise, np.diag(at @ covariance @ at.T)
    draws = predicted(loss, weights, torch.tensor(probe))[0].numpy()
    assert (np.abs(draws.mean(0) - mean) < 4 * np.sqrt(variance / members)).all()
    if perturbed:
        np.testing.assert_allclose(draws.var(0), variance, rtol=0.1)
    else:
        assert draws.var(0)[0] < 0.5 * variance[0]


@pytest.mark.parametrize("expression", SHALLOW)
@pytest.mark.parametrize(("rows", "bias"), [(1, False), (131, True)])
def test_the_compiled_loss_and_gradient_match_autograd(expression, rows, bias):
    loss = random_loss(expression, rows, width=7, bias=bias)
    start = torch.randn_like(loss.anchors)
    compiled, _ = both_descents(loss, start, stiff=False)
    cost, gradient = loss.with_gradient(start.flatten(0, 1))
    torch.testing.assert_close(compiled.cost(), cost, rtol=1e-4, atol=0)
    compiled.run(1, torch.arange(rows))  # the first step is 0.1 long, down the gradient
    move = (compiled.weights() - start).flatten(0, 1)
    moved = move.norm(dim=1) > 0
    assert moved.sum() >= 4
    expected = -0.1 * gradient / gradient.norm(dim=1, keepdim=True)
    torch.testing.assert_close(move[moved], expected[moved], atol=1e-4, rtol=0)


@pytest.mark.parametrize("expression", ["erf", SHALLOW[-1]])
@pytest.mark.parametrize(
    ("rows", "sampled", "width", "stiff"),
    [(70, 70, 9, False), (70, 70, 30, True), (201, 150, 9, True)],
    ids=["no preconditioner", "dual", "primal"],
)
def test_compiled_steps_match_plain_ones(expression, rows, sampled, width, stiff):
    loss = random_loss(expression, rows, width)
    pair, sample = both_descents(loss, loss.anchors, stiff), torch.randperm(rows)[:sampled]
    before = pair[0].cost()
    for optimiser in pair:
        optimiser.run(3, sample)
        optimiser.run(2, sample)
    compiled, plain = (optimiser.weights() - loss.anchors for optimiser in pair)
    assert (pair[0].cost() < before).all()
    assert (compiled - plain).norm() < 0.02 * plain.norm()


@pytest.mark.parametrize("rows", [8, 60], ids=["dual", "primal"])
def test_the_preconditioner_solves_the_damped_gauss_newton_system(rows):
    loss = random_loss("erf", rows, width=7)
    point = loss.anchors.flatten(0, 1)
    cost, gradient = loss.with_gradient(point)
    solved = inverse_curvature(loss, point, cost, torch.arange(rows))(gradient[:, None])[0, 0]

    def weighted(own):
        weights = own.expand_as(loss.anchors)
        return predicted(loss, weights, loss.x)[0, 0] * loss.trust[0, 0].sqrt()

    jacobian = torch.autograd.functional.jacobian(weighted, point[0].double()).numpy()
    damping = 1 + NEGLECTED_SHARE * np.sqrt(float(cost[0]) / rows * (jacobian**2).sum())
    matrix = 2 * (jacobian.T @ jacobian + damping * np.eye(len(solved)))
    np.testing.assert_allclose(solved, np.linalg.solve(matrix, gradient[0]), atol=1e-3)


def test_compiled_training_does_not_depend_on_the_threads():
    loss, results = random_loss("erf", 100, width=20), []
    both_descents(loss, loss.anchors, stiff=True)
    loss = loss._replace(trust=1000 * loss.trust)
    for threads in (2, 1):
        torch.set_num_threads(threads)
        results.append(
            train_on_all_rows(loss, loss.anchors, Settings(max_steps=60, tolerance=0))[0]
        )
    assert torch.equal(*results)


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
    x = torch.linspace(-2, 2, 30)[:, None]
    loss = build("erf", x, x[:, 0].sin(), device=device)
    weights, cold = train_on_all_rows(loss, loss.anchors, Settings(max_steps=5000, tolerance=1e-4))
    weights, warm = train_on_all_rows(loss, weights, Settings(max_steps=5000, tolerance=1e-4))
    assert warm == 50 < cold < 5000
    assert (predicted(loss, weights, x) - x[:, 0].sin()).abs().max() < 0.25


def test_networks_too_large_for_the_memory_are_refused_with_an_estimate():
    with pytest.raises(InputError, match=r"needs about [\d,.]+ GB .* Lower the width"):
        Anchored(Settings(width=10**6), Architecture("erf(depth=3)", 2), outputs=1)
