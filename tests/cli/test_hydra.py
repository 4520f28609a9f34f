"""What Hydra's users expect of an app: scores for sweepers, replays and plain messages."""

import json
from pathlib import Path

import pandas as pd
import pytest
from hydra._internal.hydra import Hydra

QUICK = ("episodes=1", "random_episodes=1", "prior=default")


@pytest.fixture
def scores(monkeypatch):
    """What a sweeper gets back from its launcher."""
    seen, launch = [], Hydra.multirun

    def recorded(*arguments, **options):
        results = launch(*arguments, **options)
        seen.extend(result.return_value for result in results[0])
        return results

    monkeypatch.setattr(Hydra, "multirun", recorded)
    return seen


def test_jobs_return_their_score(proxygp, scores):
    for _ in ("run", "already finished"):
        proxygp.train("-m", "max_timesteps=30", "prior=default")
    assert scores == [float(proxygp.episodes("run/0")["reward"][1])] * 2  # the third was cut
    proxygp("evaluate", "-m", "run=run/0", "episodes=2", into="played")
    assert scores[2] == pytest.approx(pd.read_csv("played/0/evaluation.csv").reward.mean())


def test_a_recorded_config_is_replayed(proxygp):
    first = proxygp.train("episodes=2", "seed=3", "env=pendulum", "prior=default")
    recorded = ("--config-path", str(first.absolute() / ".hydra"), "--config-name", "config")
    again = proxygp("train", *recorded, into="again")
    assert proxygp.episodes(again) == proxygp.episodes(first)
    other = proxygp(
        "train", "-m", "-cd", "run/.hydra", "-cn", "config.yaml", "seed=4", into="other"
    )
    config = json.loads((other / "0/run.json").read_text())["origin"]["config"]
    assert (config["seed"], config["env"]["id"]) == (4, "Pendulum-v1")
    assert "already holds" in proxygp.refusal(proxygp, "train", *recorded)
    assert "proxygp train" in proxygp.refusal(proxygp, "fit", *recorded)


def test_a_grid_in_the_sweepers_params_cannot_be_widened(proxygp):
    def sweep(seeds):
        grid = f"defaults: [train, _self_]\nhydra: {{sweeper: {{params: {{seed: '{seeds}'}}}}}}"
        Path("grid.yaml").write_text(grid)
        proxygp.train("-m", *QUICK, "--config-dir=.", "--config-name=grid")

    sweep("0,1")
    assert "a sweep over seed=0,1." in proxygp.refusal(sweep, "0,1,2")
    assert json.loads(Path("run/sweep.json").read_text())["jobs"] == 2


def test_a_missing_launcher_names_its_extra(proxygp):
    assert "proxygp[launchers]" in proxygp.refusal(proxygp.train, "-m", "hydra/launcher=absent")
