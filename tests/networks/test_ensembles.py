import pickle
import sys

import numpy as np
import pytest
import torch
from torch import nn

from proxygp import Classifier, Regressor
from proxygp.errors import InputError
from proxygp.priors.units import base

QUICK = {"max_steps": 50, "members": 3, "calibrate": False}


def mlp(inputs=2, outputs=1, activation=nn.Tanh):
    return nn.Sequential(nn.Linear(inputs, 64), activation(), nn.Linear(64, outputs))


def wave(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (rows, 2))
    return 1e3 * x + 5e4, 50 * (np.sin(2 * x[:, 0]) + rng.normal(0, 0.1, rows))


def test_an_ensemble_of_a_module_learns_and_goes_on_from_a_file(device, tmp_path):
    (x, y), (x_test, y_test) = wave(80), wave(500, 1)
    torch.manual_seed(0)
    net = mlp()
    net[0].bias.requires_grad_(False).normal_()
    model = Regressor(net, members=3, max_steps=50, folds=3, device=device).fit(x[:60], y[:60])
    model.save(tmp_path / "model.pt")
    rebuilt = mlp()
    rebuilt[0].bias.requires_grad_(False)
    copies = (
        Regressor.load(tmp_path / "model.pt", device, module=rebuilt),
        pickle.loads(pickle.dumps(model)),
    )
    mean, std = model.partial_fit(x[60:], y[60:]).predict(x_test, return_std=True)
    assert np.std(mean - y_test) < 7.5 and np.mean(np.abs(mean - y_test) < 1.96 * std) > 0.88
    assert np.std(model.predict_proxy(x_test)[0] - y_test) < 7.5
    np.testing.assert_allclose(copies[0].predict(x), copies[1].predict(x))
    np.testing.assert_allclose(copies[0].partial_fit(x[60:], y[60:]).predict(x_test), mean)

    other = mlp(activation=nn.ReLU)
    other[0].bias.requires_grad_(False)
    for module, cause in [(None, "module=net"), (other, "another function"), (mlp(), "frozen")]:
        with pytest.raises(InputError, match=cause):
            Regressor.load(tmp_path / "model.pt", module=module)


def test_several_targets_share_a_module_that_a_function_builds():
    x, y = wave(60)
    both = np.column_stack([y, x[:, 1]])
    model = Regressor(mlp, **QUICK | {"max_steps": 400}).fit(x, both)
    assert ((model.predict(x) - both).std(0) < 0.3 * both.std(0)).all()
    assert model.sample(x, 7).shape == (7, 60, 2)


def test_images_and_integers_reach_the_module_as_they_are():
    rng = np.random.default_rng(0)
    images = rng.normal(0.5, 1, (60, 1, 2, 2))
    labels = np.where(images.mean((1, 2, 3)) > 0.5, "bright", "dark")
    net = nn.Sequential(nn.Conv2d(1, 64, 2), nn.Tanh(), nn.Flatten(), nn.Linear(64, 2))
    model = Classifier(net, **QUICK).fit(images, labels)
    assert model.score(images, labels) > 0.9
    assert model.prior_["scaling"]["inputs"] == {"mean": [0] * 4, "scale": [1] * 4}
    with pytest.raises(InputError, match=r"must be \(1, 2, 2\)"):
        model.predict(images[:, 0])

    tokens, effects = rng.integers(4, size=40), np.array([3.0, -1.0, 5.0, 0.0])
    net = nn.Sequential(nn.Embedding(4, 64), nn.Linear(64, 1))
    model = Regressor(net, **QUICK).fit(tokens, effects[tokens] + rng.normal(0, 0.1, 40))
    np.testing.assert_allclose(model.predict(np.arange(4)), effects, atol=0.2)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"kernel": mlp(outputs=3)}, "3 outputs, and there are 1"),
        ({"kernel": mlp(), "posterior": "gp"}, "posterior=anchored"),
        ({"module": "absent.build"}, "Cannot import absent.build"),
        ({"module": "math.sqrt"}, "numbers of inputs and outputs"),
        ({"posterior": "math.sqrt"}, "must be a subclass"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        Regressor(**settings).fit(*wave(10))


OWN_PARTS = """
import proxygp
from proxygp.posteriors.gp import GaussianProcess

class Bent(proxygp.LayeredUnit):
    def activation(self, z):
        return z.erf()

class Own(GaussianProcess):
    pass
"""


@pytest.mark.parametrize("own", [{"kernel": "own_parts.Bent"}, {"posterior": "own_parts.Own"}])
def test_a_dotted_path_is_imported_for_the_user_and_never_for_a_file(own, tmp_path, monkeypatch):
    (tmp_path / "own_parts.py").write_text(OWN_PARTS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(base, "UNITS", dict(base.UNITS))
    (x, y), plain = wave(20), {"prior": "default", "posterior": "gp", "calibrate": False}
    Regressor(**plain | own).fit(x, y).save(tmp_path / "model.pt")
    loaded = Regressor.load(tmp_path / "model.pt")
    np.testing.assert_allclose(
        loaded.predict(x), Regressor(**plain).fit(x, y).predict(x), atol=0.01
    )
    del sys.modules["own_parts"]
    with pytest.raises(InputError, match="import own_parts first"):
        Regressor.load(tmp_path / "model.pt")
    assert "own_parts" not in sys.modules
