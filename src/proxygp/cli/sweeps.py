"""What happens in the process that launches a multirun."""

import json
import math
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, ClassVar

from filelock import FileLock
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import env_override
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from proxygp.cli.resources import LAUNCHER_GPUS
from proxygp.cli.stopping import LAUNCHER_LOCK, advise
from proxygp.reporting.sweep_record import read_sweep, write_sweep


@contextmanager
def launching(command: str, arguments: Sequence[str]) -> Iterator[None]:
    """Tell local jobs about this process, and if it is stopped, tell the user how to go on."""
    SweepWatcher.command, SweepWatcher.directory = command, None
    gpus = json.dumps(os.environ.get("CUDA_VISIBLE_DEVICES"))
    try:
        with env_override({LAUNCHER_GPUS: gpus}), SweepWatcher.locks:
            yield
    except KeyboardInterrupt:
        if command == "train" and SweepWatcher.directory is not None:
            if SweepWatcher.on_slurm:
                print("\nJobs that Slurm already has go on; scancel ends them.", file=sys.stderr)
            others = [a for a in arguments if not a.startswith("hydra.sweep.dir=")]
            advise(command, [*others, f"hydra.sweep.dir={SweepWatcher.directory}"])
        raise


class SweepWatcher(Callback):
    """Checks and records a sweep before its jobs start. Hydra ignores a callback's exceptions."""

    command: ClassVar[str]
    directory: ClassVar[Path | None]
    on_slurm: ClassVar[bool]
    locks: ClassVar[ExitStack] = ExitStack()

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        SweepWatcher.directory = directory = Path(config.hydra.sweep.dir).absolute()
        SweepWatcher.on_slurm = config.hydra.launcher._target_.endswith("SlurmLauncher")
        if SweepWatcher.on_slurm and not shutil.which("srun"):
            sys.exit("Error: hydra/launcher needs Slurm, and srun is not here. Try submitit_local.")
        parser = OverridesParser.create(GlobalHydra.instance().config_loader())
        overrides = parser.parse_overrides(list(config.hydra.overrides.task))
        swept = [override for override in overrides if override.is_discrete_sweep()]
        values = {o.key_or_group: list(o.sweep_string_iterator()) for o in swept}
        axes = [f"{key}={','.join(options)}" for key, options in values.items()]

        # Jobs find their runs by number, and other axes would number them differently.
        earlier = read_sweep(directory)
        if earlier and earlier["axes"] != axes and any(directory.rglob("run.json")):
            sys.exit(
                f"Error: hydra.sweep.dir={directory} holds a sweep over "
                f"{' '.join(earlier['axes']) or 'nothing'}. Repeat that to continue it. Put more "
                "seeds or settings in a directory beside it; `proxygp plot` reads both."
            )
        fixed = [o.key_or_group for o in overrides if not o.is_sweep_override()]
        write_sweep(directory, self.command, axes, fixed, math.prod(map(len, values.values())))
        if config.hydra.launcher._target_.endswith("LocalLauncher"):
            self.locks.enter_context(FileLock(directory / LAUNCHER_LOCK))
