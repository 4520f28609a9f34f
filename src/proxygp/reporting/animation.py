"""`episode.gif`: the last episode, replayed in an environment that renders."""

import os
import pickle
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

from proxygp.control.loop.trainer import Trainer
from proxygp.errors import RunError
from proxygp.reporting import replay
from proxygp.storage import write_atomically


def save_animation(trainer: Trainer, path: Path) -> bool:
    """Whether it worked. An environment that cannot render costs a warning, never the run."""
    try:
        animation = _rendered(trainer)
    except RunError as error:
        warnings.warn(
            f"No {path.name}: the environment could not render rgb_array frames ({error}). "
            "Set animation=false to skip it.",
            stacklevel=2,
        )
        return False
    write_atomically(path, animation)
    return True


def _rendered(trainer: Trainer) -> bytes:
    """In a process of its own: a renderer can abort, as MuJoCo's does without a display."""
    if "rgb_array" not in trainer.env.metadata.get("render_modes", ()):
        raise RunError("it is not among its render_modes")
    agent, seen = trainer.agent, trainer.agent.experience.all()
    rows = seen.actions[seen.episodes == agent.episode].repeat_interleave(agent.task.repeat, 0)
    actions = [*map(agent.task.actions.for_env, rows[:, : agent.task.actions.columns])]
    # Without a video driver named, pygame would look for a display.
    variables = {"SDL_VIDEODRIVER": "dummy", **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "episode.gif")
        episode = pickle.dumps((path, trainer.task, agent.seed, agent.episode, actions))
        command = [sys.executable, "-P", "-m", replay.__name__]
        done = subprocess.run(command, input=episode, env=variables, capture_output=True)
        if path.exists():  # a renderer may also crash as it closes
            return path.read_bytes()
    raise RunError(
        done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        if done.returncode == 1
        else f"its renderer crashed with status {done.returncode}"
    )
