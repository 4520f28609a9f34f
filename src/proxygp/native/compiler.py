"""Builds a source file with the system's C++ compiler, checks the result, and caches it on disk."""

import ctypes
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import product
from pathlib import Path

import torch

from proxygp.runtime import native_threads, plain_autograd

Trial = Callable[[], Sequence[torch.Tensor]]
"""A small, fixed piece of work, done by the same code that calls `load_library`."""

_HEADERS = Path(__file__).parent
# Some compilers reorder sums by default, which undoes the rounding by addition in maths.h.
_FLAGS = ["-fno-fast-math", "-fno-unsafe-math-optimizations", "-fno-math-errno"]
_FLAGS += ["-std=c++17", "-O2", "-ffp-contract=fast", "-shared", "-fPIC"]
_TOLERANCE = 1e-3  # of the largest entry of each result of a trial
_ERROR_LINES = 20
_DIGEST_SIZE = hashlib.sha256().digest_size

_loaded: dict[object, ctypes.CDLL | None] = {}
_on_trial: ContextVar[tuple[Path, ctypes.CDLL | None] | None] = ContextVar("trial", default=None)


def load_library(
    source: Path, trial: Trial | None = None, **defines: int | str
) -> ctypes.CDLL | None:
    """The library of `source` under these macros, or None where there is no sound build of it.

    A new build is kept only if `trial` gives the same results with it as without. While `trial`
    runs, this function returns first the build and then None, so do not cache what it returns.
    """
    if (tried := _on_trial.get()) and tried[0] == source:
        return tried[1]
    if (key := (source, *defines.items())) not in _loaded:
        _loaded[key] = _best_build(source, trial, [f"-D{k}={v}" for k, v in defines.items()])
    return _loaded[key]


def _best_build(source: Path, trial: Trial | None, macros: list[str]) -> ctypes.CDLL | None:
    """Each process tries the better flags again, so a lesser build lasts only while it must."""
    compiler, complaint = _compiler(), ""
    code = b"".join(path.read_bytes() for path in _with_headers(source))
    # Some compilers have no OpenMP, and some cannot target the host.
    for openmp, host in product((_openmp_flags(), []), (["-march=native"], [])):
        command = [*compiler, *_FLAGS, *macros, *host, *openmp]
        key = hashlib.sha256(code + repr((command, _processor(), bool(trial))).encode())
        name = f"{source.stem}-{key.hexdigest()[:20]}.so"
        try:
            library = _cached(name) or _built(name, command, source, trial)
        except subprocess.CalledProcessError as error:
            complaint = error.stdout.decode(errors="replace") or str(error)
        except OSError as error:
            complaint = str(error)
        else:
            if not openmp and native_threads() > 1:
                _warn_once(
                    f"{compiler[0]!r} has no OpenMP, so the fast path uses one thread. Set CXX "
                    "to a compiler that has it, such as g++."
                )
            return library
    slower = "so planning and fitting use plain PyTorch, several times slower"
    if not shutil.which(compiler[0]):
        _warn_once(
            f"There is no compiler {compiler[0]!r}, {slower}. Install g++ or clang++, or set CXX "
            "to a C++ compiler."
        )
    else:  # the tests take this warning for an error
        said = "\n".join(complaint.splitlines()[:_ERROR_LINES])
        _warn_once(f"Could not compile {source.name} with {compiler[0]}, {slower}.\n{said}")
    return None


def _openmp_flags() -> list[str]:
    """On macOS, plain -fopenmp may link a second libomp beside PyTorch's, and that aborts."""
    if sys.platform != "darwin":
        return ["-fopenmp"]
    runtime = Path(torch.__file__).with_name("lib")
    return ["-Xpreprocessor", "-fopenmp", f"-L{runtime}", f"-Wl,-rpath,{runtime}", "-lomp"]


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


def _built(name: str, command: list[str], source: Path, trial: Trial | None) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        path = Path(scratch, name)
        arguments = [*command, f"-I{_HEADERS}", str(source), "-o", str(path)]
        subprocess.run(arguments, check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        library, content = ctypes.CDLL(str(path)), path.read_bytes()
    if trial and not copy_context().run(_passes, trial, source, library):
        raise OSError("Its build gives wrong results. Set CXX to another compiler, such as g++.")
    _publish(name, content + hashlib.sha256(content).digest())
    return library


@plain_autograd()
def _passes(trial: Trial, source: Path, library: ctypes.CDLL) -> bool:
    _on_trial.set((source, library))
    compiled = trial()
    _on_trial.set((source, None))
    pairs = zip(compiled, trial(), strict=True)
    return all((own - plain).abs().max() <= _TOLERANCE * plain.abs().max() for own, plain in pairs)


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
