"""Builds a source file with the system's C++ compiler, and caches the result on disk."""

import ctypes
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

from proxygp.runtime import native_threads

_HEADERS = Path(__file__).parent
_FLAGS = ["-std=c++17", "-O2", "-ffp-contract=fast", "-fno-math-errno", "-shared", "-fPIC"]
_OPENMP, _HOST = "-fopenmp", "-march=native"
# Best first. Apple's compiler has no OpenMP, and some compilers cannot target the host.
_OPTIONAL_FLAGS = ((_HOST, _OPENMP), (_HOST,), (_OPENMP,), ())
_DIGEST_SIZE = hashlib.sha256().digest_size


@cache
def load_library(source: Path, **defines: int | str) -> ctypes.CDLL | None:
    """The library of `source` under these macros, or None where it cannot be built.

    Better flags are tried again in each process, so a lesser build lasts no longer than its cause.
    """
    compiler = _compiler()
    command = [*compiler, *_FLAGS, *(f"-D{name}={value}" for name, value in defines.items())]
    code = b"".join(path.read_bytes() for path in _with_headers(source))
    for flags in _OPTIONAL_FLAGS:
        key = hashlib.sha256(code + repr((command, flags, _processor())).encode())
        name = f"{source.stem}-{key.hexdigest()[:20]}.so"
        if library := _cached(name) or _built(name, [*command, *flags], source):
            if _OPENMP not in flags and native_threads() > 1:
                _warn_once(
                    f"{compiler[0]!r} has no OpenMP, so the fast path uses one thread. Install "
                    "it (libomp, for Clang), or set CXX to a compiler that has it, such as g++."
                )
            return library
    _warn_once(
        f"Could not compile the fast path with {compiler[0]!r}, so planning and fitting use plain "
        "PyTorch, several times slower. Install g++ or clang++, or set CXX to a C++ compiler."
    )
    return None


def _compiler() -> list[str]:
    """CXX is a program's path, or a command with arguments. Its backslashes are no escapes."""
    given = os.environ.get("CXX", "").strip()
    if not given:
        return [next(filter(shutil.which, ("g++", "clang++")), "c++")]
    if shutil.which(given):
        return [given]
    words = shlex.shlex(given, posix=True)
    words.whitespace_split, words.escape, words.commenters = True, "", ""
    try:
        return list(words)
    except ValueError:  # an unmatched quote
        return [given]


def _with_headers(source: Path) -> list[Path]:
    files = [source]
    for name in re.findall(r'^#include "(.+)"', source.read_text(encoding="utf-8"), re.MULTILINE):
        beside = source.parent / name
        files += _with_headers(beside if beside.exists() else _HEADERS / name)
    return files


def _cached(name: str) -> ctypes.CDLL | None:
    """Loading a damaged library would crash the process, so each ends with its own checksum."""
    with suppress(OSError, RuntimeError):
        path = _cache_directory() / name
        content = path.read_bytes()
        if hashlib.sha256(content[:-_DIGEST_SIZE]).digest() == content[-_DIGEST_SIZE:]:
            return ctypes.CDLL(str(path))
    return None


def _built(name: str, command: list[str], source: Path) -> ctypes.CDLL | None:
    with (
        suppress(OSError, subprocess.CalledProcessError),
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
    ):
        path = Path(scratch, name)
        arguments = [*command, f"-I{_HEADERS}", str(source), "-o", str(path)]
        subprocess.run(arguments, check=True, capture_output=True)
        content = path.read_bytes()
        _publish(name, content + hashlib.sha256(content).digest())
        return _cached(name) or ctypes.CDLL(str(path))
    return None


def _cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "proxygp")


def _publish(name: str, content: bytes) -> None:
    """Put a library into the cache in one step, so that parallel jobs never load half of one."""
    with suppress(OSError, RuntimeError):  # no writable home
        directory = _cache_directory()
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory) as staging:
            staged = Path(staging, name)
            staged.write_bytes(content)
            staged.replace(directory / name)


def _processor() -> str:
    """Cluster nodes share a home directory, but not always an instruction set."""
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if line.startswith(("flags", "Features")):
                return line
    return platform.machine() + platform.processor()


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)
