"""Training steps on a GPU, where launching their many small kernels takes longer than they run."""

import threading
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from proxygp.nets.stack import SLOW, Stack

Result = TypeVar("Result")

_LEAST_REPLAYS = 4  # fewer would not repay the capture


class _Captures(threading.local):
    """A device's last graph, whose memory the next one reuses, and the stream it was made on."""

    def __init__(self) -> None:
        self.last: dict[torch.device, tuple[torch.cuda.CUDAGraph, torch.cuda.Stream]] = {}


_captures = _Captures()


def repeat(
    step: Callable[..., Result],
    batches: Sequence[Tensor],
    stacks: Iterable[Stack],
    period: int | None = 1,
    generator: torch.Generator | None = None,
) -> Result:
    """Call `step` with each row of the `batches`, to train the `stacks`. Returns its last result.

    On CUDA, `period` steps are captured as a graph, which is then replayed for the rest. So they
    must do the same work each time, change tensors only in place, and draw only from `generator`.
    With no `period`, nothing is captured.
    """
    stacks, count, device = [*stacks], len(batches[0]), batches[0].device
    for done, row in enumerate(zip(*batches, strict=True), 1):
        result = step(*row)
        if device.type == "cuda" and period and done >= period and (count - done) % period == 0:
            # Adam's first steps each weigh their gradient differently.
            settled = all(stack.steps * SLOW >= 1 for stack in stacks)
            if settled and count - done >= _LEAST_REPLAYS * period:
                cycles = [batch[done:].unflatten(0, (-1, period)) for batch in batches]
                with torch.cuda.device(device):
                    return _replayed(step, cycles, stacks, generator)
    return result


def _replayed(
    step: Callable[..., Result],
    cycles: list[Tensor],
    stacks: list[Stack],
    generator: torch.Generator | None,
) -> Result:
    slots, before = [cycle[0].clone() for cycle in cycles], [stack.steps for stack in stacks]
    graph, device = torch.cuda.CUDAGraph(), cycles[0].device
    earlier, stream = _captures.last.get(device) or (None, torch.cuda.Stream())
    if generator is not None:
        graph.register_generator_state(generator)
    # `torch.cuda.graph` would empty the allocator's cache each time.
    with torch.cuda.stream(stream):
        graph.capture_begin(earlier.pool() if earlier else None, capture_error_mode="thread_local")
        try:
            for row in zip(*slots, strict=True):
                result = step(*row)
        finally:
            graph.capture_end()
    _captures.last[device] = graph, stream
    for cycle in zip(*cycles, strict=True):
        for slot, batch in zip(slots, cycle, strict=True):
            slot.copy_(batch)
        graph.replay()
    for stack, steps in zip(stacks, before, strict=True):
        stack.steps = steps + (stack.steps - steps) * len(cycles[0])
    return result
