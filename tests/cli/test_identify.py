import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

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


def runs_of(frame, tmp_path, time="t", **options):
    """The runs as arrays of power and heat, the period, and what was said."""
    frame.to_csv(tmp_path / "log.csv", index=False, **options)
    notes = []
    sheet = Sheet(read_table(tmp_path / "log.csv"), notes.append)
    runs, period = read_runs(sheet, "power", "heat", time)
    return [np.column_stack(run) for run in runs], period, " ".join(notes)


def test_from_a_log_to_a_controller(proxygp, monkeypatch):
    monkeypatch.setattr(plant, "_ROUNDS", range(0))
    monkeypatch.setattr(identification, "_STEPS", 2)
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


def test_a_disturbance_is_modelled_and_each_pair_has_its_figures(proxygp, monkeypatch):
    monkeypatch.setattr(plant, "_ROUNDS", range(0))
    monkeypatch.setattr(identification, "_STEPS", 1)
    frame = log().assign(feed=np.random.default_rng(1).normal(size=200))
    frame.heat += lfilter([0, -0.25], [1, -0.5], frame.feed)
    frame.to_csv("log.csv", index=False)
    keys = "inputs=[power]", "outputs=[heat]", "disturbances=[feed]", "prior=default"
    found = proxygp("identify", "data=log.csv", "test=log.csv", *keys, into="id")
    responses = json.loads((found / "metrics.json").read_text())["responses"]
    power, feed = responses["power"]["heat"], responses["feed"]["heat"]
    assert (power["gain"], feed["gain"]) == pytest.approx((2, -0.5), abs=0.06)
    assert (power["delay"], feed["delay"]) == pytest.approx((0.1, 0))
    assert power["settling"] == pytest.approx(0.1 * (1 + np.log(0.05) / np.log(0.8)), abs=0.25)
    assert (found / "responses.png").stat().st_size > 10_000
    loaded = plant.Plant.load(found / "plant.pt")
    assert loaded.prior == "default" and loaded.channels.disturbances.names == ["feed"]
    with pytest.raises(ValueError, match="Give them as disturbances"):
        loaded.simulate(frame, frame[:5])


def stamped(form, start="2024-03-01 23:00", step="1min", zone=None):
    times = pd.date_range(start, periods=200, freq=step, tz=zone)
    return lambda frame: frame.assign(t=times.strftime(form))


AUTUMN = {"start": "2024-10-27 01:00", "zone": "Europe/Berlin"}
ISO = "%Y-%m-%d %H:%M:%S"


@pytest.mark.parametrize("time", ["t", None])
@pytest.mark.parametrize(
    ("saved", "period"),
    [
        (lambda f: f[::-1], 0.1),
        (lambda f: stamped(ISO)(f)[::-1], 60),
        (lambda f: stamped(ISO)(f).sample(frac=1, random_state=0), 60),
        (lambda f: stamped(ISO)(f).iloc[[*range(100), *range(99, 200)]], 60),
        (lambda f: stamped(ISO)(f).iloc[[*range(100), *range(40, 200)]], 60),
        (stamped("%H:%M"), 60),
        (stamped("%I:%M:%S %p"), 60),
        (stamped("%d/%m/%Y %H:%M"), 60),
        (stamped("%m/%d/%Y %I:%M %p"), 60),
        (stamped("%d-%b-%y %H:%M:%S"), 60),
        (stamped("%d.%m.%Y %H:%M:%S,%f", step="250ms"), 0.25),
        (stamped(ISO, "2024-03-01 00:00:00.5", "500ms"), 0.5),
        (stamped("%H:%M", step="10s"), 10),
        (stamped(ISO, **AUTUMN), 60),
        (stamped(ISO, step="1h", **AUTUMN), 3600),
        (stamped(ISO + "%z", **AUTUMN), 60),
        (stamped(ISO + " %Z", **AUTUMN), 60),
        (stamped(ISO + " %Z", "2024-03-31 01:00", zone="Europe/Berlin"), 60),
        (lambda f: stamped("%H:%M:%S")(f).assign(day=stamped("%d/%m/%Y")(f).t), 60),
    ],
)
def test_a_historian_s_times_give_the_clean_log(tmp_path, saved, period, time):
    (run,), found, _ = runs_of(saved(log()), tmp_path, time)
    np.testing.assert_allclose(run, log()[["power", "heat"]])
    assert found == pytest.approx(period, rel=0.02)


def test_descriptions_switches_and_status_words_are_read(tmp_path):
    frame = log().assign(power=np.arange(200) // 10 % 2)
    saved = frame.astype(object).assign(power=frame.power.map({0: "OFF", 1: "On"}))
    saved.loc[40, "heat"], frame.loc[40, "heat"] = "I/O Timeout", np.nan
    described = pd.DataFrame(
        [["", "Heater duty", "Liquid"], ["", "%", "degC"]], columns=list(frame)
    )
    (run,), _, said = runs_of(pd.concat([described, saved]), tmp_path)
    np.testing.assert_allclose(run, frame[["power", "heat"]].astype(float))
    assert "line 44" in said and "I/O Timeout" in said


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}])
def test_a_gap_or_a_long_lost_input_splits_the_log_and_lines_are_named(tmp_path, options):
    frame = log(100)
    frame.loc[[10, 70, 71, 72], "power"], frame.loc[50, "heat"] = np.nan, 850
    runs, period, said = runs_of(frame.drop(range(30, 35)), tmp_path, **options)
    assert [len(run) for run in runs] == [30, 35, 27] and period == pytest.approx(0.1)
    assert runs[0][10, 0] == pytest.approx(frame.power[9]) and np.isnan(runs[1][15, 1])
    assert all(f in said for f in ("line 12 ", "line 32 ", "line 47 ", "lines 67 to 69 "))


def test_jittered_rows_are_resampled_as_one_run(tmp_path):
    t = np.r_[0, np.random.default_rng(0).uniform(0.4, 1.6, 399).cumsum()]
    frame = pd.DataFrame({"t": t, "power": 1.0 * (t >= t[100]), "heat": np.sin(t / 20)})
    (run,), period, said = runs_of(frame, tmp_path)
    grid = period * np.arange(len(run))
    np.testing.assert_allclose(run[:, 1], np.sin(grid / 20), atol=1e-3)
    assert period * run[:-1, 0].sum() == pytest.approx(t[-1] - t[100], rel=1e-4)
    assert "resampled" in said


@pytest.mark.parametrize(
    ("rows", "times", "said"),
    [
        ([20], 0.5, "line 22.*earlier"),
        ([20], np.nan, "line 22.*no time"),
        (slice(20, 39), np.arange(20, 30).repeat(2) / 10, "line 22.*repeats"),
    ],
)
def test_bad_times_are_named_by_line(tmp_path, rows, times, said):
    frame = log(60)
    frame.loc[rows, "t"] = times
    with pytest.raises(ValueError, match=said):
        runs_of(frame, tmp_path)
