from pathlib import Path

import pytest
import torch
from omegaconf import OmegaConf

from proxygp.control.task import Task
from proxygp.control.task_settings import TaskSettings

ENVIRONMENTS = Path(__file__).resolve().parents[2] / "conf" / "env"


@pytest.fixture
def shipped_task():
    def build(name, device="cpu", **changes):
        config = OmegaConf.to_container(OmegaConf.load(ENVIRONMENTS / f"{name}.yaml"))
        return Task(TaskSettings(**config.get("env", config) | changes), torch.device(device))

    return build
