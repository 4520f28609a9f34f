from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_rel

from proxygp.errors import InputError
from proxygp.reporting.comparison import Comparison, Run, find_runs
from proxygp.reporting.grouping import group_labels


def origin(overrides=(), seed=0, **config):
    return {"config": {"seed": seed, "episodes": 9} | config, "overrides": overrides, "choices": {}}


def run(width, seed, rewards, status="finished"):
    number = np.arange(1, len(rewards) + 1)
    policy = np.where(number > 1, "planner", "random")
    episodes = pd.DataFrame(
        {"episode": number, "timesteps": 10 * number, "policy": policy, "reward": rewards}
    )
    record = {"status": status, "error": "why", "origin": origin(seed=seed, width=width)}
    return Run(Path(f"{width}_{seed}"), record, episodes)


def test_differences_match_a_paired_t_test_on_the_seeds_that_cover_the_window():
    a, b = np.random.default_rng(0).normal(size=(2, 5, 9))
    runs = [run(1, seed, a[seed]) for seed in range(5)] + [
        run(2, seed, b[seed]) for seed in range(3)
    ]
    comparison = Comparison([*runs, run(2, 3, b[3, :6], "failed")])
    table = comparison.differences().set_index("window")
    for window, seeds, episodes in (("first", 4, slice(1, 5)), ("last", 3, slice(6, 9))):
        expected = ttest_rel(b[:seeds, episodes].mean(1), a[:seeds, episodes].mean(1)).statistic
        row = table.loc[window]
        assert (row.group, row.baseline, row.pairs) == ("width=2", "width=1", seeds)
        assert row.difference_mean / row.difference_se == pytest.approx(expected)
    assert comparison.notes == [
        "Failed after 6 of 9 episodes: 2_3 (why)",
        "Unequal: width=2 has no run with seed 4.",
    ]


def test_a_repeated_seed_counts_once():
    comparison = Comparison([run(1, 0, [1, 2, 3]), run(1, 0, [9, 9])])
    assert comparison.curves().reward_mean.tolist() == [1, 2, 3]
    assert "repeats" in comparison.summary()


def test_labels_show_what_was_typed_and_whatever_else_tells_groups_apart():
    typed = ["width=2", "scale=3"]
    origins = [origin(width=1, scale=1, rate=1), origin(typed, width=2, scale=3, rate=1)]
    assert group_labels(origins) == ["width=1, scale=1", "width=2, scale=3"]
    origins += [origin(typed, width=2, scale=3, rate=5), origin(seed=7, width=1, scale=1, rate=1)]
    labels = group_labels(origins)
    assert labels[2] == "width=2, scale=3, rate=5" and labels[3] == labels[0]


def test_unreadable_runs_are_named(tmp_path):
    (tmp_path / "episodes.csv").write_text("")
    with pytest.raises(InputError, match=r"Left out: .*run\.json"):
        Comparison(*find_runs(tmp_path))
