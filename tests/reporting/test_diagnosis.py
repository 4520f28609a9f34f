import json

import gymnasium
import numpy as np
import pytest
import torch
from PIL import Image

from proxygp import Agent
from proxygp.cli.main import main
from proxygp.control import pendulum
from proxygp.control.diagnosis import diagnose
from proxygp.control.loop.recording import play
from proxygp.reporting.world_panels import world_metrics


class Slider(gymnasium.Env):
    """The action moves the first entry, which is paid. The second is noise that nothing reads."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, gain=0.2):
        self.gain = gain

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = np.array([1.0, self.np_random.normal()])
        return self.x, {"target": -0.5}

    def step(self, action):
        self.x = np.array([self.x[0] + self.gain * np.tanh(2 * action[0]), 0.9 * self.x[1]])
        return self.x, -abs(self.x[0]), False, False, {"target": 0.5}


def slider(gain=0.2):
    return gymnasium.wrappers.TimeLimit(Slider(gain), 20)


def examined(agent, env, decisions=20):
    played = [play(agent.knowledge, env, number, 0) for number in (1, 2)]
    return diagnose(agent.knowledge, agent.experience.all(), played, 1, decisions, 0)


def test_a_world_is_blamed_only_where_the_environment_has_left_it():
    agent = Agent(slider(), horizon=5, trajectories=30, learn_every=20, random_episodes=3)
    agent.train(slider(), 100, progress=False)
    sound, changed = (world_metrics(examined(agent, slider(gain))) for gain in (0.2, -0.2))
    assert sound["at_fault"] == "policy" and "world" not in sound["verdict"]
    assert sound["imagined_return"] == pytest.approx(sound["real_return"], abs=1.5)
    assert changed["at_fault"] == "world" and "promises too much" in changed["verdict"]
    assert changed["coverage"][4] < 0.6 < sound["coverage"][4]
    assert changed["error"][0] > changed["no_change"][0] and sound["error"][0] < 0.1
    shares = sound["relevance"]["state_0"]
    assert max(shares, key=shares.get) == "action_0" and sum(shares.values()) == pytest.approx(1)


def test_true_dynamics_imagine_the_real_episode_with_its_targets_and_held_actions():
    def dynamics(state, action):
        return torch.cat([state[..., :1] + 0.2 * (2 * action).tanh(), 0.9 * state[..., 1:]], -1)

    def reward(state, action, next_state, target):
        return -(next_state[..., 0] - target[0]).abs()

    agent = Agent(slider(), reward, dynamics=dynamics, action_repeat=2, horizon=3, trajectories=30)
    diagnosis = examined(agent, slider(), 10)
    assert diagnosis.horizons.error.max() < 1e-4 and (diagnosis.horizons.coverage == 1).all()
    assert [len(own) for own in diagnosis.rewards["imagined"]] == [10, 10]
    assert diagnosis.rewards["imagined"][0][0] < -2 and diagnosis.rewards["imagined"][0][-1] > -0.3


def test_a_planner_that_cannot_see_ahead_is_blamed():
    env = gymnasium.make("Pendulum-v1", max_episode_steps=30)
    agent = Agent(env, pendulum.reward, dynamics=pendulum.dynamics, horizon=1, trajectories=20)
    metrics = world_metrics(examined(agent, env, 30))
    assert metrics["at_fault"] == "policy" and metrics["relevance"] == {}
    assert metrics["imagined_returns"] == pytest.approx(metrics["real_returns"], rel=0.02)


def test_the_command_writes_its_picture_and_its_numbers(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tiny = ["episodes=2", "env.max_steps=12", "planner.horizon=4", "planner.trajectories=20"]
    tiny += ["learn_every=18", "animation=false", "wandb.mode=disabled"]
    main(["train", *tiny, "hydra.run.dir=run"])
    main(["diagnose", "run=run", "episodes=2", "hydra.run.dir=out"])
    main(["evaluate", "run=run", "episodes=2", "hydra.run.dir=played"])
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    played = np.loadtxt(tmp_path / "played/evaluation.csv", delimiter=",", skiprows=1)
    assert metrics["real_returns"] == pytest.approx(played[:, 2], rel=1e-4)
    assert (
        metrics["horizon"] == list(range(1, 13)) and metrics["verdict"] in capsys.readouterr().out
    )
    assert Image.open(tmp_path / "out/world.png").width > 1000
