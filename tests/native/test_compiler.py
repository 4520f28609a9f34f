import shutil
import subprocess
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import special

from proxygp import Regressor
from proxygp.native import compiler
from proxygp.native.function import address
from proxygp.posteriors.gp.paths import library_for
from proxygp.priors.architecture import Architecture

pytest_plugins = ["pytester"]
pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs the C++ compiler g++")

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
    compiler._loaded.clear()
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


def test_macos_links_only_pytorchs_openmp_even_if_the_compiler_has_its_own(
    monkeypatch, tmp_path, source
):
    log = tmp_path / "arguments"
    body = f'echo "$@" >> {log}; exec g++ $(echo "$@" | sed s/-lomp/-fopenmp/)'
    monkeypatch.setenv("CXX", str(script(tmp_path / "cxx", body)))
    monkeypatch.setattr(compiler, "sys", SimpleNamespace(platform="darwin"))
    assert hasattr(compiler.load_library(source), "threaded")
    (arguments,) = log.read_text().splitlines()
    assert arguments.count("-fopenmp") == arguments.count("-Xpreprocessor -fopenmp") == 1
    assert f"-L{Path(torch.__file__).with_name('lib')} " in arguments


def test_a_build_is_tried_once_and_kept_only_if_it_agrees(tmp_path, source):
    seen = []

    def trial():
        seen.append(library := compiler.load_library(source, trial))
        return [torch.tensor(library.answer() if library else 42.0)]

    for _ in ("built", "cached"):
        assert compiler.load_library(source, trial).answer() == 42
        assert [bool(library) for library in seen] == [True, False]
        forget()
    source.with_suffix(".h").write_text("#define ANSWER 43\n")
    with pytest.warns(RuntimeWarning, match="gives wrong results"):
        assert compiler.load_library(source, trial) is None
    assert len(list((tmp_path / "proxygp").iterdir())) == 1


def test_a_compiler_that_insists_on_fast_math_is_caught(monkeypatch, tmp_path):
    # Each set of flags gets the same build, to save compiling four times.
    body = f"""for last; do :; done
    [ -f {tmp_path}/fast.so ] || g++ "$@" -ffast-math -c -o {tmp_path}/fast.o 2>/dev/null
    g++ -shared -fopenmp {tmp_path}/fast.o -o {tmp_path}/fast.so; cp {tmp_path}/fast.so $last"""
    body = body.replace('"$@"', '$(echo "$@" | sed "s/ -o .*//")')
    monkeypatch.setenv("CXX", str(script(tmp_path / "cxx", body)))
    with pytest.warns(RuntimeWarning, match="gives wrong results"):
        assert library_for(Architecture("cosine", 1)) is None


@pytest.mark.parametrize(("ci", "outcome"), [("", "skipped"), ("true", "failed")])
def test_a_missing_compiler_fails_only_in_ci(pytester, monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    pytester.makeconftest((Path(__file__).parents[1] / "conftest.py").read_text())
    pytester.makepyfile("import pytest\ndef test_it(): pytest.skip('needs a C++ compiler')")
    pytester.runpytest().assert_outcomes(**{outcome: 1})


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


@pytest.mark.parametrize("default", ["", "-funsafe-math-optimizations", "-ffast-math"])
def test_vector_maths_matches_scipy_whatever_the_compilers_default(monkeypatch, tmp_path, default):
    monkeypatch.setenv("CXX", f"g++ {default}")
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
    assert np.float32(1e-30) * np.float32(1e-10) > 0  # loading it left denormal numbers alone
