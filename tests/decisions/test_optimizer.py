import itertools
import math
import pickle

import numpy as np
import pandas as pd
import pytest
import torch

from proxygp import Optimizer, Regressor
from proxygp.decisions import beliefs
from proxygp.errors import InputError

SQUARE = {"a": (0.0, 1.0), "b": (0.0, 1.0)}
MIXED = {
    "heat": (20.0, 90.0),
    "rate": (1e-4, 1e-1, "log"),
    "layers": (1, 6),
    "solvent": ["water", "ethanol", "oil"],
}
POINT = {"heat": 50.0, "rate": 0.01, "layers": 2, "solvent": "oil"}


def bowl(p):
    return (p["a"] - 0.7) ** 2 + (p["b"] - 0.6) ** 2


def mixed(p):
    smooth = ((p["heat"] - 60) / 30) ** 2 + (math.log10(p["rate"]) + 3) ** 2 / 2
    return smooth + (p["layers"] - 4) ** 2 / 5 + (p["solvent"] != "ethanol")


def run(search, function, rounds, count=1, **outcomes):
    for _ in range(rounds):
        points = search.ask(count)
        others = {name: [own(p) for p in points] for name, own in outcomes.items()}
        search.tell(points, [function(p) for p in points], **others)
    return search


def test_finds_the_optimum_of_a_mixed_space_in_its_own_types():
    search = run(Optimizer(MIXED, goal="max"), lambda p: -mixed(p), 30)
    point, value = search.best
    assert (point["layers"], point["solvent"]) == (4, "ethanol") and -0.02 < value == -mixed(point)
    assert [type(point[name]) for name in MIXED] == [float, float, int, str]
    assert search.trials.heat.between(20, 90).all() and search.trials.rate.between(1e-4, 0.1).all()


def test_the_first_points_cover_each_range_on_its_own_scale():
    space = MIXED | {"size": (1, 1000, "log"), "dose": {"low": 0.1, "high": 0.55, "step": 0.1}}
    first = pd.DataFrame(Optimizer(space).ask(120))
    assert (
        0.35 < (first.rate < 10**-2.5).mean() < 0.65 and 0.35 < (first["size"] < 25).mean() < 0.65
    )
    assert set(first.layers) == {1, 2, 3, 4, 5, 6}
    assert set(first.dose) == {0.1, 0.2, 0.3, 0.4, 0.5}


def test_a_few_enormous_values_do_not_hide_the_optimum():
    search = run(Optimizer(SQUARE), lambda p: math.expm1(25 * bowl(p)), 20)
    assert bowl(search.best[0]) < 1e-3


def test_best_is_not_a_lucky_measurement():
    a = np.linspace(0, 1, 60)
    values = (a - 0.7) ** 2 + np.random.default_rng(0).normal(0, 0.05, 60)
    values[20] = values.min() - 0.01
    search = Optimizer({"a": (0.0, 1.0)})
    search.tell(pd.DataFrame({"a": a}), values)
    point, value = search.best
    assert abs(point["a"] - 0.7) < 0.12 and value == values[a == point["a"]][0]
    mean, std = search.predict([{"a": 0.1}])
    assert mean == pytest.approx([0.36], abs=0.05) and std == pytest.approx([0.055], rel=0.4)


def test_batches_and_pending_points_spread_out():
    search = run(Optimizer(SQUARE), bowl, 1, 5)
    points = search.ask(3) + search.ask(2)
    assert search.pending == points
    rows = pd.DataFrame(points).to_numpy()
    assert min(np.linalg.norm(p - q) for p, q in itertools.combinations(rows, 2)) > 0.03
    search.tell({name: round(value, 2) for name, value in points[1].items()}, 0.3)
    search.cancel(points[0])
    assert search.pending == points[2:]


def test_a_region_of_failures_is_learned():
    search = run(Optimizer(SQUARE), lambda p: math.nan if p["a"] > 0.5 else bowl(p), 30)
    assert search.best[1] < 0.04 + 0.03
    assert (search.trials.a[10:] < 0.65).mean() > 0.7


def test_feasible_holds_for_every_point_and_its_edge_is_found():
    search = run(Optimizer(SQUARE, feasible=lambda p: p["a"] + p["b"] <= 1), bowl, 14)
    assert (search.trials.a + search.trials.b <= 1).all()
    search.tell({"a": 0.7, "b": 0.6}, 0.0)
    assert search.best[1] == pytest.approx(0.045, abs=0.003)


def test_a_tiny_feasible_set_is_reached_from_a_told_point():
    def near(p):
        return all(abs(value - 0.3) < 0.02 for value in p.values())

    space = dict.fromkeys("abcde", (0.0, 1.0))
    search = Optimizer(space, feasible=near)
    search.tell(dict.fromkeys(space, 0.3), 1.0)
    assert all(map(near, search.ask(2)))


def test_limits_that_nothing_has_met_are_sought_first():
    search = Optimizer(SQUARE, limits={"cost": (None, 0.3)})
    start = [{"a": a, "b": b} for a in (0.5, 0.9) for b in (0.4, 0.8)]
    search.tell(start, map(bowl, start), cost=[p["a"] + p["b"] for p in start])
    with pytest.raises(InputError, match="none has met the limit on cost"):
        _ = search.best
    point, value = run(search, bowl, 14, cost=lambda p: p["a"] + p["b"]).best
    assert point["a"] + point["b"] <= 0.3 and value == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("value", [3.0, math.nan])
def test_values_that_say_nothing_lead_to_exploring(value):
    rows = run(Optimizer(SQUARE), lambda p: value, 12).trials[["a", "b"]].to_numpy()
    assert min(np.linalg.norm(p - q) for p, q in itertools.combinations(rows, 2)) > 0.12


def test_a_pool_offers_each_row_once_and_then_says_so():
    pool = pd.DataFrame(
        {"id": list("pqrstuv"), "a": np.linspace(0, 1, 7), "b": 1, "c": list("xyxyxyx")}
    )
    search = Optimizer(candidates=pd.concat([pool, pool[:2]]))
    search.tell(pool[:1], [1.0])
    run(search, bowl, 2, 2)
    with pytest.warns(UserWarning, match="Only 2 of the 3"):
        last = search.ask(3)
    offered = search.trials[list(pool)].to_dict("records") + last
    assert sorted(offered, key=lambda row: row["id"]) == pool.to_dict("records")
    with pytest.raises(InputError, match="pool is exhausted"):
        search.ask()


def test_a_pool_learns_from_rows_that_are_not_in_it():
    search = Optimizer(candidates=[{"a": a / 20, "b": 0.6} for a in range(21)])
    earlier = [{"a": a, "b": 0.6} for a in (-0.13, 0.21, 0.43, 0.58, 0.87, 1.11)]
    search.tell(earlier, [bowl(p) for p in earlier])
    assert search.ask() == [{"a": 0.7, "b": 0.6}]


def test_a_small_space_is_repeated_only_once_it_is_all_tried():
    search = run(Optimizer({"n": (1, 3), "c": ["x", "y"]}), lambda p: p["n"], 6)
    assert not search.trials.duplicated().any()
    assert len({tuple(p.values()) for p in search.ask(6)}) == 6
    with pytest.raises(InputError, match="Every point of the space is pending"):
        search.ask()


@pytest.mark.parametrize("pooled", [False, True])
def test_a_saved_search_goes_on_exactly(tmp_path, pooled):
    def feasible(p):
        return p["heat"] < 85

    pool = Optimizer(MIXED, seed=5).ask(40) if pooled else None
    search = Optimizer(MIXED, "max", 3, candidates=pool, feasible=feasible, limits={"c": (1, None)})
    run(search, lambda p: mixed(p) if p["layers"] > 1 else None, 1, 7, c=lambda p: p["heat"] / 40)
    search.ask()
    search.save(tmp_path / "search.pt")
    with pytest.raises(InputError, match="feasible="):
        Optimizer.load(tmp_path / "search.pt")
    with pytest.raises(InputError, match="is a search, not a model"):
        Regressor.load(tmp_path / "search.pt")
    loaded = Optimizer.load(tmp_path / "search.pt", feasible=feasible)
    assert loaded.best == search.best and loaded.pending == search.pending
    assert loaded.ask(2) == search.ask(2)


def test_a_seed_fixes_the_search_and_looking_does_not_disturb_it():
    first, second = (run(Optimizer(SQUARE, seed=1), bowl, 1, 5) for _ in range(2))
    assert second.best and second.predict([{"a": 0.0, "b": 0.0}])
    assert pickle.loads(pickle.dumps(second)).ask() == first.ask() == second.ask()
    assert Optimizer(SQUARE, seed=2).ask() != Optimizer(SQUARE, seed=1).ask()


def test_results_may_be_arrays_or_tensors():
    search = Optimizer(MIXED)
    search.tell([POINT | {"layers": np.float64(3), "rate": np.float32(0.1)}], torch.ones(1, 1))
    search.tell(pd.Series(POINT), np.float32(2))
    assert search.trials.value.tolist() == [1, 2] and search.best[0]["layers"] == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"space": {"heat": (5.0, 5.0)}}, "heat.*empty"),
        ({"space": {"heat": (6, 1)}}, "heat.*empty"),
        ({"space": {"heat": (0.0, 1.0, "log")}}, "heat.*above zero"),
        ({"space": {"heat": (0.0, math.inf)}}, "heat.*finite"),
        ({"space": {"heat": (1.0, 2.0, "ln")}}, "heat.*not a range"),
        ({"space": {"heat": {"low": 1, "high": 2, "step": 3}}}, "heat.*step"),
        ({"space": {"heat": {"low": 1, "hi": 2}}}, "heat.*'hi'"),
        ({"space": {"heat": {"low": 1, "high": 2, "total": 3}}}, "heat.*add up"),
        ({"space": {"solvent": []}}, "solvent.*empty"),
        ({"space": {"solvent": ("water", "oil")}}, "solvent.*list of categories"),
        ({"space": {"solvent": ["a", "a"]}}, "solvent.*repeat"),
        ({"space": {"solvent": [len, max]}}, "solvent.*text, numbers"),
        ({}, "space"),
        ({"candidates": []}, "candidates"),
        ({"candidates": [{"a": 1.0}, {"a": math.nan}]}, "'a'.*row 1"),
        ({"space": SQUARE, "goal": "least"}, "goal"),
        ({"space": SQUARE, "limits": {"cost": (2, 1)}}, "cost.*empty"),
        ({"space": SQUARE, "limits": {"a": (0, 1)}}, "'a'"),
    ],
)
def test_a_bad_search_is_refused_by_name(arguments, cause):
    with pytest.raises(InputError, match=cause):
        Optimizer(**arguments)


@pytest.mark.parametrize(
    ("point", "results", "cause"),
    [
        (POINT | {"heat": 91.0}, {}, "heat = 91.0 is outside"),
        (POINT | {"layers": 2.5}, {}, "layers = 2.5"),
        (POINT | {"solvent": "gin"}, {}, "solvent = 'gin'"),
        (POINT | {"colour": 1}, {}, "no input 'colour'"),
        ({"heat": 30.0}, {}, "'rate' is missing"),
        (POINT, {"values": [1]}, "1 entries for 2 points"),
        (POINT, {"values": [1, math.inf]}, r"values\[1\]"),
        (POINT, {"price": [1, 1]}, "no limit on 'price'"),
    ],
)
def test_a_bad_result_is_refused_by_name_and_nothing_is_lost(point, results, cause):
    search = Optimizer(MIXED, limits={"cost": (None, 5)})
    search.tell(POINT, 7.0, cost=1)
    pending = search.ask()
    with pytest.raises(InputError, match=cause):
        search.tell([*pending, point], **{"values": [1, 2], "cost": [1, 1]} | results)
    assert search.pending == pending and search.trials.value.tolist() == [7.0]


def test_a_long_history_is_modelled_in_detail_near_its_best_trials(monkeypatch):
    for name, rows in {"_LATEST": 10, "_NEAREST": 40, "_MOST_ROWS": 80}.items():
        monkeypatch.setattr(beliefs, name, rows)
    rows = pd.DataFrame(np.random.default_rng(0).random((3000, 2)), columns=["a", "b"])
    search = Optimizer(SQUARE)
    search.tell(rows, -np.exp(-500 * bowl(rows)))
    mean, _ = search.predict([{"a": 0.7, "b": 0.6}, {"a": 0.74, "b": 0.6}])
    assert mean == pytest.approx([-1, -math.exp(-0.8)], abs=0.03)


def test_the_parts_of_a_mixture_add_up():
    part = {"low": 0, "high": 1, "total": 1}
    search = run(Optimizer({"a": part, "b": part, "c": part | {"low": 0.1}}), bowl, 12)
    np.testing.assert_allclose(search.trials[["a", "b", "c"]].sum(axis=1), 1)
    assert search.best[0] == pytest.approx({"a": 0.5, "b": 0.4, "c": 0.1}, abs=0.02)


@pytest.mark.parametrize(("goal", "sign"), [("min", 1), ("max", -1)])
def test_trials_that_blow_up_count_as_failed(goal, sign):
    rng = np.random.default_rng(0)
    points = [{"a": a, "b": b} for a, b in rng.random((25, 2))]
    losses = np.array([0.1 + (p["a"] - 0.3) ** 2 + (p["b"] - 0.7) ** 2 for p in points])
    results = []
    for blown in (np.nan, np.geomspace(1e3, 1e9, 25)):
        search = Optimizer({"a": (0.0, 1.0), "b": (0.0, 1.0)}, goal)
        search.tell(points, sign * np.where(np.arange(25) % 5, losses, blown))
        results.append((search.best, search.ask()))
    assert results[0] == results[1]
    assert sign * results[1][0][1] == losses[np.arange(25) % 5 > 0].min()


@pytest.mark.parametrize(
    ("parts", "part"),
    [
        (6, {"low": 1, "high": 5, "total": 10}),
        (3, {"low": 0, "high": 4, "total": 4}),
        (4, {"low": 0, "high": 60, "step": 5, "total": 100}),
    ],
)
def test_a_mixture_of_integers_is_whole_and_adds_up(parts, part):
    search = Optimizer(dict.fromkeys("abcdef"[:parts], part))
    for _ in range(2):
        points = search.ask(7 if not len(search.trials) else 1)
        search.tell(points, [point["a"] - point["b"] for point in points])
    offered = search.trials.iloc[:, :parts]
    assert set(offered.dtypes) == {np.dtype(int)} and not offered.duplicated().any()
    assert set(offered.sum(axis=1)) == {part["total"]}
    assert set(offered.to_numpy().flat) <= set(
        range(part["low"], part["high"] + 1, part.get("step", 1))
    )


def test_shares_of_one_stay_fractions_and_steps_must_reach_the_total():
    points = Optimizer({name: {"low": 0, "high": 1, "total": 1} for name in "abc"}).ask(4)
    assert any(0 < point["a"] < 1 for point in points)
    with pytest.raises(InputError, match="share one step"):
        Optimizer({name: {"low": 0, "high": 60, "step": 5, "total": 99} for name in "abc"})
