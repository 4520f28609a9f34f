import errno
import json
import os
import shlex
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest
import torch
from filelock import FileLock

pytestmark = pytest.mark.usefixtures("undrawn")


class Killed(BaseException):
    pass


def test_an_extended_run_equals_an_unbroken_one(proxygp):
    settings = ("planner=mppi", "seed=3", "bnn.calibrate=true")
    proxygp.resume(proxygp.train(*settings, "episodes=2"), "episodes=4", "seed=3")
    unbroken = proxygp.train(*settings, "episodes=4", into="unbroken")
    assert proxygp.episodes("run") == proxygp.episodes(unbroken)
    assert not any(Path("outputs/train").iterdir())


def test_a_run_cut_within_an_episode_extends_to_an_unbroken_one(proxygp, capsys):
    run = proxygp.train("max_timesteps=17", "evaluate_every=15", "evaluation_episodes=1")
    assert proxygp.episodes(run)["timesteps"] == ["12", "17"]
    proxygp.resume(run, "episodes=4")
    assert "already reached max_timesteps" in capsys.readouterr().out
    assert "max_timesteps" in proxygp.refusal(proxygp.resume, run, "max_timesteps=16")
    proxygp.resume(run, "max_timesteps=30")
    unbroken = proxygp.train(
        "max_timesteps=30", "evaluate_every=15", "evaluation_episodes=1", into="unbroken"
    )
    assert proxygp.episodes(run) == proxygp.episodes(unbroken)
    for name in ("transitions.csv", "evaluation.csv"):
        assert (run / name).read_text() == (unbroken / name).read_text()


def test_a_run_begun_on_a_gpu_goes_on_without_one(proxygp):
    path = proxygp.train("episodes=1") / "checkpoint.pt"
    content = torch.load(path)
    agent = content["trainer"]["agent"]
    for settings in content["origin"]["config"], agent["dynamics"]["model"]["settings"]:
        settings["device"] = "cuda:7"
    torch.save(content, path)
    assert "device=cpu" in proxygp.refusal(proxygp.resume, "run", "episodes=2")
    proxygp.resume("run", "episodes=2", "device=cpu")
    assert proxygp.episodes("run") == proxygp.episodes(proxygp.train("episodes=2", into="cpu"))


def test_dying_in_any_write_loses_nothing(proxygp, monkeypatch):
    cheap = "episodes=2", "prior=default", "env.max_steps=6"
    expected, real_fsync = proxygp.episodes(proxygp.train(*cheap)), os.fsync
    for fatal in range(1, 100):
        writes = iter(range(1000))

        def fsync(descriptor, fatal=fatal, writes=writes):
            if next(writes) >= fatal:
                os.ftruncate(descriptor, 10)
                raise Killed

        monkeypatch.setattr(os, "fsync", fsync)
        try:
            proxygp.train(*cheap, into=f"run{fatal}")
            break
        except Killed:
            monkeypatch.setattr(os, "fsync", real_fsync)
        proxygp.resume(f"run{fatal}")
        assert proxygp.episodes(f"run{fatal}") == expected
    assert 10 < fatal < 99


@pytest.mark.parametrize(("sent", "code"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGKILL", -9)])
def test_a_signal_stops_the_run_and_it_resumes_exactly(proxygp, sent, code):
    settings = "episodes=12", "prior=default"
    command = [*proxygp.program, "train", *proxygp.tiny[1:], *settings, "hydra.run.dir=my run"]
    command += ["wandb.mode=offline"] * (sent == "SIGTERM")
    process = subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not Path("my run/prior.json").exists() and process.poll() is None:
        time.sleep(0.005)
    if sent == "SIGTERM":  # Slurm sends it to W&B's process too
        for child in psutil.Process(process.pid).children():
            child.terminate()
            time.sleep(0.1)
    process.send_signal(getattr(signal, sent))
    errors = process.communicate()[1]
    assert process.returncode == code
    assert "Traceback" not in errors and "W&B" not in errors
    if sent == "SIGKILL":
        proxygp.resume("my run")
    else:
        assert json.loads(Path("my run/run.json").read_text())["status"] == "stopped"
        proxygp(*shlex.split(errors.splitlines()[-1])[1:], into=None)
    assert proxygp.episodes("my run") == proxygp.episodes(proxygp.train(*settings))


@pytest.mark.parametrize(
    "change", ["seed=1", "prior=default", "bnn.width=50", "experiment=thesis", "episodes=1"]
)
def test_a_changed_setting_is_refused(proxygp, change):
    before = (proxygp.train("episodes=2") / "run.json").read_bytes()
    assert change.partition("=")[0] in proxygp.refusal(proxygp.resume, "run", change)
    assert Path("run/run.json").read_bytes() == before


def test_a_new_run_never_overwrites_an_old_one(proxygp):
    def files():
        return {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}

    proxygp.train("episodes=1")
    before = files()
    assert "resume=" in proxygp.refusal(proxygp.train, "seed=1")
    assert files() == before


def test_a_run_in_progress_cannot_be_resumed(proxygp):
    with FileLock(proxygp.train("episodes=1") / ".lock"):
        assert "still running" in proxygp.refusal(proxygp.resume, "run", "episodes=2")


def test_a_requeued_slurm_job_resumes_by_itself(proxygp, monkeypatch):
    first = (proxygp.train("episodes=1") / "episodes.csv").read_text()
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert (proxygp.train("episodes=2") / "episodes.csv").read_text().startswith(first)


def test_a_truncated_checkpoint_points_to_the_one_before(proxygp):
    expected = proxygp.episodes(run := proxygp.train())
    os.truncate(run / "checkpoint.pt", 2000)
    message = proxygp.refusal(proxygp.resume, run)
    assert "truncated" in message and "checkpoint.previous.pt" in message
    shutil.copy(run / "checkpoint.previous.pt", run / "checkpoint.pt")
    proxygp.resume(run)
    assert proxygp.episodes(run) == expected


def test_a_newer_checkpoint_asks_for_an_upgrade(proxygp):
    path = proxygp.train("episodes=1") / "checkpoint.pt"
    torch.save(torch.load(path) | {"format_version": 99}, path)
    assert "Upgrade proxygp" in proxygp.refusal(proxygp.resume, "run")


def test_a_full_disk_is_named_and_the_last_state_survives(proxygp, monkeypatch, capsys):
    run, real_fsync = proxygp.train("episodes=2"), os.fsync

    def fsync(descriptor):
        if os.fstat(descriptor).st_size > (run / "checkpoint.pt").stat().st_size + 200:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    assert "No space left" in proxygp.refusal(proxygp.resume, run, "episodes=3")
    monkeypatch.setattr(os, "fsync", real_fsync)
    proxygp(*shlex.split(capsys.readouterr().err.splitlines()[-1])[1:], into=None)
    assert proxygp.episodes(run) == proxygp.episodes(proxygp.train(into="unbroken"))
