"""What happens in the process that launches a multirun."""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, ClassVar

from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from proxygp.cli.launch.processes import KilledError, LostJobError
from proxygp.cli.launch.stopping import advice
from proxygp.cli.launch.submitit_jobs import local_jobs, slurm_jobs
from proxygp.cli.launch.workers import separate_joblib_workers
from proxygp.errors import RunError
from proxygp.reporting.sweep_record import mark_killed, read_sweep, write_sweep


@contextmanager
def launching(command: str, arguments: Sequence[str]) -> Iterator[None]:
    """If a sweep is stopped or loses a job, set the records right and say how to go on."""
    SweepWatcher.command, SweepWatcher.directory = command, None
    try:
        with SweepWatcher.supervision:
            yield
    except (KeyboardInterrupt, Exception) as error:
        if (directory := SweepWatcher.directory) is None:
            raise
        killed = mark_killed(directory)
        again = [a for a in arguments if not a.startswith("hydra.sweep.dir=")]
        again.append(f"hydra.sweep.dir={directory}")
        if isinstance(error, KeyboardInterrupt):
            print(f"\nStopped. {advice(command, again)}", file=sys.stderr)
            raise
        explained = isinstance(error, LostJobError) and not isinstance(error, KilledError)
        if not (killed or isinstance(error, LostJobError)):
            raise
        news = error if explained else KilledError(*killed)
        raise RunError(
            f"{news} The other jobs were not affected. {advice(command, again)}"
        ) from error


class SweepWatcher(Callback):
    """Checks and records a sweep before its jobs start. Hydra ignores a callback's exceptions."""

    command: ClassVar[str]
    directory: ClassVar[Path | None]
    supervision: ClassVar[ExitStack] = ExitStack()

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        SweepWatcher.directory = directory = Path(config.hydra.sweep.dir).absolute()
        match config.hydra.launcher._target_.rpartition(".")[2]:
            case "JoblibLauncher":
                self.supervision.enter_context(separate_joblib_workers())
            case "LocalLauncher":
                self.supervision.enter_context(local_jobs(config.hydra.launcher))
            case "SlurmLauncher":
                self.supervision.enter_context(slurm_jobs())
        parser = OverridesParser.create(GlobalHydra.instance().config_loader())
        sweeper = config.hydra.sweeper
        given = [f"{key}={value}" for key, value in (sweeper.get("params") or {}).items()]
        given += config.hydra.overrides.task  # the command line has the last word on a key
        overrides = list({o.key_or_group: o for o in parser.parse_overrides(given)}.values())
        swept = [override for override in overrides if override.is_discrete_sweep()]
        values = {o.key_or_group: list(o.sweep_string_iterator()) for o in swept}
        axes = [f"{key}={','.join(options)}" for key, options in values.items()]

        # Jobs find their runs by number, and other axes would number them differently.
        earlier = read_sweep(directory)
        runs = len(list(directory.rglob("run.json")))
        # Version 0.1 recorded too few jobs, and not all axes, for a grid in the sweeper's params.
        if earlier and earlier["axes"] != axes and 0 < runs <= earlier["jobs"]:
            sys.exit(
                f"Error: hydra.sweep.dir={directory} holds a sweep over "
                f"{' '.join(earlier['axes']) or 'nothing'}. Repeat that to continue it. Put more "
                "seeds or settings in a directory beside it; `proxygp plot` reads both."
            )
        fixed = [o.key_or_group for o in overrides if not o.is_sweep_override()]
        jobs = sweeper.get("n_trials") or math.prod(map(len, values.values()))
        write_sweep(directory, self.command, axes, fixed, jobs)
