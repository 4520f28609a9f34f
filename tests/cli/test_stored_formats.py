"""Files that a release wrote. Every later version must open them as they are."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from proxygp import Agent, Classifier, NetworkPrior, Optimizer, Plant, Regressor
from proxygp.reporting.run_record import read_record
from proxygp.reporting.settings import flattened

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
    assert {column: after[column][:2] for column in before} == before
    # The stored networks' error on the next episode shows that they came back whole.
    expected = pd.read_csv(stored / "third_episode.csv")
    assert float(after["model_rmse"][2]) == pytest.approx(expected.model_rmse[0], rel=0.05)


def test_a_stored_run_gives_its_agent(proxygp, stored):
    agent = Agent.load(stored / "run")
    assert agent.dynamics.rows == 24 and abs(agent.act([0, 0, 3, 0], explore=False)) <= 1
    evaluation = proxygp("evaluate", f"run={stored}/run", "episodes=1") / "evaluation.csv"
    assert pd.read_csv(evaluation).steps.tolist() == [12]


def test_episodic_is_what_format_1_recommended(proxygp):
    then = read_record(FORMATS[0] / "run", "train")["origin"]
    run = proxygp("train", "experiment=episodic", *then["overrides"])
    then["config"]["kernel"].setdefault("module", None)  # a run treats an absent key as null
    assert read_record(run, "train")["origin"]["config"] == then["config"]
    now, then = (pd.read_csv(d / "episodes.csv") for d in (run, FORMATS[0] / "run"))
    assert now.reward[0] == pytest.approx(then.reward[0], rel=1e-9)
    assert now.reward[1] == pytest.approx(then.reward[1], rel=0.1)


def test_the_thesis_protocol_sets_every_later_key_as_format_1_behaved(proxygp):
    written = json.loads((FORMATS[0] / "run" / "run.json").read_text())["origin"]["config"]
    migrated = flattened(read_record(FORMATS[0] / "run", "train")["origin"]["config"])
    run = proxygp(
        "train", "experiment=thesis", "episodes=1", "animation=false", "wandb.mode=disabled"
    )
    thesis = flattened(read_record(run, "train")["origin"]["config"])
    added = migrated.keys() - flattened(written).keys()
    assert "explore" in added and {k: thesis[k] for k in added} == {k: migrated[k] for k in added}
    assert (thesis["bnn.max_steps"], thesis["planner.trajectories"]) == (200, 1000)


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
    pd.testing.assert_frame_equal(now[then.columns], then, rtol=1e-4)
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


@pytest.fixture
def second():
    """The folder of format 2's further files, and what they gave when they were written."""
    folder = FORMATS[1] / "objects"
    return folder, json.loads((folder / "expected.json").read_text())


@pytest.mark.parametrize("name", ["gp", "stacked", "deep_ensemble", "shared", "repeats"])
def test_every_posterior_of_format_2_predicts_what_it_did(second, name):
    folder, then = second
    now = Regressor.load(folder / f"{name}.pt").predict_quantiles(then["x"], [0.1, 0.5, 0.9])
    np.testing.assert_allclose(now, then[name], rtol=1e-4)


def test_a_classifier_of_format_2_predicts_what_it_did(second):
    folder, then = second
    model = Classifier.load(folder / "classifier.pt")
    assert model.classes_.tolist() == ["high", "low", "middle"]
    np.testing.assert_allclose(model.predict_proba(then["x"]), then["classifier"], atol=1e-4)


def test_an_agent_of_format_2_values_plans_as_it_did(second):
    folder, then = second
    agent = Agent.load(folder / "agent.pt", device="cpu")
    values = agent.objective().starting_at(agent.read([0.6, 0.8, 1]), explore=False)
    now = values(agent.read([0.6, 0.8, 1]).float().expand(4, 1, 3))
    np.testing.assert_allclose(now, then["agent"], rtol=1e-3)


@pytest.mark.parametrize("name", ["built_in", "shared", "endings", "known"])
def test_further_agents_of_format_2_plan_as_they_did(name):
    folder = FORMATS[1] / "agents"
    then = json.loads((folder / "expected.json").read_text())[name]
    agent = Agent.load(folder / f"{name}.pt", device="cpu")
    values = agent.objective().starting_at(agent.read(then["state"]), explore=False)
    plans = torch.tensor([0.0, 1.0]).expand(4, 1, 2)
    np.testing.assert_allclose(
        values(plans), then["values"], rtol=1e-2 if then["endings"] else 1e-4
    )
    np.testing.assert_allclose(np.ravel(agent.predict(then["state"])[0]), then["action"], atol=1e-4)
    assert not agent.recipe.has_value(10**6)


def test_a_search_of_format_2_keeps_its_history_and_goes_on(second):
    folder, then = second
    search = Optimizer.load(folder / "search.pt")
    assert search.trials.to_csv(lineterminator="\n") == then["trials"]
    assert search.pending == then["pending"] and search.ask()[0] not in then["pending"]


@pytest.fixture
def third():
    folder = FORMATS[2] / "objects"
    return folder, json.loads((folder / "expected.json").read_text())


def test_an_agent_of_format_3_keeps_its_policy_and_its_value(third):
    folder, then = third
    agent, x = Agent.load(folder / "value.pt", device="cpu"), torch.tensor([[0.6, 0.8, 1]]).double()
    now = [agent.policy()(x).item(), agent.knowledge.value(x).item()]
    np.testing.assert_allclose(now, then["value"], rtol=1e-3)
    step = agent.dynamics.world.step(x, torch.ones(1, 1))
    np.testing.assert_allclose([*step.next_states[0], step.rewards[0]], then["step"], rtol=1e-3)


def test_a_plant_of_format_3_and_its_agent_simulate_as_they_did(third):
    def reward(state, action, next_state, target):
        return -(next_state[..., 0] - target[0]).abs()

    folder, then = third
    now = Plant.load(folder / "plant.pt").simulate(np.ones(8), [0, 0.1], True, model="latent")
    np.testing.assert_allclose(now, then["plant"], atol=1e-4)
    agent = Agent.load(folder / "history.pt", reward)
    assert agent.counts["violations"] == 1 and agent.recipe.targets.tolist() == [[0.5]]
    values = agent.objective().starting_at(torch.tensor(then["state"]).double(), explore=False)
    np.testing.assert_allclose(values(torch.ones(6, 1, 1)), then["history"], rtol=1e-3)


def test_a_prior_of_format_3_keeps_its_scales(third):
    folder, then = third
    prior = NetworkPrior.load(folder / "prior.pt")
    assert [float(std.mean()) for std in prior.std.values()] == pytest.approx(then["prior"])


def test_an_agent_and_a_plant_of_format_4_predict_what_they_did():
    folder = FORMATS[3] / "objects"
    then = json.loads((folder / "expected.json").read_text())
    agent, x = Agent.load(folder / "value.pt", device="cpu"), [[0.6, 0.8, 1]]
    now = [agent.policy()(x).item(), agent.knowledge.value(torch.tensor(x).double()).item()]
    np.testing.assert_allclose(now, then["value"], rtol=1e-3)
    np.testing.assert_allclose(agent.world.predict(x, [[1.0]]), then["predict"], rtol=1e-3)
    plant, ones = Plant.load(folder / "plant.pt"), np.ones(8)
    now = plant.simulate(ones, [0, 0.1], True, disturbances=ones)
    np.testing.assert_allclose(now, then["plant"], atol=1e-4)


def test_a_long_run_of_format_3_goes_on_learning(third):
    agent = Agent.load(third[0] / "value.pt", device="cpu")
    before, seen = agent.knowledge, agent.experience.all()
    agent.experience.add(seen.take(slice(20)))
    errors = [
        (own.dynamics.world.step(seen.states, seen.actions).next_states - seen.next_states).abs()
        for own in (before, agent.learn().knowledge)
    ]
    assert agent.knowledge.value.rows == seen.size + 20 and errors[1].mean() < 2 * errors[0].mean()
