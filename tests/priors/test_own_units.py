"""Units that a user defines, in a program or in an installed package."""

import sys

import numpy as np
import pytest
import torch

import proxygp
from proxygp.errors import InputError
from proxygp.priors.units import base

PLUGIN = """
import proxygp

class Softsign(proxygp.LayeredUnit):
    def activation(self, z):
        return z / (1 + z.abs())
"""
X = np.linspace(-2, 2, 30)[:, None]


@pytest.fixture(autouse=True)
def forget_own_units():
    before = dict(base.UNITS)
    yield
    base.UNITS.clear()
    base.UNITS.update(before)
    base._installed.cache_clear()
    sys.modules.pop("own_units", None)


@pytest.fixture
def install(tmp_path, monkeypatch):
    def package(entry, source=PLUGIN):
        (tmp_path / "own_units.py").write_text(source)
        (info := tmp_path / "own_units-1.dist-info").mkdir()
        (info / "METADATA").write_text("Name: own-units\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[proxygp.units]\n{entry}\n")
        monkeypatch.syspath_prepend(tmp_path)
        base._installed.cache_clear()

    return package


def define_sine(factor=1):
    class Sine(proxygp.LayeredUnit):
        def activation(self, z):
            return factor * z.sin()


def fitted(kernel):
    return proxygp.Regressor(kernel, calibrate=False, max_steps=100).fit(X, np.sin(2 * X[:, 0]))


def sine_kernel():
    return proxygp.architecture("sine", 1).kernel()(torch.tensor(X)).to_dense().detach().numpy()


def test_an_activation_is_enough():
    define_sine()
    k = 1 + X @ X.T
    expected = np.exp(-(k.diagonal() + k.diagonal()[:, None]) / 2) * np.sinh(k)
    np.testing.assert_allclose(sine_kernel(), expected, atol=1e-6)
    assert fitted("sine").score(X, np.sin(2 * X[:, 0])) > 0.99


def test_a_closed_form_tunes_as_the_same_unit_of_ours_does():
    class OwnErf(proxygp.LayeredUnit):
        def activation(self, z):
            return z.erf()

        def expectation(self, aa, bb, ab):
            return (ab / ((aa + 0.5) * (bb + 0.5)).sqrt()).asin() * 2 / np.pi

    own, ours = (fitted(name).prior_["outputs"][0] for name in ("own_erf", "erf"))
    assert own["log_marginal_likelihood_after"] == pytest.approx(
        ours["log_marginal_likelihood_after"]
    )


def test_any_other_unit_needs_its_covariance_and_features():
    class Line(proxygp.Unit):
        def __init__(self, options, inputs):
            options.hyperparameter("slope_variance", inputs)

        def covariance(self, hyper, a, b, diag):
            a = a * hyper["slope_variance"]
            return (a * b).sum(-2, keepdim=True) if diag else a.mT @ b

        def features(self, hyper, x, width, draw):
            return draw(hyper["slope_variance"], width, x.shape[-2]) @ x

    x = np.random.default_rng(0).normal(size=(30, 2))
    model = proxygp.Regressor("line", calibrate=False).fit(x, 3 * x[:, 0])
    used, idle = model.prior_["outputs"][0]["hyperparameters"]["line.slope_variance"]
    assert used > 1.5 * idle
    assert model.predict([[4, 9]]) == pytest.approx(12, abs=0.1)


def test_a_subclass_does_not_inherit_formulas_that_it_has_outdated():
    class Doubled(base.UNITS["erf"]):
        def activation(self, z):
            return 2 * z.erf()

    class Scaled(base.UNITS["erf"]):
        def covariance(self, *arguments):
            return 4 * super().covariance(*arguments)

    expected = 4 * proxygp.architecture("erf", 1).kernel()(torch.tensor(X)).to_dense()
    for arch in (proxygp.architecture(name, 1) for name in ("doubled", "scaled")):
        for_tuning, _ = arch.with_slopes(arch.fixed_values(), torch.tensor(X))
        torch.testing.assert_close(for_tuning, expected)


@pytest.mark.parametrize("taken", ["erf", "sine", "auto"])
def test_a_name_clash_is_an_error(taken):
    define_sine()
    with pytest.raises(InputError, match=f"cannot be called '{taken}'"):

        class Other(proxygp.LayeredUnit):
            name = taken


def test_a_class_may_be_defined_again():
    define_sine()
    first = sine_kernel()
    define_sine(factor=2)
    np.testing.assert_allclose(sine_kernel(), 4 * first)


def test_a_stored_model_says_which_unit_is_absent(tmp_path):
    define_sine()
    fitted("sine").save(tmp_path / "model.pt")
    del base.UNITS["sine"]
    with pytest.raises(InputError, match="If sine is a unit of your own, import its class"):
        proxygp.Regressor.load(tmp_path / "model.pt")


@pytest.mark.parametrize("target", ["own_units:Softsign", "own_units"])
def test_an_entry_point_is_loaded_when_its_unit_is_named(install, target):
    install(f"softsign = {target}")
    proxygp.architecture("erf", 1)
    assert "own_units" not in sys.modules
    assert proxygp.architecture("periodic(base=softsign) + softsign", 1).labels[1] == "softsign"


@pytest.mark.parametrize(
    ("name", "source", "cause"),
    [
        ("erf", PLUGIN, "That name belongs to proxygp"),
        ("other", PLUGIN, "named 'other'"),
        ("softsign", "import absent", "failed to load .*absent"),
    ],
)
def test_a_bad_entry_point_is_named(install, name, source, cause):
    install(f"{name} = own_units:Softsign", source)
    with pytest.raises(InputError, match=cause):
        proxygp.architecture(name, 1)
