"""A user's own world and bonus, and the keys of the built-in parts."""

from dataclasses import fields

import numpy as np
import pytest
import torch

import proxygp
from proxygp import Agent
from proxygp.control.learner.settings import LearnerSettings
from proxygp.control.worlds.minibatch import NetworkDynamics
from proxygp.control.worlds.settings import WorldSettings
from proxygp.errors import InputError

SMALL = {"learner": {"width": 16, "batch": 32}, "device": "cpu", "tune_rows": 30}


class Linear(proxygp.World):
    def __init__(self, members=2):
        self.members, self.rows = members, torch.empty(0, 3)

    def learn(self, states, actions, next_states):
        self.rows = torch.cat([self.rows, torch.cat([states, actions, next_states], 1)])

    def step(self, states, actions):
        weights = torch.linalg.lstsq(self.rows[:, :2], self.rows[:, 2:], driver="gelsd").solution
        return (torch.cat([states, actions], 1) @ weights).expand(self.members, -1, -1)


class Stored(Linear):
    def state_dict(self):
        return {"rows": self.rows}

    def load_state_dict(self, state):
        self.rows, self.loaded = state["rows"], True


@pytest.mark.parametrize("kind", [Linear, Stored])
@pytest.mark.parametrize("value", [False, True])
def test_an_own_world_gets_each_row_once_controls_and_comes_back(tank, play, tmp_path, kind, value):
    agent = Agent(tank(), world=(mine := kind()), value=value, horizon=4, **SMALL)
    for _ in range(3):
        rewards = play(agent, tank(), 20)
    agent.learn()
    assert rewards[-5:].mean() > -0.3
    torch.testing.assert_close(mine.rows[:, :1], agent.experience.all().states.float())
    agent.save(path := tmp_path / "agent.pt")
    with pytest.raises(InputError, match="world="):
        Agent.load(path)
    twin = Agent.load(path, world=(again := kind()))
    assert again.rows.equal(mine.rows) and hasattr(again, "loaded") == (kind is Stored)
    assert twin.predict([0.4])[0] == agent.predict([0.4])[0]


def test_what_an_agent_knew_does_not_learn_with_its_own_world(tank, play):
    play(agent := Agent(tank(), world=Linear(), horizon=2), tank(), 15)
    earlier, point = agent.dynamics.world, torch.ones(1, 1).double()
    for _ in range(5):
        agent.observe([1], [1], -5, [5])
    assert earlier.step(point, point).next_states.item() == pytest.approx(1.1, abs=1e-3)
    assert agent.dynamics.world.step(point, point).next_states.item() > 2


def test_an_own_world_is_named_in_a_config_and_takes_its_keys(tank):
    keys = {"_target_": Linear, "members": 7}
    with pytest.raises(InputError, match="methods learn and step"):
        Agent(tank(), world=keys)
    agent = Agent(tank(), world=keys | {"_target_": f"{__name__}.Linear"})
    assert agent.recipe.lent.model.members == 7


def test_an_own_world_of_the_wrong_shape_is_told_so(tank, play):
    class Flat(Linear):
        def step(self, states, actions):
            return states

    with pytest.raises(InputError, match=r"\[members, 1, 1\].*shape \[1, 1\]"):
        play(Agent(tank(), world=Flat()), tank(), 12)


@pytest.mark.parametrize("value", [False, True])
def test_a_bonus_steers_exploring_as_far_as_explore_weighs_it(tank, play, value):
    def upwards(state, action, next_state, doubt):
        assert doubt.shape == state.shape[:-1] and (doubt >= 0).all()
        return next_state[..., 0]

    def last_level(explore):
        keys = {"value": value, "horizon": 3, "random_steps": 20, "learn_every": 10} | SMALL
        agent = Agent(
            tank(), lambda s, a, after: -after[..., 0], bonus=upwards, explore=explore, **keys
        )
        play(agent, tank(), 30)
        return play(agent, env := tank(), 8) is not None and env.level[0], agent

    (weak, _), (strong, agent) = last_level(0.2), last_level(5)
    assert weak < 1 < strong  # it starts at 1
    assert value or agent.predict([1.0])[0] < 0


def test_a_bonus_is_tried_before_any_step(tank):
    with pytest.raises(InputError, match="bonus must return a tensor of shape"):
        Agent(tank(), bonus=lambda state, action, next_state, doubt: next_state)


@pytest.mark.parametrize("group", [WorldSettings, LearnerSettings])
def test_every_key_refuses_nonsense_by_name(tank, group):
    for key in fields(group):
        with pytest.raises(InputError, match=f"{group.group}.{key.name} must"):
            Agent(tank(), **{group.group: {key.name: float("nan")}})
    with pytest.raises(InputError, match="no key widht"):
        Agent(tank(), **{group.group: {"widht": 3}})


@pytest.mark.parametrize(
    ("settings", "shape"),
    [
        ({}, (3, 48, 2, "gate")),
        ({"width": 32, "members": 5, "kernel": "erf"}, (5, 32, 2, "erf")),
        ({"kernel": "relu(depth=3)", "planner": "mppi"}, (3, 48, 3, "relu")),
        ({"width": 64, "world": {"width": 20, "members": 2, "depth": 1}}, (2, 20, 1, "gate")),
    ],
)
def test_the_models_keys_shape_a_long_runs_networks(tank, settings, shape):
    agent = Agent(tank(), value=True, **settings)
    found = agent.dynamics._motion.stacks["motion"].shape
    assert (found.networks, found.width, found.depth, found.unit) == shape
    assert agent.recipe.search(guided=True).horizon == 3


@pytest.mark.parametrize("settings", [{"posterior": "gp"}, {"kernel": "erf*relu"}])
def test_a_long_run_that_needs_the_posterior_says_so_and_keeps_its_value(tank, settings):
    agent = Agent(tank(), **settings)
    with pytest.warns(UserWarning, match=f"the posterior, as {next(iter(settings))}"):
        agent.expect(5000)
    assert agent.recipe.has_value(0) and not isinstance(agent.dynamics, NetworkDynamics)


def test_load_changes_what_it_can_and_names_what_it_cannot(tank, play, tmp_path):
    play(agent := Agent(tank(), value=True, random_steps=10, **SMALL), tank(), 11)
    agent.learn().save(path := tmp_path / "agent.pt")
    twin = Agent.load(path, explore=0, horizon=5, learner={"rollout": 3})
    settings = twin.recipe.settings
    assert (settings.explore, settings.learner.rollout, settings.learner.width) == (0, 3, 16)
    assert twin.recipe.search(guided=True).horizon == 5
    np.testing.assert_array_equal(twin.policy()([[0.3]]), agent.policy()([[0.3]]))
    for name, change in (
        ("learner.width", {"learner": {"width": 32}}),
        ("world.members", {"world": {"members": 2}}),
        ("posterior", {"posterior": "gp"}),
        ("paths", {"paths": 2}),
    ):
        with pytest.raises(InputError, match=f"{name} shapes what this agent has learned"):
            Agent.load(path, **change)
