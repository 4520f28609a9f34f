import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from proxygp.control import knowledge
from proxygp.plants import identification, plant
from proxygp.plants.sheets import read_runs
from proxygp.tables import read_table
from proxygp.tables.sheet import Sheet

OVEN = """
import gymnasium, numpy as np

class Oven(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-9, 9, (1,), np.float64)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        self.heat, self.late = np.zeros(1), 0
        return self.heat, {"target": 1.0}

    def step(self, action):
        self.heat, self.late = 0.8 * self.heat + 0.4 * self.late, action
        return self.heat, -abs(self.heat[0] - 1), False, False, {"target": 1.0}

gymnasium.register("LateOven-v0", Oven, max_episode_steps=20)

def reward(state, action, next_state, target):
    return -(next_state[..., 0] - target[0]).abs()

def off(observation):
    return [0]
"""


def log(rows=200):
    random = np.random.default_rng(0)
    power = random.uniform(-1, 1, rows)
    heat = lfilter([0, 0, 0.4], [1, -0.8], power) + 0.01 * random.normal(size=rows)
    return pd.DataFrame({"t": np.arange(rows) / 10, "power": power, "heat": heat})


def runs_of(frame, tmp_path, **options):
    frame.to_csv(tmp_path / "log.csv", index=False, **options)
    notes = []
    runs, period = read_runs(
        Sheet(read_table(tmp_path / "log.csv"), notes.append), "power", "heat", "t"
    )
    return [len(run.inputs) for run in runs], period, " ".join(notes)


def test_from_a_log_to_an_exported_controller(proxygp, monkeypatch):
    monkeypatch.setattr(plant, "_ROUNDS", range(0))
    monkeypatch.setattr(identification, "_STEPS", 2)
    monkeypatch.setattr(knowledge, "_LEAST_EFFORT", 50)
    log().to_csv("log.csv", index=False)
    found = proxygp(
        "identify", "data=log.csv", "inputs=[power]", "outputs=[heat]", "time=t", into="id"
    )
    scores = json.loads((found / "metrics.json").read_text())["outputs"]["heat"]
    table = pd.read_csv(found / "simulation.csv").dropna()
    for model in ("plant", "linear"):
        rmse = np.sqrt(np.mean((table.heat - table[f"heat_{model}_mean"]) ** 2))
        assert scores[model]["rmse"] == pytest.approx(rmse, rel=1e-3) and rmse < 0.02
    assert table.t.min() > 15 and (found / "simulation.png").stat().st_size > 10_000

    Path("late_oven.py").write_text(OVEN)
    keys = "env=custom", "env.id=late_oven:LateOven-v0", "env.reward=late_oven.reward"
    keys += "plant=id/plant.pt", "fallback=late_oven.off", "limits={0:{low:0.5}}"
    keys += "planner.horizon=8", "animation=false", "wandb.mode=disabled"
    whole, run = (proxygp("train", *keys, f"episodes={n}", into=f"run{n}") for n in (2, 1))
    (found / "plant.pt").unlink()
    proxygp.resume(run, "episodes=2")
    assert proxygp.episodes(run) == proxygp.episodes(whole)
    # The oven starts below its limit, and the fallback leaves it there.
    episodes, events = (pd.read_csv(run / name) for name in ("episodes.csv", "events.csv"))
    assert episodes.violations.tolist() == [21, 21] and episodes.fallback_steps.tolist() == [20, 20]
    assert events.kind.value_counts().to_dict() == {"violation": 42, "fallback": 40}
    played = pd.read_csv(
        proxygp("evaluate", f"run={run}", "episodes=1", into="e") / "evaluation.csv"
    )
    assert played.violations.tolist() == [21]
    onnx = pytest.importorskip("onnx")
    graph = onnx.load(proxygp("export", f"run={run}", into="x") / "policy.onnx").graph
    assert [each.name for each in graph.input] == ["observation", "target", "memory"]


@pytest.mark.parametrize(
    "written",
    [
        lambda t: t,
        lambda t: pd.Timestamp("2026-03-01 23:59:58") + pd.to_timedelta(t, "s"),
        lambda t: (pd.Timestamp("23:59:58") + pd.to_timedelta(t, "s")).dt.strftime("%H:%M:%S.%f"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}])
def test_a_gap_is_named_by_line_and_splits_the_log(tmp_path, written, options):
    frame = log(60).drop(range(30, 35))
    lengths, period, said = runs_of(frame.assign(t=written(frame.t)), tmp_path, **options)
    assert lengths == [30, 25] and period == pytest.approx(0.1) and "line 32" in said


def test_a_lost_input_splits_the_log_and_a_lost_reading_does_not(tmp_path):
    frame = log(60)
    frame.loc[10, "power"] = frame.loc[40, "heat"] = np.nan
    lengths, _, said = runs_of(frame, tmp_path)
    assert lengths == [10, 49] and "line 12" in said and "line 42" in said


@pytest.mark.parametrize(
    ("rows", "times", "said"),
    [
        ([20], 1.9, "line 22.*repeats"),
        ([20], 0.5, "line 22.*earlier"),
        ([20], np.nan, "line 22.*no time"),
        (slice(20, None, 2), np.arange(20, 60, 2) / 10 + 0.04, "line 22.*resample"),
    ],
)
def test_bad_times_are_named_by_line(tmp_path, rows, times, said):
    frame = log(60)
    frame.loc[rows, "t"] = times
    with pytest.raises(ValueError, match=said):
        runs_of(frame, tmp_path)
