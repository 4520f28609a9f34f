"""What Hydra knows about the running job, as plain data."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import OmegaConf

from proxygp.cli import trust
from proxygp.errors import InputError
from proxygp.reporting.settings import override_key
from proxygp.reporting.sweep_record import read_sweep
from proxygp.storage import read_json, user_path

if TYPE_CHECKING:
    from proxygp.reporting.run_record import RunRecord

_RESULTS = ("run.json", "checkpoint.pt", "episodes.csv", "model.pt", "prior.json")


@dataclass
class Job:
    command: str
    directory: Path
    launched_from: Path
    overrides: list[str]
    choices: dict[str, str | None]  # the option taken in each config group
    sweep: Path | None = None
    variant: str = ""  # the swept settings other than the seed
    launcher: str = "BasicLauncher"
    hydra: dict[str, Any] = field(default_factory=dict, repr=False)
    config: Any = field(default=None, repr=False)

    @classmethod
    def current(cls, command: str) -> "Job":
        hydra = HydraConfig.get()
        choices = hydra.runtime.choices.items()
        job = cls(
            command,
            Path(hydra.runtime.output_dir),
            Path(hydra.runtime.cwd),
            list(hydra.overrides.task),
            {group: option for group, option in choices if not group.startswith("hydra/")},
            hydra=dict(OmegaConf.to_container(hydra)),  # type: ignore[arg-type]
        )
        if hydra.mode == RunMode.MULTIRUN:
            job.sweep = job.path(hydra.sweep.dir)
            job.launcher = hydra.launcher._target_.rpartition(".")[2]
            fixed = ["seed", *(read_sweep(job.sweep) or {}).get("fixed", ())]
            job.variant = ",".join(o for o in job.overrides if override_key(o) not in fixed)
        return job

    @property
    def runs_alone(self) -> bool:
        """Whether this job has the terminal to itself."""
        return self.launcher == "BasicLauncher"

    @property
    def may_continue(self) -> bool:
        """A repeated sweep, or a job that Slurm has requeued, takes up the run that it finds."""
        return self.sweep is not None or os.environ.get("SLURM_RESTART_COUNT", "0") != "0"

    def path(self, name: str) -> Path:
        return self.launched_from / user_path(name)

    def continuing(self, origin: dict[str, Any]) -> "Job":
        """Relative paths and modules keep the meaning that they had when the run began."""
        began_in = Path(origin["launched_from"])
        return replace(self, launched_from=began_in) if began_in.is_dir() else self

    def earlier_attempt(self) -> dict[str, Any]:
        """The `run.json` that this very command left here, if it is one that starts afresh."""
        with suppress(InputError, KeyError, TypeError):
            record = read_json(self.directory / "run.json", "run record")
            origin = record["origin"]
            given = self.command, json.loads(json.dumps(asdict(self.config)))
            if self.command != "train" and (origin["command"], origin["config"]) == given:
                return record
        return {}

    def refuse_used_directory(self) -> None:
        if self.earlier_attempt().get("status") in ("running", "stopped", "failed"):
            return
        if found := [name for name in _RESULTS if (self.directory / name).exists()]:
            resumable = self.command in ("train", "figure")
            raise InputError(
                f"{self.directory} already holds {found[0]} from an earlier run. Choose another "
                f"hydra.run.dir{f', or continue it with resume={self.directory}' * resumable}"
            )

    def describe(self, config: Any) -> dict[str, Any]:
        """How the run was started: the part of `run.json` that a resumed run inherits."""
        origin = {
            "id": secrets.token_hex(6),
            "command": self.command,
            "config": asdict(config),
            "overrides": self.overrides,
            "choices": self.choices,
            "launched_from": str(self.launched_from),
        }
        trust.vouch_for(origin)
        return origin

    @contextmanager
    def recording(self, origin: dict[str, Any]) -> Iterator["RunRecord"]:
        """Hold the directory, and keep its `run.json` up to date. Enter once the input is valid."""
        # Imported late: a job that waits for a free core should not yet hold torch in memory.
        from proxygp.reporting.run_record import recorded

        with recorded(self.directory, origin) as record:
            files = {"config": origin["config"], "overrides": origin["overrides"]}
            if self.hydra:
                files["hydra"] = {"hydra": self.hydra}
            for name, content in files.items():
                record.write(f".hydra/{name}.yaml", OmegaConf.to_yaml(content))
            yield record
