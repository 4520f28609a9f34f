"""A progress bar over the stages of a fit, where someone is watching."""

import sys
from collections.abc import Iterator, Mapping
from typing import TypeVar

from tqdm import tqdm

Step = TypeVar("Step")


def stages(steps: Mapping[str, Step], wanted: bool) -> Iterator[tuple[str, Step]]:
    """Each step in turn, with its name on a bar that is gone afterwards."""
    if not (wanted and ("ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty()))):
        yield from steps.items()
        return
    with tqdm(total=len(steps), leave=False, bar_format="{bar:20} {desc}[{elapsed}]") as bar:
        for name, step in steps.items():
            bar.set_description(name)
            yield name, step
            bar.update()
