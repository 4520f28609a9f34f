from importlib.util import find_spec

import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from scipy.integrate import solve_ivp

from proxygp.control import cartpole
from proxygp.control.loop.environments import make_env, start
from proxygp.control.settings import TaskSettings
from proxygp.control.task.task import Task

G, POLE, TOTAL, LENGTH, FRICTION = 9.82, 0.5, 1.0, 0.6, 0.1


@pytest.mark.filterwarnings("ignore:.*infinity")
def test_cartpole_is_a_valid_environment_that_renders(shipped):
    env = make_env(shipped("cartpole"), render_mode="rgb_array")
    check_env(env.unwrapped)
    env.reset(seed=0)
    env.unwrapped.state = np.array([0, 0, np.pi / 2, 0])
    _, columns = np.where((env.render() == (178, 34, 34)).all(-1))
    assert columns.max() <= 242 and columns.min() < 200  # the tip is at x − l sin θ


def test_cartpole_step_matches_scipy():
    def rate(_, state, u):
        _, v, angle, w = state
        s, c, m, push = np.sin(angle), np.cos(angle), POLE, u - FRICTION * v
        a = (-2 * m * LENGTH * w**2 * s + 3 * m * G * s * c + 4 * push) / (4 * TOTAL - 3 * m * c**2)
        turning = -3 * m * LENGTH * w**2 * s * c + 6 * TOTAL * G * s + 6 * push * c
        return [v, a, w, turning / (4 * LENGTH * TOTAL - 3 * m * LENGTH * c**2)]

    rng = np.random.default_rng(0)
    states, actions = rng.normal(0, 2, (10, 4)), rng.uniform(-1, 1, (10, 1))
    expected = [
        solve_ivp(rate, (0, 0.02), s, args=(10 * a[0],), rtol=1e-10, atol=1e-10).y[:, -1]
        for s, a in zip(states, actions, strict=True)
    ]
    actual = cartpole.dynamics(torch.tensor(states), torch.tensor(actions))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize(("friction", "conserved"), [(0.0, True), (0.1, False)])
def test_only_the_frictionless_cartpole_conserves_energy(shipped, friction, conserved):
    def energy(state):
        _, v, angle, w = state
        kinetic = TOTAL * v**2 / 2 + POLE * LENGTH * w * (LENGTH * w / 6 - v * np.cos(angle) / 2)
        return kinetic + POLE * G * LENGTH / 2 * np.cos(angle)

    env = make_env(shipped("cartpole", kwargs={"friction": friction}))
    env.reset(seed=0)
    env.unwrapped.state = start = np.array([0, 0.5, 0.8, 1.0])
    drift = max(abs(energy(env.step(np.zeros(1, "f4"))[0]) - energy(start)) for _ in range(200))
    assert (drift < 1e-3) == conserved


def test_cartpole_reward():
    states = torch.tensor([[0, 0, 0, 0], [0, 0, np.pi, 0], [1.2, 0, np.pi / 2, 0], [9, 0, 0, 0]])
    np.testing.assert_allclose(
        cartpole.reward(None, None, states), [1, 0, 2**0.5 / 4, 0], atol=1e-6
    )


@pytest.mark.parametrize("name", ["cartpole", "pendulum", "mountain_car", "reacher"])
def test_batched_functions_agree_with_the_environment(shipped, name):
    if name == "reacher":
        pytest.importorskip("mujoco")
    settings = shipped(name)
    env = make_env(settings)
    functions = {key: getattr(settings, key) for key in ("reward", "termination", "dynamics")}
    task = Task.of(env, **functions)
    env.action_space.seed(0)
    state, ended, truncated = env.reset(seed=0)[0], False, False
    while not (ended or truncated):
        action = np.sign(state[1:]) if name == "mountain_car" else env.action_space.sample()
        action[action == 0] = 1
        after, reward, ended, truncated, _ = env.step(action)
        s, a, n = (torch.tensor(v, dtype=torch.float64) for v in (state, action, after))
        assert float(task.reward(s, a, n)) == pytest.approx(reward, abs=1e-5)
        assert ended == bool(task.termination and task.termination(n))
        if task.dynamics:
            np.testing.assert_allclose(task.dynamics(s, a), after, atol=1e-5)
        state = after
    assert ended == (name == "mountain_car")


def test_inverted_pendulum_terminates_where_mujoco_does(shipped):
    pytest.importorskip("mujoco")
    env = make_env(settings := shipped("inverted_pendulum"))
    task = Task.of(env, termination=settings.termination)
    env.reset(seed=0)
    flags = []
    for _ in range(30):
        state, _, terminated, _, _ = env.step(np.full(1, 0.1, "f4"))
        flags.append(terminated)
        assert bool(task.termination(torch.tensor(state))) == terminated
    assert not flags[0] and flags[-1]


@pytest.mark.filterwarnings("ignore:.*Swig|.*swig")
@pytest.mark.parametrize(
    ("changes", "steps"),
    [
        ({}, 1000),
        ({"max_steps": 1100}, 1100),
        ({"max_steps": 7}, 7),
        ({"kwargs": {"time_limit": 0.07}}, 7),
        ({"kwargs": {"task_kwargs": {"time_limit": 12}}}, 1200),
    ],
)
def test_dm_control_keeps_to_the_length_asked_for_and_to_real_time(changes, steps):
    if not find_spec("dm_control"):
        pytest.skip("needs dm_control")
    env = make_env(TaskSettings("dm_control/cartpole-swingup-v0", **changes))
    env.reset(seed=0)
    assert [env.step(np.zeros(1))[3] for _ in range(steps)].index(True) == steps - 1
    assert env.metadata["render_fps"] == pytest.approx(100)  # a step is 0.01 s


def test_an_episode_seeds_no_gpu(shipped, monkeypatch):
    seeded = []
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeded.append)
    draws = []
    for _ in range(2):
        start(make_env(shipped("cartpole")), 0, 1)
        draws.append(torch.rand(()))
    assert draws[0] == draws[1] and not seeded
