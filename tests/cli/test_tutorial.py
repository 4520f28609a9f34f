import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pandas as pd

TUTORIAL = Path(__file__).resolve().parents[2] / "docs" / "tutorial.md"
BLOCK = re.compile(r"(?s)(?:Save this as `(\S+)`[^`]*)?```(bash|python)\n(.*?)```")


def test_the_tutorial_runs_as_printed(proxygp, monkeypatch, request):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    names = {}
    for file, language, code in BLOCK.findall(TUTORIAL.read_text(encoding="utf-8")):
        if file:
            Path(file).write_text(code)
            request.addfinalizer(lambda name=Path(file).stem: sys.modules.pop(name, None))
        elif language == "python":
            exec(code, names)
        else:
            for line in code.replace("\\\n", "").splitlines():
                program, *arguments = shlex.split(line)
                assert program == "proxygp"
                proxygp(*arguments, into=None)

    for file in ("first/episode.gif", "first/prior.json", "final_figure/comparison.png"):
        assert Path("outputs", file).is_file()
    summary = pd.read_csv("outputs/final_figure/summary.csv")
    last = summary[summary.timesteps == summary.timesteps.max()]
    assert last.seeds.tolist() == [2] * 4 and last["mean"].is_unique
    truth = names["env"].step(np.array([2.0], np.float32))[0]
    error, change = (np.linalg.norm(names[guess] - truth) for guess in ("mean", "observation"))
    assert error < change / 2
