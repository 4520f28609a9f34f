import sys

import numpy as np
import pandas as pd
import pytest

from proxygp import Regressor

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
