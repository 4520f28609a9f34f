"""Builds a source file with the system's C++ compiler, and caches the result on disk."""

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

_HEADER = Path(__file__).with_name("vectors.h")
_FLAGS = ["-std=c++17", "-O2", "-ffp-contract=fast", "-shared", "-fPIC"]
# Apple's compiler has no OpenMP, and some compilers cannot target the host.
_OPTIONAL_FLAGS = (("-march=native", "-fopenmp"), ("-march=native",), ())


@cache
def load_library(source: Path, **defines: int) -> ctypes.CDLL | None:
    """The library of `source` under these macros, or None where it cannot be built."""
    compiler = shlex.split(os.environ.get("CXX", "")) or [
        next(filter(shutil.which, ("g++", "clang++")), "c++")
    ]
    command = [*compiler, *_FLAGS, *(f"-D{name}={value}" for name, value in defines.items())]
    code = source.read_bytes() + _HEADER.read_bytes()
    key = hashlib.sha256(code + repr((command, _processor())).encode())
    name = f"{source.stem}-{key.hexdigest()[:20]}.so"
    with suppress(OSError, RuntimeError):
        return ctypes.CDLL(str(_cache_directory() / name))

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        built = Path(scratch, name)
        for flags in _OPTIONAL_FLAGS:
            try:
                arguments = [*command, *flags, f"-I{_HEADER.parent}", str(source), "-o", str(built)]
                subprocess.run(arguments, check=True, capture_output=True)
                return ctypes.CDLL(str(_publish(built)))
            except (OSError, subprocess.CalledProcessError):
                continue
    _warn_once(compiler[0])
    return None


def _cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "proxygp")


def _publish(built: Path) -> Path:
    """Move a library into the cache in one step, so that parallel jobs never load half of one."""
    try:
        directory = _cache_directory()
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory) as staging:
            return Path(shutil.copy(built, staging)).replace(directory / built.name)
    except (OSError, RuntimeError):
        return built  # no writable home: use it this once


def _processor() -> str:
    """Cluster nodes share a home directory, but not always an instruction set."""
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if line.startswith(("flags", "Features")):
                return line
    return platform.machine() + platform.processor()


@cache
def _warn_once(compiler: str) -> None:
    warnings.warn(
        f"Could not compile the fast path with {compiler!r}, so planning and fitting use plain "
        "PyTorch, several times slower. Install g++ or clang++, or set CXX to a C++ compiler.",
        RuntimeWarning,
        stacklevel=2,
    )
