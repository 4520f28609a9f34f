import json
import os
import shlex
import signal
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest
import torch
from filelock import SoftFileLock
from omegaconf import OmegaConf
from PIL import Image
from submitit.core.utils import UncompletedJobError

from proxygp import runtime
from proxygp.cli.job import Job
from proxygp.cli.launch import resources
from proxygp.cli.launch.stopping import terminable
from proxygp.cli.launch.submitit_jobs import local_jobs, slurm_jobs, time_limit
from proxygp.cli.schemas import ComputeConfig
from proxygp.errors import RunError

pytestmark = pytest.mark.usefixtures("undrawn")
JOBLIB = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]


def record(directory):
    return json.loads(Path(directory, "run.json").read_text())


def sweep(proxygp, *overrides):
    command = [
        *proxygp.program,
        "train",
        "-m",
        *proxygp.tiny[1:],
        *overrides,
        "hydra.sweep.dir=sweep",
    ]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    # Tests that were started in the background ignore Ctrl-C, and their children would too.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen(command, process_group=0, **output)
    finally:
        signal.signal(signal.SIGINT, before)


def first_to_learn(process):
    """The directory of the first job to have fitted a model."""
    while not (found := sorted(Path("sweep").glob("*/prior.json"))):
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.01)
    return found[0].parent


@pytest.mark.parametrize("launcher", [JOBLIB, ["hydra/launcher=submitit_local"]])
def test_a_sweep_outlives_a_killed_job_and_gives_the_rewards_of_single_runs(proxygp, launcher):
    process = sweep(proxygp, "episodes=6", "seed=0,1", *launcher)
    victim = first_to_learn(process)
    os.kill(record(victim)["process_id"], signal.SIGKILL)
    output = process.communicate()[0]
    assert process.returncode == 1 and "Traceback" not in output, output
    assert f"{victim} was killed" in output
    statuses = {job.name: record(job)["status"] for job in Path("sweep").glob("[01]")}
    assert statuses == {"0": "finished", "1": "finished", victim.name: "failed"}

    assert output.splitlines()[-1].startswith("  proxygp train"), output
    advised = shlex.split(output.splitlines()[-1])[1:]
    proxygp(*(argument for argument in advised if argument not in launcher), into=None)
    for seed in (0, 1):
        alone = proxygp.train(f"seed={seed}", "episodes=6", into=f"alone{seed}")
        assert proxygp.episodes(f"sweep/{seed}") == proxygp.episodes(alone)
        assert record(f"sweep/{seed}")["origin"]["threads"] == 1


def test_a_job_that_submitit_requeues_resumes_by_itself(proxygp):
    process = sweep(proxygp, "episodes=25", "hydra/launcher=submitit_local")
    first_to_learn(process)
    first_row = Path("sweep/0/episodes.csv").read_text().splitlines()[:2]
    (job,) = (path for path in Path("sweep/.submitit").iterdir() if path.name.isdigit())
    os.kill(record("sweep/0")["process_id"], signal.SIGUSR2)  # Slurm's notice of pre-emption
    output = process.communicate()[0]
    assert process.returncode == 0, output
    assert "Requeued job" in "".join(log.read_text() for log in job.glob("*log*"))
    assert Path("sweep/0/episodes.csv").read_text().splitlines()[:2] == first_row
    assert proxygp.episodes("sweep/0") == proxygp.episodes(proxygp.train("episodes=25"))


def assert_stopped_cleanly(process):
    output = process.communicate()[0]
    assert "Traceback" not in output and "hydra.sweep.dir=" in output.splitlines()[-1], output
    assert {record(path.parent)["status"] for path in Path("sweep").glob("*/run.json")} == {
        "stopped"
    }


def test_local_submitit_jobs_see_the_gpus_and_stop_on_ctrl_c(proxygp, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    Path("spy.py").write_text(
        "import os, pathlib\n"
        "from proxygp.control.cartpole import reward\n"
        "pathlib.Path('gpus').write_text(os.environ['CUDA_VISIBLE_DEVICES'])\n"
    )
    overrides = ("episodes=500", "device=cpu", "env.reward=spy.reward", "seed=0,1")
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    process = sweep(proxygp, *overrides, "hydra/launcher=submitit_local")
    first_to_learn(process)
    os.killpg(process.pid, signal.SIGINT)
    assert_stopped_cleanly(process)
    assert process.returncode == 130
    assert len(list(Path("sweep").glob("*/run.json"))) == 1  # the other was waiting for the core
    assert Path("gpus").read_text() == "2,3"


def test_joblib_jobs_stop_on_sigterm(proxygp):
    process = sweep(proxygp, "episodes=500", "seed=0,1,2", *JOBLIB)
    first_to_learn(process)
    process.terminate()
    assert_stopped_cleanly(process)
    assert process.returncode == 143 and not Path("sweep/2").exists()


def test_a_local_jobs_time_runs_from_when_it_has_a_core(tmp_path):
    launcher = OmegaConf.create({"timeout_min": 0.001})
    job = Job("train", tmp_path, tmp_path, [], {}, sweep=tmp_path, launcher="LocalLauncher")
    with local_jobs(launcher), terminable():
        assert launcher.timeout_min > 365 * 24 * 60  # submitit's own clock
        time.sleep(0.1)
        with pytest.raises(RunError, match=r"timeout_min=0\.001"), time_limit(job):
            time.sleep(30)


@pytest.mark.parametrize(("fault", "expected"), [(None, [0, 1, 0]), ("An old driver.", [])])
def test_parallel_jobs_take_the_working_gpus_in_turn(monkeypatch, tmp_path, fault, expected):
    chosen = []
    monkeypatch.setattr(resources, "cpu_count", lambda: 8)
    monkeypatch.setattr(runtime, "gpu_fault", lambda name: fault)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    job = Job("train", tmp_path, tmp_path, [], {}, sweep=tmp_path, launcher="JoblibLauncher")
    config = ComputeConfig(device="auto", threads=1)
    with ExitStack() as running:
        for _ in range(3):
            running.enter_context(resources.share_of_machine(job, config))
    assert chosen == expected


@pytest.mark.parametrize(
    ("launcher", "setting"),
    [
        ("slurm", "max_num_timeout: 20"),
        ("submitit_slurm", "max_num_timeout: 20"),
        ("submitit_local", "timeout_min: 0"),
    ],
)
def test_no_launcher_gives_up_on_a_long_job(proxygp, capsys, launcher, setting):
    shown = ("--cfg", "hydra", "-p", "hydra.launcher")
    proxygp("train", f"hydra/launcher={launcher}", *shown, into=None)
    assert setting in capsys.readouterr().out.splitlines()


@pytest.mark.parametrize(
    ("report", "key"),
    [
        ("Job not requeued because: timed-out too many times.", "max_num_timeout"),
        ("Job 7 (task: 0)\nhas not produced any output (state: OUT_OF_MEMORY)", "mem_gb"),
        ("Job 7 (task: 0)\nhas not produced any output (state: CANCELLED by 0)", "CANCELLED"),
    ],
)
def test_slurms_own_reason_is_given(monkeypatch, report, key):
    monkeypatch.setattr("shutil.which", str)
    with pytest.raises(RunError, match=key) as caught, slurm_jobs():
        raise UncompletedJobError(report)
    assert ("mem_gb" in str(caught.value)) == (key == "mem_gb")


def test_a_dead_jobs_lock_marker_is_named(proxygp, monkeypatch):
    # What filelock falls back to on a file system without flock.
    monkeypatch.setattr("proxygp.reporting.run_record.FileLock", SoftFileLock)
    run = proxygp.train("episodes=1")
    (run / ".lock").write_text("4321\nanother-node\n")
    message = proxygp.refusal(proxygp.resume, run, "episodes=2")
    assert f"delete {run.absolute() / '.lock'}" in message
    (run / ".lock").unlink()
    proxygp.resume(run, "episodes=2")
    assert record(run)["status"] == "finished"


def test_a_repeated_sweep_continues_but_never_replaces_other_runs(proxygp):
    first = (proxygp.train("-m", "seed=0,1", "episodes=2") / "1/episodes.csv").read_text()
    proxygp.train("-m", "seed=0,1", "episodes=3")
    extended = Path("run/1/episodes.csv").read_text()
    assert extended.startswith(first) and len(extended.splitlines()) == 4
    assert "over seed=0,1" in proxygp.refusal(proxygp.train, "-m", "seed=0,1,2")
    assert "bnn.width is 6" in proxygp.refusal(proxygp.train, "-m", "seed=0,1", "bnn.width=7")
    before = record("run/1")
    proxygp.train("-m", "seed=range(2)", "episodes=2")
    assert record("run/1") == before
    assert before["started"] <= before["resumed"][0]["started"]
    assert Path("run/1/episodes.csv").read_text() == extended


def test_plot_pairs_seeds_and_reports_what_is_missing(proxygp, capsys):
    proxygp.refusal(proxygp.train, "-m", "prior=default,tuned", "seed=0,-1,1,2")
    proxygp.resume("run/7", "episodes=4")
    Path("run/3/run.json").write_text(json.dumps(record("run/3") | {"status": "running"}))
    capsys.readouterr()
    plot = proxygp("plot", "runs=run", into="plot")
    printed = capsys.readouterr().out
    assert "Unfinished after 3 of 3 episodes" in printed and "2 of 8 jobs (1, 5)" in printed
    assert "has 3 episodes; others have 4" in printed

    def last(jobs):
        return pd.Series([float(proxygp.episodes(f"run/{job}")["reward"][2]) for job in jobs])

    gain = last([4, 6, 7]) - last([0, 2, 3])
    row = pd.read_csv(plot / "comparison.csv").set_index(["group", "episode"]).loc["prior=tuned", 3]
    assert row.reward_mean == pytest.approx(last([4, 6, 7]).mean(), rel=1e-4)
    assert (row.difference_mean, row.difference_se) == pytest.approx(
        (gain.mean(), gain.sem()), rel=1e-4
    )
    assert Image.open(plot / "comparison.png").width > 500


def test_figure_3_10_runs_under_its_unquoted_name_and_resumes(proxygp, monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    settings = (*proxygp.tiny[1:], "name=3.10", "seeds=[4,5]")
    run = proxygp("figure", *settings, "episodes=4")
    proxygp("figure", "name=3.10", "resume=run", "episodes=5", into=None)
    rewards = pd.read_csv(run / "figure_3_10.csv")
    assert rewards.groupby("group").size().to_dict() == {
        "default": 10,
        "true_dynamics": 10,
        "tuned": 10,
    }
    assert (
        rewards[rewards.policy == "random"].groupby(["seed", "episode"]).reward.nunique() == 1
    ).all()
    alone = proxygp.train(
        "experiment=thesis", "prior=default", "seed=5", "episodes=5", into="alone"
    )
    assert proxygp.episodes(run / "runs/default_5") == proxygp.episodes(alone)
    assert (run / "figure_3_10.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize("override", ["name=3.9", "seeds=[1,1]", "episodes=3", "bnn.width=0"])
def test_figure_refuses_bad_settings(proxygp, override):
    overrides = {"name": "name=3.10", override.partition("=")[0]: override}
    assert override.partition("=")[0] in proxygp.refusal(proxygp, "figure", *overrides.values())
    assert not Path("run").exists()
