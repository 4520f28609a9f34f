from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats

from proxygp import Regressor

SUGGEST = ("suggest", "measured=lab.csv", "target=yield", "goal=max", "count=2")
REPLAY = ("active", "data=all.csv", "target=y", "wandb.mode=disabled")


def true_yield(rows):
    return 90 - (rows.heat - 60) ** 2 / 40 - 20 * (rows.solvent != "ethanol") - 2 * rows.washes


@pytest.fixture
def lab(proxygp):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "run": range(1, 25),
            "day": pd.date_range("2024-03-01", periods=24),
            "heat": rng.uniform(20, 90, 24).round(1),
            "washes": rng.integers(1, 5, 24),
            "solvent": ["water", "ethanol", "=oil"] * 8,
            "remark": ["cloudy"] + [""] * 23,
        }
    )
    rows["yield"] = true_yield(rows).round(2)
    rows.to_csv("lab.csv", index=False)
    return rows


@pytest.fixture(autouse=True)
def no_picture():
    """It takes most of the time, so a test that looks at it undoes this."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("proxygp.cli.commands.suggest.save_figure", lambda *arguments: None)
        yield patch


def test_suggest_searches_the_columns_own_ranges(proxygp, lab, capsys, no_picture):
    no_picture.undo()
    lab["yield"] = lab["yield"].astype(object)
    lab.loc[0, "yield"], lab.loc[2, "yield"], lab.loc[4, "solvent"] = "Failed", None, "Ethanol"
    lab.to_csv("lab.csv", index=False)
    run = proxygp(*SUGGEST)
    found = pd.read_csv(run / "suggestions.csv")
    assert list(found) == ["heat", "washes", "solvent", "yield_mean", "yield_std"]
    assert found.washes.dtype == int and true_yield(found)[0] > 86
    assert found.yield_mean[0] == pytest.approx(true_yield(found)[0], abs=3)
    printed = capsys.readouterr().out
    assert "solvent: water, ethanol, =oil\n" in printed and "under way: " in printed
    assert all(f"Column {name!r}" in printed for name in ("run", "day", "remark"))
    assert Image.open(run / "progress.png").width > 1000


def test_suggest_keeps_to_a_space_and_to_limits(proxygp, lab, capsys):
    lab.assign(cost=lab.heat / 10).to_csv("lab.csv", index=False)
    Path("space.yaml").write_text("heat: {low: 30, high: 70}\nsolvent: [water, '=oil']")
    run = proxygp(*SUGGEST, "space=space.yaml", "limits={cost:{high:5}}")
    found = pd.read_csv(run / "suggestions.csv")
    assert 45 < found.heat[0] <= 50.5 and set(found.solvent) <= {"water", "'=oil"}
    assert found.cost_mean.tolist() == pytest.approx((found.heat / 10).tolist(), abs=0.05)
    assert list(found)[-3:] == ["cost_mean", "cost_std", "cost_chance"]
    chance = stats.norm.cdf(5, found.cost_mean, found.cost_std)
    assert found.cost_chance.tolist() == pytest.approx(chance, abs=0.02)
    printed = capsys.readouterr().out
    assert "heat is outside the space" in printed and "far from" not in printed
    assert "space= leaves out 'washes', " in printed


def test_suggest_gives_the_notes_of_fit_and_doubts_the_units(proxygp, lab, capsys):
    lab.loc[4, "yield"] = -9999
    lab.assign(dirt=[f"{heat / 40:.2f}%" for heat in lab.heat]).to_csv("lab.csv", index=False)
    options = "limits={dirt:{high:0.5}}", "space={heat:{low:293,high:363}}", "drop=[washes]"
    assert "washes" not in pd.read_csv(proxygp(*SUGGEST, *options, "count=1") / "suggestions.csv")
    printed = capsys.readouterr().out
    notes = "%", "read.missing=[-9999]", "from the limit of 0.5 on dirt", "from the range of heat"
    assert [note for note in notes if note not in printed] == []


def test_the_words_of_a_space_file_stay_as_typed_and_match_the_tables(proxygp, capsys):
    Path("space (1).yaml").write_text(
        "NO: [CO, Co, NO, Ar]\nstirred: [yes, no]\nratio: [1:1, 1:2]\nlot: [010, 012]\n"
        "region: [NA, -OH]\nsize: [1, 2, 4]\nrate: {low: 1e-3, high: 010, log: true}"
    )
    Path("lab.csv").write_text(
        "NO,stirred,ratio,lot,region,size,rate,yield\nNO,No,1:2,010,NA,1.0,0.5,3\n"
        "Co,Yes,1:1,12,'-OH,4,2,\n"
    )
    proxygp(*SUGGEST, "space=space (1).yaml")
    printed = capsys.readouterr().out
    searched = (
        "CO, Co, NO, Ar",
        "Yes, No",
        "1:1, 1:2",
        "010, 12",
        "NA, -OH",
        "1, 2, 4",
        "0.001 to 10,",
    )
    assert [words for words in searched if f": {words}" not in printed] == []
    assert "outside" not in printed and "left out" not in printed


@pytest.mark.parametrize("saved", [False, True])
def test_suggest_picks_the_best_untried_candidate(proxygp, lab, saved):
    inputs = ["solvent", "heat", "washes"]
    new = pd.DataFrame([["water", 60, 1], ["ethanol", 25, 1], ["ethanol", 61, 1]], columns=inputs)
    pool = pd.concat([lab[inputs], new]).assign(vial=range(100, 127))
    pool.to_csv("pool.csv", index=False)
    source = SUGGEST[1:3]
    if saved:
        Regressor(posterior="gp").fit(lab[inputs], lab["yield"]).save("model.pt")
        source = ["model=model.pt"]
    run = proxygp("suggest", "data=pool.csv", "goal=max", "count=3", *source)
    found = pd.read_csv(run / "suggestions.csv")
    assert found.loc[0, ["vial", "source_line"]].tolist() == [126, 28]
    assert set(found.vial) == {124, 125, 126}


def test_suggest_keeps_the_total_of_a_mixture(proxygp):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(100 * rng.dirichlet([1, 1, 1], 12), columns=list("abc")).round(1)
    rows["heat"], rows["yield"] = rng.uniform(20, 90, 12), rows.a + rows.b
    rows.to_csv("lab.csv", index=False)
    found = pd.read_csv(proxygp(*SUGGEST) / "suggestions.csv")
    np.testing.assert_allclose(found.a + found.b + found.c, 100, atol=0.02)
    assert not found.duplicated().any()


def test_suggest_starts_from_nothing(proxygp):
    space = "space={heat:{low:20,high:90,step:5},rate:{low:1e-4,high:0.1,log:true},salt:[a,b]}"
    found = pd.read_csv(proxygp("suggest", "goal=min", space) / "suggestions.csv")
    assert len(found) == 10 and (found.heat % 5 == 0).all() and set(found.salt) == {"a", "b"}
    assert found.rate.min() < 1e-3 and 0.01 < found.rate.max() <= 0.1


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("space={hate:{low:1,high:2}}", "no column 'hate'"),
        ("space={heat:{low:2,high:2}}", "'heat']: the range from 2 to 2 is empty"),
        ("space={heat:{low:0,high:2,log:true}}", "'heat']: a log range"),
        ("space={solvent:{low:0,high:2}}", "must hold numbers"),
        ("space=absent.yaml", "absent.yaml"),
        ("limits={heat:5}", "limits"),
        ("features=[yield]", "'yield' can be only one of"),
        ("target=solvent", "must hold numbers"),
        ("goal=learn", "Add goal=min or goal=max"),
        ("goal=[max,min]", "limits="),
        ("drop=[yield]", "both target and drop"),
        ("goal=best", "learn, min, max"),
        ("data=lab.csv", "pool is exhausted"),
    ],
)
def test_suggest_refuses_bad_input_and_writes_nothing(proxygp, lab, override, cause):
    assert cause in proxygp.refusal(proxygp, *SUGGEST, override)
    assert not Path("run").exists()


def test_active_replays_a_campaign(proxygp, capsys):
    x = pd.DataFrame(np.random.default_rng(0).random((200, 2)), columns=["a", "b"])
    table = x.assign(y=(x.a - 0.3) ** 2 + (x.b - 0.6) ** 2)
    repeats = [table.assign(y=table.y + shift) for shift in (-1, 1)]
    pd.concat(repeats).to_csv("all.csv", index=False)
    run = proxygp(*REPLAY, "goal=min", "initial=4", "count=2", "rounds=8")
    rounds = pd.read_csv(run / "rounds.csv").set_index(["labels", "strategy"])
    assert rounds.best[4, "active"] == pytest.approx(rounds.best[4, "random"])
    assert rounds.best[20, "active"] == pytest.approx(table.y.min())
    start = rounds.top_found[4, "random"]
    assert rounds.top_found[20, "random"] == pytest.approx(
        start + (1 - start) * 16 / 196, abs=0.015
    )
    assert "the saving is clear" in capsys.readouterr().out
    assert Image.open(run / "learning_curve.png").width > 500


@pytest.mark.parametrize("goal", ["learn", "max"])
def test_active_claims_no_saving_on_noise(proxygp, capsys, goal):
    noise = np.random.default_rng(0).normal(size=(120, 3))
    pd.DataFrame(noise, columns=["a", "b", "y"]).to_csv("all.csv", index=False)
    proxygp(*REPLAY, f"goal={goal}", "initial=30", "rounds=2", "posterior=gp")
    printed = capsys.readouterr().out
    assert "reached it" not in printed and "saving is clear" not in printed
    assert ("no saving to measure" if goal == "learn" else "Unused: posterior") in printed
