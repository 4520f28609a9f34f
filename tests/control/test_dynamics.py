from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from sklearn.linear_model import LogisticRegression
from torch.utils._python_dispatch import TorchDispatchMode

from proxygp import Agent
from proxygp.control.data.experience import Transitions
from proxygp.control.data.spread import Spread
from proxygp.control.task.task import Task
from proxygp.control.worlds.base import Steps
from proxygp.control.worlds.calibration import OnlineCalibration
from proxygp.control.worlds.endings import Endings, running_rewards
from proxygp.control.worlds.outcomes import price_of_information

ENV = SimpleNamespace(observation_space=Box(-99, 99, (3,)), action_space=Box(-1, 1, (2,)))
START, NEAR = torch.tensor([7.0, -0.5, -1.0]).double(), torch.zeros(3, dtype=torch.bool)


def transitions(states, actions, after, rewards=None, ended=None):
    none = torch.zeros(len(states)).double()
    rewards, ended = (none if part is None else part.double() for part in (rewards, ended))
    return Transitions(none + 1, states, actions, rewards, after, ended)


def fitted(reward_scale=1, errors=1.96, **settings):
    """An agent that has learned 60 transitions, whose last errors were `errors` deviations."""
    generator = torch.Generator().manual_seed(0)
    states, actions = torch.randn(60, 5, generator=generator).double().split([3, 2], 1)
    after = states + 0.1 * (states.flip(1).sin() + actions[:, :1])
    settings = {"width": 9, "members": 3, "prior": "default", "device": "cpu"} | settings
    agent = Agent(ENV, **settings)
    rewards = reward_scale * states[:, 1].cos()
    agent.experience.add(transitions(states, actions, after, rewards, after[:, 1] > 1.5))
    agent.learn()
    calibration = agent.dynamics.calibration
    calibration.add(torch.full((20, calibration.errors.shape[1]), errors))
    agent.restore(agent.state())  # its world was built under the earlier errors
    return agent


def forecast(agent, actions):
    with torch.no_grad():
        return agent.dynamics.rollouts.starting_at(START, NEAR, curious=True)(actions)


@pytest.mark.parametrize(
    "settings", [{"paths": 1}, {"paths": 3, "angles": (2, 0)}, {"propagation": "mean"}], ids=str
)
def test_compiled_rollouts_match_plain_ones(settings):
    rollouts = (agent := fitted(errors=3.0, **settings)).dynamics.rollouts
    if not (library := rollouts._library):
        pytest.skip("needs a C++ compiler")
    for trajectories in (1, 2, 65, 200):
        actions = torch.randn(6, 2, trajectories)
        rollouts._library = library
        fast = forecast(agent, actions)
        rollouts._library = None
        torch.testing.assert_close(fast, forecast(agent, actions), atol=1e-3, rtol=1e-2)


def test_one_path_a_plan_gives_each_trajectory_one_member(device):
    x = torch.cat([START, torch.zeros(2)])[None]
    for propagation in ("sampled", "mean"):
        agent = fitted(errors=5.0, paths=1, propagation=propagation, device=device)
        members = agent.dynamics.model.draws(x, 3)[:, 0]
        if propagation == "mean":
            members = members.mean(0).expand(3, -1)
        states, rewards, _ = forecast(agent, torch.zeros(1, 2, 3, device=device))
        np.testing.assert_allclose(states[1].mT.cpu() - START, members[:, :3], atol=1e-4)
        np.testing.assert_allclose(rewards[0].cpu(), members[:, 3], atol=1e-4)


def test_paths_have_the_calibrated_variance_and_their_gaps_measure_it():
    agent = fitted(errors=2 * 1.96, posterior="gp", paths=256, width=50)
    _, variance, noise = agent.dynamics.model.moments(torch.cat([START, torch.zeros(2)])[None])
    states, _, doubt = forecast(agent, torch.zeros(1, 2, 256))
    np.testing.assert_allclose(states[1].var(1), 4 * variance[0, :3], rtol=0.3)
    floor = noise + 0.01 * agent.dynamics.model.y.var(0)
    assert float(doubt.mean()) == pytest.approx(float(4 * (variance / floor).mean()), rel=0.25)


def test_a_plan_is_worth_its_mean_over_the_paths():
    agent = fitted(reward=lambda state, action, next_state: next_state[..., 0], paths=3)
    actions = torch.randn(1, 2, 4)
    x = torch.cat([START.expand(4, -1), actions[0].mT], 1)
    expected = START[0] + agent.dynamics.model.draws(x, 3)[..., 0].mean(0)
    values = agent.objective().starting_at(START, explore=False)(actions)
    np.testing.assert_allclose(values, expected, atol=1e-3)


def test_the_bonus_follows_the_rewards_scale_and_shrinks_near_the_data():
    def bonus(agent, start):
        value = agent.objective().starting_at
        return float(
            value(start, True)(torch.zeros(1, 2, 1)) - value(start, False)(torch.zeros(1, 2, 1))
        )

    agent = fitted()
    assert bonus(agent, START) > 3 * bonus(agent, 0 * START) > 0
    assert bonus(fitted(1e6), START) == pytest.approx(1e6 * bonus(agent, START), rel=0.05)
    assert bonus(fitted(explore=0), START) == 0
    rewards = torch.tensor([[-2.0], [2.0]]).double()
    prices = [price_of_information(Spread.of(rewards.repeat(n, 1))) for n in (10, 90)]
    assert prices == pytest.approx([1, 0.2])


class Transfers(TorchDispatchMode):
    """Counts what crosses between the CPU and the meta device, which stands in for a GPU."""

    count = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        options = options or {}
        flat = torch.utils._pytree.tree_leaves((arguments, options))
        places = {a.device.type for a in flat if isinstance(a, torch.Tensor) and a.dim()}
        if places and options.get("device"):
            places.add(options["device"].type)
        self.count += len(places) > 1
        if function is torch.ops.aten._to_copy.default and places == {"cpu", "meta"}:
            source = arguments[0]  # a meta tensor holds no numbers to bring back
            return torch.zeros(source.shape, dtype=source.dtype, device=options["device"])
        return function(*arguments, **options)


def test_a_planned_step_makes_at_most_ten_transfers(monkeypatch):
    state = fitted(0, angles=[0], errors=3.0, compiled=False).state()
    for module in ("base", "ensembles.ensemble"):
        target = f"proxygp.posteriors.{module}.resolve_device"
        monkeypatch.setattr(target, lambda *_, **__: torch.device("meta"), raising=False)
    agent = Agent(ENV, angles=[0], horizon=2, width=9, members=3)
    agent.restore(state)
    for _ in range(2):  # the first step also moves the model
        with Transfers() as transfers:
            agent.act(START)
    assert agent.objective().world.device.type == "meta"
    assert 0 < transfers.count <= 10


def test_a_wrapped_angle_is_learned_as_a_small_change():
    env = SimpleNamespace(observation_space=Box(-4, 4, (1,)), action_space=Box(-1, 1, (1,)))
    agent = Agent(env, angles=[0], width=9, propagation="mean", device="cpu")
    states = torch.linspace(-np.pi, np.pi, 80).double()[:, None]
    agent.experience.add(
        transitions(states, 0 * states, (states + 0.3 + np.pi) % (2 * np.pi) - np.pi)
    )
    agent.learn()
    for turns in (0, 10**6):
        start = torch.tensor([3 + 2 * np.pi * turns], dtype=torch.float64)
        rollout = agent.dynamics.rollouts.starting_at(start, start > 10, curious=False)
        path = rollout(torch.zeros(2, 1, 1)).states.flatten() - start
        np.testing.assert_allclose(path, [0, 0.3, 0.6], atol=0.01)


def test_calibration_finds_each_outputs_scale_and_forgets_old_errors():
    calibration = OnlineCalibration(2)
    calibration.add(torch.full((500, 2), 100.0))
    generator, scale, covered = torch.Generator().manual_seed(0), torch.tensor([0.5, 3]), []
    for errors in torch.randn(600, 10, 2, generator=generator) * scale:
        covered.append(errors.abs() < 1.96 * calibration.factor().sqrt())
        calibration.add(errors)
    np.testing.assert_allclose(torch.cat(covered[5:]).double().mean(0), 0.95, atol=0.008)


def ending_chances(seen, after):
    box = Box(-1, 1, seen.actions.shape[1:])
    task = Task.of(SimpleNamespace(observation_space=box, action_space=box))
    return Endings(seen, task, torch.device("cpu")).probability(Steps(after, after, after))


def test_one_new_value_is_a_smaller_risk_than_a_repeat_of_the_only_ending():
    safe = 0.1 * torch.randn(500, 4, generator=torch.Generator().manual_seed(0)).double()
    after = torch.cat([safe, torch.ones(1, 4)])
    seen = transitions(0 * after, after, after, ended=torch.arange(501) == 500)
    points = torch.tensor([[3.0, 0, 0, 0], [1.1, 1.1, 1.1, 1.1]])
    new, known = ending_chances(seen, points)
    assert new < 0.5 < known


def test_endings_match_logistic_regression():
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(50_000, 2, generator=generator).double()
    ended = torch.rand(50_000, generator=generator) < (x[:, 0] ** 2 + x[:, 1] - 4).sigmoid()
    features = torch.cat([x, x**2], 1)
    expected = LogisticRegression(C=1e6).fit(features, ended).predict_proba(features)[:, 1]
    found = ending_chances(transitions(1e7 + x, x, 1e7 + x, ended=ended), 1e7 + x)
    np.testing.assert_allclose(found, expected, atol=0.03)


def test_an_ending_takes_the_running_reward_of_the_nearest_step_in_any_order():
    x = torch.tensor([[0.0], [1], [1.1], [0.2], [5]]).double()
    seen = transitions(x, x, x, torch.tensor([-1, -2, 98, 50, -3]), torch.tensor([0, 0, 1, 1, 0]))
    for order in (torch.arange(5), torch.tensor([3, 2, 4, 0, 1])):
        assert (
            running_rewards(seen.take(order)).tolist()
            == torch.tensor([-1, -2, -2, -1, -3])[order].tolist()
        )


def test_a_last_steps_reward_depends_on_where_it_ends():
    generator = torch.Generator().manual_seed(0)
    states, actions = (2 * torch.rand(120, 5, generator=generator).double() - 1).split([3, 2], 1)
    after = states + 0.1 * actions[:, :1]
    ended = after[:, 0] > 0
    agent = Agent(
        ENV, termination=lambda state: state[..., 0] > 0, width=9, members=3, device="cpu"
    )
    rewards = 100 * (2 * after[:, 1]).sin() * ended
    agent.experience.add(transitions(states, actions, after, rewards, ended).take(slice(100)))
    agent.learn()
    steps = agent.dynamics.world.step(states[100:], actions[100:])
    np.testing.assert_allclose(steps.rewards, rewards[100:], atol=5)


def test_a_learned_reward_stays_near_the_range_seen():
    agent = fitted(termination=lambda state: state[..., 0] * 0)
    far = 50 * torch.randn(300, 3, generator=torch.Generator().manual_seed(0)).double()
    world, seen = agent.dynamics.world, agent.dynamics.model.y[:, -1]
    world._rollouts._constants[2][-1] *= 1000  # the reward's scale, as if it had run away
    rewards, margin = world.step(far, torch.zeros(300, 2)).rewards, (seen.max() - seen.min()) / 4
    np.testing.assert_allclose(rewards.aminmax(), [seen.min() - margin, seen.max() + margin])
