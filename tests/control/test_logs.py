"""`data=` in each of its forms."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch

from proxygp.control.data import transitions_file
from proxygp.control.data.transitions_file import read_transitions, write_transitions
from proxygp.control.task.task import Task
from proxygp.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")
TASK = Task.of(gymnasium.make("MountainCarContinuous-v0"))


@pytest.fixture
def arrays():
    rng = np.random.default_rng(0)
    states = rng.normal(size=(21, 2))
    return {
        "observations": states[:-1],
        "actions": rng.uniform(-1, 1, (20, 1)).astype("f4"),
        "rewards": rng.normal(size=20),
        "next_observations": states[1:],
        "terminals": np.arange(20) == 19,
    }


def assert_holds(logged, arrays):
    for part, expected in zip(logged[1:], arrays.values(), strict=True):
        np.testing.assert_array_equal(part, expected)


@pytest.mark.parametrize("long", [False, True])
def test_every_form_gives_the_same_rows(arrays, tmp_path, monkeypatch, long):
    monkeypatch.setattr(transitions_file, "_LONG_FILE_BYTES", 0 if long else 2**20)
    more = arrays | {"timeouts": np.zeros(20), "infos/goal": np.array([None] * 20)}
    np.savez(tmp_path / "log.npz", **more)
    write_transitions(tmp_path / "log.csv", TASK, read_transitions(arrays, TASK))
    frame = pd.read_csv(tmp_path / "log.csv", engine="pyarrow").assign(truncated=False)
    frame.to_csv(tmp_path / "other.csv", sep="\t", index=False)
    lists = {key: value.tolist() for key, value in arrays.items()}
    for data in more, lists, frame, *(tmp_path / n for n in ("log.npz", "log.csv", "other.csv")):
        assert_holds(read_transitions(data, TASK), arrays)

    frame.drop(columns="truncated").assign(action_0=[0, 0, 7] + [0] * 17).to_csv(
        tmp_path / "log.csv", index=False
    )
    with pytest.raises(InputError, match="line 4, column 'action_0'"):
        read_transitions(tmp_path / "log.csv", TASK)
    with pytest.warns(match="not used: 'time'"):
        assert_holds(read_transitions(frame.assign(time="noon"), TASK), arrays)


def test_observations_may_be_as_the_environment_gave_them():
    arrays = {"observations": [0, 4], "actions": [1, 2], "rewards": [0, 0]}
    arrays |= {"next_observations": [4, 5], "terminals": [False, True]}
    logged = read_transitions(arrays, Task.of(gymnasium.make("FrozenLake-v1")))
    assert logged.next_states.equal(torch.eye(16).double()[[4, 5]])
    assert logged.actions.tolist() == [[1], [2]]


def test_a_step_that_only_resets_is_left_out(arrays):
    arrays["rewards"][8] = 0
    with pytest.warns(match="1 steps only reset"):
        logged = read_transitions(arrays | {"timeouts": np.arange(20) == 7}, TASK)
    assert_holds(logged, {key: np.delete(value, 8, 0) for key, value in arrays.items()})


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("terminals", None, "no array 'terminals'"),
        ("rewards", np.zeros(19), r"rewards has the shape \(19,\)"),
        ("observations", np.zeros((20, 3)), r"observations: .*shape \(20, 3\)"),
        ("actions", ["left"] * 20, "actions must be an array of numbers"),
        ("rewards", [0, np.nan] * 10, "row 2, column 'reward'"),
        ("timeouts", np.arange(20), "row 3, column 'truncated'"),
    ],
)
def test_bad_arrays_are_refused_by_name(arrays, key, value, message):
    with pytest.raises(InputError, match=message):
        read_transitions({k: v for k, v in (arrays | {key: value}).items() if v is not None}, TASK)


def test_an_archive_is_never_unpickled(arrays, tmp_path):
    np.savez(tmp_path / "log.npz", **arrays | {"rewards": np.array([{}] * 20)})
    (tmp_path / "text.npz").write_text("no archive")
    for name in "log.npz", "text.npz", "absent.npz":
        with pytest.raises(InputError, match="archive of numeric arrays"):
            read_transitions(tmp_path / name, TASK)
