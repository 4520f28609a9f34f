"""Refuses work that cannot fit in memory, before it starts."""

import sys
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from proxygp.errors import InputError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def require_memory(size: float, work: str, fix: str, device: torch.device | None = None) -> None:
    """`size` is in bytes. `work` and `fix` complete the message."""
    if size > (limit := memory_of(device)):
        raise InputError(
            f"{work} needs about {size / 1e9:,.1f} GB of memory, and there are "
            f"{limit / 1e9:,.1f} GB. {fix}"
        )


def memory_of(device: torch.device | None) -> int:
    if device is not None and device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    limits = [psutil.virtual_memory().total]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(Path(path).read_text()))
    if sys.platform != "win32":
        import resource

        own = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS))
        limits += [limit for limit in own if limit != resource.RLIM_INFINITY]
    return min(limits)
