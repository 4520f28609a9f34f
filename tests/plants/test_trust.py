"""Logs that mislead: faulty readings, feedback, untried inputs, and plants that never settle."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from proxygp import Plant
from proxygp.plants import identification, plant
from proxygp.plants.arrays import read_logs
from proxygp.plants.feedback import looped_inputs
from proxygp.plants.logs import Record

pytestmark = pytest.mark.filterwarnings("ignore:The input")


@pytest.fixture(autouse=True)
def _brief_training(monkeypatch):
    monkeypatch.setattr(plant, "_ROUNDS", range(0))
    monkeypatch.setattr(identification, "_STEPS", 1)


def fitted(u, y):
    return Plant(prior="default").fit(u, y, progress=False)


def coverage(model, u, y):
    mean, std = model.simulate(u, y[:30], True)
    return np.mean(np.abs(mean[30:, 0] - y[30:]) < 1.96 * std[30:, 0]), std[30:, 0]


def water(noise=0.1, hold=20, rows=400):
    random = np.random.default_rng(0)
    u = random.uniform(0, 100, rows // hold).repeat(hold)
    return u, 35 + lfilter([0, 0.024], [1, -0.92], u - 50) + noise * random.normal(size=rows)


def under_pi(dither=0.0, moves=0.0, integral=0.08):
    """A gain of 2, two steps late, under a wandering load."""
    random, (u, y) = np.random.default_rng(0), np.zeros((2, 600))
    setpoints, level, load, total = moves * random.uniform(-1, 1, 10).repeat(60), 0, 0, 0
    for t, setpoint in enumerate(setpoints):
        y[t] = level + 0.05 * random.normal()
        total += setpoint - y[t]
        u[t] = 0.8 * (setpoint - y[t]) + integral * total + dither * random.normal()
        load = 0.98 * load + 0.2 * random.normal()
        level = 0.9 * level + 0.2 * (u[t - 2] + load)
    return u, y


@pytest.mark.parametrize(
    ("rows", "value", "named"),
    [
        ([131, 290], -127, "rows 131, 290"),
        ([0, 399], 850, "rows 0, 399"),
        ([50, 52], 85, "rows 50, 52"),
        (range(100, 112), 0, "rows 100 to 111"),
        (range(150, 230), None, "rows 150 to 229"),
        (range(150, 160), None, "rows 150 to 159"),
    ],
)
def test_exactly_the_faulty_readings_are_named_and_left_out(rows, value, named):
    u, y = water()
    y[rows] = y[rows[0] - 1] if value is None else value
    (log,), _, _, (note,) = read_logs(u, y)
    assert log.outputs.isnan().nonzero()[:, 0].tolist() == list(rows) and named in note


def test_a_disturbance_s_glitch_is_taken_from_its_neighbours():
    u, y = water()
    (log,), _, _, (note,) = read_logs(0 * u, y, np.where(np.arange(400) == 90, -9999, u))
    np.testing.assert_allclose(log.inputs[:, 1], u)
    assert "row 90" in note


@pytest.mark.parametrize("noise", [0, 0.02, 0.3])
@pytest.mark.parametrize("quantum", [0.01, 0.5])
def test_steady_quantised_clipped_and_pulsed_readings_are_no_faults(noise, quantum):
    u, y = water(noise, 150, 1200)
    y, pulses = (y / quantum).round() * quantum, 1.0 * (np.arange(1200) % 97 == 9)
    for log in (
        (u, y),
        (u, y.clip(28, 42)),
        (u, y[::5].repeat(5)),
        (pulses, y + 50 * np.roll(pulses, 2)),
    ):
        assert read_logs(*log)[3] == []


def test_an_index_of_times_orders_the_rows():
    frame = pd.DataFrame(np.c_[water()], pd.date_range("2024-03-14", periods=400, freq="5s"))
    (log,), _, period, _ = read_logs(frame[0][::-1], frame[1][::-1])
    np.testing.assert_array_equal(np.c_[log[:2]], frame)
    assert period == 5


def test_feedback_is_told_from_inputs_that_only_look_like_it():
    def looped(u, y):
        return looped_inputs(Record(read_logs(u, y)[0]))

    assert looped(*under_pi(integral=0)) == looped(*under_pi(dither=2)) == [0]
    white, noise = np.random.default_rng(0).normal(size=(2, 600))
    sine, square = (50 * np.sin(np.arange(600) / 40)).round(), np.arange(600) // 25 % 2
    for u, drive in (under_pi()[0], [0, 1]), (sine, [0, 1]), (square, [0, 1]), (white, [1]):
        assert looped(u, lfilter(drive, [1, -0.9], u) + 0.05 * noise) == []


@pytest.mark.parametrize("excited", [{"dither": 0.5}, {"moves": 2}, {}])
def test_under_feedback_the_effect_is_right_or_within_the_band(excited):
    model = fitted(*under_pi(**excited))
    response, said = model.responses()["input_0"]["output_0"], " ".join(model.notes_)
    assert "feedback" in said and ("too little" in said) != bool(excited)
    assert abs(response.mean[60] - 2) < (0.6 if excited else 1.96 * response.std[60])
    assert response.delay == (2 if excited else None)


def test_the_band_opens_only_where_the_inputs_never_went():
    def log(seed, together):
        random = np.random.default_rng(seed)
        u = random.uniform(-1, 1, (20, 2)).repeat(20, 0)
        u[:, 1] = u[:, 0] / 2 if together else u[:, 1]
        return u, lfilter([0, 0.1], [1, -0.9], u @ [2, -1.5]) + 0.02 * random.normal(size=400)

    model = fitted(*log(0, True))
    (apart, _), (alike, std) = coverage(model, *log(1, False)), coverage(model, *log(1, True))
    assert apart > 0.8 and alike > 0.9 and np.median(std) < 0.05
    assert "apart from 'input_1'" in model.notes_[0]


def test_an_integrator_neither_runs_away_nor_settles_and_its_band_grows(tmp_path):
    def store(seed, rows):
        random = np.random.default_rng(seed)
        flow = random.uniform(-1, 1, rows // 10).repeat(10)
        flow[10:] -= flow[:-10].copy()
        return flow, lfilter([0, 1], [1, -1], 0.2 * flow + 0.02 * random.normal(size=rows))

    fitted(*store(0, 300)).save(tmp_path / "plant.pt")
    model, (flow, level) = Plant.load(tmp_path / "plant.pt"), store(1, 2000)
    covered, std = coverage(model, flow, level)
    assert covered > 0.8 and std[-1] > 2 * std[200] > 4 * std[5] and std[-1] > 0.02 * 2000**0.5
    for kind in ("best", "latent"):
        assert np.abs(model.simulate(flow, level[:30], model=kind)[:, 0] - level).max() < 15
    response = model.responses()["input_0"]["output_0"]
    assert response.gain is response.settling is None and response.delay == 0


def test_a_bar_gives_the_time_left(capsys):
    Plant(prior="default").fit(*water(rows=80))
    assert "left" in capsys.readouterr().err
