"""Every kind of world, on a linear system whose distribution is known in closed form."""

from functools import cache

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from scipy.signal import lfilter

from proxygp import Agent, Plant, World
from proxygp.errors import InputError

A, B, NOISE, LENGTH = np.array([[0.8, 0.2], [-0.2, 0.7]]), np.array([0.0, 0.5]), 0.05, 50
pytestmark = pytest.mark.filterwarnings("ignore:.*(Box observation|having a spec|true ceiling)")


class Spring(gymnasium.Env):
    observation_space = spaces.Box(-9, 9, (2,), np.float32)
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.uniform(-0.5, 0.5, 2), 0
        return self.x.astype("f4"), {}

    def step(self, action):
        self.x, self.t = A @ self.x + B * action + NOISE * self.np_random.normal(size=2), self.t + 1
        return self.x.astype("f4"), -self.x[0], False, self.t == LENGTH, {}


def dynamics(state, action):
    return state @ torch.tensor(A.T).to(state) + action * torch.tensor(B).to(state)


def reward(state, action, next_state):
    return -next_state[..., 0]


class LeastSquares(World):
    def __init__(self):
        self.x, self.y = torch.empty(0, 3), torch.empty(0, 2)

    def learn(self, states, actions, next_states):
        self.x = torch.cat([self.x, torch.cat([states, actions], 1)])
        self.y = torch.cat([self.y, next_states])
        self.weights = self.x.pinverse() @ self.y

    def step(self, states, actions):
        return (torch.cat([states, actions], 1) @ self.weights)[None]


KINDS = {
    "own": {"world": LeastSquares()},
    "posterior": {"world": "posterior"},
    "networks": {"world": "networks"},
    "known": {"dynamics": dynamics, "reward": reward},
}


def steps(env, seed):
    env.action_space.seed(seed)
    before, over = env.reset(seed=seed)[0], False
    while not over:
        after, paid, terminated, truncated, _ = env.step(action := env.action_space.sample())
        yield before, action, paid, after, terminated
        before, over = after, terminated or truncated


def taught(env, episodes, **settings):
    agent = Agent(env, value=False, random_steps=episodes * 25, learn_every=None, **settings)
    for seed in range(episodes):
        agent.reset()
        for step in steps(env, seed):
            agent.observe(*step)
    agent.learn()
    return agent


@cache
def agent_of(kind):
    return taught(Spring(), 6, **KINDS[kind])


@pytest.mark.parametrize("kind", KINDS)
def test_predict_gives_the_systems_mean_and_noise(kind):
    errors, stds = [], []
    for seed in range(10, 16):
        before, actions, _, after, _ = map(np.array, zip(*steps(Spring(), seed), strict=True))
        mean, std = agent_of(kind).world.predict(before, actions)
        assert np.sqrt(np.mean((mean - before @ A.T - actions * B) ** 2)) < 1.2 * NOISE
        errors, stds = [*errors, after - mean], [*stds, std]
    if kind == "known":
        assert not np.any(stds)
    else:
        assert 0.9 <= np.mean(np.abs(errors) <= 1.96 * np.array(stds)) <= 0.995


@pytest.mark.parametrize("kind", KINDS)
def test_rollouts_spread_as_the_system_does(kind):
    world, plan = agent_of(kind).world, np.sin(np.arange(8.0))[:, None] / 2
    paths = world.rollout([0.0, 0.0], plan, draws=200)
    mean, covariance = np.zeros(2), np.zeros((2, 2))
    for action in plan:
        mean, covariance = A @ mean + B * action, A @ covariance @ A.T + NOISE**2 * np.eye(2)
    assert paths.shape == (200, 8, 2)
    assert paths[:, -1].mean(0) == pytest.approx(mean, abs=0.12)
    ratio = paths[:, -1].std(0) / np.sqrt(covariance.diagonal())
    assert (ratio < 1e-4).all() if kind == "known" else ((ratio > 0.7) & (ratio < 2)).all()
    assert np.array_equal(world.rollout([0.0, 0.0], plan, draws=200), paths)


@pytest.mark.parametrize("kind", KINDS)
def test_the_environment_is_valid_and_pays_the_real_rewards(kind):
    env = agent_of(kind).world.as_env()
    check_env(env)
    before, _, rewards, after, _ = map(np.array, zip(*steps(env, 0), strict=True))
    assert len(rewards) == LENGTH and np.abs(rewards + after[:, 0]).mean() < 2 * NOISE
    assert before[0].tolist() in [Spring().reset(seed=seed)[0].tolist() for seed in range(6)]


def test_a_policy_may_take_one_observation_or_many():
    world, gain = agent_of("known").world, np.array([[-1.0, -3.0]])
    module = torch.nn.Linear(2, 1, bias=False)
    module.weight.data = torch.tensor(gain).float()
    expected = [np.array([0.5, 0.4])]
    for _ in range(4):
        expected.append(A @ expected[-1] + B * np.clip(gain @ expected[-1], -1, 1))
    for policy in (lambda x: gain @ x, lambda x: -x[0] - 3 * x[1], lambda x: x @ gain.T, module):
        paths = world.rollout(expected[0], policy, draws=2, steps=4)
        np.testing.assert_allclose(paths, [expected[1:]] * 2, atol=1e-6)


def test_a_plants_past_and_disturbances_reach_its_forecasts():
    u, d, noise = np.random.default_rng(0).uniform(-1, 1, (3, 200, 1))
    y = lfilter([0, 0, 1], [1, -0.6], u, 0) + lfilter([0, 0.5], [1, -0.6], d, 0) + 0.01 * noise
    plant = Plant(prior="default").fit(u, y, disturbances=d)
    world = plant.agent(track=0, bounds={0: (-1, 1)}).world
    mean, std = world.predict(y[:40], u[:40], disturbance=d[:40])
    assert np.abs(mean - y[1:41])[10:].max() < 0.05 and 0.002 < std.mean() < 0.03
    assert np.mean(np.abs(mean - y[1:41])[10:] <= 1.96 * std[10:]) > 0.85
    paths = world.rollout(y[30], u[30:40], past=(y[:30], u[:30], d[:30]), disturbance=d[30:40])
    np.testing.assert_allclose(paths.mean(0), y[31:41], atol=0.05)
    check_env(env := world.as_env(target=0))
    assert env.reset(seed=0, options={"disturbance": 0.8})[1] == {"target": 0, "disturbance": 0.8}
    assert [env.step([0])[0] for _ in range(20)][-1] == pytest.approx(0.8 * 0.5 / 0.4, abs=0.15)


def test_a_target_sets_the_reward():
    def tracking(state, action, next_state, target):
        return -(next_state[..., 0] - target[0]).abs()

    agent = Agent(Spring(), tracking, dynamics=dynamics)
    with pytest.raises(InputError, match="target"):
        agent.world.as_env()
    env = agent.world.as_env(Spring(), target=3)
    assert env.reset(options={"observation": [1, 0]})[1] == {"target": 3}
    observation, paid, *_ = env.step([0])
    assert observation in Spring.observation_space and paid == pytest.approx(-2.2)


def test_discrete_actions_nested_observations_and_learned_endings():
    def nested(x):
        return {"pole": x[2:], "cart": x[:2], "left": int(x[0] < 0)}

    box = spaces.Box(-9, 9, (2,))
    space = spaces.Dict([("pole", box), ("cart", box), ("left", spaces.Discrete(2))])
    real = gymnasium.wrappers.TransformObservation(gymnasium.make("CartPole-v1"), nested, space)
    world = taught(real, 8, world="posterior", random_episodes=8, prior="default").world
    for env in (world.as_env(), world.as_env(real)):
        check_env(env)
        assert list(env.observation_space) == list(space) and env.action_space == real.action_space
        assert 10 < np.mean([len([*steps(env, seed)]) for seed in range(8)]) < 60
    before, actions, *_ = zip(*steps(real, 20), strict=True)
    flat = [spaces.flatten(space, own) for own in before]
    np.testing.assert_allclose(world.predict(before, actions), world.predict(flat, actions))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda world: world.predict(np.zeros((3, 5)), np.zeros((3, 1))), "shape"),
        (lambda world: world.predict(np.zeros((3, 2)), np.zeros((4, 1))), r"\[3, 1\]"),
        (lambda world: world.predict([0, np.nan], [0]), "NaN"),
        (lambda world: world.predict([0, 0], [7]), "outside"),
        (lambda world: world.rollout([0, 0], lambda x: 0), "steps="),
        (lambda world: world.rollout([0, 0], [[0]], draws=0), "draws"),
        (lambda world: world.as_env(gymnasium.make("Pendulum-v1")), "other spaces"),
        (lambda _: Agent(Spring()).world.as_env(), "no world yet"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call(agent_of("known").world)
