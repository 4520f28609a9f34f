"""`episode.gif`: the last episode, replayed in an environment that renders."""

import io
import math
import os
import warnings
from contextlib import closing
from pathlib import Path

from PIL import Image

from proxygp.control.episodes import start
from proxygp.control.task import make_env
from proxygp.control.trainer import Trainer
from proxygp.storage import write_atomically

_MAX_FRAMES = 200
_MAX_FRAMES_PER_SECOND = 25
_MAX_PIXELS = 480


def save_animation(trainer: Trainer, path: Path) -> bool:
    """Whether it worked. An environment that cannot render costs a warning, never the run."""
    try:
        frames, seconds = _replay(trainer)
    except Exception as error:  # a renderer can raise anything
        warnings.warn(
            f"No {path.name}: the environment could not render rgb_array frames ({error}). "
            "Set animation=false to skip it.",
            stacklevel=2,
        )
        return False
    buffer = io.BytesIO()
    frames[0].save(
        buffer, "GIF", save_all=True, append_images=frames[1:], duration=seconds * 1000, loop=0
    )
    write_atomically(path, buffer.getvalue())
    return True


def _replay(trainer: Trainer) -> tuple[list[Image.Image], float]:
    """The frames, and the seconds for which each is shown."""
    metadata = trainer.env.metadata
    if "rgb_array" not in metadata.get("render_modes", ()):
        raise ValueError("it is not among its render_modes")
    agent, seen = trainer.agent, trainer.agent.experience.all()
    actions = [*map(agent.task.actions.for_env, seen.actions[seen.episodes == agent.episode])]
    rate = metadata.get("render_fps") or _MAX_FRAMES_PER_SECOND
    stride = math.ceil(max(len(actions) / _MAX_FRAMES, rate / _MAX_FRAMES_PER_SECOND))
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # pygame would look for a display
    frames = []
    with closing(make_env(trainer.task, render_mode="rgb_array")) as env:
        start(env, agent.seed, agent.episode)
        for step, action in enumerate(actions):
            if step % stride == 0:
                frame = Image.fromarray(env.render())  # type: ignore[arg-type]
                frame.thumbnail((_MAX_PIXELS, _MAX_PIXELS))
                frames.append(frame.quantize(64, Image.Quantize.FASTOCTREE))
            if any(env.step(action)[2:4]):
                break
    return frames, stride / rate
