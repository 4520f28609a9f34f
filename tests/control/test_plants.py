import copy
import subprocess
import sys
import time
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import norm

from proxygp import Agent
from proxygp.control import background, mountain_car
from proxygp.control.data.experience import Transitions
from proxygp.control.learner import policy as policy_module
from proxygp.control.learner import regulator
from proxygp.control.plant import Plant
from proxygp.control.safety.limits import Guard, Limits
from proxygp.control.settings import AgentSettings
from proxygp.control.worlds.base import Steps
from proxygp.control.worlds.hidden_state import gain_from_history
from proxygp.plants import plant as plant_module

QUICK = {"horizon": 15, "trajectories": 32}


class Oven(gymnasium.Env):
    """A lag that settles at twice its input, which arrives late, and is read with noise."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, delay=2, noise=0.03, load=0.0):
        self.delay, self.noise, self.load = delay, noise, load

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.heat, self.pipe = 0.0, [0.0] * self.delay
        return np.zeros(1), {"target": 1.0}

    def step(self, action):
        self.pipe.append(float(action[0]))
        self.heat += 0.2 * (2 * (self.pipe[-1 - self.delay] + self.load) - self.heat)
        reading = self.np_random.normal([self.heat], self.noise)
        return reading, -abs(self.heat - 1), False, len(self.pipe) >= 100, {"target": 1.0}


def tracking(state, action, next_state, target):
    return -(next_state[..., 0] - target[0]).square()


def held(act, env, target, steps=60, dropped=()):
    """The true heats, and the actions."""
    observation, rows = env.reset(seed=1)[0], []
    for t in range(steps):
        action = act(observation * (np.nan if t in dropped else 1), target)
        observation = env.step(action)[0]
        rows.append((env.heat, action[0]))
    return np.array(rows).T


def frozen(agent):
    agent.reset()
    return lambda observation, target: agent.act(observation, explore=False, target=target)


def quickly_fitted(*logs):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plant_module, "_ROUNDS", range(0))
        patch.setattr(plant_module, "_HORIZON", 15)
        return Plant().fit(*logs)


@pytest.fixture(scope="module")
def plant():
    env, u = Oven(), np.random.default_rng(0).uniform(-1, 1, 60).repeat(3)
    y = [env.reset(seed=0)[0], *(env.step([each])[0] for each in u[:-1])]
    return quickly_fitted(u, np.array(y))


@pytest.fixture(scope="module")
def fed_plant():
    """An oven whose heat a draught changes too, and no sooner than the heater could."""
    env, random = Oven(), np.random.default_rng(0)
    u, draught = random.uniform(-0.5, 0.5, (2, 60)).repeat(3, 1)
    y = [env.reset(seed=0)[0], *(env.step([each])[0] for each in (u + draught)[:-1])]
    log = pd.DataFrame({"heater": u, "heat": np.ravel(y), "draught": draught})
    return quickly_fitted(*(log[[name]] for name in log))


@pytest.mark.parametrize(("target", "load"), [(1.0, 0), (-0.5, 0.3)])
def test_a_log_is_enough_to_hold_a_target_under_a_load(plant, target, load):
    agent = Agent(Oven(), tracking, plant=plant, **QUICK)
    heats, _ = held(frozen(agent), Oven(load=load), target, 150)
    assert abs(heats[-40:].mean() - target) < 0.02 and agent.experience.size == 179


@pytest.mark.parametrize("dynamics", [None, lambda state, action: 0.8 * state + 0.4 * action])
def test_a_fully_observed_plant_is_held_without_offset_too(dynamics):
    agent = Agent(Oven(), tracking, dynamics=dynamics, learn_every=30, **QUICK)
    agent.train(Oven(0, 0), 70, progress=False)
    heats, _ = held(frozen(agent), Oven(0, 0, load=0.3), 0.5, 40)
    assert abs(heats[-10:].mean() - 0.5) < 0.03  # the load alone would leave 0.12
    assert not agent.recipe.history


def test_history_turns_itself_on_and_survives_a_file(tmp_path):
    agent = Agent(Oven(), tracking, random_steps=70, **QUICK)
    with pytest.warns(UserWarning, match="now reads its state"):
        agent.train(Oven(), 71, progress=False)
    agent.save(tmp_path / "agent.pt")
    twins = agent, copy.deepcopy(agent), Agent.load(tmp_path / "agent.pt", tracking)
    first, *others = (held(frozen(twin), Oven(), 0.8, 30) for twin in twins)
    assert abs(first[0, -10:].mean() - 0.8) < 0.05
    np.testing.assert_array_equal(others, [first] * 2)


@pytest.mark.parametrize("seed", [0, 7])  # where the wall makes history look a sixth better
def test_rare_hits_on_a_wall_are_not_taken_for_hidden_state(seed):
    def without_the_wall(state, action):
        speed = state[..., 1] + 0.0015 * action[..., 0] - 0.0025 * (3 * state[..., 0]).cos()
        return torch.stack([state[..., 0] + speed, speed], -1)

    env, rows = gymnasium.make("MountainCarContinuous-v0"), []
    world = Agent(env, mountain_car.reward, dynamics=without_the_wall).knowledge.dynamics.world
    state = env.reset(seed=seed)[0]
    for strength in np.random.default_rng(seed).uniform(0.8, 1, 200):
        action = np.float32([strength * (0.25 if state[1] > 0 else -1)])
        rows.append((0, state, action, 0, state := env.step(action)[0], 0))
    seen = Transitions(*(torch.tensor(np.array(p)).double() for p in zip(*rows, strict=True)))
    assert seen.states[:, 0].min() < -1.19
    assert gain_from_history(world, seen, 0) is None


def test_history_serves_a_learned_reward():
    agent = Agent(Oven(), history=True, **QUICK).train(Oven(), 150, progress=False)
    heats, _ = held(frozen(agent), Oven(), None, 30)
    assert abs(heats[-10:].mean() - 1) < 0.3


def test_limits_keep_a_margin_and_the_rate_is_never_passed(plant):
    keys = {"limits": {0: (None, 1.0)}, "max_action_change": 0.2}
    agent = Agent(Oven(), tracking, plant=plant, **keys, **QUICK)
    heats, actions = held(frozen(agent), Oven(), 1.5)
    assert 0.7 < heats[-20:].mean() < heats.max() < 0.98
    assert 0.19 < np.abs(np.diff(actions, prepend=0)).max() <= 0.2


def test_a_plan_is_safe_exactly_while_its_chances_sum_to_the_risk():
    errors = torch.tensor([[9, 1.0], [9, 2.0]]).double()
    limits = Limits.of(AgentSettings(limits={1: (None, 10)}, risk=0.05), errors)
    chances = np.array([[0.02, 0.029], [0.02, 0.031], [0.4, 0.4]])
    after = torch.zeros(2, 3, 2).double()
    after[..., 1] = torch.tensor(10 - norm.isf(chances) * [1, 2]).T
    guard, totals = Guard(limits, 1), torch.tensor([1.0, 2, 3]).double()
    ranked = guard(totals, Steps(after, after, after))
    assert guard.found_safe and ranked[0] == 1 and ranked[2] < ranked[1] < 1
    guard(totals[1:], Steps(*[after[:, 1:]] * 3))
    assert not guard.found_safe


def test_the_fallback_starts_and_rescues_and_everything_is_counted(plant, caplog):
    def cool(observation, target):
        return np.array([-0.5 * target])

    keys = {"limits": {0: (None, 1.0)}, "fallback": cool, **QUICK}
    agent, rows = Agent(Oven(), tracking, **keys), []
    agent.train(Oven(), 30, rows.append, progress=False)
    assert set(agent.experience.all().actions.round(decimals=4).flatten().tolist()) == {-0.7, -0.3}
    assert (rows[0]["policy"], rows[0]["fallback_steps"], rows[0]["violations"]) == (
        "fallback",
        30,
        0,
    )

    agent = Agent(Oven(), tracking, plant=plant, **keys)
    assert agent.act([3.0], target=1) == -0.5
    agent.observe([3.0], [-0.5], 0, [3.0])
    agent.act([3.0])
    assert [(e.step, e.kind) for e in agent.events] == [
        (step, kind) for step in (0, 1) for kind in ("violation", "fallback")
    ]
    assert "entry 0 is 3, past 1" in caplog.text and agent.counts["violations"] == 2


@pytest.mark.parametrize("from_log", [True, False])
def test_dropped_readings_are_bridged_and_counted_up_to_their_limit(plant, from_log):
    env = Oven() if from_log else Oven(0, 0)
    agent = Agent(env, tracking, plant=plant if from_log else None, max_missing=3, **QUICK)
    agent.train(env, 20, progress=False)
    heats, _ = held(frozen(agent), env, 0.8, 30, dropped=(1, 2, 3, 20))
    assert heats.max() < 1 and abs(heats[-8:].mean() - 0.8) < 0.05
    assert agent.counts["missing_readings"] == 4
    agent.observe([0.8], [0.4], 0, [np.nan])
    agent.observe([np.nan], [0.4], 0, [0.8])
    agent.learn()
    assert agent.knowledge.rows == agent.experience.size
    with pytest.raises(ValueError, match="4 observations in a row"):
        held(frozen(agent), env, 0.8, 9, dropped=range(2, 6))
    with pytest.raises(ValueError, match="max_missing"):
        Agent(env).act([np.nan])


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"limits": {1: (0, 1)}}, "names entry 1"),
        ({"limits": {"jacket": (0, 1)}}, "names no entry"),
        ({"limits": {0: (2, 1)}}, "contradict"),
        ({"limits": {0: (None, None)}}, "both sides"),
        ({"limits": {0: 90}}, "low, high"),
        ({"limits": {0: (float("nan"), 1)}}, "finite number"),
        ({"risk": 1}, "risk"),
        ({"max_action_change": [1, 2]}, "takes 1"),
        ({"max_action_change": 0}, "positive"),
        ({"history": True, "posterior": "gp"}, "reads history"),
    ],
)
def test_bad_settings_are_refused_before_a_step(keys, said):
    with pytest.raises(ValueError, match=said):
        Agent(Oven(), **keys)


def test_limits_keep_plans_long_under_a_value():
    agent = Agent(Oven(), value=True, limits={0: (0, 1)}, fallback=np.negative)
    assert agent.recipe.search(guided=True).horizon == 30


def test_what_is_missing_is_named(plant):
    with pytest.warns(UserWarning, match="limits cannot protect"):
        Agent(Oven(), limits={0: (0, 1)})
    with pytest.raises(ValueError, match="needs reward"):
        Agent(Oven(), plant=plant)
    agent = Agent(Oven(), tracking, plant=plant)
    with pytest.raises(ValueError, match="takes a target"):
        agent.act([0.0])
    with pytest.raises(ValueError, match="targets="):
        agent.policy()


def test_predict_takes_a_target_for_each_row(plant):
    agent = Agent(Oven(), tracking, plant=plant, **QUICK)
    actions, _ = agent.predict(np.zeros((2, 1)), target=[[1.5], [-1.5]])
    assert actions[0, 0] > 0.5 and actions[1, 0] < -0.5


def test_the_exported_policy_is_the_module_and_is_safe(plant, tmp_path, monkeypatch):
    onnxruntime = pytest.importorskip("onnxruntime")
    monkeypatch.setattr(regulator, "_ROUNDS", 30)
    monkeypatch.setattr(policy_module, "_HORIZONS", 0.7)
    monkeypatch.setattr(policy_module, "_TRIALS", 3)
    keys = {"max_action_change": 0.5, "limits": {0: (None, 1.5)}, **QUICK}
    agent, made = Agent(Oven(), tracking, plant=plant, **keys), []
    train = regulator.regulator
    monkeypatch.setattr(policy_module, "regulator", lambda *a: made[0] if made else keep(train(*a)))

    def keep(law):
        made.append(law)
        return law

    scores = agent.export(path := tmp_path / "policy.onnx", targets=[-1, 1])
    assert 2 * scores["planner"] < scores["policy"] < 0
    assert bytes(Path(regulator.__file__).parent) not in path.read_bytes()
    session, policy = onnxruntime.InferenceSession(path), agent.policy()
    memory, steps = np.zeros((3, policy.memory_size), "f"), iter(range(999))
    faults = {20: np.nan, 21: np.nan, 25: -9999, 26: -9999, 30: -np.inf}

    def act(observation, target):
        nonlocal memory
        observation = np.array([faults.get(next(steps), observation[0])])
        given = {"observation": np.tile(observation, (3, 1)), "target": np.full((3, 1), target)}
        inputs = {name: value.astype("f") for name, value in given.items()}
        actions, memory = session.run(None, inputs | {"memory": memory})
        np.testing.assert_allclose(actions[:1], policy(observation[None], target=target), atol=1e-3)
        return actions[0]

    heats, actions = held(act, Oven(), -0.8, 50)
    assert np.abs(heats[20:] + 0.8).max() < 0.15 and np.abs(np.diff(actions)).max() <= 0.5
    planned = held(frozen(agent), Oven(), -0.8, 50)[1]
    assert np.abs(np.diff(actions[15:])).mean() < 2 * np.abs(np.diff(planned[15:])).mean()
    # It takes over from 0.9, and leaves a limit as fast as it may, whatever the target says.
    memory[:], memory[:, 0] = 0, 0.9
    policy.reset(action=[0.9])
    cooling = [act([1.6], 5.0)[0] for _ in range(4)]
    np.testing.assert_allclose(cooling, [0.4, -0.1, -0.6, -1], atol=1e-5)


def test_further_targets_are_served_by_an_agent_that_has_a_value(plant, monkeypatch):
    monkeypatch.setattr(regulator, "_ROUNDS", 15)
    monkeypatch.setattr(policy_module, "_HORIZONS", 0.5)
    monkeypatch.setattr(policy_module, "_TRIALS", 1)
    agent = Agent(Oven(), tracking, plant=plant, **QUICK)
    agent.act([0.0], target=1)
    policy = agent.learn(updates=2).policy(targets=[-1, 1])
    heats, _ = held(lambda reading, target: policy(reading[None], target)[0], Oven(), -1, 30)
    assert abs(heats[-10:].mean() + 1) < 0.3


def test_a_value_s_policy_holds_its_last_reading_through_a_gap():
    keys = {"value": True, "random_steps": 12, "max_missing": 2, "learner": {"width": 16}}
    policy = Agent(Oven(), **keys).train(Oven(), 12, progress=False).policy()
    first, bridged, other = (float(policy([[reading]])) for reading in (0.3, np.nan, 0.1))
    assert first == bridged != other


def test_a_takeover_starts_from_the_given_action_or_else_the_fallback_s(plant):
    keys = {"max_action_change": 0.02, **QUICK}
    agent = Agent(Oven(), tracking, fallback=lambda _: [0.6], **keys)
    assert agent.act([1.2], explore=False, target=1) == np.float32(0.6)
    agent = plant.agent(**keys)
    agent.reset(action=[-0.7])
    assert agent.act([-1.4], target=1) == pytest.approx(-0.68, abs=1e-6)
    with pytest.raises(ValueError, match="outside the action space"):
        agent.reset(action=[60])


@pytest.mark.parametrize(
    ("code", "steps"), [(-9999, [8]), (-127, [8, 9]), (9.9e37, [0]), (850, [8])]
)
@pytest.mark.parametrize("from_log", [True, False])
def test_a_glitch_is_bridged_reported_and_never_learned(plant, from_log, code, steps):
    def loop(reading):
        assert abs(reading[0]) < 10
        return np.clip(0.5 - reading / 2, -1, 1)

    env, keys = Oven(0, 0.01), {"limits": {0: (None, 3)}, "fallback": loop, **QUICK}
    agent = Agent(env, tracking, plant=plant if from_log else None, random_steps=20, **keys)
    agent.train(env, 1 if from_log else 20, progress=False).reset()
    reading = env.reset(seed=0)[0] if 0 not in steps else np.array([code])
    for step in range(1, 14):
        action = agent.act(reading, target=0.5)
        after = env.step(action)[0] if step not in steps else 0 * env.step(action)[0] + code
        agent.observe(reading, action, 0, reading := after)
    agent.learn()
    assert [e.step for e in agent.events if e.kind == "glitch"] == steps
    assert agent.counts["violations"] == 0 and abs(env.heat - 0.5) < 0.5
    assert agent.experience.all().next_states.nan_to_num().abs().max() < 3
    assert agent.knowledge.limits.errors[0] < 0.2


def test_a_real_jump_is_soon_believed_and_an_error_code_never_is(plant):
    def kinds(readings, **keys):
        agent = plant.agent(**keys, **QUICK)
        actions = [agent.act([reading], target=0)[0] for reading in readings]
        return [event.kind for event in agent.events], actions

    assert kinds([0, 6, 6.1, 6.2, 6.3, 6.4])[0] == ["glitch"] * 3
    with pytest.raises(ValueError, match="reads -127 again and again"):
        kinds([0, *[-127] * 5])
    events, actions = kinds([0, *[850] * 6], limits={0: (None, 1)}, fallback=lambda _: [-0.5])
    assert actions[1:] == [-0.5] * 6 and events.count("violation") == 5


def test_past_a_limit_the_fallback_acts_undithered_and_a_new_load_is_soon_met():
    def loop(reading):
        return np.clip(0.3 - reading, -1, 1)

    keys = {"limits": {0: (None, 1)}, "fallback": loop, "history": False, **QUICK}
    agent = Agent(Oven(), lambda state, action, after: after[..., 0], random_steps=40, **keys)
    assert {float(agent.act(np.array([2.0]))[0]) for _ in range(20)} == {-1}
    agent.train(Oven(0, 0.005), 60, progress=False)
    before = agent.counts
    heats, actions = held(frozen(agent), Oven(0, 0, load=0.6), None, 60)
    past = np.flatnonzero(heats[:-1] > 1)
    np.testing.assert_allclose(actions[past + 1], loop(heats[past]), atol=1e-6)
    assert 0 < agent.counts["violations"] - before["violations"] < 10
    assert 0.8 < heats[-20:].mean() < heats[-20:].max() < 1


def test_a_model_that_misses_a_resonance_earns_no_room():
    class Spring(Oven):
        speed = 0.0

        def step(self, action):
            self.pipe.append(float(action[0]))
            self.speed += 0.09 * (self.pipe[-3] - self.heat) - 0.04 * self.speed
            self.heat += self.speed
            return self.np_random.normal([self.heat], 0.02), 0, False, False, {"target": 0.5}

    keys = {"limits": {0: (-1.2, 1.2)}, "history": False, "learn_every": 30, **QUICK}
    agent = Agent(Spring(), tracking, fallback=lambda _: [0.3], **keys)
    agent.train(Spring(), 150, progress=False)
    assert agent.counts["violations"] == 0
    assert (agent.experience.all().actions - 0.3).abs().max() < 0.4


def test_a_log_in_other_units_or_at_another_period_is_refused(plant):
    for low, high in ((0, 1), (-100, 100)):
        env = Oven()
        env.action_space = gymnasium.spaces.Box(low, high, (1,))
        with pytest.raises(ValueError, match=r"'input_0' logged from -0\.99.* same units"):
            Agent(env, tracking, plant=plant)
    with pytest.raises(ValueError, match="Drop action_repeat"):
        Agent(Oven(), tracking, plant=plant, action_repeat=2)


def test_a_measured_disturbance_is_met_in_time_and_names_survive_a_file(fed_plant, tmp_path):
    agent = fed_plant.agent("heat", bounds={"heater": (-1, 1)}, limits={"heat": (None, 2)}, **QUICK)
    agent.save(tmp_path / "agent.pt")

    def error(agent, share):
        env, errors = Oven(), []
        reading = env.reset(seed=1)[0]
        for step in range(48):
            draught = 0.4 * (-1) ** (step // 12)
            told = {"target": {"heat": 0}, "disturbance": {"draught": share * draught}}
            action = agent.act({"heat": reading[0]}, **told)
            agent.observe(reading, action, 0, reading := env.step(action + draught)[0])
            errors.append(abs(env.heat))
        return np.mean(errors)

    loaded = Agent.load(tmp_path / "agent.pt")
    assert error(loaded, 1) < error(agent, 0) / 3
    assert loaded.experience.all().actions[-1, 1] == -0.4
    loaded.act([0.0], disturbance=-9999)
    assert loaded.events[-1][2:] == ("glitch", "draught reads -9999")
    loaded.reset()
    with pytest.raises(ValueError, match="Pass disturbance="):
        loaded.act([0.0], target=0)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"track": "hat"}, r"names no entry with 'hat'. Choose from \['heat'\]"),
        ({"track": ["heat", 0]}, "twice"),
        ({"track": 0, "reward": tracking}, "not both"),
        ({"bounds": {"draught": (0, 1)}}, r"Choose from \['heater'\]"),
        ({"bounds": {"heater": (1, 0)}}, "no room"),
        ({"bounds": {"heater": 1}}, "low, high"),
        ({"bounds": {"heater": (0, np.inf)}}, "finite"),
        ({"max_action_change": {"heat": 1}}, "names no entry"),
    ],
)
def test_a_plant_s_controller_refuses_what_its_log_does_not_have(fed_plant, keys, said):
    with pytest.raises(ValueError, match=said):
        fed_plant.agent(**keys)


def test_background_updates_equal_those_in_front_and_a_failure_is_survived():
    def reward(state, action, next_state):
        return -next_state[..., 0].abs()

    agents = [Agent(Oven(), reward, background=b, random_steps=20, **QUICK) for b in (False, True)]
    for agent in agents:
        agent.train(Oven(0, 0), 20, progress=False)
    assert agents[0].predict([0.5])[0] == agents[1].predict([0.5])[0]
    good = agent.knowledge
    # Its process is tied to a second controller too, and ends when that is killed.
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as controller:
        agent._background._pool.submit(background._serve, controller.pid).result()
        controller.kill()
    assert agent._background._pool.submit(time.sleep, 20).exception() is not None
    agent.observe([0.5], [0.1], 0, [0.44])
    with pytest.warns(UserWarning, match="last good model carries on"):
        agent.learn()
    assert agent.knowledge is good and agent.counts["failed_updates"] == 1
    with warnings.catch_warnings(action="error"):
        for _ in range(4):
            agent.observe([0.5], [0.1], 0, [0.44])
    assert agent.knowledge is good  # its process is still starting, and nothing waited for it
    agent.learn()
    assert agent.knowledge.rows == 25
