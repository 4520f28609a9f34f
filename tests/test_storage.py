import enum
import errno
import os
from pathlib import Path

import numpy as np
import pytest
import torch

from proxygp.errors import InputError, RunError
from proxygp.storage import read_json, read_state, write_json, write_state


@pytest.fixture
def path(tmp_path):
    write_state(tmp_path / "state.pt", "model", {"weights": torch.arange(5000.0)})
    return tmp_path / "state.pt"


def test_a_full_disk_keeps_the_earlier_file(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(RunError, match="No space left"):
        write_state(path, "model", {"weights": torch.zeros(1)})
    assert len(read_state(path, "model")["weights"]) == 5000
    assert list(path.parent.iterdir()) == [path]


def test_truncated_and_corrupted_files_are_refused(path):
    content = path.read_bytes()
    middle = len(content) // 2
    flipped = content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]
    cuts = np.random.default_rng(0).integers(0, len(content), 20)
    for damaged in (flipped, b"", *(content[:cut] for cut in cuts)):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="truncated, damaged"):
            read_state(path, "model")


def test_newer_formats_and_other_kinds_are_refused(path):
    with pytest.raises(InputError, match="is a model, not a checkpoint"):
        read_state(path, "checkpoint")
    write_state(path, "model", {"format_version": 99})
    with pytest.raises(InputError, match="newer format version 99"):
        read_state(path, "model")
    write_json(path, {"format_version": 99})
    with pytest.raises(InputError, match="newer format version 99"):
        read_json(path, "prior file")


def test_only_plain_data_is_loaded(path):
    torch.save({"format_version": 2, "kind": "model", "object": Path("anything")}, path)
    with pytest.raises(InputError, match="not a proxygp model"):
        read_state(path, "model")


def test_what_stands_for_plain_data_is_saved_as_that(path):
    word, code = enum.StrEnum("Word", ["red"]).red, enum.IntEnum("Code", ["one"]).one
    numbers = [np.int8(1), np.float32(0.5), np.float64(2), np.True_, code, np.arange(2)]
    state = {np.str_("a"): numbers, word: {"path": Path("x"), "word": enum.Enum("E", {"a": "b"}).a}}
    expected = {"a": [1, 0.5, 2.0, True, 1, [0, 1]], "red": {"path": "x", "word": "b"}}
    write_state(path, "model", {"state": state})
    assert repr(read_state(path, "model")["state"]) == repr(expected)
    write_json(path, {"state": state})
    assert repr(read_json(path, "model")["state"]) == repr(expected)


@pytest.mark.parametrize("value", [object(), len, np.datetime64("2020-01-01")])
def test_nothing_is_written_that_could_not_be_read(path, value):
    with pytest.raises(InputError, match=r"Cannot save .*\(in settings.kernel\)"):
        write_state(path, "model", {"settings": {"kernel": [value]}})
    assert len(read_state(path, "model")["weights"]) == 5000


def test_a_tilde_is_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    for name, place in {"~/a.pt": "home/a.pt", "~$a.pt": "~$a.pt"}.items():
        write_state(name, "model", {"name": name})
        assert read_state(name, "model")["name"] == read_state(place, "model")["name"] == name
    assert not Path("~").exists()
