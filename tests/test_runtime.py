import pytest
import torch

from proxygp.errors import InputError
from proxygp.runtime import resolve_device, standard_defaults


@pytest.fixture(params=["meta", "float64"])
def other_defaults(request):
    """The meta device stands in for a GPU: tensors made there cannot be mixed with the CPU's."""

    def switch():
        if request.param == "meta":
            torch.set_default_device("meta")
        else:
            torch.set_default_dtype(torch.float64)

    yield switch
    torch.set_default_device(None)
    torch.set_default_dtype(torch.float32)


def test_the_callers_defaults_are_set_aside_and_then_restored(other_defaults):
    other_defaults()
    before = torch.zeros(1)
    with pytest.raises(KeyError), standard_defaults(), standard_defaults():
        inside = torch.zeros(1)
        raise KeyError
    after = torch.zeros(1)
    assert (inside.device.type, inside.dtype) == ("cpu", torch.float32)
    assert (after.device, after.dtype) == (before.device, before.dtype)


@pytest.mark.parametrize(("starts", "cause"), [(False, "driver"), (True, "no kernel image")])
def test_a_gpu_that_is_listed_but_unusable_is_not_chosen(monkeypatch, starts, cause):
    def fail(*arguments, **options):
        raise RuntimeError("CUDA error: no kernel image is available\nCompile with ...")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: starts)
    monkeypatch.setattr(torch, "ones", fail)
    with pytest.warns(UserWarning, match=f"Using the CPU.*{cause}"):
        assert resolve_device("auto") == torch.device("cpu")
    with pytest.raises(InputError, match=f"{cause}.*device=cpu"):
        resolve_device("cuda")


def test_a_gpu_that_computes_is_chosen(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", lambda size, device: torch.zeros(size))
    assert resolve_device("auto") == torch.device("cuda")
    assert resolve_device("auto", cpu_is_faster=True) == torch.device("cpu")
