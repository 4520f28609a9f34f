import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from proxygp import Classifier, Regressor

QUICK = ("bnn.width=10", "bnn.max_steps=100")
EXACT = ("posterior=gp",)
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


@pytest.fixture
def fit(proxygp, monkeypatch):
    """Gives metrics.json. The picture takes most of the time, so it is drawn only if asked."""

    def run(*overrides, into="run", draw=False):
        for name in () if draw else ("draw_diagnostics", "save_figure"):
            monkeypatch.setattr(f"proxygp.cli.commands.fit.{name}", lambda *arguments: None)
        return json.loads((proxygp("fit", *overrides, into=into) / "metrics.json").read_text())

    return run


def predictions(proxygp, data, model="run/model.pt"):
    run = proxygp("predict", f"model={model}", f"data={data}", into=f"predicted/{data}")
    return pd.read_csv(run / "predictions.csv")


def test_fit_predict_and_suggest(proxygp, table, capsys):
    fit = proxygp("fit", "data=crops.csv", f"target={TARGET}", "features=[0,soil,day]", *QUICK)
    assert "Kept 1 row with gaps" in capsys.readouterr().out
    metrics = json.loads((fit / "metrics.json").read_text())
    scores = metrics["targets"][TARGET]
    assert (metrics["rows"], metrics["held_out_rows"], metrics["split"]) == (80, 16, "time")
    assert 0.25 < scores["ensemble"]["rmse"] < 0.9 and 0.25 < scores["proxy_gp"]["rmse"] < 0.9
    assert scores["relevance"]["dose"] > scores["relevance"]["soil"] > scores["relevance"]["day"]
    assert Regressor.load(fit / "model.pt").prior_["rows"] == 80
    assert Image.open(fit / "diagnostics.png").width > 1000

    table[["day", "cost", "soil", "dose"]].to_excel("new.xlsx", index=False)
    predicted = proxygp("predict", "model=run/model.pt", "data=new.xlsx", into="predict")
    result = pd.read_csv(predicted / "predictions.csv")
    added = [f"{TARGET}_{kind}" for kind in ("mean", "std", "lower", "upper")]
    assert list(result) == ["day", "cost", "soil", "dose", *added]
    mean, std, lower, upper = (result[name] for name in added)
    assert (mean - table[TARGET]).drop(7).abs().max() < 2
    assert std[7] > 8 * std.median() and lower[7] < table[TARGET][7] < upper[7]
    np.testing.assert_allclose((upper - lower) / std, 2 * 1.96, rtol=0.06)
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


def test_a_marker_of_gaps_is_pointed_out_and_can_be_declared(proxygp, fit, table, capsys):
    table = table.rename(columns={"dose": "Höhe"})
    table.loc[20:30, "Höhe"] = -9999
    table.to_csv("crops.csv", index=False, encoding="utf-8-sig")
    options = ("data=crops.csv", "target=3", "features=[Höhe,soil,day]", "drop=day", *EXACT)
    fit(*options, into="fooled")
    printed = capsys.readouterr().out
    assert "'Höhe' is -9999 on lines 22, 23" in printed and printed.count("far from") == 1
    metrics = fit(*options, "read.missing=[-9999]")
    assert metrics["rows_with_gaps"] == 12 and metrics["targets"][TARGET]["ensemble"]["rmse"] < 0.8
    stds = predictions(proxygp, "crops.csv")[f"{TARGET}_std"]
    assert stds[20] > 8 * stds[0]
    assert Path("predicted/crops.csv/predictions.csv").read_bytes().startswith(b"\xef\xbb\xbfH")


@pytest.mark.parametrize("fitted_by", ["command", "python"])
def test_commands_and_python_predict_alike(proxygp, fit, table, fitted_by):
    table = table.drop(columns="cost").assign(wet=table.index % 3 == 0)
    table.loc[10:20, "dose"] = table.loc[3, "soil"] = table.loc[4, "day"] = np.nan
    table.to_csv("crops.csv", index=False)
    table.to_parquet("crops.parquet")
    frame = pd.read_csv("crops.csv")
    if fitted_by == "command":
        fit("data=crops.csv", f"target={TARGET}", *EXACT)
    else:
        Regressor(posterior="gp").fit(frame.drop(columns=TARGET), frame[TARGET]).save(
            "run/model.pt"
        )
    model = Regressor.load("run/model.pt")
    expected = np.reshape(model.predict(frame, return_std=True), (2, -1))
    assert np.abs(expected[0] - table[TARGET])[30:].max() < 2
    np.testing.assert_allclose(model.predict(table).ravel(), expected[0])
    for data in ("crops.csv", "crops.parquet"):
        result = predictions(proxygp, data)
        np.testing.assert_allclose(result[[f"{TARGET}_mean", f"{TARGET}_std"]].T, expected)


def test_a_model_of_format_1_takes_its_table_or_its_encoded_columns():
    folder = Path(__file__).resolve().parents[1] / "fixtures" / "format_1"
    model, then = Regressor.load(folder / "model.pt"), pd.read_csv(folder / "predictions.csv")
    encoded = pd.DataFrame({"dose": then.dose, "soil=clay": 1, "soil=sand": 0, "day": range(4)})
    for x in (pd.read_csv(folder / "rows.csv"), encoded, encoded.to_numpy()):
        np.testing.assert_allclose(model.predict(x)[:, 0], then.growth_mean, rtol=1e-4)


def test_repeated_settings_are_scored_as_new_ones(proxygp, fit, capsys):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(-1, 1, (40, 3)), columns=list("abc"))
    frame["y"] = np.sin(2 * frame.a) + frame.b + rng.normal(0, 0.3, 40)
    frame = frame.loc[rng.permutation(frame.index.repeat(8))]
    frame.assign(y=frame.y + rng.normal(0, 0.02, 320)).to_csv("readings.csv", index=False)
    metrics = fit("data=readings.csv", "target=y", *EXACT)
    assert metrics["held_out_rows"] == 64 and metrics["targets"]["y"]["ensemble"]["rmse"] > 0.2
    assert "repeat 40 settings" in capsys.readouterr().out


def test_groups_are_held_out_whole_and_are_no_input(proxygp, fit):
    batch = np.arange(10).repeat(6)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"batch": batch, "x": batch + rng.uniform(0, 0.05, 60)})
    frame.assign(y=rng.normal(size=10)[batch] + rng.normal(0, 0.05, 60)).to_csv(
        "b.csv", index=False
    )
    metrics = fit("data=b.csv", "target=y", "groups=batch", *EXACT)
    assert (metrics["split"], metrics["held_out_rows"]) == ("groups", 12)
    assert metrics["targets"]["y"]["ensemble"]["rmse"] > 0.3
    model = Regressor.load("run/model.pt")
    assert model.prior_["inputs"] == ["x"] and model.model_.groups.tolist() == batch.tolist()


@pytest.mark.parametrize(
    ("rows", "overrides", "kind"),
    [
        (slice(None, None, -1), [], "time"),
        (slice(None), ["features=[step]"], "time"),
        (np.arange(40) * 7 % 40, ["split=time"], "time"),
        (np.arange(40) * 7 % 40, [], "random"),
    ],
)
def test_a_table_ordered_by_date_is_scored_as_a_forecast(proxygp, fit, rows, overrides, kind):
    step = np.arange(40)
    frame = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=40), "step": step})
    frame.assign(y=step + 100 * (step >= 32)).iloc[rows].to_csv("days.csv", index=False)
    metrics = fit("data=days.csv", "target=y", *EXACT, *overrides)
    assert metrics["split"] == kind
    # Only a model that has seen none of the last 8 days misses each of them by the jump.
    line = metrics["targets"]["y"]["linear"]
    assert (line["rmse"] == pytest.approx(100)) == (kind == "time")
    assert kind != "time" or line["r2"] == pytest.approx(1 - 100**2 / np.arange(8).var())


def test_what_auto_chose_is_printed(proxygp, fit, capsys):
    x = np.linspace(0, 3, 20)
    pd.DataFrame({"x": x, "y": np.sin(x) + 0.1 * np.cos(40 * x)}).to_csv("wave.csv", index=False)
    fit("data=wave.csv", "target=y", "preset=auto", *EXACT)
    model, printed = Regressor.load("run/model.pt"), capsys.readouterr().out
    assert printed.partition("expression\n")[2].splitlines()[0].endswith(model.prior_["kernel"])
    assert f"chose {model.likelihood_['y']} for y" in printed


def test_scores_and_intervals_follow_the_likelihood(proxygp, fit):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 150)
    pd.DataFrame({"x": x, "y": np.exp(x + rng.normal(size=150))}).to_csv("skew.csv", index=False)
    scores = fit("data=skew.csv", "target=y", "likelihood=lognormal", *EXACT)["targets"]["y"]
    assert max(scores["ensemble"]["nll"], scores["proxy_gp"]["nll"]) < scores["linear"]["nll"] - 0.5
    result = predictions(proxygp, "skew.csv")
    assert np.median(np.log(result.y_upper / result.y_lower)) == pytest.approx(3.92, rel=0.2)


@pytest.mark.parametrize("labels", [("low", "high", "mid"), (10, 2, 7)])
def test_a_target_of_labels_is_classified(proxygp, fit, labels):
    x = np.random.default_rng(0).uniform(-3, 3, (150, 2))
    kind = np.array(labels)[np.digitize(np.abs(x[:, 0]), [1, 2])]  # which no line separates
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "kind": kind})
    frame.to_csv("kinds.csv", index=False)
    declared = ["read.categories=[kind]"] * (labels[0] == 10)
    scores = fit("data=kinds.csv", "target=kind", *declared, draw=not declared)["targets"]["kind"]
    assert scores["ensemble"]["accuracy"] > 0.9 > 0.7 > scores["logistic"]["accuracy"]
    assert scores["ensemble"]["log_loss"] < 0.4 and scores["relevance"]["a"] > 0.3
    model, result = Classifier.load("run/model.pt"), predictions(proxygp, "kinds.csv")
    assert model.get_params() == Classifier().get_params()
    assert result.kind_label.tolist() == model.predict(frame).tolist()
    names = [f"kind_probability_{label}" for label in sorted(labels)]
    np.testing.assert_allclose(result[names], model.predict_proba(frame), atol=1e-12)


def test_several_targets_by_position(proxygp, fit, table):
    fit("data=crops.csv", "target=[3,-1]", *QUICK)
    predicted = proxygp("predict", "model=run/model.pt", "data=crops.csv", into="predict")
    result = pd.read_csv(predicted / "predictions.csv").dropna()
    assert list(result)[7:9] == ["cost_mean", "cost_std"]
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
        (["target=[soil,cost]"], "must be the only target"),
        (["target=cost", "split=groups"], "groups=COLUMN"),
        (["target=cost", "split=last"], "split must be one of"),
        (["target=cost", "groups=sol"], "Did you mean 'soil'"),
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


@pytest.mark.parametrize("target", ["y", "kind"])
def test_fit_takes_its_own_prior_file_despite_gaps_and_labels(fit, target):
    a, b = np.random.default_rng(0).normal(size=(2, 45))
    kind = np.array(["low", "mid", "high"])[np.digitize(a, [-0.4, 0.4])]
    b[:5] = np.nan  # enough for an indicator in the whole table, and too few once some are held out
    pd.DataFrame({"a": a, "b": b, "y": 2 * a, "kind": kind}).to_csv("t.csv", index=False)
    settings = "data=t.csv", f"target={target}", "features=[a,b]", "bnn.max_steps=20"
    fit(*settings, into="first")
    fit(*settings, "prior.file=first/prior.json", into="second")
    before, after = (json.loads(Path(run, "prior.json").read_text()) for run in ("first", "second"))
    assert after["inputs"] == ["a", "b", "b is missing"]
    assert after["outputs"][0]["hyperparameters"] == before["outputs"][0]["hyperparameters"]
