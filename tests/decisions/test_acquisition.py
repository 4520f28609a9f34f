import numpy as np
import pandas as pd
import pytest
import torch

from proxygp import Regressor
from proxygp.decisions import active_learning
from proxygp.decisions.active_learning import labels_to_match, most_informative, outcome, simulate
from proxygp.estimators.datasets import hold_out
from proxygp.estimators.evaluation import relevance


@pytest.fixture(scope="module")
def model():
    x = np.linspace(-1, 1, 40)[:, None]
    return Regressor(kernel="erf(weight_variance=4)", prior="default", width=20).fit(
        x, np.sin(3 * x[:, 0])
    )


def test_greedy_picks_match_brute_force_conditioning():
    factors = np.random.default_rng(0).normal(size=(12, 5))
    kernel, noise, expected = factors @ factors.T, 0.3, []

    def variance_left(rows):
        seen = kernel[np.ix_(rows, rows)] + noise * np.eye(len(rows))
        return np.trace(kernel - kernel[:, rows] @ np.linalg.solve(seen, kernel[rows]))

    for _ in range(4):
        others = set(range(12)) - set(expected)
        expected.append(min(others, key=lambda row: variance_left([*expected, row])))
    arrays = torch.tensor(kernel)[None], torch.tensor([[noise]]), torch.ones(1)
    assert active_learning._greedy(*arrays, 12, 4) == expected


@pytest.mark.parametrize("copies", [20, 1500])
def test_a_batch_covers_both_unexplored_regions(model, copies):
    centres = np.repeat([-2.5, 0.0, 2.5], copies)
    candidates = (centres + np.random.default_rng(0).normal(0, 0.05, len(centres)))[:, None]
    assert sorted(centres[most_informative(model.model_, torch.tensor(candidates), 2)]) == [
        -2.5,
        2.5,
    ]


def test_repeated_candidates_are_picked_only_when_nothing_else_is_left(model):
    candidates = np.array([[3.0], [3.0], [3.0], [0.0], [0.5]])
    assert sorted(most_informative(model.model_, torch.tensor(candidates), 3)) == [0, 3, 4]
    assert sorted(most_informative(model.model_, torch.tensor(candidates), 5)) == [0, 1, 2, 3, 4]


def test_active_learning_beats_random_where_most_candidates_are_redundant():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"x": np.concatenate([rng.normal(0, 0.05, 700), rng.uniform(-3, 3, 100)])})
    split = hold_out(x, np.sin(2 * x).set_axis(["y"], axis=1), 0.25, seed=0)
    template = Regressor(width=30, max_steps=300, retune=True, calibrate=False)
    rounds = pd.DataFrame(
        r for rows in simulate(template, split, initial=10, count=5, rounds=3) for r in rows
    )
    rmse = rounds.pivot_table("rmse", "labels", "strategy")
    assert list(rmse.index) == [10, 15, 20, 25]
    assert rmse.active[10] == rmse.random[10]
    assert rmse.active[25] < 0.5 * rmse.random[25]
    assert labels_to_match(rounds) < 25


@pytest.mark.parametrize(
    ("active", "random", "verdict"),
    [
        ([5, 3, 2, 1], [5, 4, 3, 2], "reached it with 50"),
        ([5, 1, 3, 1], [5, 4, 3, 2], "saved nothing"),
        ([5, 1, 1, 3], [5, 4, 3, 2], "ended worse"),
        ([5, 3, 2, 2], [5, 1, 3, 2], "random picks were there by 40"),
        ([5, 5, 5, 5], [5, 6, 6, 5.1], "no better than the shared start"),
        ([14, 9, 9, 9], [14, 12, 11, 10], "no better than guessing the mean"),
    ],
)
def test_a_saving_is_claimed_only_where_there_is_one(active, random, verdict):
    curves = pd.DataFrame({"labels": [30, 40, 50, 60], "active": active, "random": random})
    rounds = curves.melt("labels", var_name="strategy", value_name="rmse")
    assert verdict in outcome(rounds, pd.Series([-10.0, 10.0] * 50))


def test_relevance_of_a_linear_function_is_its_slope_times_the_spread():
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(150, 3)), columns=["a", "b", "c"])
    model = Regressor(width=20, max_steps=100).fit(x, (3 * x.a + x.b).to_frame("y"))
    expected = np.sqrt(2) * x.std().to_numpy() * [3, 1, 0]
    np.testing.assert_allclose(relevance(model, x, list(x))[0], expected, rtol=0.1, atol=0.05)
