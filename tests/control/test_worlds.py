"""What every world promises, and what the networks of long runs add."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from proxygp import Agent
from proxygp.control.data.experience import Transitions
from proxygp.control.objective.objective import Objective
from proxygp.control.objective.terms import TerminalValue, reward
from proxygp.control.worlds.base import Steps

ENV = SimpleNamespace(observation_space=Box(-99, 99, (3,)), action_space=Box(-2, 2, (1,)))
FAR = torch.tensor([0, 0, 1e6]).double()


def moved(state, action):
    """Entry 1 drives entry 0, the action drives entry 1, and entry 2 is large and drifts."""
    change = torch.stack([state[..., 1].sin(), action[..., 0], 0.5 * action[..., 0]], -1)
    return state + 0.1 * change


def paid(state, action, next_state):
    return next_state[..., 0]


def ended(next_state):
    return next_state[..., 0] > 1.2


def rows(count, seed=0):
    points = 3 * torch.rand(count, 4, generator=torch.Generator().manual_seed(seed)).double() - 1.5
    states, actions = points[:, :3] + FAR, points[:, 3:]
    after = moved(states, actions)
    return Transitions(points[:, 0] * 0, states, actions, after[:, 0], after, ended(after).double())


def taught(seen, **settings):
    agent = Agent(ENV, **{"value": False, "tune_rows": 100, "device": "cpu"} | settings)
    agent.experience.add(seen)
    agent.learn()
    return agent


WORLDS = {
    "known": {"reward": paid, "termination": ended, "dynamics": moved},
    "posterior": {"world": "posterior", "width": 16, "members": 3},
    "networks": {"world": "networks"},
    "plain networks": {"world": "networks", "compiled": False},
}


@pytest.fixture(scope="module", params=WORLDS)
def world(request):
    return taught(rows(400), **WORLDS[request.param]).dynamics.world


@pytest.mark.parametrize("count", [1, 7, 90])
def test_a_step_from_many_states_is_near_the_truth(world, count):
    _, states, actions, rewards, after, _ = rows(count, seed=1)
    steps = world.step(states, actions)
    assert steps.next_states.dtype == torch.float64
    assert (steps.next_states - after).abs().mean() < 0.01
    assert (steps.rewards - rewards).abs().mean() < 0.05
    clear = (after[:, 0] - 1.2).abs() > 0.3
    assert torch.equal(steps.ending[clear] > 0.5, ended(after)[clear])


def test_open_and_closed_loops_are_repeated_steps(world):
    start = FAR + 0.1
    actions = torch.randn(4, 6, 1, generator=torch.Generator().manual_seed(0)).clamp(-1, 1)
    states, each = start.expand(6, -1), []
    for action in actions:
        each.append(world.step(states, action))
        states = each[-1].next_states
    closed = world.closed_loop(start, lambda t, _: actions[t], (4, 6), False)
    for steps in (world.open_loop(start, False)(actions), closed):
        torch.testing.assert_close(steps, Steps.joined(each), atol=1e-3, rtol=0, check_dtype=False)


def test_doubt_is_greater_away_from_the_data(world):
    near, far = (
        world.step(FAR + torch.zeros(6, 3) + shift, torch.zeros(6, 1), curious=True).doubt
        for shift in (0, 6)
    )
    assert near is None if world.task.dynamics else far.mean() > 3 * near.mean() > 0


def test_a_plans_value_is_discounted_weighted_by_survival_and_ends_on_the_value():
    world = Agent(ENV, **WORLDS["known"]).dynamics.world
    terms = reward, TerminalValue(lambda states: 10 + 0 * states[:, 0], 0.5)
    rewards, ending = torch.tensor([[[1.0, 1], [2, 2]], [[0.2, 0], [0.5, 1]]]).double()
    states = torch.zeros(2, 2, 3).double()
    steps = Steps(states, states[..., :1], states, rewards, ending)
    expected = [1 + 0.5 * 0.8 * (2 + 0.5 * 0.5 * 10), 1 + 0.5 * 2]
    np.testing.assert_allclose(Objective(world, terms, discount=0.5).values(steps), expected)


def test_the_twin_finds_each_outputs_inputs_and_the_default_prior_does_not_look():
    def scales(**settings):
        dynamics = taught(rows(40), world="networks", random_steps=0, **settings).dynamics
        motion = dynamics._motion.stacks["motion"]
        first = motion.shape.split(motion.scales)[0][:3, :-1, 0]
        return first / first.square().mean(1, keepdim=True).sqrt()

    # The angle's sine takes its place, and its cosine comes before the action.
    tuned = scales(angles=[1])
    assert tuned.argmax(1).tolist() == [1, 4, 4] and (tuned.sort(1).values[:, -2] < 0.7).all()
    np.testing.assert_allclose(scales(prior="default"), 1)


def test_an_output_that_was_constant_is_predicted_on_its_scale_once_it_moves():
    seen = rows(400)
    seen.states[:, 2] = seen.next_states[:, 2] = 0
    seen.next_states[[310, 330], 2] = seen.states[[311, 331], 2] = 1
    agent = taught(seen.take(slice(300)), world="networks")
    for part in (slice(300, 350), slice(350, 400)):
        agent.experience.add(seen.take(part))
        agent.learn()
    errors = (
        agent.dynamics.world.step(seen.states, seen.actions).next_states - seen.next_states
    ).abs()
    assert errors[:, 2].max() < 1.2 and errors.mean() < 0.02


def test_a_flag_is_imagined_on_or_off_as_often_as_it_really_is(device):
    seen, generator = rows(1000), torch.Generator().manual_seed(0)
    chances = torch.where(seen.actions[:, 0] > 0, 0.7, 0.0)
    seen.states[:, 2] = 3.0 + 2 * (torch.rand(1000, generator=generator) < 0.5)
    seen.next_states[:, 2] = 3.0 + 2 * (torch.rand(1000, generator=generator) < chances)
    world = taught(seen, world="networks", device=device).dynamics.world
    for action, chance in ((1, 0.7), (-1, 0)):
        given = seen.states.to(device), torch.full((1000, 1), action, device=device).double()
        drawn, likeliest = (world.step(*given, noise=n).next_states for n in (generator, None))
        assert set(torch.cat([drawn, likeliest])[:, 2].tolist()) <= {3, 5}
        assert float((drawn[:, 2] == 5).double().mean()) == pytest.approx(chance, abs=0.1)
        assert likeliest[:, 2].median() == 3 + 2 * round(chance)
        assert len(drawn[:, 0].unique()) == 1000


def test_a_wide_state_shares_one_trunk():
    env = SimpleNamespace(observation_space=Box(-9, 9, (70,)), action_space=Box(-1, 1, (1,)))
    agent = Agent(env, value=False, world="networks", random_steps=0, device="cpu")
    actions = torch.linspace(-1, 1, 80).double()[:, None]
    states, none = torch.zeros(80, 70).double(), torch.zeros(80).double()
    after = actions * torch.linspace(-1, 2, 70)
    agent.experience.add(Transitions(none, states, actions, none, after, none))
    agent.learn()
    assert (agent.dynamics.world.step(states, actions).next_states - after).abs().mean() < 0.05
