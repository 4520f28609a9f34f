import gc
import os
import sys
from pathlib import Path

import pytest
import torch

os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"
torch.set_num_threads(1)
gc.set_threshold(50_000)  # as the command does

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


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A user may lack a compiler. In CI that would leave the C++ untested, so there it fails."""
    report = yield
    in_ci = os.environ.get("CI", "").lower() in ("true", "1")
    if in_ci and report.skipped and "C++ compiler" in str(report.longrepr):
        report.outcome, report.longrepr = "failed", "CI needs a C++ compiler. Install g++."
    return report


@pytest.fixture(autouse=True)
def unclosed_stderr():
    """Hydra closes every log handler, and dm_control's would close pytest's stream with it."""
    if absl := sys.modules.get("absl.logging"):
        absl.get_absl_handler().python_handler.stream = sys.__stderr__
