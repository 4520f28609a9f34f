import io
import pickle

import numpy as np
import pytest
import torch

from proxygp import Classifier, Regressor, architecture
from proxygp.errors import InputError
from proxygp.runtime import resolve_device, standard_defaults

X = np.random.default_rng(0).normal(size=(24, 2))
Y = np.sin(X[:, 0]) + X[:, 1]
SMALL = {"width": 6, "max_steps": 10, "folds": 2}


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


def regression(path, **settings):
    Regressor(**SMALL, **settings).fit(X[:20], Y[:20]).partial_fit(X[20:], Y[20:]).save(path)
    model = pickle.loads(pickle.dumps(Regressor.load(path)))
    return np.vstack([*model.predict(X, return_std=True), model.sample(X, 2)])


USES = {
    "anchored": regression,
    "gp": lambda path: regression(path, posterior="gp"),
    "classifier": lambda path: Classifier(**SMALL).fit(X, Y > 0).predict_proba(X),
    "sample": lambda path: architecture("relu + rbf", 2).sample(X, 2, width=10).numpy(),
}


@pytest.mark.parametrize("use", USES)
def test_results_do_not_depend_on_the_callers_defaults(other_defaults, tmp_path, use):
    expected = USES[use](tmp_path / "model.pt")
    other_defaults()
    np.testing.assert_array_equal(USES[use](tmp_path / "model.pt"), expected)


def test_a_model_pickled_on_a_gpu_opens_without_one(monkeypatch, device):
    model = Regressor(**SMALL, device=device).fit(X, Y)
    expected, locations = model.predict(X), []
    model.device = model.model_.settings.device = "cuda"

    class Watcher(pickle.Pickler):
        def persistent_id(self, value):
            if isinstance(value, torch.Tensor):
                locations.append(value.device.type)

    Watcher(file := io.BytesIO()).dump(model)
    assert set(locations) == {"cpu"}
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    opened = pickle.loads(file.getvalue())
    assert opened.device == "cpu"
    np.testing.assert_allclose(opened.predict(X), expected, atol=1e-4)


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
