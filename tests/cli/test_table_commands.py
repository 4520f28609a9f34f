import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from proxygp import Regressor

QUICK = ("bnn.width=10", "bnn.max_steps=100")
TARGET = "yield (g, dry)"


@pytest.fixture
def table(proxygp):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"dose": rng.uniform(0, 4, 80), "soil": rng.choice(["clay", "@sand"], 80)})
    frame["day"] = pd.date_range("2024-03-01", periods=80)
    frame[TARGET] = 10 * frame.dose + 5 * (frame.soil == "clay") + rng.normal(0, 0.5, 80)
    frame["cost"] = 3 - frame.dose
    frame.loc[7, "dose"] = np.nan
    frame.to_csv("crops.csv", index=False, sep=";", decimal=",")
    return frame


def test_fit_predict_and_suggest(proxygp, table, capsys):
    fit = proxygp("fit", "data=crops.csv", f"target={TARGET}", "features=[0,soil,day]", *QUICK)
    assert "missing values: 1 of 80" in capsys.readouterr().out
    metrics = json.loads((fit / "metrics.json").read_text())
    scores = metrics["targets"][TARGET]
    assert (metrics["rows"], metrics["held_out_rows"]) == (79, 16)
    assert 0.25 < scores["ensemble"]["rmse"] < 0.9 and 0.25 < scores["proxy_gp"]["rmse"] < 0.9
    assert scores["relevance"]["dose"] > scores["relevance"]["soil"] > scores["relevance"]["day"]
    assert Regressor.load(fit / "model.pt").prior_["rows"] == 79
    assert Image.open(fit / "diagnostics.png").width > 1000

    table[["day", "cost", "soil", "dose"]].to_excel("new.xlsx", index=False)
    predicted = proxygp("predict", "model=run/model.pt", "data=new.xlsx", into="predict")
    result = pd.read_csv(predicted / "predictions.csv")
    assert list(result) == ["day", "cost", "soil", "dose", f"{TARGET}_mean", f"{TARGET}_std"]
    assert list(result.index[result[f"{TARGET}_mean"].isna()]) == [7]
    assert (result[f"{TARGET}_mean"] - table[TARGET]).abs().max() < 2
    assert set(result.soil) == {"clay", "'@sand"}

    Path("pool.csv").write_text(
        "dose,soil,day\n" + "".join(f"{d},clay,2024-04-01\n" for d in (2, "", 9, 2.1))
    )
    picked = proxygp("suggest", "model=run/model.pt", "data=pool.csv", "count=1", into="suggest")
    assert pd.read_csv(picked / "suggestions.csv")[["dose", "source_line"]].values.tolist() == [
        [9, 4]
    ]
    message = proxygp.refusal(
        proxygp, "suggest", "model=run/model.pt", "data=pool.csv", into="more"
    )
    assert "count=10 is more than the 3 complete rows" in message


def test_a_sentinel_value_is_pointed_out(proxygp, table, capsys):
    table.loc[20, "cost"] = -9999
    table.to_csv("crops.csv", index=False)
    proxygp("fit", "data=crops.csv", "target=3", *QUICK)
    printed = capsys.readouterr().out
    assert "'cost' is -9999 on line 22" in printed and printed.count("far from") == 1


def test_several_targets_by_position(proxygp, table):
    proxygp("fit", "data=crops.csv", "target=[3,-1]", *QUICK)
    predicted = proxygp("predict", "model=run/model.pt", "data=crops.csv", into="predict")
    result = pd.read_csv(predicted / "predictions.csv").dropna()
    np.testing.assert_allclose(result.cost_mean, result.cost, atol=0.1)


@pytest.mark.parametrize("named", [True, False])
def test_predict_takes_a_model_fitted_in_python(proxygp, named):
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 2)), columns=["a", "b"])
    given = x if named else x.to_numpy()
    model = Regressor(width=5, max_steps=20).fit(given, x.a.to_numpy())
    model.save("model.pt")
    (x[["b", "a"]] if named else x).to_csv("rows.csv", index=False)
    result = pd.read_csv(proxygp("predict", "model=model.pt", "data=rows.csv") / "predictions.csv")
    np.testing.assert_allclose(result[["y_mean", "y_std"]].T, model.predict(given, True), atol=1e-5)


def test_active_shortens_to_the_rows_there_are(proxygp, table, capsys):
    run = proxygp("active", "data=crops.csv", "target=cost", "wandb.mode=disabled", *QUICK)
    rounds = pd.read_csv(run / "rounds.csv")
    assert rounds.groupby("strategy").labels.agg(list).to_dict() == {
        "active": [30, 40, 50, 60],
        "random": [30, 40, 50, 60],
    }
    assert "only 3 of the 15 rounds" in capsys.readouterr().out
    assert Image.open(run / "learning_curve.png").width > 500


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["target=costs"], "Did you mean 'cost'"),
        (["target=soil"], "line 2"),
        (["target=cost", "features=[dose,cost]"], "both target and features"),
        (["target=cost", "test_fraction=1"], "test_fraction"),
        (["target=cost", "kernel.expression=erf(dims=[9])"], "kernel.expression"),
        (["target=cost", "read.decimal=dash"], "read.decimal"),
        ([], "target="),
    ],
)
def test_fit_refuses_bad_input_before_any_work(proxygp, table, overrides, cause):
    assert cause in proxygp.refusal(proxygp, "fit", "data=crops.csv", *overrides)
    assert not Path("run").exists()
