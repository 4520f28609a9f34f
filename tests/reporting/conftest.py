import itertools

import numpy as np
import pandas as pd
import pytest

from proxygp.storage import write_json


@pytest.fixture
def write_run(tmp_path):
    """Writes the files that `plot` reads. The first episode is random."""
    numbers = itertools.count()

    def write(rewards, ends=None, *, env=None, evaluations=None, finished=None, **config):
        directory, episode = tmp_path / "runs" / str(next(numbers)), np.arange(len(rewards)) + 1
        directory.mkdir(parents=True)
        status, overrides = config.pop("status", "finished"), config.pop("overrides", [])
        config = {"seed": 0, "episodes": 9, "max_timesteps": None} | config
        config["env"] = {"id": "Hopper-v5", "max_steps": None, "kwargs": {}} | (env or {})
        config = {"planner": {"dynamics": "learned"}, "prior": {"name": "tuned"}} | config
        origin = {"command": "train", "config": config, "overrides": overrides, "choices": {}}
        write_json(directory / "run.json", {"status": status, "error": "why", "origin": origin})
        table = {"episode": episode, "timesteps": 10 * episode if ends is None else ends}
        table |= {"policy": np.where(episode > 1, "planner", "random"), "reward": rewards}
        table |= {} if finished is None else {"finished": finished}
        pd.DataFrame(table).to_csv(directory / "episodes.csv", index=False)
        if evaluations is not None:
            rows = [(at, reward + gap) for at, reward in evaluations.items() for gap in (-1, 1)]
            table = pd.DataFrame(rows, columns=["timesteps", "reward"])
            table.to_csv(directory / "evaluation.csv", index=False)
        return directory

    return write
