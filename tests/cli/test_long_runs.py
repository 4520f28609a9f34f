import importlib.util
import json
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest

from proxygp.control import recipe
from proxygp.control.loop.trainer import Trainer
from proxygp.reporting import training_files

QUIET = ("animation=false", "wandb.mode=disabled")
VALUED = ("random_steps=10", "learn_every=8", "prior.rows=20", *QUIET)


class Rig(gymnasium.Env):
    """All instances drive one simulator, whose position counts the steps."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gymnasium.spaces.Discrete(2)
    position = np.zeros(1)

    def reset(self, *, seed=None, options=None):
        self.position[:] = 0
        return self.position, {}

    def step(self, action):
        self.position += 1
        return self.position, float(action), False, False, {}


class OldReset(Rig):
    def reset(self):
        return self.position


class BareReset(Rig):
    def reset(self, **_):
        return self.position


class OldStep(Rig):
    def step(self, action):
        return self.position, 0.0, False, {}


@pytest.fixture
def custom():
    def register(kind, steps):
        gymnasium.register("Own-v0", kind, max_episode_steps=steps)
        return "env=custom", "env.id=Own-v0"

    yield register
    del gymnasium.registry["Own-v0"]


def test_max_timesteps_alone_ends_a_run_and_short_episodes_are_saved_seldom(
    proxygp, custom, monkeypatch, capsys
):
    saves, save = [], training_files.save
    monkeypatch.setattr(training_files, "save", lambda *a: (saves.append(a[1].timesteps), save(*a)))
    settings = *custom(Rig, 1), "random_steps=999", *QUIET
    assert len(proxygp.episodes(proxygp("train", *settings, "max_timesteps=200"))["episode"]) == 200
    assert "200/200" in capsys.readouterr().err
    assert saves[-1] == 200 and sum(saves) < 25 * 200
    for into, limits, expected in (("a", [], 6), ("b", ["max_timesteps=50", "episodes=3"], 3)):
        run = proxygp("train", *settings, *limits, into=into)
        assert len(proxygp.episodes(run)["episode"]) == expected


def test_an_interruption_keeps_the_episodes_since_the_last_checkpoint(proxygp, custom, monkeypatch):
    play = Trainer.run_episode

    def interrupted(trainer, *arguments):
        play(trainer, *arguments)
        if trainer.timesteps == 64:
            raise KeyboardInterrupt
        return trainer.records[-1]

    monkeypatch.setattr(training_files, "_GROWTH", 2)
    monkeypatch.setattr(Trainer, "run_episode", interrupted)
    with pytest.raises((SystemExit, KeyboardInterrupt)):
        proxygp("train", *custom(Rig, 1), "random_steps=999", "max_timesteps=99", *QUIET)
    assert len(pd.read_csv("run/transitions.csv")) == len(proxygp.episodes("run")["episode"]) == 64


def test_a_long_run_gets_a_value_resumes_exactly_and_plays_its_policy(proxygp, monkeypatch):
    monkeypatch.setattr(recipe, "LONG_RUN", 20)
    settings = "env.max_steps=20", "env.action_repeat=2", *VALUED
    proxygp.resume(run := proxygp("train", *settings, "max_timesteps=50"), "max_timesteps=70")
    unbroken = proxygp("train", *settings, "max_timesteps=70", into="unbroken")
    assert proxygp.episodes(run) == proxygp.episodes(unbroken)
    assert proxygp.episodes(run)["timesteps"] == ["20", "40", "60", "70"]
    assert len(pd.read_csv(run / "transitions.csv")) == 35
    assert json.loads((run / "prior.json").read_text())["inputs"][4:] == ["action_0", "cos_state_2"]
    played = [
        pd.read_csv(
            proxygp("evaluate", "run=run", "episodes=1", f"act={act}", into=act) / "evaluation.csv"
        )
        for act in ("planner", "policy")
    ]
    assert (
        played[0].steps[0] == played[1].steps[0] == 20
        and played[0].reward[0] != played[1].reward[0]
    )


@pytest.mark.parametrize(
    ("override", "world"), [("posterior=anchored", "posterior"), ("seed=0", "auto")]
)
def test_a_key_of_the_posterior_that_is_named_keeps_its_meaning(proxygp, override, world):
    run = proxygp("train", "max_timesteps=1", override, *QUIET)
    assert json.loads((run / "run.json").read_text())["origin"]["config"]["world"]["name"] == world


def test_evaluation_cannot_disturb_an_episode_on_the_same_simulator(proxygp, custom):
    run = proxygp.train(*custom(Rig, 12), "episodes=1", "evaluate_every=5", "evaluation_episodes=1")
    assert pd.read_csv(run / "transitions.csv").next_state_0.tolist() == list(range(1, 13))
    assert pd.read_csv(run / "evaluation.csv").timesteps.tolist() == [5, 10]


@pytest.mark.parametrize(
    ("kind", "call"), [(OldReset, "reset"), (BareReset, "reset"), (OldStep, "step")]
)
def test_the_old_gym_api_is_refused_in_one_message(proxygp, custom, kind, call):
    message = proxygp.refusal(proxygp.train, *custom(kind, 12))
    assert f"environment's {call}" in message and "Gymnasium's API" in message


@pytest.mark.filterwarnings("ignore:.*Swig|.*swig")
@pytest.mark.parametrize(
    ("name", "module", "states"),
    [("dm_control/cartpole-swingup-v0", "dm_control", 5), ("LunarLander-v3", "Box2D", 8)],
)
def test_the_extras_work_with_no_other_key(proxygp, name, module, states):
    if not importlib.util.find_spec(module):
        pytest.skip(f"needs {module}")
    settings = "env=custom", f"env.id={name}", "max_timesteps=4", *QUIET
    first, again = (
        pd.read_csv(proxygp("train", *settings, into=n) / "transitions.csv") for n in "ab"
    )
    assert first.filter(regex="^state").shape == (4, states) and first.equals(again)


def test_a_missing_extra_is_named(proxygp, monkeypatch):
    monkeypatch.setitem(sys.modules, "dm_control", None)
    message = proxygp.refusal(proxygp.train, "env=custom", "env.id=dm_control/walker-walk-v0")
    assert "setup.sh dm_control" in message and not Path("run").exists()
