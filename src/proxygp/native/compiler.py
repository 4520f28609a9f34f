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
from itertools import product
from pathlib import Path

import torch

from proxygp.runtime import native_threads

_HEADERS = Path(__file__).parent
_FLAGS = ["-std=c++17", "-O2", "-ffp-contract=fast", "-fno-math-errno", "-shared", "-fPIC"]
_HOST = "-march=native"
_ERROR_LINES = 20
_DIGEST_SIZE = hashlib.sha256().digest_size


@cache
def load_library(source: Path, **defines: int | str) -> ctypes.CDLL | None:
    """The library of `source` under these macros, or None where it cannot be built.

    Better flags are tried again in each process, so a lesser build lasts no longer than its cause.
    """
    compiler = _compiler()
    command = [*compiler, *_FLAGS, *(f"-D{name}={value}" for name, value in defines.items())]
    code = b"".join(path.read_bytes() for path in _with_headers(source))
    complaint = ""
    # Best first. Some compilers have no OpenMP, and some cannot target the host.
    for openmp, host in product(_openmp_flags(), ((_HOST,), ())):
        flags = (*host, *openmp)
        key = hashlib.sha256(code + repr((command, flags, _processor())).encode())
        name = f"{source.stem}-{key.hexdigest()[:20]}.so"
        try:
            library = _cached(name) or _built(name, [*command, *flags], source)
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
        _warn_once(f"Could not compile {source.name}, {slower}. {compiler[0]} said:\n{said}")
    return None


def _openmp_flags() -> list[tuple[str, ...]]:
    """Apple's clang passes OpenMP only to its preprocessor, and brings no runtime for it.

    PyTorch's is linked, because a second one in the process would abort it.
    """
    runtime = Path(torch.__file__).with_name("lib")
    apple = ("-Xpreprocessor", "-fopenmp", f"-L{runtime}", f"-Wl,-rpath,{runtime}", "-lomp")
    return [("-fopenmp",), apple, ()]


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


def _built(name: str, command: list[str], source: Path) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        path = Path(scratch, name)
        arguments = [*command, f"-I{_HEADERS}", str(source), "-o", str(path)]
        subprocess.run(arguments, check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        content = path.read_bytes()
        _publish(name, content + hashlib.sha256(content).digest())
        return _cached(name) or ctypes.CDLL(str(path))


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
