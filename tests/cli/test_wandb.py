import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import wandb

from proxygp.control.trainer import Trainer
from proxygp.errors import RunError
from proxygp.reporting.settings import flattened
from proxygp.reporting.workspace import build_workspace


@pytest.fixture
def runs(proxygp, monkeypatch):
    """Real offline runs, with a record of what each was told."""
    for name in ("WANDB_API_KEY", "WANDB_MODE", "WANDB_IDENTITY_TOKEN_FILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NETRC", "absent")
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(Path.cwd()))
    seen, real_init = [], wandb.init

    def init(**options):
        assert options["mode"] == "offline"
        run, told = real_init(**options), SimpleNamespace(rows=[], **options)
        seen.append(told)

        def log(row, **how):
            run.log(row, **how)
            told.rows.append(row)

        def finish(exit_code):
            run.finish(exit_code=exit_code)
            told.exit_code = exit_code

        return SimpleNamespace(log=log, finish=finish, resumed=run.resumed)

    monkeypatch.setattr(wandb, "init", init)
    yield seen
    wandb.teardown()


def test_the_dashboard_shows_what_a_run_logs(proxygp, runs):
    directory = proxygp.train("wandb.mode=auto", "animation=true", "wandb.tags=[a]")
    (run,) = runs
    rewards = [float(reward) for reward in proxygp.episodes(directory)["reward"]]
    assert [(r["timesteps"], r["reward"]) for r in run.rows[:3]] == list(
        zip((12, 24, 36), rewards, strict=True)
    )
    assert (run.exit_code, run.tags, run.config["bnn"]["width"]) == (0, ["a"], 6)
    assert len(list(directory.glob("wandb/offline-run-*/*.wandb"))) == 1

    logged, config = {key for row in run.rows for key in row}, flattened(run.config)
    workspace, shown = build_workspace("team", "project", "name"), set()
    for panel in (panel for section in workspace.sections for panel in section.panels):
        keys = set(getattr(panel, "media_keys", None) or panel.y)
        if pattern := getattr(panel, "metric_regex", None):
            keys = {key for key in logged if re.search(pattern, key)}
        assert keys and keys <= logged, panel
        assert getattr(panel, "groupby", None) in (None, *config)
        shown |= keys
    assert logged - shown == {"episode", "timesteps"}
    assert {key.name for key in workspace.runset_settings.groupby} <= config.keys()
    assert "prior" in workspace._to_model().model_dump_json()


def test_a_sweep_groups_seeds_and_a_resumed_job_keeps_its_run(proxygp, runs):
    proxygp.train("-m", "prior=tuned,default", "seed=0,1", "episodes=1", "wandb.mode=offline")
    assert [run.group for run in runs] == ["run/prior=tuned"] * 2 + ["run/prior=default"] * 2
    assert len({run.id for run in runs}) == 4
    proxygp.resume("run/3", "episodes=2")
    assert (runs[4].id, runs[4].group) == (runs[3].id, runs[3].group)
    assert runs[4].rows[0] == runs[3].rows[0]  # offline, the new folder holds the whole history


def test_a_crash_shows_as_one(proxygp, runs, monkeypatch):
    def fail(self):
        raise RunError("broken")

    monkeypatch.setattr(Trainer, "run_episode", fail)
    proxygp.refusal(proxygp.train, "wandb.mode=offline")
    assert runs[0].exit_code == 1


@pytest.mark.parametrize("broken", ["init", "log"])
def test_a_logging_failure_never_stops_training(proxygp, monkeypatch, capsys, broken):
    def fail(*arguments, **options):
        raise ConnectionError("gone")

    run = SimpleNamespace(log=fail, finish=fail, resumed=False)
    monkeypatch.setattr(wandb, "init", fail if broken == "init" else lambda **options: run)
    directory = proxygp.train("wandb.mode=offline")
    assert json.loads((directory / "run.json").read_text())["status"] == "finished"
    assert capsys.readouterr().err.count("W&B failed") == 1


def test_what_needs_an_account_says_so(proxygp, runs):
    assert "wandb login" in proxygp.refusal(proxygp.train, "wandb.mode=online")
    assert "wandb login" in proxygp.refusal(proxygp, "dashboard")
    assert "wandb.project" in proxygp.refusal(
        proxygp.train, "wandb.mode=offline", "wandb.project=a/b"
    )
    assert runs == []
