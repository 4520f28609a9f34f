import copy
import pickle

import gymnasium
import numpy as np
import pytest
import torch
from scipy.linalg import solve_discrete_are

from proxygp import Agent
from proxygp.control import knowledge, recipe
from proxygp.control.learner.actor_critic import ActorCritic
from proxygp.control.worlds.minibatch import NetworkDynamics
from proxygp.errors import InputError

QUICK = {"value": True, "random_steps": 20, "learn_every": 10, "tune_rows": 30, "device": "cpu"}


class Line(gymnasium.Env):
    """A point to bring to zero, at a cost for distance and effort."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(self, discrete=False):
        choices = gymnasium.spaces.Discrete(3, start=-1, dtype=np.int32)
        self.action_space = choices if discrete else gymnasium.spaces.Box(-3, 3, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.steps = self.np_random.uniform(-2, 2, 1), 0
        return self.x, {}

    def step(self, action):
        assert self.action_space.contains(action)
        before, self.x, self.steps = self.x, self.x + 0.3 * action, self.steps + 1
        return self.x, -float(np.sum(before**2 + 0.5 * action**2)), False, self.steps == 10, {}


def cost(state, action, next_state):
    return -(state[..., 0] ** 2) - 0.5 * action[..., 0] ** 2


def test_the_value_and_the_policy_are_those_of_the_riccati_equation(device):
    agent = Agent(Line(), value=True, discount=0.8, device=device, horizon=1, trajectories=4)
    agent.train(Line(), 500, progress=False)
    root = np.sqrt(0.8)
    p = solve_discrete_are([[root]], [[0.3 * root]], [[1]], [[0.5]]).item()
    gain = 0.8 * 0.3 * p / (0.5 + 0.8 * 0.09 * p)
    x = torch.tensor([[-1.5], [-0.7], [0.7], [1.5]])
    np.testing.assert_allclose(agent.policy()(x), -gain * x, atol=0.3)
    values = agent.knowledge.value(x.double().to(device)).cpu()
    np.testing.assert_allclose(values, -p * x[:, 0] ** 2, atol=0.8)


def test_discrete_actions_are_learned_and_keep_their_type():
    agent = Agent(env := Line(discrete=True), discount=0.8, **QUICK | {"random_steps": 100})
    agent.train(env, 250, progress=False)
    assert agent.policy()(torch.tensor([[-1.5], [0], [1.5]])).tolist() == [1, 0, -1]
    action = agent.act([1.5], explore=False)
    assert (action, action.dtype) == (-1, np.int32)


def test_an_agent_without_a_policy_learns_one_when_asked_and_stays_as_it_was(monkeypatch):
    monkeypatch.setattr(knowledge, "_EFFORT_ROWS", 200)
    agent = Agent(Line(), cost, dynamics=lambda s, a: s + 0.3 * a, discount=0.8, horizon=3)
    with pytest.raises(InputError, match="learned nothing"):
        agent.policy()
    left, right = agent.train(Line(), 40, progress=False).policy()(np.array([[-1.0], [1.0]]))
    assert left > 0.3 > -0.3 > right and agent.knowledge.value is None


@pytest.mark.parametrize("settings", [{}, {"compiled": False}, {"posterior": "gp"}], ids=str)
def test_a_saved_agent_goes_on_as_it_would_have(tmp_path, settings):
    agent = Agent(Line(), **QUICK | settings).train(Line(), 30, progress=False)
    agent.save(tmp_path / "agent.pt")
    twins = [Agent.load(tmp_path / "agent.pt", device="cpu"), pickle.loads(pickle.dumps(agent))]
    for own in (agent, *twins):
        own.train(Line(), 15, progress=False)
    for twin in twins:
        torch.testing.assert_close(twin.experience.all(), agent.experience.all(), rtol=0, atol=0)
    assert isinstance(agent.dynamics, NetworkDynamics) == ("posterior" not in settings)


def test_an_interrupted_update_changes_nothing(monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    agent = Agent(Line(), **QUICK).train(Line(), 30, progress=False)
    agent.observe([1], [0], -1, [1.1])
    twin = copy.deepcopy(agent)
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(ActorCritic, "train", interrupted)
        agent.learn()
    for own in (agent, twin):
        own.train(Line(), 10, progress=False)
    torch.testing.assert_close(twin.experience.all(), agent.experience.all(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("settings", "budget", "expected"),
    [
        ({}, 2000, False),
        ({}, 2001, True),
        ({"horizon": 30, "prior": "default"}, 5000, True),
        ({"value": False}, 5000, False),
        ({"width": 64, "members": 4, "kernel": "relu"}, 5000, True),
        ({"planner": "mppi"}, 5000, True),
        ({"reward": cost, "dynamics": torch.add}, 5000, False),
        ({"value": True, "planner": "mppi"}, 0, True),
    ],
)
def test_auto_turns_the_value_on_for_long_runs(settings, budget, expected):
    agent = Agent(Line(), **settings)
    agent.expect(budget)
    assert agent.recipe.has_value(0) == expected
    if "horizon" in settings:
        assert [agent.recipe.search(guided).horizon for guided in (False, True)] == [30, 30]


def test_a_run_that_turns_out_long_hands_over_to_the_value(monkeypatch, play):
    monkeypatch.setattr(recipe, "LONG_RUN", 35)
    monkeypatch.setattr(knowledge, "_CATCH_UP_ROWS", 50)
    agent, stages = Agent(Line(), random_steps=20, learn_every=20, horizon=2, tune_rows=30), []
    for _ in range(5):
        play(agent, Line(), 10)
        stages.append((type(agent.dynamics) is NetworkDynamics, agent.knowledge.value is not None))
    assert stages == [(False, False)] * 3 + [(True, True)] * 2
    assert agent.knowledge.value.rows == agent.dynamics.rows == 40


def test_a_late_handover_is_spread_over_updates_and_survives_saving(monkeypatch, play):
    monkeypatch.setattr(recipe, "LONG_RUN", 35)
    monkeypatch.setattr(knowledge, "_CATCH_UP_ROWS", 10)
    agent = Agent(
        Line(), random_steps=20, learn_every=5, horizon=2, tune_rows=30, learner={"width": 16}
    )
    learned = []
    for _ in range(12):
        play(agent := pickle.loads(pickle.dumps(agent)), Line(), 5 if agent.episode else 20)
        value = (agent.knowledge.apprentice or agent.knowledge).value
        learned.append(value.rows if value else 0)
        assert agent.dynamics.rows == agent.experience.size
    assert learned == [0, 0, 0, 0, 10, 20, 30, 40, 50, 60, 70, 75]
    assert isinstance(agent.dynamics, NetworkDynamics) and agent.knowledge.apprentice is None


def test_the_networks_refuse_a_key_that_they_cannot_follow():
    with pytest.raises(InputError, match="posterior applies only to world=posterior"):
        Agent(Line(), world="networks", posterior="gp")


def test_train_counts_steps_tells_its_callback_and_leaves_global_draws_alone(capsys):
    agent, seen, before = Agent(Line(), random_steps=999), [], torch.get_rng_state()
    assert agent.train(Line(), 25, seen.append) is agent
    assert [(r["episode"], r["timesteps"]) for r in seen] == [(1, 10), (2, 20), (3, 25)]
    assert "25/25" in capsys.readouterr().err and torch.equal(before, torch.get_rng_state())
    agent.train(Line(), 100, lambda record: record["episode"] < 5, progress=False)
    assert (agent.episode, agent.experience.size) == (5, 45)
    with pytest.raises(InputError, match="other spaces"):
        agent.train(gymnasium.make("Pendulum-v1"), 10)


def test_a_repeated_action_is_one_transition():
    env, actions = Line(), []
    agent = Agent(env, action_repeat=3, random_steps=999)
    states, rewards = [env.reset(seed=0)[0]], []
    for step in range(8):
        actions.append(agent.act(states[-1]))
        after, paid, *_ = env.step(actions[-1])
        agent.observe(states[-1], actions[-1], paid, after, terminated=step == 6)
        states.append(after)
        rewards.append(paid)
    seen = agent.experience.all()
    assert np.diff(np.ravel(actions)).astype(bool).tolist() == [0, 0, 1, 0, 0, 1, 1]
    np.testing.assert_array_equal(seen.states, np.array(states)[[0, 3, 6]])
    np.testing.assert_array_equal(seen.next_states, np.array(states)[[3, 6, 7]])
    np.testing.assert_allclose(seen.rewards, np.add.reduceat(rewards[:7], [0, 3, 6]))
