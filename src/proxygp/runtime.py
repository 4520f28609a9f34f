"""Devices, threads and random streams."""

import re
import warnings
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
        if cpu_is_faster or not torch.cuda.device_count():
            return torch.device("cpu")
        if fault := gpu_fault("cuda"):
            warnings.warn(f"Using the CPU, since the GPU does not work: {fault}", stacklevel=1)
        return torch.device("cpu" if fault else "cuda")
    match = re.fullmatch(r"cpu|cuda(?::(0|[1-9]\d*))?", name)
    if not match:
        raise InputError(f"device must be auto, cpu, cuda or cuda:N, not {name!r}.")
    if name != "cpu" and int(match[1] or 0) >= torch.cuda.device_count():
        raise InputError(
            f"device={name} is absent: PyTorch sees {torch.cuda.device_count()} CUDA devices. "
            "Use device=auto or device=cpu."
        )
    if name != "cpu" and (fault := gpu_fault(name)):
        raise InputError(f"device={name} does not work: {fault} Or use device=cpu.")
    return torch.device(name)


def gpu_fault(name: str) -> str | None:
    """Why a GPU that PyTorch lists cannot compute. Only running a kernel shows that it can."""
    if not torch.cuda.is_available():
        return "CUDA does not start. Update the driver, or install a PyTorch built for it."
    try:
        torch.ones(1, device=name).add(1).item()
    except (RuntimeError, AssertionError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        return f"{reason}. Check that it is free, and that this PyTorch is built for it."
    return None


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
def standard_defaults() -> Iterator[None]:
    """New tensors are float32 and on the CPU, whatever defaults the caller has given PyTorch.

    Public entry points use it as a decorator, so that the code within can rely on this.
    """
    with ExitStack() as stack:
        if torch.get_default_device().type != "cpu":  # a device context slows every operation
            stack.enter_context(torch.device("cpu"))
        if (dtype := torch.get_default_dtype()) != torch.float32:
            stack.callback(torch.set_default_dtype, dtype)
            torch.set_default_dtype(torch.float32)
        yield


@contextmanager
def plain_autograd() -> Iterator[None]:
    """Fitting needs gradients at full precision, whatever mode the caller is in."""
    with standard_defaults(), torch.inference_mode(False), ExitStack() as stack:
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
