import gymnasium
import numpy as np
import pytest
import torch

from proxygp import Agent
from proxygp.control import pendulum
from proxygp.control.worlds.coordinates import Coordinates, find_circles
from proxygp.storage import write_json

SMALL = {"width": 16, "horizon": 3, "trajectories": 8, "device": "cpu", "learn_every": None}


def swung(steps=40, **settings):
    """An agent that has seen one transition from each of `steps` random states."""
    env = gymnasium.make("Pendulum-v1")
    agent = Agent(env, pendulum.reward, **SMALL | settings)
    env.action_space.seed(0)
    for seed in range(steps):
        before, action = env.reset(seed=seed)[0], env.action_space.sample()
        after, reward, *_ = env.step(action)
        agent.observe(before, action, reward, after)
    agent.learn()
    return agent


@pytest.mark.parametrize("seed", range(5))
def test_circles_are_found_among_lookalikes_and_lose_nothing(seed):
    generator = torch.Generator().manual_seed(seed)
    a, b, other = torch.randn(3, 12, generator=generator)
    hot, one = (other > 0).float(), torch.ones(12)
    columns = [a.cos(), a.sin(), b.sin(), b.cos(), hot, 1 - hot, 0.6 * one, 0.8 * one, other.sin()]
    order = torch.randperm(len(columns), generator=generator)
    states, places = torch.stack(columns, 1)[:, order].double(), order.argsort().tolist()
    circles = find_circles(states, [])
    assert set(map(frozenset, circles)) == {frozenset(places[:2]), frozenset(places[2:4])}
    coordinates = Coordinates(len(columns), [], circles, angle_features=True)
    again = coordinates.states(coordinates.of(states)[..., None])[..., 0]
    np.testing.assert_allclose(again, states, atol=1e-6)


@pytest.mark.parametrize("compiled", [True, False])
def test_planned_states_follow_the_true_pendulum(compiled):
    agent = swung(compiled=compiled, propagation="mean")
    state = start = torch.tensor([np.cos(3.1), np.sin(3.1), 0.8])  # crosses the cut of atan2
    for _ in range(5):
        state = pendulum.dynamics(state, torch.zeros(1))
    rollout = agent.dynamics.rollouts.starting_at(start, start > 9, curious=False)
    np.testing.assert_allclose(rollout(torch.zeros(5, 1, 1)).states[-1, :, 0], state, atol=0.03)


def test_a_state_off_the_circle_brings_the_plain_entries_back():
    agent = swung(steps=12, retune=False)
    assert agent.dynamics.model.targets == ["angle_0_1", "state_2"]
    agent.observe([0.5, 0, 0], [0], 0, [0.4, 0, 0])
    agent.learn()
    assert agent.dynamics.model.targets == ["state_0", "state_1", "state_2"]
    assert agent.dynamics.rows == 13


@pytest.mark.parametrize("angle_features", [True, False])
def test_files_keep_the_coordinates_that_they_were_made_in(tmp_path, angle_features):
    agent = swung(steps=12, angle_features=angle_features)
    agent.save(tmp_path / "agent.pt")
    loaded = Agent.load(tmp_path / "agent.pt", pendulum.reward)
    assert loaded.predict([0, 1, 0])[0] == agent.predict([0, 1, 0])[0]
    write_json(tmp_path / "prior.json", report := agent.dynamics.prior_report)
    assert [output["name"] for output in report["outputs"]] == ["state_0", "state_1", "state_2"]
    heir = swung(steps=12, prior_file=tmp_path / "prior.json")
    assert heir.dynamics.model.targets == agent.dynamics.model.targets
    assert len(heir.dynamics.model.targets) == 3 - angle_features
