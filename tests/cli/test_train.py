import json
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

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
        (["experiment=thesis", "random_episodes=1"], "erf", "tuned"),
        (
            ["experiment=thesis", "random_episodes=1", "prior=default", "planner=mppi"],
            "erf",
            "default",
        ),
        (["kernel=periodic", "env=pendulum", "planner.propagation=mean"], "periodic", "tuned"),
        (["kernel.expression=(erf+rbf)*relu(depth=2)"], "(erf+rbf)*relu(depth=2)", "tuned"),
        (["prior=cross_validated", "kernel=relu", "prior.folds=2"], "relu", "cross_validated"),
        (["ablation=default_prior_tuned_noise", "kernel=leaky_relu"], "leaky_relu", "default"),
    ],
)
def test_config_groups_compose(proxygp, overrides, kernel, prior):
    run = proxygp.train("episodes=2", *overrides)
    report = json.loads((run / "prior.json").read_text())
    assert (report["kernel"], report["prior"]) == (kernel, prior)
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
        *("seed=-1", "seed=abc", "episodes=0", "random_episodes=0", "threads=0", "nonsense=1"),
        *("device=cuda:99", "device=tpu", "standardize=maybe", "stop_at_reward=nan"),
        *("bnn.width=-5", "bnn.members=0", "bnn.tolerance=nan", "bnn.depth=2", "bnn.width=null"),
        *("prior=best", "prior.noise_variance=-1", "prior.noise_floor=nan", "prior.rows=1"),
        *("kernel=tanh", "kernel.expression=erf+tanh", "prior.file=absent.json"),
        *("planner=greedy", "planner.horizon=0", "planner.trajectories=1.5", "planner.name=mppi"),
        *("planner.propagation=all", "planner.dynamics=false", "planner.elite_fraction=inf"),
        *("env=moon", "env.angles=[4]", "env.angles=[1,1]", "env.id=Absent-v0", "env.max_steps=0"),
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
    assert "env.id=... and env.reward=..." in proxygp.refusal(proxygp.train, "env=custom")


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
