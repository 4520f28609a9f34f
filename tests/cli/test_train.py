import json
import subprocess
import sys
from pathlib import Path

import gymnasium
import pandas as pd
import pytest
from PIL import Image

from proxygp import Agent
from proxygp.control.planners import PLANNERS
from proxygp.control.planners.choice import planner_keys
from proxygp.storage import read_state

ROOT = Path(__file__).resolve().parents[2]


def test_a_run_writes_its_files_and_repeats_exactly(proxygp, capsys, device):
    run = proxygp.train("animation=true", "random_episodes=2", f"device={device}")
    episodes = proxygp.episodes(run)
    assert episodes["episode"] == ["1", "2", "3"]
    assert episodes["timesteps"] == ["12", "24", "36"]
    assert episodes["policy"] == ["random", "random", "planner"]
    assert "3/3" in capsys.readouterr().err
    assert Image.open(run / "episode.gif").n_frames > 1
    assert Image.open(run / "reward.png").width > 500

    record = json.loads((run / "run.json").read_text())
    assert (record["status"], record["device"]) == ("finished", device)
    assert record["versions"]["torch"].startswith("2.")
    if (ROOT / ".git").exists():
        assert len(record["git_commit"]) == 40
    outputs = json.loads((run / "prior.json").read_text())["outputs"]
    assert len(outputs) == 4
    for output in outputs:
        assert output["log_marginal_likelihood_after"] > output["log_marginal_likelihood_before"]

    again = proxygp.train("random_episodes=2", f"device={device}", into="again")
    assert proxygp.episodes(again) == episodes
    assert proxygp.episodes(proxygp.train("random_episodes=2", "seed=1", into="other")) != episodes


@pytest.mark.parametrize(
    ("overrides", "kernel", "prior"),
    [
        (["experiment=thesis"], "erf", "tuned"),
        (
            ["experiment=thesis", "prior=default", "planner=mppi"],
            "erf",
            "default",
        ),
        (["kernel=periodic", "env=pendulum", "planner.propagation=mean"], "periodic", "tuned"),
        (["kernel.expression=(erf+rbf)*relu(depth=2)"], "(erf+rbf)*relu(depth=2)", "tuned"),
        (["prior=cross_validated", "kernel=relu", "prior.folds=2"], "relu", "cross_validated"),
        (["ablation=default_prior_tuned_noise", "kernel=leaky_relu"], "leaky_relu", "default"),
        (["experiment=episodic", "ablation=no_icem"], "erf", "tuned"),
        (["experiment=pets", "env=cartpole_balance"], "silu", "default"),
        (["kernel=auto", "env=pendulum"], None, "tuned"),
        (["experiment=gp_mpc", "env=mountain_car"], "cosine", "tuned"),
    ],
)
def test_config_groups_compose(proxygp, overrides, kernel, prior):
    run = proxygp.train("episodes=2", "random_episodes=1", *overrides)
    report = json.loads((run / "prior.json").read_text())
    assert (report["kernel"], report["prior"]) == (kernel or report["search"][0]["kernel"], prior)
    assert report["standardize"] == ("experiment=thesis" not in overrides)
    assert proxygp.episodes(run)["policy"] == ["random", "planner"]


def test_true_dynamics_need_no_model(proxygp):
    run = proxygp.train("planner.dynamics=true", "random_episodes=0", "stop_at_reward=0")
    assert proxygp.episodes(run)["policy"] == ["planner"]
    assert not (run / "prior.json").exists()


def test_a_prior_file_is_used_instead_of_tuning(proxygp):
    first = proxygp.train("episodes=1")
    second = proxygp.train("episodes=1", "seed=1", "prior.file=run/prior.json", into="second")
    priors = [json.loads((run / "prior.json").read_text())["outputs"] for run in (first, second)]
    assert priors[0][3]["hyperparameters"] == priors[1][3]["hyperparameters"]


@pytest.mark.parametrize(
    "override",
    [
        *("seed=-1", "seed=abc", "episodes=0", "random_episodes=-1", "threads=0", "nonsense=1"),
        *("device=cuda:99", "device=tpu", "standardize=maybe", "stop_at_reward=nan"),
        *("bnn.width=-5", "bnn.members=0", "bnn.tolerance=nan", "bnn.depth=2", "bnn.width=null"),
        *("prior=best", "prior.noise_variance=-1", "prior.noise_floor=nan", "prior.rows=1"),
        *("kernel=swish", "kernel.expression=erf+swish", "prior.file=absent.json"),
        *("planner=greedy", "planner.horizon=0", "planner.trajectories=1.5", "planner.name=mppi"),
        *("planner.propagation=all", "planner.dynamics=false", "planner.elite_fraction=inf"),
        *("env=moon", "env.angles=[4]", "env.angles=[1,1]", "env.id=Absent-v0", "env.max_steps=0"),
        *("explore=-1", "learn_every=0", "random_steps=-1", "max_timesteps=0", "planner.paths=0"),
        *("value=maybe", "discount=1", "world=flat", "env.action_repeat=0", "learn_every=often"),
        *("evaluate_every=0", "data=absent.csv", "planner._target_=absent.Planner"),
        *("wandb.mode=loud", "experiment=other", "resume=nowhere", "seed=(", "seed=0,1"),
    ],
)
def test_a_bad_setting_is_refused_by_name_before_any_work(proxygp, capsys, override):
    message = proxygp.refusal(proxygp.train, override)
    assert override.partition("=")[0] in message
    assert len(message.splitlines()) < 14
    assert capsys.readouterr().err == ""
    assert not Path("run").exists()


@pytest.mark.parametrize("key", ["bnn.widht", "planer", "planner.temperature"])
def test_an_added_key_that_nothing_reads_is_refused(proxygp, key):
    assert f"no setting {key}" in proxygp.refusal(proxygp.train, f"+{key}=5")


def test_a_run_directory_that_cannot_be_made_is_named(proxygp):
    Path("file").touch()
    assert "Cannot use file/run" in proxygp.refusal(proxygp.train, into="file/run")


def test_a_users_config_directory_may_come_between_overrides(proxygp):
    Path("mine/env").mkdir(parents=True)
    Path("mine/env/swing.yaml").write_text((ROOT / "conf/env/pendulum.yaml").read_text())
    run = proxygp.train("episodes=1", "--config-dir", "mine", "env=swing")
    assert len(json.loads((run / "prior.json").read_text())["outputs"]) == 3


@pytest.mark.parametrize("friction", [0.1, 5])
def test_true_dynamics_that_are_not_true_get_a_warning(proxygp, capsys, friction):
    proxygp.train("planner.dynamics=true", "episodes=1", f"+env.kwargs.friction={friction}")
    assert ("env.dynamics disagrees" in capsys.readouterr().err) == (friction != 0.1)


def test_a_missing_setting_is_named(proxygp):
    assert "env.id=..." in proxygp.refusal(proxygp.train, "env=custom")


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"], ["fit", "--cfg", "job"]])
def test_help_answers_without_importing_torch(arguments):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "proxygp", *arguments],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "train" in result.stdout or "target" in result.stdout
    assert "torch" not in [line.rpartition("|")[2].strip() for line in result.stderr.splitlines()]


def agent_of(run):
    return read_state(run / "checkpoint.pt", "checkpoint")["trainer"]["agent"]


@pytest.mark.parametrize("planner", [*PLANNERS, "auto"])
def test_the_command_and_the_class_have_the_same_defaults(proxygp, planner):
    quiet = ("max_timesteps=1", "animation=false", "wandb.mode=disabled")
    stored = agent_of(proxygp("train", "env=pendulum", f"planner={planner}", *quiet))
    agent = Agent(gymnasium.make("Pendulum-v1"), planner=planner)
    assert stored["planner"] == planner_keys(agent.recipe.planner)
    assert [stored[k] for k in ("settings", "model")] == [
        agent.state()[k] for k in ("settings", "model")
    ]


def test_evaluation_is_logged_apart_and_changes_nothing(proxygp):
    plain = proxygp.train("episodes=2", into="plain")
    run = proxygp.train("episodes=2", "evaluate_every=8", "evaluation_episodes=2", "seed=0")
    assert (run / "transitions.csv").read_text() == (plain / "transitions.csv").read_text()
    during = pd.read_csv(run / "evaluation.csv")
    assert during.timesteps.tolist() == [8, 8, 16, 16, 24, 24]

    def evaluated(seed):
        into = proxygp("evaluate", f"run={run}", "episodes=2", f"seed={seed}", into=f"e{seed}")
        return pd.read_csv(into / "evaluation.csv").reward.tolist()

    assert evaluated(0) == during.reward.tolist()[-2:] != evaluated(1)
    assert "run=" in proxygp.refusal(proxygp, "evaluate", "run=e0/absent", into="none")


def test_a_run_hands_its_transitions_and_its_agent_on(proxygp):
    first = proxygp.train("episodes=2", "env=pendulum")
    table = pd.read_csv(first / "transitions.csv")
    rewards = [float(reward) for reward in proxygp.episodes(first)["reward"]]
    assert table.groupby("episode").reward.sum().tolist() == pytest.approx(rewards)
    assert table.state_2[1:12].tolist() == table.next_state_2[:11].tolist()
    agent = Agent.load(first)
    assert agent.dynamics.rows == 24 and abs(agent.act([1, 0, 0], explore=False)) <= 2

    second = proxygp.train("max_timesteps=2", "env=pendulum", "data=run/transitions.csv", into="b")
    assert proxygp.episodes(second)["policy"] == ["planner"]
    assert pd.read_csv(second / "transitions.csv").episode.tolist() == [0] * 24 + [1] * 2
    (first / "transitions.csv").unlink()
    proxygp.resume(second, "max_timesteps=3")
    assert Agent.load(second).dynamics.rows == 27
