from pathlib import Path

import numpy as np
import pytest

from proxygp import Regressor
from proxygp.native import compiler

SOURCE = Path(compiler.__file__).parents[1] / "control" / "rollout.cpp"


@pytest.fixture(autouse=True)
def empty_caches(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    compiler.load_library.cache_clear()
    compiler._warn_once.cache_clear()
    yield
    compiler.load_library.cache_clear()


def test_without_a_compiler_it_warns_once_and_still_fits(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    x = np.random.default_rng(0).normal(size=(30, 2))
    with pytest.warns(RuntimeWarning, match="Install g") as caught:
        models = [Regressor(max_steps=50, device="cpu").fit(x[:, :n], x[:, 0]) for n in (1, 2)]
    assert len(caught) == 1
    assert models[1].score(x, x[:, 0]) > 0.99


def test_a_built_library_serves_later_processes(monkeypatch):
    if compiler.load_library(SOURCE) is None:
        pytest.skip("needs a C++ compiler")
    compiler.load_library.cache_clear()
    monkeypatch.setattr(compiler.subprocess, "run", lambda *a, **k: pytest.fail("recompiled"))
    assert compiler.load_library(SOURCE) is not None
