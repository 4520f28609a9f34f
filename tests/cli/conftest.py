import sys
from functools import cache
from pathlib import Path

import pandas as pd
import pytest
from hydra._internal.hydra import Hydra

from proxygp.cli import schemas
from proxygp.cli.main import main
from proxygp.storage import write_atomically

register_once = cache(schemas.register)


class Commands:
    """Runs `proxygp` in this process, from a scratch directory."""

    # A whole training run in a fraction of a second.
    tiny = (
        *("episodes=3", "env.max_steps=12", "planner.horizon=4", "planner.trajectories=20"),
        *("bnn.width=6", "bnn.max_steps=10", "animation=false", "wandb.mode=disabled"),
        "learn_every=18",
    )
    program = (sys.executable, "-m", "proxygp")

    def __call__(self, command, *overrides, into="run"):
        key = "hydra.sweep.dir" if "-m" in overrides else "hydra.run.dir"
        main([command, *map(str, overrides), *[f"{key}={into}"] * bool(into)])
        return Path(into or ".")

    def train(self, *overrides, into="run"):
        keys = {override.partition("=")[0] for override in overrides}
        kept = [override for override in self.tiny if override.partition("=")[0] not in keys]
        return self("train", *kept, *overrides, into=into)

    def resume(self, directory, *overrides):
        self("train", f"resume={directory}", *overrides, into=None)

    @staticmethod
    def refusal(call, *arguments, **options):
        """The one message with which the command exits."""
        with pytest.raises(SystemExit) as stop:
            call(*arguments, **options)
        assert str(stop.value.code).startswith("Error: ")
        return stop.value.code

    @staticmethod
    def episodes(directory):
        """`episodes.csv` as text, less the timings."""
        table = pd.read_csv(Path(directory, "episodes.csv"), dtype=str, keep_default_na=False)
        return table.drop(columns=table.filter(like="_seconds").columns).to_dict("list")


@pytest.fixture
def proxygp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path.parent / "state"))
    monkeypatch.setattr(sys, "path", sys.path.copy())
    # Hydra composes each config twice, the first time to read a mode that no test sets.
    monkeypatch.setattr(Hydra, "get_mode", lambda *_, **__: None)
    monkeypatch.setattr(schemas, "register", register_once)
    return Commands()


@pytest.fixture
def undrawn(monkeypatch):
    """`reward.png` is written but not rendered, which takes longer than a tiny run."""
    monkeypatch.setattr(
        "proxygp.reporting.training_files.save_figure", lambda _, path: write_atomically(path, "")
    )
