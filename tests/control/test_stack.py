import numpy as np
import pytest
import torch

from proxygp.control.data.spread import Spread
from proxygp.control.learner.heads import Softmax, SquashedGaussian
from proxygp.model.scaling import Scaler
from proxygp.nets.compiled import CompiledStack, stack_maker
from proxygp.nets.stack import UNITS, Shape, Stack
from proxygp.settings import Settings

CPU = torch.device("cpu")


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


@pytest.mark.parametrize("seed", range(14))
def test_compiled_passes_match_autograd(seed):
    groups, each, inputs, width, depth, outputs, rows = (
        np.random.default_rng(seed).integers(1, [3, 4, 20, 70, 4, 14, 110]).tolist()
    )
    shape = Shape(groups * each, inputs, width, depth, outputs, list(UNITS)[seed % 7])
    fast = stack_maker(Settings(device="cpu", seed=seed), "test")(shape)
    plain = Stack(shape, seeded(), CPU)
    plain.restore(fast.state())
    if type(fast) is not CompiledStack:
        pytest.skip("needs a C++ compiler")
    x = torch.randn(groups, rows, inputs, generator=seeded(seed))
    slopes = torch.randn(shape.networks, rows, outputs, generator=seeded(seed))
    results = []
    for stack in (fast, plain):
        y = stack.forward(x)
        stack.backward(slopes)
        stack.forward(x[:1])
        results.append([y, stack(x), stack._gradients, stack.input_slopes(slopes, -(-inputs // 2))])
    torch.testing.assert_close(*results, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("compiled", [True, False])
def test_descent_is_adamw_on_weights_divided_by_their_scales(compiled):
    shape = Shape(2, 3, 16, 2, 1, "gate")
    stack = stack_maker(Settings(device="cpu", compiled=compiled), "test")(shape)
    stack.scales = scales = 0.2 + torch.rand(len(stack.weights), generator=seeded())
    whitened = (stack.weights / scales).requires_grad_()
    optimiser = torch.optim.AdamW([whitened], 0.01, (0.9, 0.99), weight_decay=0.1)
    # Both have left their different warm-ups behind.
    stack.steps, zeros = 10_000, torch.zeros_like(scales)
    optimiser.state[whitened] = {
        "step": torch.tensor(1e4),
        "exp_avg": zeros,
        "exp_avg_sq": 0 * zeros,
    }
    x = torch.randn(1, 40, 3, generator=seeded())
    for _ in range(5):
        stack.backward(stack.forward(x) - x[..., :1])
        stack.descend(0.01, 0.1)
        optimiser.zero_grad()
        ((shape.evaluate(whitened * scales, x) - x[..., :1]).square().sum() / 2).backward()
        optimiser.step()
    torch.testing.assert_close(stack.weights, whitened.detach() * scales, atol=1e-3, rtol=0)


@pytest.mark.parametrize("compiled", [True, False])
def test_the_priors_pull_gives_the_anchored_ridge_solution(compiled):
    stack = stack_maker(Settings(device="cpu", compiled=compiled), "test")(
        Shape(2, 3, 5, 1, 1, "erf")
    )
    stack.anchor(stack.shape.deviations(last=2.0), torch.full([2], 0.1), seeded())
    x = torch.randn(1, 12, 3, generator=seeded(1))
    y, noise = x[..., :1].sin(), 0.1
    for step in range(1500):
        stack.backward(stack.forward(x) - y)
        stack.descend(0.03 * (1 - step / 1500), pull=1)
    # Given the hidden units, the last layer is linear, and has a closed form.
    (hidden, last, bias), anchors = stack.layers, stack.shape.split(stack.anchors)
    for member in range(2):
        units = (x[0] @ hidden[member, :-1] + hidden[member, -1]).erf()
        assert not units[:, 5:].any() and not last[member, :, 5:].any()
        design, precision = np.c_[units[:, :5], np.ones(12)], np.diag([5 / 4] * 5 + [1])
        pulled = (
            design.T @ y[0, :, 0].numpy() / noise + precision @ np.r_[anchors[1][member, 0, :5], 0]
        )
        expected = np.linalg.solve(design.T @ design / noise + precision, pulled)
        np.testing.assert_allclose(np.r_[last[member, 0, :5], bias[member, 0]], expected, atol=0.01)


def test_results_do_not_depend_on_the_threads(monkeypatch):
    results, x = [], torch.randn(1, 101, 7, generator=seeded())
    for threads in (1, 3):
        monkeypatch.setattr("proxygp.nets.compiled.native_threads", lambda: threads)  # noqa: B023
        stack = stack_maker(Settings(device="cpu"), "test")(Shape(2, 7, 32, 2, 5, "normalised"))
        stack.backward(stack.forward(x))
        stack.descend(0.01)
        results.append([stack._gradients, stack.weights, stack.input_slopes(stack.forward(x), 2)])
    torch.testing.assert_close(*results, atol=0, rtol=0)


def test_rescaling_keeps_the_function_and_a_copy_is_left_alone():
    stack = Stack(Shape(2, 3, 16, 2, 2, "normalised"), seeded(), CPU)
    old = Scaler(torch.tensor([1.0, -2]), torch.tensor([2.0, 0.5]))
    new = Scaler(torch.tensor([1.5, 0]), torch.tensor([3.0, 0.1]))
    raw, other = torch.randn(1, 9, 3, generator=seeded()).split([2, 1], -1)
    before = stack.copy()
    stack.rescale_inputs(old, new)
    stack.rescale_outputs(torch.tensor([0.5, 2]), torch.tensor([1.0, 0]))
    expected = before(torch.cat([old.apply(raw), other], -1)) * torch.tensor([0.5, 2])
    expected[..., 0] += 1
    torch.testing.assert_close(stack(torch.cat([new.apply(raw), other], -1)), expected)


def test_running_statistics_match_numpys():
    rows = 1e6 + np.random.default_rng(0).normal(size=(500, 3)) * [1, 0.01, 0]
    spread = Spread.empty(3)
    for part in np.split(rows, [1, 1, 7, 300]):
        spread = spread.including(torch.from_numpy(part))
    np.testing.assert_allclose(spread.scaler().mean, rows.mean(0), rtol=1e-14)
    np.testing.assert_allclose(spread.scaler().scale, [*rows.std(0)[:2], 1], rtol=1e-6)
    assert (spread.low.tolist(), spread.high.tolist()) == (
        rows.min(0).tolist(),
        rows.max(0).tolist(),
    )


@pytest.fixture
def judged():
    critics = Stack(Shape(2, 5, 16, 2, 1, "normalised"), seeded(), CPU)
    critics.weights *= 3
    x, normal, y = torch.randn(30, 11, generator=seeded(1)).split([2, 3, 6], 1)
    return critics, x, normal, (y / 2).requires_grad_()


def test_a_gaussian_policys_slopes_are_those_of_value_plus_entropy(judged):
    critics, x, normal, y = judged
    with torch.no_grad():
        values, advice = SquashedGaussian(3, 6, -1).judged(y, normal, x, critics, torch.tensor(0.1))
    gaussian = torch.distributions.Normal(y[:, :3], (2.5 * y[:, 3:].tanh() - 2).exp())
    drawn = gaussian.loc + gaussian.scale * normal
    jacobian = torch.distributions.TanhTransform().log_abs_det_jacobian(drawn, drawn.tanh())
    expected = critics(torch.cat([x, drawn.tanh()], 1)[None])
    entropy = gaussian.entropy() + jacobian
    (-expected.mean(0).sum() - 0.1 * entropy.sum()).backward()
    torch.testing.assert_close((values, advice.slopes), (expected, y.grad), atol=1e-4, rtol=1e-4)
    assert float(advice.entropy) == pytest.approx(entropy.mean().item(), abs=1e-3)


def test_a_discrete_policys_slopes_are_exact_and_its_draws_follow_it(judged):
    critics, x, normal, y = judged
    with torch.no_grad():
        values, advice = Softmax(3, 3, 0).judged(y[:, :3], normal, x, critics, torch.tensor(0.1))
    policy = torch.distributions.Categorical(logits=y[:, :3])
    each = [critics(torch.cat([x, hot.expand(30, -1)], 1)[None]) for hot in torch.eye(3)]
    expected = (torch.cat(each, 2) * policy.probs).sum(2, keepdim=True)
    (-expected.mean(0).sum() - 0.1 * policy.entropy().sum()).backward()
    torch.testing.assert_close((values, advice.slopes), (expected, y.grad[:, :3]))
    draws = Softmax(3, 3, 0).drawn(y[:1, :3].detach(), torch.randn(20_000, 3, generator=seeded()))
    shares = draws.argmax(1).bincount() / 20_000
    torch.testing.assert_close(shares, policy.probs[0].detach(), atol=0.012, rtol=0)
