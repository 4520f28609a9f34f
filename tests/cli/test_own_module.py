import sys

import numpy as np
import pandas as pd
import pytest

from proxygp import Agent, Regressor

NETS = "from torch import nn\n\ndef line(inputs, outputs):\n    return nn.Linear(inputs, outputs)\n"


def test_predict_needs_the_name_of_the_module_again(proxygp, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "own_nets.py").write_text(NETS)
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 2)), columns=["a", "b"])
    rows.to_csv("rows.csv", index=False)
    Regressor(module="own_nets.line", calibrate=False).fit(rows, 3 * rows.a.rename("y")).save(
        "model.pt"
    )
    del sys.modules["own_nets"]
    with pytest.raises(SystemExit, match=r"kernel\.module=own_nets\.line"):
        proxygp("predict", "model=model.pt", "data=rows.csv")
    assert "own_nets" not in sys.modules
    run = proxygp("predict", "model=model.pt", "data=rows.csv", "kernel.module=own_nets.line")
    np.testing.assert_allclose(pd.read_csv(run / "predictions.csv").y_mean, 3 * rows.a, atol=0.05)


def test_a_run_on_a_module_resumes_and_loads_with_it(proxygp, tmp_path):
    (tmp_path / "own_worlds.py").write_text(NETS)
    whole, run = (
        proxygp.train("kernel.module=own_worlds.line", f"episodes={n}", into=f"run{n}")
        for n in (2, 1)
    )
    proxygp.resume(run, "episodes=2")
    assert proxygp.episodes(run) == proxygp.episodes(whole)
    with pytest.raises(ValueError, match="module="):
        Agent.load(run)
    agent = Agent.load(run, module=sys.modules["own_worlds"].line)
    agent.save("agent.pt")
    again = Agent.load("agent.pt", module="own_worlds.line")
    assert again.predict([0, 0, 3, 0])[0] == agent.predict([0, 0, 3, 0])[0]
