import json
import shutil
import sys
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageSequence

pytestmark = pytest.mark.usefixtures("undrawn")

MODULE = """
import os, gymnasium, numpy as np, torch

class Drift(gymnasium.Env):
    def __init__(self, nan_at=None, unbounded=False, ends_at=None):
        self.nan_at, self.ends_at, self.steps = nan_at, ends_at, 0
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)
        high = np.array([np.inf if unbounded else 3, -1], "f4")
        self.action_space = gymnasium.spaces.Box(np.array([0, -5], "f4"), high)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.time = np.random.normal(size=2), 0
        return self.state, {}

    def step(self, action):
        self.steps, self.time = self.steps + 1, self.time + 1
        self.state = 0.5 * self.state + action + (np.nan if self.steps == self.nan_at else 0)
        return self.state, self.state[0] - self.state[1], self.time == self.ends_at, False, {}

class Nested(Drift):
    def __init__(self):
        super().__init__()
        self.action_space = gymnasium.spaces.Discrete(3, start=1)
        self.observation_space = gymnasium.spaces.Dict(at=self.observation_space)

    def reset(self, **options):
        return {"at": super().reset(**options)[0]}, {}

    def step(self, action):
        assert self.action_space.contains(action)
        state, *rest = super().step(np.array([action == 2, 0]))
        return {"at": state}, *rest

class Drawn(Drift):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, fault=None, render_mode=None):
        super().__init__()
        self.fault, self.render_mode = fault, render_mode

    def render(self):
        print("drawing")
        if self.fault == "aborts": os._exit(134)
        if self.fault == "raises": raise OSError("no display")
        return np.full((4, 4, 3), 100 + round(10 * self.state[0]), "u1")

class Corner:
    def __init__(self, horizon, side=1): self.plan = torch.full((horizon, 2, 1), float(side))
    def policy(self, actions, generator): return lambda returns: self.plan[0, :, 0]

gymnasium.register("Drift-v0", Drift)
gymnasium.register("Nested-v0", Nested)
gymnasium.register("Drawn-v0", Drawn)

def reward(state, action, next_state): return next_state[..., 0] - next_state[..., 1]
def doubled(state, action, next_state): return 2 * reward(state, action, next_state)
def unbatched(state, action, next_state): return next_state[0]
def column(state, action, next_state): return next_state[..., :1]
def nan(state, action, next_state): return next_state[..., 0] * np.nan
def far(next_state): return next_state[..., 0].abs() > 100
"""


@pytest.fixture
def train(proxygp):
    Path("drift.py").write_text(MODULE)

    def run(*overrides):
        return proxygp.train(
            "env=custom", "env.id=drift:Drift-v0", "env.reward=drift.reward", *overrides
        )

    yield run
    sys.modules.pop("drift", None)
    for name in ("Drift-v0", "Nested-v0", "Drawn-v0"):
        gymnasium.registry.pop(name, None)


@pytest.mark.parametrize("planner", ["random_shooting", "icem", "mppi"])
def test_plans_stay_inside_a_lopsided_action_box_and_improve(train, capsys, planner):
    run = train(
        f"planner={planner}",
        "bnn.max_steps=100",
        "explore=0",
        "planner.trajectories=200",
        "env.termination=drift.far",
    )
    actions = pd.read_csv(run / "transitions.csv").filter(like="action").to_numpy()
    assert (actions >= [0, -5]).all() and (actions <= [3, -1]).all()
    np.testing.assert_allclose(actions[-12:].mean(0), [3, -5], atol=1)
    assert "Warning" not in capsys.readouterr().err


@pytest.mark.parametrize("prior", ["tuned", "cross_validated"])
def test_episodes_may_end_after_a_single_step(proxygp, train, prior):
    run = train("+env.kwargs.ends_at=1", "random_steps=0", "env.reward=learned", f"prior={prior}")
    assert proxygp.episodes(run)["timesteps"] == ["1", "2", "3"]


def test_a_reward_that_is_never_finite_warns_once(train, capsys):
    with warnings.catch_warnings(action="default"):
        train("env.reward=drift.nan", "env.shaped_reward=true", "episodes=2")
    assert capsys.readouterr().err.count("No plan had a finite return") == 1


def test_an_environment_on_the_global_generator_resumes_from_another_directory(
    proxygp, train, monkeypatch
):
    run = train().absolute()
    expected = proxygp.episodes(run)
    (run / "checkpoint.previous.pt").replace(run / "checkpoint.pt")
    record = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(record | {"status": "running"}))
    sys.path.remove(str(Path.cwd()))
    del sys.modules["drift"], gymnasium.registry["Drift-v0"], gymnasium.registry["Nested-v0"]
    monkeypatch.chdir(run)
    proxygp.resume(run)
    assert proxygp.episodes(run) == expected


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("+env.kwargs.unbounded=true", "unbounded actions"),
        ("env.reward=drift.unbatched", "env.reward must return a tensor of shape"),
        ("env.reward=drift.column", "env.reward must return a tensor of shape"),
        ("env.reward=absent.reward", "No module named 'absent'"),
        ("env.termination=drift.reward", "env.termination failed"),
        ("env.max_steps=null", "no episode length"),
        ("planner.dynamics=true", "needs batched dynamics"),
    ],
)
def test_an_unusable_environment_is_refused_with_the_cause(proxygp, train, override, cause):
    assert cause in proxygp.refusal(train, override)
    assert not Path("run").exists()


def test_a_nan_observation_names_its_step_and_keeps_earlier_results(proxygp, train):
    assert "step 5 of episode 3" in proxygp.refusal(train, "+env.kwargs.nan_at=29")
    episodes = proxygp.episodes("run")
    assert episodes["timesteps"] == ["12", "24", "28"] and episodes["finished"][2] == "False"
    assert len(pd.read_csv("run/transitions.csv")) == 28
    assert json.loads(Path("run/run.json").read_text())["status"] == "failed"


@pytest.mark.parametrize("shaped", [False, True])
def test_a_disagreeing_reward_warns_unless_declared(train, capsys, shaped):
    train("env.reward=drift.doubled", f"env.shaped_reward={shaped}", "episodes=1")
    assert ("env.reward disagrees" in capsys.readouterr().err) != shaped


def test_the_animation_shows_the_states_of_the_last_episode(train):
    run = train("env.id=drift:Drawn-v0", "animation=true", "episodes=1")
    with Image.open(run / "episode.gif") as gif:
        shown = [frame.convert("L").getpixel((0, 0)) for frame in ImageSequence.Iterator(gif)]
    states = 100 + (10 * pd.read_csv(run / "transitions.csv").state_0).round()
    assert shown == states[states.diff() != 0].tolist()  # a GIF merges equal frames


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ([], "not among its render_modes"),
        (["env.id=drift:Drawn-v0", "+env.kwargs.fault=raises"], "OSError: no display"),
        (["env.id=drift:Drawn-v0", "+env.kwargs.fault=aborts"], "crashed with status 134"),
    ],
)
def test_an_environment_that_cannot_render_costs_only_the_animation(
    train, capsys, overrides, cause
):
    run = train("animation=true", "episodes=1", *overrides)
    printed = capsys.readouterr().err
    assert "No episode.gif" in printed and cause in printed
    assert json.loads((run / "run.json").read_text())["status"] == "finished"


def test_an_environment_with_dicts_and_choices_needs_no_code(proxygp, train):
    run = proxygp.train("env=custom", "env.id=drift:Nested-v0", "bnn.max_steps=50", "episodes=4")
    assert pd.read_csv(run / "transitions.csv").action_0[-12:].tolist().count(2) >= 10


def test_a_users_planner_takes_the_keys_that_it_names(proxygp, train):
    run = train("planner._target_=drift.Corner", "+planner.side=-1", "episodes=1")
    proxygp.resume(run, "episodes=2")
    actions = pd.read_csv(run / "transitions.csv").filter(like="action")[10:]
    assert actions.to_numpy().tolist() == [[0, -5]] * 14
    typo = "planner._target_=drift.Corner", "+planner.sight=1"
    shutil.rmtree(run)
    assert "no setting planner.sight" in proxygp.refusal(train, *typo)
