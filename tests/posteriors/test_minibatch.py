from dataclasses import replace

import pytest
import torch

from proxygp.errors import InputError
from proxygp.posteriors import POSTERIORS
from proxygp.posteriors.ensembles.adam import CompiledAdam, PlainAdam, Problem, Step, adam
from proxygp.posteriors.ensembles.batch import Networks
from proxygp.priors.architecture import Architecture
from proxygp.proxy.gp import Prior
from proxygp.rows import Rows
from proxygp.settings import Settings


def random_problem(expression, heads, rows=75):
    torch.manual_seed(0)
    architecture = Architecture(expression, 3, output_bias=heads > 2)
    priors = [Prior(architecture.fixed_values(), 0.1)] * heads
    networks = Networks(architecture, 10, priors, torch.device("cpu"), heads=heads)
    trust = 2 * torch.rand(2, 3, rows) * (torch.rand(3, rows) < 0.8)
    start = torch.randn(1, 3, networks.size)
    return Problem(networks, torch.randn(rows, 3), torch.randn(2, rows), trust), start


def conditioned(rows, expression, noise=0.01, **options):
    settings = Settings(**{"posterior": "deep_ensemble"} | options)
    architecture, outputs = Architecture(expression, rows.x.shape[1]), rows.y.shape[1]
    posterior = POSTERIORS[settings.posterior](settings, architecture, outputs)
    posterior.condition(rows, [Prior(architecture.fixed_values(), noise)] * outputs)
    return posterior


@pytest.mark.parametrize(
    "expression",
    [
        "erf",
        "silu(depth=3)",
        "relu(depth=2, residual=true) + cosine(smoothness=1.5, depth=2)",
        "erf(dims=[2, 0]) + leaky_relu*cosine(smoothness=2.5, dims=[1])*tanh(depth=2)",
    ],
)
@pytest.mark.parametrize("heads", [2, 4], ids=["anchored", "variances"])
def test_compiled_steps_match_plain_ones(expression, heads):
    problem, start = random_problem(expression, heads)
    anchors = torch.randn_like(start)
    problem = problem._replace(anchors=anchors) if heads == 2 else problem._replace(decay=0.5)
    if not isinstance(compiled := adam(problem, start), CompiledAdam):
        pytest.skip("needs a C++ compiler")
    steps = [Step(torch.randperm(75)[:count], 0.01, 1.0) for count in (70, 5, 33, 64)]
    plain = PlainAdam(problem, start)
    for part in (steps[:3], steps[3:]):
        torch.testing.assert_close(compiled.run(part), plain.run(part), atol=3e-4, rtol=0)


def test_plain_steps_match_pytorchs_adamw():
    problem, start = random_problem("erf", heads=2)
    networks, rows, weights = problem.networks, torch.arange(75), start.clone().requires_grad_()
    reference = torch.optim.AdamW([weights], 0.02, (0.9, 0.99), weight_decay=0.3)
    for _ in range(5):
        reference.zero_grad()
        values = networks(problem.x.mT, networks.unwhitened(weights))
        ((values - problem.y[:, None]).square() * problem.trust).sum().backward()
        reference.step()
    steps = [Step(rows, 0.02, (1 - 0.99**t) ** 0.5 / (1 - 0.9**t)) for t in range(1, 6)]
    result = PlainAdam(problem._replace(decay=0.3), start).run(steps)
    torch.testing.assert_close(result, weights.detach(), atol=1e-4, rtol=0)


def test_a_deep_ensemble_learns_noise_that_varies():
    torch.manual_seed(0)
    x = 4 * torch.rand(1500, 1).double() - 2
    rows = Rows.of(x, x.sin() + 0.2 * x.mul(0.7).exp() * torch.randn(1500, 1))
    probe = torch.tensor([[-1.5], [0.0], [1.5]]).double()
    mean, _, noise = conditioned(rows, "silu(depth=2)", width=20).moments(probe)
    torch.testing.assert_close(noise.sqrt(), 0.2 * probe.mul(0.7).exp(), rtol=0.2, atol=0)
    torch.testing.assert_close(mean, probe.sin(), atol=0.1, rtol=0)


def test_a_deep_ensemble_stops_before_it_memorises_noise():
    torch.manual_seed(0)
    x, probe = torch.randn(2, 300, 5).double()
    rows = Rows.of(x, x[:, :1] + torch.randn(300, 1))
    mean = conditioned(rows, "relu(depth=2)", width=32, max_steps=600).moments(probe).mean
    assert (mean - probe[:, :1]).square().mean().sqrt() < 0.45  # 0.64 if it trains to the end


def test_a_shared_trunk_on_minibatches_finds_the_minimum_that_lbfgs_does():
    torch.manual_seed(0)
    x = torch.randn(700, 1).double()
    rows = Rows.of(x, x.sin() + 0.5 * torch.randn(700, 1))
    settings = {"posterior": "anchored", "width": 10, "noise": 25.0, "tolerance": 1e-6}
    shared, separate = (conditioned(rows, "erf", shared=s, **settings) for s in (True, False))
    probe = torch.linspace(-6, 6, 9).double()[:, None]
    for ours, theirs in zip(shared.moments(probe), separate.moments(probe), strict=True):
        torch.testing.assert_close(ours, theirs, atol=0.03, rtol=0.05)


def test_an_update_starts_from_the_last_weights():
    torch.manual_seed(0)
    x = torch.randn(200, 2).double()
    rows = Rows.of(x, x.prod(1, keepdim=True))
    posterior = conditioned(rows, "silu(depth=2)", width=20, max_steps=400)
    posterior.settings = replace(posterior.settings, max_steps=5)
    posterior.condition(rows, [Prior(posterior.architecture.fixed_values(), 0.01)])
    assert (posterior.moments(x).mean - rows.y).square().mean().sqrt() < 0.1


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize(
    ("x_scale", "y_scale", "noise"),
    [(1, 1e25, 1e48), (1, 1e25, 0.01), (1, 1e-25, 1e-52), (1e40, 1, 0.01)],
)
def test_what_float32_cannot_carry_is_refused(x_scale, y_scale, noise, shared, compiled):
    x = torch.linspace(-1, 1, 10).double()[:, None]
    settings = {"posterior": "anchored", "shared": shared, "compiled": compiled, "max_steps": 3}
    with pytest.raises(InputError, match="overflow"):
        conditioned(Rows.of(x_scale * x, y_scale * x), "erf", noise, **settings)


@pytest.mark.parametrize("scale", [1e-6, 1e4])
def test_a_deep_ensemble_refuses_raw_targets_that_it_cannot_reach(scale):
    x = torch.linspace(-1, 1, 10).double()[:, None]
    with pytest.raises(InputError, match="standardize must be on"):
        conditioned(Rows.of(x, scale * x), "erf", standardize=False)
