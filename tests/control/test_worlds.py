"""What every world promises, and what the networks of long runs add."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from proxygp import Agent, World
from proxygp.control.data.experience import Transitions
from proxygp.control.objective.objective import Objective
from proxygp.control.objective.terms import TerminalValue, reward
from proxygp.control.worlds.base import Steps
from proxygp.storage import write_json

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


class Perturbed(World):
    """The true dynamics, with members that part beyond the data."""

    def learn(self, states, actions, next_states):
        pass

    def step(self, states, actions):
        stray = 1e-3 * states[:, :1] ** 2 + 1e-4
        return moved(states.double(), actions) + torch.tensor([-1, 1])[:, None, None] * stray


WORLDS = {
    "own": {"world": Perturbed()},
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


@pytest.mark.parametrize("name", ["own", "posterior", "networks"])
def test_intervals_and_drawn_noise_match_a_noisy_system(name):
    def noisy(count, seed):
        seen, generator = rows(count, seed), torch.Generator().manual_seed(seed)
        return seen._replace(
            next_states=seen.next_states + 0.03 * torch.randn(count, 3, generator=generator)
        )

    agent = taught(
        noisy(200, 0),
        random_steps=0,
        **WORLDS[name] | ({"world": Perturbed()} if name == "own" else {}),
    )
    for seed in (1, 2):
        agent.experience.add(noisy(100, seed))
        agent.learn()
    world, (_, states, actions, _, after, _) = agent.dynamics.world, noisy(1000, 3)
    mean, deviation = world.predicted(states, actions)
    assert 0.9 < ((after - mean).abs() < 1.96 * deviation).double().mean() < 0.99
    still = world.step(states, actions).next_states
    for share in (1, 0.5):
        drawn = world.drawing(share).step(states, actions, noise=torch.Generator()).next_states
        assert float((drawn - still).std()) == pytest.approx(0.03 * share, rel=0.35)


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


def test_the_networks_twin_takes_no_entry_for_free_of_noise():
    def noises(floor):
        world = {"name": "networks", "noise_floor": floor}
        report = taught(rows(40), world=world, random_steps=0).dynamics.prior_report
        return [output["noise_variance"] for output in report["outputs"]]

    assert max(noises(0)) < 1e-3
    np.testing.assert_allclose(noises(0.01), 0.01, rtol=0.2)


@pytest.mark.parametrize(("source", "bias"), [("posterior", 1e-3), ("networks", 1e3)])
def test_a_prior_file_of_either_kind_of_run_is_the_networks_prior(tmp_path, source, bias):
    report = taught(rows(40), world=source, random_steps=0).dynamics.prior_report
    report["outputs"][1]["hyperparameters"]["erf.bias_variance"] = bias
    write_json(path := tmp_path / "prior.json", report)
    agent = taught(rows(40, 1), world="networks", random_steps=0, prior_file=path)
    stack, given = agent.dynamics._motion.stacks["motion"], report["outputs"][1]["hyperparameters"]
    noise = report["outputs"][1]["noise_variance"] ** 0.5
    first, _, last, _ = (noise / layer[1] for layer in stack.shape.split(stack.pulls))
    weights = np.array(given["erf.weight_variance"])
    expected = [*(weights + 0.01 * weights.mean()), min(bias, 1.01 * weights.sum())]
    np.testing.assert_allclose(first[:, 0], expected, rtol=1e-4)
    assert float(last[0].sum()) == pytest.approx(given["erf.output_variance"], rel=1e-4)
    anchors = stack.shape.split(stack.anchors)[0][1::3]
    assert float((anchors / first.sqrt()).std()) == pytest.approx(1, abs=0.1)


def test_a_short_runs_prior_file_does_not_make_every_entry_of_a_wide_state_lead(tmp_path):
    report = taught(rows(40), world="posterior", random_steps=0).dynamics.prior_report
    write_json(path := tmp_path / "prior.json", report)
    world = {"name": "networks", "own_networks": 2}
    agent = taught(rows(100, 1), world=world, random_steps=0, prior_file=path)
    assert len(agent.dynamics._motion.layout.leading) == 2


def test_a_long_log_is_met_in_a_few_stages_whose_work_is_all_counted():
    world = {"name": "networks", "steps_per_row": 0.002, "width": 16}
    dynamics = taught(rows(90_500), world=world, random_steps=0, prior="default").dynamics
    # Stages end at 370, 1,111, 3,333, 10,000, 30,000 and 90,000 rows, and earn up to 20 steps.
    assert dynamics.metrics["fit_steps"] == dynamics._motion.stacks["motion"].steps == 63
    assert len(dynamics.metrics["covered"]) == 500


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


def test_a_wide_state_leads_with_what_matters_and_hides_its_noise():
    """Entries 0 to 2 move as usual, 3 is noise that the reward reads, and the rest is idle."""
    env = SimpleNamespace(observation_space=Box(-9, 9, (60,)), action_space=ENV.action_space)

    def wide(count, seed):
        seen, generator = rows(count, seed), torch.Generator().manual_seed(seed)
        before, after = torch.randn(2, count, 57, generator=generator).double()
        states, after = torch.cat([seen.states, before], 1), torch.cat([seen.next_states, after], 1)
        return seen._replace(states=states, next_states=after, rewards=seen.rewards + states[:, 3])

    agent = Agent(env, value=False, world="networks", tune_rows=60, random_steps=0, device="cpu")
    for count in (100, 200):  # the second is screened again
        agent.experience.add(wide(count, count))
        agent.learn()
    world, (_, states, actions, rewards, after, _) = agent.dynamics.world, wide(200, 1)
    assert world.shown.nonzero()[:, 0].tolist() == [0, 1, 2, 3]
    steps = world.step(states, actions)
    errors = (steps.next_states - after).square().mean(0).sqrt()
    assert errors[:3].max() < 0.02 and errors[3:].mean() < 1.25  # no change would err by √2
    assert (steps.rewards - rewards).abs().mean() < 0.2


def test_a_state_of_many_copies_is_served_by_the_trunk():
    env = SimpleNamespace(observation_space=Box(-9, 9, (70,)), action_space=Box(-1, 1, (1,)))
    agent = Agent(env, value=False, world="networks", random_steps=0, device="cpu")
    actions = torch.linspace(-1, 1, 80).double()[:, None]
    states, none = torch.zeros(80, 70).double(), torch.zeros(80).double()
    after = actions * torch.linspace(-1, 2, 70)
    agent.experience.add(Transitions(none, states, actions, none, after, none))
    agent.learn()
    assert (agent.dynamics.world.step(states, actions).next_states - after).abs().mean() < 0.05
