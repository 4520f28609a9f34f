import numpy as np
import pandas as pd
import pytest
import torch
from scipy.signal import lfilter

from proxygp import Plant
from proxygp.plants import linear
from proxygp.plants import plant as plant_module
from proxygp.plants.delays import tuned_taps
from proxygp.plants.follower import Follower
from proxygp.plants.latent import Latent
from proxygp.plants.linear import Arx
from proxygp.plants.logs import MOST_LAGS, Log, Record

NOISE = 0.02


def heater(seed, rows=400, delay=6, bend=np.tanh):
    """Inputs, true outputs and readings of a saturating drive, a pipe and two lags."""
    random = np.random.default_rng(seed)
    u = random.uniform(-2.5, 2.5, rows // 4).repeat(4)
    u[:4] = 0
    y = lfilter([0] * (delay + 1) + [0.12], [1, -1.3, 0.42], bend(u))
    return u, y, y + NOISE * random.normal(size=rows)


def record_of(*pairs):
    return Record([Log(*(torch.tensor(p).reshape(len(p), -1) for p in pair)) for pair in pairs])


@pytest.fixture(scope="module")
def plant():
    u, _, y = heater(0)
    y[100:103] = np.nan
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plant_module, "_ROUNDS", range(0))
        patch.setattr(plant_module, "_HORIZON", 20)
        return Plant().fit(pd.DataFrame({"power": u}), pd.DataFrame({"heat": y}))


def test_a_free_run_beats_the_linear_model_and_its_band_is_honest(plant):
    u, true, y = heater(1)
    mean, std = plant.simulate(u, y[:30], return_std=True)
    rival = plant.simulate(u, y[:30], model="linear")
    assert mean.shape == std.shape == (400, 1) and (mean[:30, 0] == y[:30]).all()
    ours, theirs = (np.std((run[:, 0] - true)[30:]) for run in (mean, rival))
    assert ours < 0.5 * theirs and not plant.linear_wins_
    assert np.mean(np.abs(mean[30:, 0] - y[30:]) < 1.96 * std[30:, 0]) > 0.9
    assert NOISE * 0.8 < std.min() < std[100:].mean() < 5 * NOISE


def test_a_saved_plant_simulates_alike_and_matches_columns_by_name(plant, tmp_path):
    u, _, y = heater(2, 80)
    plant.save(tmp_path / "plant.pt")
    loaded, frame = Plant.load(tmp_path / "plant.pt"), pd.DataFrame({"heat": y, "power": u})
    for model in ("latent", "linear"):
        expected = plant.simulate(u, y[:1], True, model=model)
        np.testing.assert_array_equal(
            loaded.simulate(frame, frame[:1], True, model=model), expected
        )
    with pytest.raises(ValueError, match="lacks the column 'power'"):
        loaded.simulate(frame[["heat"]], frame[:1])


def test_the_kernel_the_plain_path_and_single_steps_agree(plant):
    generator, fit = torch.Generator().manual_seed(0), plant.latent
    gains = 0.02 * torch.rand(6, 2 * fit.ensemble.model.outer.shape[1], 1, generator=generator)
    fast, plain = (Follower(fit, gains, compiled) for compiled in (True, False))
    u, _, y = (torch.tensor(part)[:, None] for part in heater(3, 40))
    y[7] = torch.nan
    memory = fast.follow(y, u, u[0] + 1)
    torch.testing.assert_close(memory, plain.follow(y, u, u[0] + 1), atol=2e-4, rtol=0)
    torch.testing.assert_close(memory[1:], plain.advance(memory[:-1], y, u), atol=2e-5, rtol=0)
    plans = torch.randn(12, 6 * 83, 1, generator=generator)
    ahead = fast.ahead(memory[20], y[20], plans)
    torch.testing.assert_close(ahead, plain.ahead(memory[20], y[20], plans), atol=2e-4, rtol=0)
    whole = fast.expected(fast.follow(y[:21], torch.cat([u[:20], plans[:, -1]]), u[0] + 1))
    torch.testing.assert_close(ahead[:, -1], whole[20:, -1], atol=2e-4, rtol=0)


@pytest.mark.parametrize("compiled", [True, False])
def test_runs_agree_and_their_gradients_are_those_of_autograd(compiled):
    model, generator = Latent.example(), torch.Generator().manual_seed(0)
    taps, readings = torch.randn(2, 7, 2, 19, 2, generator=generator)
    seeds = torch.randn(7, 2, 19, 2, 17, generator=generator)
    readings[4:], readings[2, :, :, 0] = torch.nan, torch.nan

    def sums(flat):
        outputs = model.with_weights(flat).run(taps, readings, False)[..., :2, None]
        return (outputs * seeds).sum((0, 1, 3))

    expected = torch.autograd.functional.jacobian(sums, model.flat(), vectorize=True)
    features = model.run(taps, readings, compiled)
    torch.testing.assert_close(features, model.run(taps, readings, False))
    found = model.gradients(features, readings, seeds, compiled)
    torch.testing.assert_close(found, expected.permute(2, 3, 0, 1), atol=1e-4, rtol=1e-4)


def test_the_twin_finds_the_delay_and_the_idle_input():
    u, _, y = heater(0, delay=9)
    idle = np.random.default_rng(1).normal(size=len(u))
    taps = tuned_taps(record_of((np.c_[idle, u], y)), 0)
    driving = taps.numbers % 2 == 1
    assert 9 in (taps.numbers[driving] // 2).tolist() and taps.numbers[driving].min() // 2 > 5
    assert taps.scales[~driving].max() < 0.5 * taps.scales[driving].min()


def test_the_linear_model_recovers_a_linear_plant_from_a_sample_of_its_rows(monkeypatch):
    monkeypatch.setattr(linear, "_MOST_ROWS", 120)
    (u, true, _), (later, expected, _) = (heater(seed, bend=np.positive) for seed in (0, 1))
    record = record_of((u, true))
    log = Log(*(torch.tensor(part)[:, None] for part in (later, expected[:20])))
    run = Arx.best(record, 20).continued(log, record.scalers)
    np.testing.assert_allclose(run[:, 0], expected, atol=1e-3)


def test_no_window_crosses_a_gap():
    record = record_of(*((np.arange(30.0), np.full(30, level)) for level in (1.0, 2.0, 3.0)))
    windows = record.windows((200,), 10, MOST_LAGS + 30, torch.Generator().manual_seed(0))
    readings = windows.wanted.where(windows.given.isnan(), windows.given)[..., 0]
    assert ((readings == readings[0]) | readings.isnan()).all()
    assert len(readings[0].unique()) == 3


@pytest.mark.parametrize(
    ("inputs", "outputs", "said"),
    [
        (np.zeros(50), np.zeros(49), "50 rows of inputs and 49"),
        (np.zeros(20), np.zeros(20), "at least 40 rows"),
        (np.r_[np.zeros(7), np.nan, np.zeros(50)], np.zeros(58), "nan in row 7"),
        (np.zeros((50, 13)), np.zeros(50), "1 to 12 inputs"),
        ([np.zeros(50)] * 2, [np.zeros(50)] * 3, "2 logs of inputs and 3"),
        (pd.DataFrame({"u": ["on"] * 50}), np.zeros(50), "numbers only"),
    ],
)
def test_bad_logs_are_refused(inputs, outputs, said):
    with pytest.raises(ValueError, match=said):
        Plant().fit(inputs, outputs)
