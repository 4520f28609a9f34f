import numpy as np
import pandas as pd
import pytest
from scipy.stats import bootstrap, trim_mean, ttest_rel

from proxygp.cli.main import main
from proxygp.errors import InputError
from proxygp.reporting.curves import draw_study
from proxygp.reporting.grouping import group_labels
from proxygp.reporting.published import read_published
from proxygp.reporting.runs import find_runs
from proxygp.reporting.study import Study, statistics

WALKER = {"id": "dm_control/walker-walk-v0", "action_repeat": 2}


@pytest.fixture
def study(tmp_path):
    return lambda metric="auto": Study(*find_runs(tmp_path / "runs"), metric)


def test_differences_match_a_paired_t_test_on_the_seeds_that_cover_the_window(write_run, study):
    a, b = np.random.default_rng(0).normal(size=(2, 5, 9))
    for width, rewards in ((1, a), (2, b[:3])):
        for seed, own in enumerate(rewards):
            write_run(own, seed=seed, width=width)
    failed = write_run(b[3, :6], seed=3, width=2, status="failed")
    table = study().tables()["differences"].set_index("window")
    for window, seeds, episodes in (("first", 4, slice(1, 5)), ("last", 3, slice(6, 9))):
        expected = ttest_rel(b[:seeds, episodes].mean(1), a[:seeds, episodes].mean(1)).statistic
        row = table.loc[window]
        assert (row.group, row.baseline, row.pairs) == ("width=2", "width=1", seeds)
        assert row.difference_mean / row.difference_se == pytest.approx(expected)
    assert study().notes == [f"Failed after 6 of 9 episodes: {failed} (why)"]
    assert study().tasks["Hopper-v5"].notes == ["Unequal: width=2 has no run with seed 4."]


def test_a_repeated_seed_counts_once(write_run, study):
    write_run([1, 2, 3])
    write_run([9, 9])
    assert study().summary.iqm.tolist() == [1, 2, 3]
    assert "repeats" in study().report()


def test_labels_show_what_was_typed_and_whatever_else_tells_groups_apart():
    def origin(overrides=(), **config):
        return {"config": {"env": {"id": "A"}} | config, "overrides": overrides, "choices": {}}

    typed = ["width=2", "scale=3"]
    origins = [origin(width=1, scale=1, rate=1), origin(typed, width=2, scale=3, rate=1)]
    assert group_labels(origins) == ["width=1, scale=1", "width=2, scale=3"]
    origins += [origin(typed, width=2, scale=3, rate=5), origin(seed=7, width=1, scale=1, rate=1)]
    labels = group_labels(origins)
    assert labels[2] == "width=2, scale=3, rate=5" and labels[3] == labels[0]


def test_unreadable_runs_are_named(tmp_path):
    (tmp_path / "episodes.csv").write_text("")
    with pytest.raises(InputError, match=r"Left out: .*run\.json"):
        Study(*find_runs(tmp_path))


def test_the_interval_is_scipys_stratified_bootstrap_of_the_trimmed_mean():
    tasks = np.random.default_rng(0).lognormal(size=(3, 7)) + np.arange(3)[:, None]

    def pooled(*samples, axis):
        return trim_mean(np.concatenate(samples, axis), 0.25, axis)

    expected = bootstrap(tasks, pooled, method="percentile", random_state=1).confidence_interval
    found = statistics(list(tasks))
    assert found["iqm"] == pytest.approx(trim_mean(tasks.ravel(), 0.25))
    assert (found["low"], found["high"]) == pytest.approx(expected, abs=0.05)
    assert (found["mean"], found["worst"]) == pytest.approx((tasks.mean(), tasks.min()))


def test_a_task_with_more_seeds_weighs_no_more_and_one_seed_has_no_interval():
    found = statistics([np.zeros(7), np.ones(1)])
    assert (found["mean"], found["iqm"]) == pytest.approx((0.5, 0.5))
    assert np.isnan([statistics([np.ones(1)])[end] for end in ("low", "high")]).all()


def test_tasks_are_kept_apart_and_aggregated_on_one_scale(write_run, study):
    for env, scale, episodes in (({}, 1000, 3), (WALKER, 1, 2)):
        for width in (1, 2):
            write_run(scale * width * np.arange(episodes), env=env, width=width, horizon=scale)
    tables = study().tables()
    gains = tables["differences"].query("window == 'all'").set_index("task").difference_mean
    assert gains.to_dict() == {"Hopper-v5": 1500, WALKER["id"]: 1}
    curves = tables["summary"].query("task == 'all'").groupby("group").iqm.agg(list)
    assert curves.to_dict() == {"width=1": [0, 0.375, 0.5], "width=2": [0, 0.75, 1]}


def test_other_arguments_of_an_environment_make_another_task(write_run, study):
    write_run([1, 2])
    write_run([1, 2], env={"kwargs": {"g": 5}})
    assert list(study().tasks) == ["Hopper-v5", "Hopper-v5, g=5"]
    assert study().tables()["differences"].empty


def test_episodes_of_different_lengths_are_aligned_by_timesteps(write_run, study):
    for width, length, gain in ((1, 2, 0), (2, 10, 50)):
        for seed in range(2):
            ends = np.arange(length, 201, length)
            write_run(np.ceil(ends / 10) + gain + seed, ends, width=width, seed=seed)
    curves = study().summary.pivot(index="timesteps", columns="group", values="mean")
    assert curves["width=1"].tolist() == (curves.index / 10 + 0.5).tolist()
    assert (curves["width=2"] - curves["width=1"] == 50).all()
    gains = study().tables()["differences"].set_index("window").difference_mean
    assert gains.to_dict() == {"final": 50, "curve": 50}


@pytest.mark.parametrize(
    ("ends", "columns", "kept"),
    [
        ([10, 20, 30], {"finished": [True, True, False]}, 2),
        ([10, 20, 23], {"finished": [True, True, True], "max_timesteps": 23}, 3),
        ([10, 20, 23], {"max_timesteps": 23}, 2),
        ([10, 20, 30], {"max_timesteps": 30}, 3),
    ],
)
def test_unfinished_episodes_are_left_out(write_run, study, ends, columns, kept):
    write_run([5, 6, 1], ends, **columns)
    tables = study().tables()
    assert tables["summary"].iqm.tolist() == tables["rewards"].reward.tolist() == [5, 6, 1][:kept]


def test_evaluations_are_preferred_and_never_mixed_with_training(write_run, study):
    write_run([1, 2], evaluations={10: 7, 20: 8})
    write_run([], [], evaluations={0: 3}, env=WALKER)
    assert study().summary.query("task != 'all'").iqm.tolist() == [7, 8, 3]
    assert study("training").summary.iqm.tolist() == [1, 2]
    write_run([3, 4], width=2)
    assert study().summary.query("task == 'Hopper-v5'").iqm.tolist() == [1, 2, 3, 4]
    assert study("evaluation").summary.query("task == 'Hopper-v5'").iqm.tolist() == [7, 8]


def test_published_names_meet_environment_ids(tmp_path):
    names = ["Ｈｏｐｐｅｒ", "Hopper-v4", "Walker2d", "walker.walk", "cartpole-swingup", "Mine-v0"]
    rows = [f'{name};"A, b";1000;{i},5' for i, name in enumerate(names)]
    (path := tmp_path / "p.csv").write_text(
        "\n".join(["Task;method;env_steps;return", *rows]), "utf-8"
    )
    ids = ["Hopper-v5", WALKER["id"], "proxygp/CartpoleSwingUp-v0", "module:Mine-v0"]
    table, notes = read_published(path, dict(zip(ids, ids, strict=True)))
    found = table.set_index("task")["return"].to_dict()
    assert found == {ids[0]: 0.5, ids[1]: 3.5, ids[3]: 5.5}
    assert f"Nothing is published for {ids[2]}" in notes[-2]
    assert notes[-1].endswith("their task: Hopper-v4, Walker2d, cartpole-swingup.")
    path.write_text("task,method,env_steps,return\nHopper,SAC,10,1\nHopper,sac.,20,2\n")
    assert read_published(path, {"hop": "Hopper-v5"})[0].method.tolist() == ["SAC", "SAC"]
    path.write_text("task,method,env_steps,return\nHopper,A,10,1\nHopper,A,,2\n")
    with pytest.raises(InputError, match="line 3, column 'env_steps'"):
        read_published(path, {})


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_command_draws_each_task_with_its_published_points(
    write_run, study, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for env, seed in (({}, 0), ({}, 1), (WALKER, 0)):
        write_run([1, 2], evaluations={10: 7 + seed, 20: 9}, env=env, seed=seed)
    (path := tmp_path / "p.csv").write_text("task,method,env_steps,return\nHopper,$\\x$,900,4\n")
    main(["plot", "runs=runs", "published=p.csv", "formats=[pdf,svg]", "hydra.run.dir=out"])
    assert (tmp_path / "out/comparison.pdf").read_bytes().startswith(b"%PDF")
    assert sorted(p.suffix for p in tmp_path.glob("out/comparison.*")) == [".csv", ".pdf", ".svg"]
    summary = pd.read_csv(tmp_path / "out/summary.csv")
    assert " ".join(summary) == "task group timesteps seeds mean iqm low high worst"
    assert summary.iloc[0].tolist() == ["Hopper-v5", "all runs", 10, 2, 7.5, 7.5, 7, 8, 7]
    hopper, walker, _ = draw_study(study(), read_published(path, {"Hopper-v5": "Hopper"})[0]).axes
    assert hopper.lines[-1].get_xydata().tolist() == [[900, 4]] and hopper.get_xlim()[1] > 900
    assert walker.get_title() == "walker-walk-v0 (1 seed)"
    for bad in ("metric=best", "formats=[png,doc]", "published=absent.csv"):
        with pytest.raises(SystemExit, match=bad.partition("=")[0] + "|absent"):
            main(["plot", "runs=runs", bad, "hydra.run.dir=refused"])
    assert not (tmp_path / "refused").exists()
