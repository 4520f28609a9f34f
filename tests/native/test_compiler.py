import shutil
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch
from scipy import special

from proxygp import Regressor
from proxygp.native import compiler
from proxygp.native.function import address

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")

ANSWER = """
#include "answer.h"
extern "C" int answer() { return ANSWER; }
#ifdef _OPENMP
extern "C" void threaded() {}
#endif
"""


@pytest.fixture(autouse=True)
def empty_caches(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("CXX", raising=False)
    forget()
    yield
    forget()


@pytest.fixture
def source(tmp_path):
    (tmp_path / "answer.h").write_text("#define ANSWER 42\n")
    (tmp_path / "answer.cpp").write_text(ANSWER)
    return tmp_path / "answer.cpp"


def forget():
    """As in a new process."""
    compiler.load_library.cache_clear()
    compiler._warn_once.cache_clear()


def script(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def test_without_a_compiler_it_warns_once_and_still_fits(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    x = np.random.default_rng(0).normal(size=(30, 2))
    with pytest.warns(RuntimeWarning, match="Install g") as caught:
        models = [
            Regressor(max_steps=50, device="cpu", shared=shared).fit(x, x[:, 0])
            for shared in (True, False)
        ]
    assert len(caught) == 1
    assert models[1].score(x, x[:, 0]) > 0.99


def test_code_that_does_not_compile_shows_the_error_and_fails_its_tests(source):
    source.write_text("int answer() { return undeclared; }")
    with pytest.raises(RuntimeWarning, match=r"(?s)answer\.cpp.*error.*undeclared") as caught:
        compiler.load_library(source)
    assert "Install" not in str(caught.value)


def test_apples_clang_is_given_openmp_through_its_preprocessor(monkeypatch, tmp_path, source):
    body = """case "$*" in
        *"-Xpreprocessor -fopenmp"*-lomp*) exec g++ $(echo "$@" | sed s/-lomp/-fopenmp/);;
        *-fopenmp*) exit 1;;
    esac; exec g++ "$@" """
    monkeypatch.setenv("CXX", str(script(tmp_path / "cxx", body)))
    assert hasattr(compiler.load_library(source), "threaded")


def test_a_built_library_serves_later_processes(monkeypatch, source):
    compiler.load_library(source)
    forget()
    monkeypatch.setattr(compiler.subprocess, "run", lambda *a, **k: pytest.fail("recompiled"))
    assert compiler.load_library(source).answer() == 42


def test_a_changed_header_is_compiled_again(source):
    compiler.load_library(source)
    forget()
    source.with_suffix(".h").write_text("#define ANSWER 43\n")
    assert compiler.load_library(source).answer() == 43


@pytest.mark.parametrize(
    "damage",
    [lambda b: b[: len(b) // 3], lambda b: b[:2000].ljust(len(b), b"\0"), lambda b: b""],
    ids=["cut short", "tail zeroed", "empty"],
)
def test_a_damaged_library_is_built_again(monkeypatch, tmp_path, source, damage):
    compiler.load_library(source)
    forget()
    (good,) = (tmp_path / "proxygp").iterdir()
    # Under another path, since the loader would hand back a library that it already holds.
    damaged = tmp_path / "later" / "proxygp" / good.name
    damaged.parent.mkdir(parents=True)
    damaged.write_bytes(damage(good.read_bytes()))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "later"))
    assert compiler.load_library(source).answer() == 42
    check = f"import ctypes; assert ctypes.CDLL({str(damaged)!r}).answer() == 42"
    subprocess.run([sys.executable, "-S", "-c", check], check=True)


def test_a_build_without_openmp_warns_and_lasts_only_until_there_is_openmp(
    monkeypatch, tmp_path, source
):
    path = script(tmp_path / "cxx", 'case "$*" in *-fopenmp*) exit 1;; esac; exec g++ "$@"')
    monkeypatch.setenv("CXX", str(path))
    monkeypatch.setattr(compiler, "native_threads", lambda: 4)
    for _ in ("built", "cached"):
        with pytest.warns(RuntimeWarning, match="no OpenMP") as caught:
            assert not hasattr(compiler.load_library(source), "threaded")
        assert len(caught) == 1
        forget()
    script(path, 'exec g++ "$@"')
    with warnings.catch_warnings(action="error"):
        assert hasattr(compiler.load_library(source), "threaded")


@pytest.mark.parametrize(
    ("name", "form"),
    [
        (r"C:\tools\g++", "{}"),
        (r"C:\tools\g++", "{} -w"),
        (r"C:\Program Files\g++", "{}"),
        (r"C:\Program Files\g++", '"{}" -w'),
    ],
)
def test_cxx_keeps_its_backslashes_and_spaces(monkeypatch, tmp_path, source, name, form):
    monkeypatch.setenv("CXX", form.format(script(tmp_path / name, 'exec g++ "$@"')))
    assert compiler.load_library(source).answer() == 42


def test_an_unwritable_cache_is_done_without(monkeypatch, source):
    monkeypatch.setenv("XDG_CACHE_HOME", str(source))
    assert compiler.load_library(source).answer() == 42


def test_vector_maths_matches_scipy(tmp_path):
    functions = {
        "exp": (np.exp, 80, 0),
        "tanh": (np.tanh, 40, 3e-7),
        "sigmoid": (special.expit, 40, 1e-7),
        "erf": (special.erf, 10, 7e-6),
        "cos_plus_sin": (lambda z: np.cos(z) + np.sin(z), 1000, 2e-6),
    }
    loop = "for (int i = 0; i < 4096; i += LANES) store(x + i, vec::{0}(load(x + i)), LANES);"
    lines = [f'extern "C" void of_{f}(float* x) {{ {loop.format(f)} }}' for f in functions]
    (tmp_path / "maths.cpp").write_text("\n".join(['#include "maths.h"', *lines]))
    library = compiler.load_library(tmp_path / "maths.cpp")
    for name, (expected, reach, error) in functions.items():
        x = torch.linspace(-reach, reach, 4096)
        library[f"of_{name}"](address(y := x.clone()))
        np.testing.assert_allclose(y, expected(x.double().numpy()), rtol=5e-7, atol=error)
