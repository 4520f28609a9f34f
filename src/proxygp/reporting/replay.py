"""The program that renders an episode. Its standard input holds the arguments of `write_gif`."""

import io
import math
import pickle
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from PIL import Image

from proxygp.control.loop.environments import make_env, start
from proxygp.control.settings import TaskSettings
from proxygp.storage import write_atomically

_MAX_FRAMES = 200
_MAX_FRAMES_PER_SECOND = 25
_MAX_PIXELS = 480


def write_gif(
    path: Path, task: TaskSettings, seed: int, episode: int, actions: Sequence[Any]
) -> None:
    with closing(make_env(task, render_mode="rgb_array")) as env:
        rate = env.metadata.get("render_fps") or _MAX_FRAMES_PER_SECOND
        stride = math.ceil(max(len(actions) / _MAX_FRAMES, rate / _MAX_FRAMES_PER_SECOND))
        frames = []
        start(env, seed, episode)
        for step, action in enumerate(actions):
            if step % stride == 0:
                frame = Image.fromarray(env.render())  # type: ignore[arg-type]
                frame.thumbnail((_MAX_PIXELS, _MAX_PIXELS))
                frames.append(frame.quantize(64, Image.Quantize.FASTOCTREE))
            if any(env.step(action)[2:4]):
                break
        buffer, duration = io.BytesIO(), 1000 * stride / rate
        frames[0].save(
            buffer, "GIF", save_all=True, append_images=frames[1:], duration=duration, loop=0
        )
        write_atomically(path, buffer.getvalue())


if __name__ == "__main__":
    write_gif(*pickle.load(sys.stdin.buffer))
