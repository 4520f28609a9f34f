"""What a long run's learner achieves, against the optimum of a linear system."""

import copy
import warnings
from dataclasses import replace
from itertools import groupby

import gymnasium
import numpy as np
import pytest
import torch
from scipy.linalg import solve_discrete_are

from proxygp import Agent
from proxygp.control.data.experience import Transitions
from proxygp.control.learner.imagination import chain, imagined
from proxygp.control.learner.settings import LearnerSettings
from proxygp.control.learner.temper import Evidence, Temper
from proxygp.control.learner.tracing import action_slopes, is_traceable
from proxygp.control.learner.value import Value
from proxygp.control.objective.terms import Information
from proxygp.errors import InputError
from proxygp.storage import write_state

A, B = np.array([[1, 0.2], [0, 0.8]]), np.array([[0], [0.2]])
SMALL = {"width": 48, "batch": 96, "imagined": 40}
KEYS = {"value": True, "discount": 0.95, "learner": SMALL, "tune_rows": 50, "device": "cpu"}


class Puck(gymnasium.Env):
    """A push moves it only a step later, so plans of one step need the value to earn anything."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gymnasium.spaces.Box(-3, 3, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.steps = self.np_random.uniform(-1, 1, 2), 0
        return self.x, {}

    def step(self, action):
        self.x, self.steps = A @ self.x + B @ action, self.steps + 1
        return self.x, -float(self.x[0] ** 2 + 0.05 * action[0] ** 2), False, self.steps == 15, {}


def towards(goal):
    return lambda state, action, after: -((after[..., 0] - goal) ** 2) - 0.05 * action[..., 0] ** 2


def cost(act, goal=0.0):
    total = 0.0
    for x in np.array([[1, 0], [-0.8, -0.3], [0.5, 0.6], [-0.9, 0.4]]):
        for _ in range(20):
            x = A @ x + B @ (action := np.ravel(act(x)))
            total += (x[0] - goal) ** 2 + 0.05 * action[0] ** 2
    return total


def optimum(goal=0.0):
    p = solve_discrete_are(A, B, np.diag([1.0, 0]), [[0.05]])
    gain = np.linalg.solve(0.05 + B.T @ p @ B, B.T @ p @ A)
    return cost(lambda x: (-gain @ (x - [goal, 0])).clip(-3, 3), goal)


def by_policy(agent):
    policy = agent.policy()
    return lambda x: policy(x[None]).numpy()


@pytest.fixture(scope="module")
def trained():
    keys = KEYS | {"learner": SMALL | {"trace_actions": 1}}
    return Agent(Puck(), horizon=1, random_steps=150, **keys).train(Puck(), 500, progress=False)


def test_a_task_that_needs_the_value_is_learned_and_planning_does_no_harm(trained):
    policy, planner = cost(by_policy(trained)), cost(lambda x: trained.predict(x)[0])
    assert cost(lambda x: [0]) > 4 * optimum()
    assert policy < 1.2 * optimum() and planner < min(1.2 * optimum(), 1.1 * policy)


def test_a_new_reward_gets_a_new_policy_and_the_same_reward_keeps_its_own(trained, tmp_path):
    trained.save(path := tmp_path / "agent.pt")
    moved = Agent.load(path, reward=towards(0.7), learner={"updates_per_row": 3})
    assert cost(by_policy(moved), 0.7) < 1.2 * optimum(0.7) < 0.7 * cost(by_policy(trained), 0.7)
    moved.save(path)
    for goal, same in ((0.7, True), (0.6, False)):
        again = Agent.load(path, reward=towards(goal), learner={"updates_per_row": 0.1})
        assert again.policy()([[0.1, 0]]).equal(moved.policy()([[0.1, 0]])) == same


def test_a_reward_that_differs_on_one_step_is_another(trained, tmp_path):
    rare = trained.experience.all().next_states[1, 0].float()

    def with_prize(state, action, after):
        return towards(0)(state, action, after) + (after[..., 0] == rare)

    trained.save(path := tmp_path / "agent.pt")
    few = {"learner": {"updates_per_row": 0.1}}
    Agent.load(path, reward=towards(0), **few).save(path)
    before, after = (
        Agent.load(path, reward=own, learner={"updates_per_row": 0.2}).knowledge.value
        for own in (towards(0), with_prize)
    )
    assert (before.networks.critics.steps, after.networks.critics.steps) == (50, 100)


def test_an_older_file_says_that_it_cannot_tell_whether_the_reward_is_new(trained, tmp_path):
    trained.save(path := tmp_path / "agent.pt")
    agent = Agent.load(path, reward=towards(0), learner={"updates_per_row": 0.1})
    write_state(path, "agent", {"agent": agent.state() | {"paid": None}})
    with warnings.catch_warnings(action="error", category=UserWarning):
        Agent.load(path, reward=towards(0))
    with pytest.warns(UserWarning, match="If reward= is a new one"):
        Agent.load(path, reward=towards(0.5))


def test_traced_slopes_are_the_finite_differences_of_a_rollouts_return(trained):
    objective = trained.knowledge._steps_objective(trained.knowledge.world.drawing(0), 0)
    objective, starts = replace(objective, discount=0.9), trained.experience.all().states[:3]

    def policy(t, states):
        return (-0.3 * states.sum(1, keepdim=True)).float()

    def value(states, points):
        return -states.square().sum(1) - points[:, 0]

    def total(nudge):
        states, earned = starts, 0
        for t in range(3):
            step = objective.world.step(states, 3 * (policy(t, states) + nudge[t]))
            states, earned = step.next_states, earned + 0.9**t * step.rewards
        return earned + 0.9**3 * value(states, policy(3, states) + nudge[3])

    _, slopes = action_slopes(objective, starts, policy, value, 3, torch.Generator())
    expected = torch.stack([(total(own) - total(-own)) / 0.02 for own in 0.01 * torch.eye(4)])
    np.testing.assert_allclose(slopes[..., 0], expected, atol=0.01)


@pytest.mark.parametrize(
    ("reward", "smooth"),
    [
        (towards(0), True),
        (lambda state, action, after: torch.from_numpy(-np.abs(after.numpy()[..., 0])), False),
        (lambda state, action, after: (after[..., 0].abs() < 0.2).float(), False),
    ],
)
def test_a_reward_without_a_gradient_is_learned_through_the_critics(trained, reward, smooth):
    keys = KEYS | {"learner": SMALL | {"trace_actions": 1}}
    agent = Agent(Puck(), reward, prior="default", random_steps=0, **keys)
    agent.experience.add(seen := trained.experience.all().take(slice(10)))
    knowledge = agent.learn().knowledge
    objective = knowledge._steps_objective(knowledge.world, 0)
    assert is_traceable(objective, seen) == smooth
    assert knowledge.value.networks.actor.steps == 20


def test_a_log_alone_gives_a_policy(trained):
    agent = Agent(Puck(), **KEYS | {"value": "auto"})
    with pytest.raises(InputError, match="nothing to learn from"):
        agent.learn(updates=10)
    agent.experience.add(Transitions(*trained.experience.all().take(slice(250))))
    assert cost(by_policy(agent.learn(updates=500).learn(updates=1000))) < 1.3 * optimum()
    assert (
        agent.knowledge.value.networks.critics.steps == 1500
        and not agent.knowledge.value.temper.boldness
    )


def test_a_value_that_promises_too_much_loses_its_boldness(trained):
    knowledge, seen = trained.knowledge, trained.experience.all()
    value, more = knowledge.value, Transitions(*map(torch.cat, zip(seen, seen, strict=True)))

    def temper(extra):
        rewards = torch.cat([seen.rewards, seen.rewards + extra])
        return value.tempered(more._replace(rewards=rewards), knowledge.world, False).temper

    assert (
        temper(-5).boldness < value.temper.boldness - 0.05
        and temper(5).boldness >= value.temper.boldness
    )


def test_boldness_follows_the_evidence_and_not_the_clock():
    keys, kept, broken = LearnerSettings(), Temper(), Temper()

    def after(temper, shortfall, standing=0.5, rows=50, ends=False):
        return temper.after(
            Evidence(shortfall, standing, 1, 0, 1, ends, False, 1, True), rows, keys
        )

    for _ in range(400):
        kept, broken = after(kept, 0), after(broken, 1)
    assert after(Temper(), 1, 0.1, 5000).boldness == 1
    assert (kept.boldness, broken.boldness) == (1, 0)
    mortal = broken
    for _ in range(100):
        broken, mortal = after(broken, -1), after(mortal, -1, ends=True)
    assert mortal.boldness == 0 < broken.boldness < 1
    assert [broken.discount(1, keys), mortal.discount(1, keys)] == pytest.approx([0.99, 0.9975])


@pytest.mark.parametrize(
    ("pays", "last_ending", "boldness"),
    [((2, 1, 1), 1500, 0.1), ((2, 2, 1), 1500, 0), ((2, 1, 1), 2500, 0), ((2, 1, 1), None, 0)],
    ids=["standing still", "one bad episode", "still falling", "no endings"],
)
def test_an_agent_that_is_safe_at_far_less_than_it_earned_grows_bold(
    trained, pays, last_ending, boldness
):
    seen = Transitions(*(torch.cat([part] * 30)[:3000] for part in trained.experience.all()))
    seen = seen._replace(rewards=torch.tensor(pays).double().repeat_interleave(1000))
    if last_ending:
        seen.terminated[last_ending] = 1
    temper, keys = Temper(boldness=0), LearnerSettings()
    for rows in (1000, 3000):
        evidence = Evidence.of(seen.take(slice(rows)), 0, trained.knowledge.world, None, 0.99)
        temper = temper.after(evidence._replace(shortfall=1), 300, keys)
    assert temper.boldness == pytest.approx(boldness)


@pytest.mark.parametrize(
    ("running", "final", "left"),
    [(-0.1, -100, -20), (-1, -150, -150), (1, -100, -100), (0, -1, -0.1), (-0.1, 100, 100)],
)
def test_a_pardoned_ending_is_still_worse_than_going_on(trained, running, final, left):
    seen = Transitions(*(torch.cat([part] * 3) for part in trained.experience.all()))
    ended = (torch.arange(seen.size) == 5).double()
    seen = seen._replace(rewards=running + (final - running) * ended, terminated=ended)
    evidence = Evidence.of(seen, 0, trained.knowledge.world, None, 0.99)
    temper = Temper().after(evidence, 0, LearnerSettings())
    assert final + temper.pardon == pytest.approx(left)
    assert temper._replace(boldness=0).pardon == 0
    assert evidence.stuck == (left == -20)
    seen.terminated[6], seen.rewards[6] = 1, 50  # it has found a good way to end
    assert Evidence.of(seen, 0, trained.knowledge.world, None, 0.99).penalty < 0


@pytest.mark.parametrize(("every", "want"), [(50, 3 * (14 / 15) ** 3), (5, 1 / 9), (2, 0)])
def test_information_keeps_its_price_while_rewards_are_rare(trained, monkeypatch, every, want):
    seen = Transitions(*(torch.cat([part] * 20)[:2000] for part in trained.experience.all()))
    seen = seen._replace(rewards=3.0 * (torch.arange(2000) % every == 0).double())
    prices = []

    def learned(value, situations, objective, updates):
        prices.append(sum(term.price for term in objective.terms if isinstance(term, Information)))
        return value

    monkeypatch.setattr(Value, "learned", learned)
    knowledge, rows = trained.knowledge, trained.knowledge.value.rows
    value = knowledge._value_learned(knowledge.value, seen, 0)
    knowledge._value_learned(value, seen._replace(rewards=0 * seen.rewards), 0)  # a dry spell
    knowledge._value_learned(value, seen, 10)  # no real step will follow
    price = max(0.6 * want / (1 + rows / 6000), knowledge.world.information_price)
    assert prices == pytest.approx([price, price, 0])


def test_a_prize_at_the_ending_does_not_lower_the_standing(trained):
    seen = Transitions(*(torch.cat([part] * 20)[:2000] for part in trained.experience.all()))
    ended = (torch.arange(2000) % 200 == 0).double()
    seen = seen._replace(rewards=(-1.0) ** torch.arange(2000) * 5 + 95 * ended, terminated=ended)
    evidence = Evidence.of(seen, 0, trained.knowledge.world, None, 0.99)
    assert evidence.standing == pytest.approx((0.475 + 5) / 10)
    assert Temper().after(evidence, 0, LearnerSettings()).want == 0


@pytest.mark.parametrize(
    ("effort", "place", "ending", "stuck"),
    [(0.1, 0, 0, True), (0.1, 0.001, 0, False), (0.1, 0, 1, False), (0, 0, 0, False)],
    ids=["only effort", "the state matters", "it has found an ending", "nothing varies"],
)
def test_an_agent_that_only_pays_for_its_actions_is_stuck(trained, effort, place, ending, stuck):
    seen = trained.experience.all()
    rewards = place * seen.states[:, 0] - effort * seen.actions[:, 0].square() - 1
    ended = ending * (torch.arange(seen.size) == 5).double()
    seen = seen._replace(rewards=rewards, terminated=ended)
    assert Evidence.of(seen, 0, trained.knowledge.world, None, 0.99).stuck == stuck


def test_a_stuck_agent_is_kicked_while_it_explores_and_not_for_ever(trained):
    agent, stuck = copy.deepcopy(trained), Evidence(0, 1, 1, 100, 10, True, True, -1, True)
    value = agent.knowledge.value

    def longest_hold(rows, explore):
        value.temper = Temper().after(stuck, rows, LearnerSettings())
        agent.reset()
        actions = [float(agent.act([0.3, 0], explore)[0]) for _ in range(120)]
        return max(len([*run]) for _, run in groupby(actions))

    assert longest_hold(11_000, True) > 5
    assert longest_hold(11_000, False) == longest_hold(12_000, True) == 1


def test_an_agent_that_is_not_exploring_goes_part_of_the_way_to_its_best_plan(trained, tmp_path):
    trained.save(path := tmp_path / "agent.pt")
    whole, half, none = (
        Agent.load(path, learner={"restraint": share}).predict([0.3, 0])[0] for share in (0, 0.5, 1)
    )
    np.testing.assert_allclose(
        [none, half], [by_policy(trained)(np.array([0.3, 0]))[0], (whole + none) / 2], atol=1e-5
    )
    assert abs(whole - none) > 1e-3


def test_chained_targets_are_the_returns_of_their_own_rollouts(trained):
    world, starts = trained.knowledge.world, trained.experience.all().states[:35].view(5, 7, 2)
    keys, generator = LearnerSettings(patience=1e9), torch.Generator().manual_seed(0)
    steps, faith = imagined(world, starts, lambda states: -states[:, :1].float(), keys, generator)
    targets = torch.column_stack([steps.next_states, steps.rewards, 0.9 + 0 * steps.rewards])
    chances = torch.ones_like(faith)
    chances[2] = 0
    chain(targets, chances, world.paths, generator)
    for first in range(35):
        row, earned, weight = first, steps.rewards[first], 0.9
        while row // 7 not in (2, 4):
            row = int((steps.states == steps.next_states[row]).all(1).nonzero())
            earned, weight = earned + weight * steps.rewards[row], 0.9 * weight
        np.testing.assert_allclose(targets[first], [*steps.next_states[row], earned, weight])


def test_a_value_keeps_what_it_knows_as_entries_are_hidden_and_shown_again(trained):
    value, states = copy.copy(trained.knowledge.value), trained.experience.all().states[:20].clone()
    states[:, 0] = value.features.scaler.mean[0]
    before = value(states)
    for shown in (torch.tensor([False, True]), None):
        value._read(value.features.showing(shown))
        assert value.networks.policy.shape.inputs == 1 + (shown is None)
        np.testing.assert_allclose(value(states + torch.tensor([1, 0])), before, atol=1e-4)


@pytest.mark.parametrize("size", [3, 6])
def test_an_update_reads_nothing_back_from_its_device(monkeypatch, size):
    """Tensors on `meta` have no values, and refuse to mix with those on the CPU."""
    meta = torch.device("meta")
    monkeypatch.setattr("proxygp.nets.compiled.resolve_device", lambda *_, **__: meta)
    env = Puck()
    env.observation_space = gymnasium.spaces.Box(-9, 9, (size,))
    keys = {
        "world": {"own_networks": 4},
        "learner": {"rollout": 2, "trace_steps": 1, "trace_actions": size // 3},
    }
    agent = Agent(env, angles=[0], prior="default", **KEYS | keys)
    rows = torch.rand(60, 2 * size + 2, generator=torch.Generator().manual_seed(0)).double()
    states, after, actions, rewards = rows.split([size, size, 1, 1], 1)
    ended = (rewards[:, 0] > 0.9).double()
    seen = Transitions(0 * ended, states, actions, rewards[:, 0], after, ended)
    # Choosing the layout is tuning, which happens a few times in a run, on the CPU.
    monkeypatch.setattr(
        "proxygp.control.worlds.layout.Layout.screened",
        lambda old, *_: old._replace(leading=torch.arange(3), shown=torch.arange(size) < 5),
    )
    monkeypatch.setattr("proxygp.nets.stack.Stack.take_from", lambda *_: None)
    dynamics = agent.dynamics.learned(seen.take(slice(4)))
    objective = agent.knowledge._steps_objective(dynamics.world, 1)
    value = agent.recipe.value(size)
    value.temper = Temper(ends=True)  # so that it chains where it does not trace
    for end in (2, 4):
        value = value.learned(lambda: seen.take(slice(end)), objective)  # noqa: B023
    assert value.networks.critics.steps == 16 and value.networks.policy.weights.is_meta
    assert {(s.weights.device, s.steps) for s in dynamics._motion.stacks.values()} == {(meta, 6)}
