import json
import os
import re
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock, patch

import pytest
import wandb
from click.testing import CliRunner
from wandb.cli.cli import cli

from proxygp.control.loop.trainer import Trainer
from proxygp.errors import InputError, RunError
from proxygp.reporting.settings import flattened
from proxygp.reporting.tracker import Tracker, logged_in
from proxygp.reporting.workspace import build_workspace

KEY = "0" * 40


@pytest.fixture
def home(proxygp, monkeypatch):
    """A user who has never used W&B."""
    wandb.teardown()
    for name in list(os.environ):
        if name.startswith("WANDB_") and name != "WANDB_ERROR_REPORTING":
            monkeypatch.delenv(name)
    monkeypatch.setenv("NETRC", str(Path.cwd() / ".netrc"))
    for name in ("HOME", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(Path.cwd()))
    yield
    wandb.teardown()


@pytest.fixture
def started(home, monkeypatch):
    """The arguments of each `wandb.init`, which is replaced so that nothing goes online."""
    seen = []

    def init(**options):
        seen.append(SimpleNamespace(**options))
        return Mock(resumed=False)

    monkeypatch.setattr(wandb, "init", init)
    return seen


def wandb_command(command, *arguments):
    """Run wandb's own command, less its greeting, for which it asks the host."""
    with patch("wandb.sdk.wandb_login._print_logged_in_message"):
        result = CliRunner().invoke(cli.commands[command], arguments)
    assert result.exit_code == 0, result.output
    wandb.teardown()


def track(mode="auto"):
    with Tracker(Path.cwd(), mode, project="project", tags=[]):
        pass


@pytest.fixture
def runs(home, monkeypatch):
    """Real offline runs, with a record of what each was told."""
    seen, real_init = [], wandb.init

    def init(**options):
        assert options["mode"] == "offline"
        run, told = real_init(**options), SimpleNamespace(rows=[], summary={}, **options)
        told.settings = run.settings
        seen.append(told)

        def log(row, **how):
            run.log(row, **how)
            told.rows.append(row)

        def finish(exit_code):
            run.finish(exit_code=exit_code)
            told.exit_code = exit_code

        return SimpleNamespace(log=log, finish=finish, resumed=run.resumed, summary=told.summary)

    monkeypatch.setattr(wandb, "init", init)
    return seen


def test_the_dashboard_shows_what_a_run_logs(proxygp, runs):
    evaluated = ("evaluate_every=12", "evaluation_episodes=1", "value=true")
    directory = proxygp.train("wandb.mode=auto", "animation=true", "wandb.tags=[a]", *evaluated)
    (run,) = runs
    rewards = [float(reward) for reward in proxygp.episodes(directory)["reward"]]
    assert [(r["timesteps"], r["reward"]) for r in run.rows[:3]] == list(
        zip((12, 24, 36), rewards, strict=True)
    )
    assert (run.exit_code, run.tags, run.config["bnn"]["width"]) == (0, ["a"], 6)
    assert len(list(directory.glob("wandb/offline-run-*/*.wandb"))) == 1

    assert len(run.rows) == 3 and "animation" in run.rows[2]  # no step beyond the run's last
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


def test_an_episode_that_is_played_again_leaves_no_stale_reward(proxygp, runs):
    directory = proxygp.train("wandb.mode=offline", "max_timesteps=18")
    cut = [float(reward) for reward in proxygp.episodes(directory)["reward"]]
    assert [row["reward"] for row in (*runs[0].rows, runs[0].summary)] == cut
    proxygp.resume(directory, "max_timesteps=24")
    whole = [float(reward) for reward in proxygp.episodes(directory)["reward"]]
    assert [row["reward"] for row in runs[1].rows] == whole != cut


def test_wandbs_variables_apply_unless_the_key_is_set(proxygp, runs, monkeypatch):
    for name, value in {"PROJECT": "p", "NAME": "n", "TAGS": "a,b", "RUN_GROUP": "g"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    quick = ("wandb.mode=offline", "episodes=1", "random_episodes=1", "prior=default")
    proxygp.train(*quick)
    proxygp.train(*quick, "wandb.project=proxygp", "wandb.tags=[]", "wandb.group=h", into="set")
    seen = [
        (s.project, s.run_name, s.run_tags or (), s.run_group) for s in (r.settings for r in runs)
    ]
    assert seen == [("p", "n", ("a", "b"), "g"), ("proxygp", "n", (), "h")]


def test_a_crash_shows_as_one(proxygp, runs, monkeypatch):
    def fail(self, stepped):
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


@pytest.mark.parametrize("host", [None, "https://wandb.invalid", "http://wandb.invalid:8080"])
def test_a_login_is_recognised_on_any_host(started, monkeypatch, host):
    assert not logged_in()
    wandb_command("login", "--no-verify", *["--host", host] * bool(host), KEY)
    track("auto")
    track("online")
    assert [run.mode for run in started] == ["online", "online"]

    wandb.teardown()
    monkeypatch.setenv("WANDB_BASE_URL", "https://other.invalid")
    assert not logged_in()


@pytest.mark.parametrize(
    ("choice", "modes"),
    [
        ("offline", ["offline"]),
        ("disabled", []),
        ("enabled", ["online"]),
        ("WANDB_MODE=dryrun", ["offline"]),
        ("WANDB_MODE=offline", ["offline"]),
        ("WANDB_MODE=disabled", []),
    ],
)
def test_auto_follows_the_users_choice(started, monkeypatch, choice, modes):
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    if "=" in choice:
        monkeypatch.setenv(*choice.split("="))
    else:
        wandb_command(choice)
    track()
    assert [run.mode for run in started] == modes


def test_unusable_settings_never_lead_online(started, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    monkeypatch.setenv("WANDB_MODE", "ofline")
    for _ in range(2):
        with pytest.raises(InputError, match="WANDB_"):
            track()
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setenv("WANDB_API_KEY", "not a key")
    with pytest.warns(UserWarning, match="WANDB_API_KEY"):
        track()
    assert [run.mode for run in started] == ["offline"]


@pytest.mark.parametrize(("variable", "seconds"), [(None, 60), ("5", 5)])
def test_a_lost_network_costs_a_bounded_wait(home, monkeypatch, variable, seconds):
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    if variable:
        monkeypatch.setenv("WANDB_FINISH_TIMEOUT", variable)
    run = Mock(resumed=False, finish=Mock(side_effect=TimeoutError))
    run.settings.sync_dir = "my runs/run-1"
    monkeypatch.setattr(wandb, "init", Mock(return_value=run))
    with pytest.warns(UserWarning, match="wandb sync 'my runs/run-1'"):
        track()
    settings = wandb.init.call_args.kwargs["settings"]
    assert (settings.finish_timeout, settings.finish_timeout_raises) == (seconds, True)
