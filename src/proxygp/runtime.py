"""Devices, threads and random streams."""

import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

import numpy as np
import torch

from proxygp.errors import InputError

_reserved_threads: ContextVar[int | None] = ContextVar("reserved_threads", default=None)


def resolve_device(name: str | torch.device, *, cpu_is_faster: bool = False) -> torch.device:
    name = str(name)
    if name == "auto":
        name = "cuda" if not cpu_is_faster and torch.cuda.is_available() else "cpu"
    match = re.fullmatch(r"cpu|cuda(?::(0|[1-9]\d*))?", name)
    if not match:
        raise InputError(f"device must be auto, cpu, cuda or cuda:N, not {name!r}.")
    if name != "cpu" and int(match[1] or 0) >= torch.cuda.device_count():
        raise InputError(
            f"device={name} is absent: PyTorch sees {torch.cuda.device_count()} CUDA devices. "
            "Use device=auto or device=cpu."
        )
    return torch.device(name)


def native_threads() -> int:
    return _reserved_threads.get() or torch.get_num_threads()


@contextmanager
def serial_torch() -> Iterator[None]:
    """Leave the threads to the compiled kernels.

    Their results do not depend on the number of threads, whereas PyTorch's rounding does.
    """
    threads = torch.get_num_threads()
    token = _reserved_threads.set(native_threads())
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        _reserved_threads.reset(token)


@contextmanager
def plain_autograd() -> Iterator[None]:
    """Fitting needs gradients at full precision, whatever mode the caller is in."""
    with torch.inference_mode(False), ExitStack() as stack:
        for kind in ("cpu", "cuda"):
            if torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        yield


def stream_seed(seed: int, purpose: str, index: int = 0) -> int:
    """An independent seed for each purpose and index, so that no draw disturbs another's."""
    sequence = np.random.SeedSequence(int(seed), spawn_key=(zlib.crc32(purpose.encode()), index))
    return int(sequence.generate_state(1)[0])


def stream(seed: int, purpose: str, index: int = 0) -> torch.Generator:
    """A CPU generator, so that a seed means the same draws on every device."""
    return torch.Generator().manual_seed(stream_seed(seed, purpose, index))
