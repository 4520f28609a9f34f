import os
from pathlib import Path

import pytest
import torch

os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"
torch.set_num_threads(1)

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture
def public_data():
    if not DATA.is_dir():
        pytest.skip("needs the public tables in ../shared/data")
    return DATA


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NO_GPU)])
def device(request):
    return request.param
