"""Learned rewards and endings, in short runs and long ones."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from proxygp import Agent
from proxygp.control.data.experience import Transitions
from proxygp.control.worlds.base import Steps
from proxygp.control.worlds.walls import Walls

ENV = SimpleNamespace(observation_space=Box(-99, 99, (2,)), action_space=Box(-1, 1, (1,)))


def taught(states, actions, rewards, after, ended, **settings):
    agent = Agent(ENV, value=False, tune_rows=60, device="cpu", random_steps=0, **settings)
    agent.experience.add(Transitions(0 * rewards, states, actions, rewards, after, ended.double()))
    return agent.learn()


@pytest.mark.parametrize(("world", "count"), [("posterior", 80), ("networks", 400)])
@pytest.mark.parametrize("cause", ["state", "action"])
def test_an_ending_and_its_pay_may_depend_on_what_the_next_state_hides(world, count, cause):
    def steps(count, seed):
        points = 2 * torch.rand(count, 3, generator=torch.Generator().manual_seed(seed)) - 1
        states, actions = points.double().split([2, 1], 1)
        margin = states[:, 1] if cause == "state" else actions[:, 0]
        pay = (10 - 3 * (actions[:, 0] - states[:, 0]) ** 2) * (margin > 0)
        return (states, actions, pay, states * torch.tensor([1, 0]), margin > 0), margin.abs() > 0.4

    agent, ((states, actions, pay, _, ended), clear) = (
        taught(*steps(count, 0)[0], world=world),
        steps(200, 1),
    )
    found = agent.dynamics.world.step(states, actions)
    assert torch.equal(found.ending[clear] > 0.5, ended[clear])
    assert (found.rewards - pay)[clear].abs().mean() < 0.6


@pytest.mark.parametrize("side", [1, -1])
def test_a_frozen_agent_does_not_chase_a_learned_reward_beyond_the_states_seen(side):
    """All that it has seen says that further is better. Unseen, the best place is at 2."""
    points = 2 * torch.rand(60, 3, generator=torch.Generator().manual_seed(0)).double() - 1

    def moved(states, actions):
        speed = states[..., 1] + 0.3 * actions[..., 0]
        return torch.stack([states[..., 0] + 0.1 * speed, speed], -1)

    states, actions = points.split([2, 1], 1)
    after = moved(states, actions)
    agent = taught(states, actions, -(side * after[:, 0] - 2).abs(), after, points[:, 0] > 9)
    state, places = torch.zeros(2).double(), []
    for _ in range(25):
        state = moved(state, torch.tensor(agent.act(state.numpy(), explore=False)))
        places.append(side * float(state[0]))
    assert max(places) < 1.5 and np.mean(places[-5:]) > 0.6


def walk(count, seed):
    generator = torch.Generator().manual_seed(seed)
    states = torch.randn(count, 6, generator=generator).double()
    after = 0.9 * states + 0.1 * torch.randn(count, 6, generator=generator)
    return Transitions(0 * states[:, 0], states, states[:, :1].tanh(), states[:, 0], after, None)


@pytest.mark.parametrize("seed", range(5))
def test_walls_stand_at_the_thresholds_that_end_episodes_and_nowhere_else(seed):
    seen, moves = walk(1000, seed), torch.full([6], 0.14).double()
    after = seen.next_states
    ended = (after[:, 1].abs() > 2) | (after[:, 4] < -1.8)
    walls = Walls.of(seen._replace(terminated=ended.double()), moves)
    found = sorted(zip(walls.entries.tolist(), walls.places.tolist(), strict=True))
    np.testing.assert_allclose(found, [(1, -2), (1, 2), (4, -1.8)], atol=0.1)
    assert ((walls.odds(after).amax(1) > 0) == ended).all()
    by_chance = (torch.arange(1000) % 50 == 0).double()
    assert not len(Walls.of(seen._replace(terminated=by_chance), moves).entries)


@pytest.mark.parametrize("jolt", [0.5, 3], ids=["within the range", "beyond every step"])
def test_a_crash_is_foreseen_though_imagined_steps_lack_its_jolt(jolt):
    points = 2 * torch.rand(1600, 3, generator=torch.Generator().manual_seed(0)).double() - 1
    (states, actions), ended = points.split([2, 1], 1), points[:, 0] * points[:, 2] > 0.7
    after = states + 0.05 * actions
    after[:, 1] += jolt * ended * (-1.0) ** torch.arange(1600)
    parts, world = (states, actions, 1 - ended.double(), after, ended), {"name": "networks"}
    agent = taught(*(p[:800] for p in parts), world=world | {"width": 16}, prior="default")
    chances = agent.dynamics.world.step(states[800:], actions[800:]).ending
    assert chances[ended[800:]].mean() > 0.6 and chances[~ended[800:]].mean() < 0.02


def test_one_prize_among_rare_crashes_is_learned():
    _, states, actions, _, after, _ = walk(1000, 0)
    ended, rewards = torch.arange(1000) % 200 == 7, 0.1 * states[:, 0]
    rewards[ended] = torch.tensor([100, -100, -100, -100, -100]).double()
    world = {"name": "networks", "steps_per_row": 0.3, "width": 16}
    parts = states[:, :2], actions, rewards, after[:, :2], ended
    known = {"termination": lambda state: state[..., 0] < 99, "prior": "default"}
    steps = Steps(
        states[ended, :2], actions[ended], after[ended, :2], ending=torch.ones(5).double()
    )
    found = taught(*parts, world=world, **known).dynamics.world.outcomes(steps).rewards
    np.testing.assert_allclose(found, rewards[ended], atol=15)
