"""Files that a release wrote. Every later version must open them as they are."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from proxygp import Regressor

FORMATS = sorted((Path(__file__).resolve().parents[1] / "fixtures").glob("format_*"))


@pytest.fixture(params=FORMATS, ids=lambda path: path.name)
def stored(request, proxygp):
    return Path(shutil.copytree(request.param, "stored"))


def test_a_checkpoint_resumes_and_plots(proxygp, stored):
    before = proxygp.episodes(stored / "run")
    plot = proxygp("plot", f"runs={stored}", into="plot")
    assert pd.read_csv(plot / "comparison.csv").timesteps.tolist() == [12, 24]
    proxygp.resume(stored / "run", "episodes=3")
    after = proxygp.episodes(stored / "run")
    assert {column: values[:2] for column, values in after.items()} == before
    # The stored networks' error on the next episode shows that they came back whole.
    expected = pd.read_csv(stored / "third_episode.csv")
    assert float(after["model_rmse"][2]) == pytest.approx(expected.model_rmse[0], rel=0.05)


def test_a_prior_file_starts_a_run(proxygp, stored):
    run = proxygp.train("episodes=1", "seed=1", f"prior.file={stored}/run/prior.json")
    noises = [
        [line for line in (d / "prior.json").read_text().splitlines() if "noise_variance" in line]
        for d in (run, stored / "run")
    ]
    assert len(noises[0]) == 4 and noises[0] == noises[1]


def test_a_model_predicts_what_it_did_and_keeps_learning(proxygp, stored):
    run = proxygp("predict", f"model={stored}/model.pt", f"data={stored}/rows.csv")
    now, then = (pd.read_csv(d / "predictions.csv") for d in (run, stored))
    pd.testing.assert_frame_equal(now, then, rtol=1e-4)
    model = Regressor.load(stored / "model.pt")
    row = pd.DataFrame([[9.0, 1, 0, 5]], columns=model.feature_names_in_)
    assert model.partial_fit(row, [[20.0]]).predict(row).item() == pytest.approx(20, abs=1)


@pytest.mark.parametrize("name", ["sum", "product", "depth", "rbf", "periodic", "default"])
def test_every_architecture_of_format_1_predicts_what_it_did(name):
    folder = FORMATS[0] / "architectures"
    model = Regressor.load(folder / f"{name}.pt")
    for target, then in (
        pd.read_csv(folder / "expected.csv").query("model == @name").groupby("target")
    ):
        x = then[["x0", "x1"]].to_numpy()
        now = (*model.predict(x, True), *model.predict_proxy(x), model.predict_members(x)[0])
        for column, values in zip(then.columns[4:], now, strict=True):
            assert values.reshape(len(x), -1)[:, target] == pytest.approx(then[column], rel=1e-4)


def test_a_table_of_format_1_keeps_its_dates_and_categories(proxygp):
    folder = FORMATS[0] / "categories"
    run = proxygp("predict", f"model={folder}/model.pt", f"data={folder}/rows.csv")
    now, then = (pd.read_csv(d / "predictions.csv") for d in (run, folder))
    pd.testing.assert_frame_equal(now[then.columns], then, rtol=1e-4)
