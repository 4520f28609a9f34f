"""Runs that are stopped, that learn from logs, or that others made."""

import json
import shutil
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch

from proxygp import Agent
from proxygp.cli.trust import foreign_code

pytestmark = pytest.mark.usefixtures("undrawn")

MODULE = """
import gymnasium, numpy as np, pathlib

pathlib.Path("imported").touch()
TODAY = {"start": 80.0, "draught_from": 99, "stop_at": None}

class Oven(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gymnasium.spaces.Box(0, 1, (1,), np.float64)

    def __init__(self, pay=1.0, flag=None):
        self.pay, self.flag = pay, flag

    def reset(self, *, seed=None, options=None):
        self.heat, self.time = np.array([TODAY["start"]]), 0
        return self.heat, {}

    def step(self, action):
        self.time += 1
        if self.time == TODAY["stop_at"]:
            raise KeyboardInterrupt
        self.heat += 2 if self.time < TODAY["draught_from"] else 1
        return self.heat, self.pay, False, False, {self.flag: self.time == 3}

class Paid(gymnasium.Wrapper):
    '''It pays its normalised reading, and has a setting as well as a state.'''

    def __init__(self, env, gain):
        super().__init__(env)
        self.gain = gain

    def step(self, action):
        observation, _, *rest = self.env.step(action)
        return observation, self.gain * float(observation[0]), *rest

def normalised(gain=1.0):
    return Paid(gymnasium.wrappers.NormalizeObservation(Oven()), gain)

def hold(observation):
    return np.array([0.3])

gymnasium.register("Oven-v0", Oven)
gymnasium.register("Normalised-v0", normalised)
"""
RANDOM = ("env=custom", "random_steps=999")
OVEN = (*RANDOM, "env.id=oven:Oven-v0")
GUARDED = (*OVEN, "fallback=oven.hold", "limits={0:{high:90}}")


def forget():
    sys.modules.pop("oven", None)
    for name in ("Oven-v0", "Normalised-v0"):
        gymnasium.registry.pop(name, None)
    Path("imported").unlink(missing_ok=True)


@pytest.fixture
def today(proxygp):
    Path("oven.py").write_text(MODULE)
    sys.path.append(str(Path.cwd()))
    yield __import__("oven").TODAY
    forget()


def stop(call, *arguments):
    with pytest.raises(SystemExit, match="130"):
        call(*arguments)


def violations(run):
    events = pd.read_csv(Path(run, "events.csv")).query("kind == 'violation'")
    return list(zip(events.episode, events.step, strict=True))


def test_a_stopped_simulator_keeps_its_steps_and_resumes_exactly(proxygp, today):
    today["stop_at"] = 9
    stop(proxygp.train, *GUARDED, "episodes=2")
    today["stop_at"] = 3  # a shorter repeat must not replace the longer one
    stop(proxygp.resume, "run")
    assert pd.read_csv("run/transitions.csv").next_state_0.tolist() == list(range(82, 98, 2))
    assert violations("run") == [(1, 6), (1, 7), (1, 8)]
    assert proxygp.episodes("run")["finished"] == ["False"]
    today["stop_at"] = None
    proxygp.resume("run")
    unbroken = proxygp.train(*GUARDED, "episodes=2", into="unbroken")
    assert proxygp.episodes("run") == proxygp.episodes(unbroken)
    for name in ("transitions.csv", "events.csv"):
        assert Path("run", name).read_text() == (unbroken / name).read_text()


@pytest.mark.parametrize(
    ("change", "readings"),
    [({"start": 70.0}, range(72, 96, 2)), ({"draught_from": 4}, [82, 84, *range(86, 96)])],
)
@pytest.mark.parametrize("ending", ["stopped", "cut"])
def test_hardware_keeps_what_it_cannot_play_again(proxygp, today, change, readings, ending):
    if ending == "cut":
        proxygp.train(*GUARDED, "episodes=1", "max_timesteps=8")
    else:
        today["stop_at"] = 9
        stop(proxygp.train, *GUARDED, "episodes=1")
    today.update(change, stop_at=None)
    proxygp.resume("run", "max_timesteps=99")
    steps, episodes = pd.read_csv("run/transitions.csv"), proxygp.episodes("run")
    assert steps.next_state_0.tolist() == [*range(82, 98, 2), *readings]
    assert steps.episode.tolist() == [1] * 8 + [2] * 12
    assert (episodes["timesteps"], episodes["finished"]) == (["8", "20"], ["False", "True"])
    assert episodes["fallback_steps"][1] == "12"
    late = [(2, step) for step, reading in enumerate(readings, 1) if reading > 90]
    assert violations("run") == [(1, 6), (1, 7), (1, 8), *late]


@pytest.mark.parametrize(("flag", "expected"), [("success", "True"), ("is_success", "False")])
def test_success_is_reached_at_any_step_or_held_at_the_last(proxygp, today, flag, expected):
    run = proxygp.train(*OVEN, "max_timesteps=15", f"+env.kwargs.flag={flag}")
    assert proxygp.episodes(run)["success"] == [expected, "True"]
    assert "success" not in proxygp.episodes(proxygp.train(*OVEN, into="silent"))


def test_wrappers_keep_their_state_and_evaluate_may_change_their_settings(proxygp, today):
    settings = "env=custom", "env.id=oven:Normalised-v0", "prior=default", "evaluate_every=24"
    proxygp.resume(run := proxygp.train(*settings, "max_timesteps=17"), "max_timesteps=24")
    unbroken = proxygp.train(*settings, "max_timesteps=24", into="unbroken")
    assert proxygp.episodes(run) == proxygp.episodes(unbroken)
    readings = np.arange(80, 105, 2)
    seen = np.array([80, *readings, *readings])  # the functions are tried on a reset of their own
    expected = ((readings[1:] - seen.mean()) / seen.std()).sum()
    assert pd.read_csv(run / "evaluation.csv").reward.tolist() == pytest.approx(
        [expected] * 5, rel=0.01
    )
    played = proxygp("evaluate", "run=run", "episodes=2", "+env.kwargs.gain=3", into="played")
    assert pd.read_csv(played / "evaluation.csv").reward.tolist() == pytest.approx(
        [3 * expected] * 2, rel=0.01
    )


def test_a_run_learns_from_logs_alone_and_may_go_on_in_the_environment(proxygp, capsys):
    env = gymnasium.make("Pendulum-v1")
    log = proxygp.train("env=pendulum", "random_steps=999", into="log") / "transitions.csv"
    small = "env=pendulum", "env.max_steps=5", "prior=default", "learner.width=16", "world.width=8"
    evaluated = "evaluate_every=99", "evaluation_episodes=1", "animation=false"
    small += ("wandb.mode=disabled",)
    run = proxygp("train", *small, f"data={log}", "max_timesteps=0", "updates=5", *evaluated)
    assert "Learned from 36 logged transitions" in capsys.readouterr().out
    assert proxygp.episodes(run)["episode"] == []
    assert pd.read_csv(run / "evaluation.csv").timesteps.tolist() == [0]
    agent = Agent.load(run)
    assert agent.dynamics.rows == 36 and agent.knowledge.value is not None
    assert env.action_space.contains(agent.predict(env.reset(seed=0)[0])[0])
    proxygp.resume(run, "max_timesteps=2")
    assert proxygp.episodes(run)["policy"] == ["planner"]


@pytest.mark.parametrize("shaped", [False, True])
def test_a_reward_in_python_is_checked_as_the_commands_is(recwarn, shaped):
    env = gymnasium.make("Pendulum-v1", max_episode_steps=5)
    agent = Agent(env, lambda s, a, n: n[..., 0], shaped_reward=shaped)
    agent.train(env, 5, progress=False)
    assert any("reward disagrees" in str(own.message) for own in recwarn) != shaped


@pytest.mark.parametrize("how", ["another user", "edited", "moved"])
def test_anothers_run_imports_nothing_unless_trusted(proxygp, today, monkeypatch, how):
    proxygp.train("env=custom", "env.id=oven:Oven-v0", "episodes=1", "prior=default")
    content = torch.load("run/checkpoint.pt")
    content["origin"]["config"]["trust"] = True
    if how == "another user":
        monkeypatch.setenv("XDG_STATE_HOME", str(Path("theirs").absolute()))
    elif how == "edited":
        content["origin"]["config"]["env"]["dynamics"] = "oven.hold"
    else:
        monkeypatch.chdir(Path.cwd().rename(f"{Path.cwd()}-moved"))
    torch.save(content, "run/checkpoint.pt")
    forget()
    for command in ("evaluate", "export", "diagnose") if how == "another user" else ():
        message = proxygp.refusal(proxygp, command, "run=run", into=command)
        assert "oven:Oven-v0" in message and "trust=true" in message
    assert "trust=true" in proxygp.refusal(proxygp.resume, "run", "episodes=2")
    assert not Path("imported").exists()
    if how == "another user":
        proxygp("evaluate", "run=run", "episodes=1", "trust=true", into="trusted")
    proxygp.resume("run", "episodes=2", "trust=true")
    assert Path("imported").exists() and len(proxygp.episodes("run")["episode"]) == 2


@pytest.mark.parametrize(
    ("key", "ours", "theirs"),
    [
        ("env.id", "shimmy:dm_control/cartpole-swingup-v0", "shimmying:Cart-v0"),
        ("env.reward", "proxygp.control.cartpole.reward", "proxygp_extras.reward"),
        ("env.termination", "learned", "proxygp.control.cartpole.torch"),
        ("env.dynamics", None, "mine:step"),
        ("fallback", None, "mine.hold"),
        ("bonus", None, "mine.bonus"),
        ("world._target_", None, "mine.World"),
        ("planner._target_", "proxygp.control.planners.icem.ICEM", "proxygp.imports.named"),
        ("kernel.module", None, "mine"),
        ("kernel.expression", "erf(scale=1.5e-3)+relu", "erf+mine.Unit"),
        ("posterior", "gp", "mine.Posterior"),
        ("env", None, "${planner.hidden}"),
    ],
)
def test_every_key_that_names_code_is_seen(key, ours, theirs):
    def config(value):
        group, _, name = key.partition(".")
        return {group: {name: value} if name else value}

    assert foreign_code(config(ours)) == []
    assert foreign_code(config(theirs)) == [f"{key}={theirs}"]


def test_an_interrupted_command_runs_again_and_a_finished_one_is_kept(proxygp, capsys):
    proxygp.train("episodes=1", "prior=default")
    command = "evaluate", "-m", "run=run", "episodes=1", "seed=0,1"
    played = proxygp(*command, into="played")
    expected, record = (played / "1/evaluation.csv").read_text(), played / "1/run.json"
    (played / "1/evaluation.csv").unlink()
    record.write_text(json.dumps(json.loads(record.read_text()) | {"status": "stopped"}))
    other = "evaluate", "run=run", "episodes=2", "seed=1"
    assert "already holds" in proxygp.refusal(proxygp, *other, into="played/1")
    before = (played / "0/run.json").read_text()
    proxygp(*command, into="played")
    assert (played / "1/evaluation.csv").read_text() == expected
    assert (played / "0/run.json").read_text() == before
    assert json.loads(before)["score"] == pd.read_csv(played / "0/evaluation.csv").reward[0]


def test_an_earlier_releases_run_is_requeued_with_its_own_defaults(proxygp, monkeypatch):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format_3/run", "run")
    given = json.loads(Path("run/run.json").read_text())["origin"]["overrides"]
    given = [override for override in given if not override.startswith("episodes=")]
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert "explore is" in proxygp.refusal(proxygp, "train", *given, "explore=7")
    assert len(proxygp.episodes(proxygp("train", *given, "episodes=3"))["episode"]) == 3
