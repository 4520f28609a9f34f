import pickle

import pytest
import torch

from proxygp.posteriors import POSTERIORS
from proxygp.posteriors.ensembles.batch import Networks
from proxygp.posteriors.ensembles.paths import NetworkPaths, mixtures
from proxygp.priors.architecture import Architecture
from proxygp.priors.units import UNITS
from proxygp.proxy.gp import Prior
from proxygp.settings import Settings

CPU = torch.device("cpu")


def build(expression, inputs, outputs=1, heads=1, members=3, width=7, **options):
    """Each output's prior has its own output variances."""
    architecture = Architecture(expression, inputs, **options)
    fixed = architecture.fixed_values()
    priors = [
        Prior({k: v * (i + 1) if "output_" in k else v for k, v in fixed.items()}, 0.1)
        for i in range(outputs)
    ]
    networks = Networks(architecture, width, priors, CPU, heads=heads)
    assert networks.size == architecture.network_size(width, heads)
    torch.manual_seed(0)
    return networks, torch.randn(outputs // heads, members, networks.size)


@pytest.mark.parametrize("heads", [1, 2])
def test_standard_normal_weights_are_draws_from_each_outputs_kernel(heads):
    expression = "erf(weight_variance=3, output_variance=2) + relu"
    networks, whitened = build(expression, 2, 2, heads, members=20_000, output_bias=True)
    x = torch.tensor([[0.3, -1.0], [1.5, 0.2], [-0.7, 0.9]])
    first, second = networks.predict(x.mT, networks.unwhitened(whitened)) / 20_000**0.5
    expected = networks.architecture.kernel()(x).to_dense().detach()
    torch.testing.assert_close(first.mT @ first, expected, atol=0.2, rtol=0)
    torch.testing.assert_close(second.mT @ second / 2, expected, atol=0.2, rtol=0)
    assert (first.mT @ second).abs().max() < 0.25


@pytest.mark.parametrize("heads", [1, 2])
def test_jacobians_match_finite_differences(heads):
    networks, whitened = build("erf*rbf + erf(depth=2)", 2, 2, heads)
    whitened, x = whitened.double(), torch.randn(4, 2)
    direction = torch.randn_like(whitened)
    slopes = torch.cat([j @ direction[..., None] for j in networks.jacobians(x, whitened)])[..., 0]
    before, after = (
        networks.predict(x.mT, networks.unwhitened(whitened + step * direction))
        for step in (0, 1e-7)
    )
    torch.testing.assert_close(slopes, (after - before) / 1e-7, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "expression",
    [
        "erf",
        "leaky_relu(slope=0.3, depth=2)",
        "cosine(smoothness=2.5, depth=2) + cosine(weight_variance=400)",
        "silu(depth=3, residual=true) * tanh(dims=[1])",
        "erf(dims=[2, 0]) + relu*cosine(smoothness=1.5, dims=[1])*erf",
    ],
)
@pytest.mark.parametrize(("heads", "outputs"), [(1, 4), (4, 4), (4, 2)])
@pytest.mark.parametrize(("rows", "spread"), [(1, 1), (43, 2), (50, 1), (77, 0)])
def test_compiled_paths_match_plain_ones(expression, heads, outputs, rows, spread):
    networks, whitened = build(expression, 3, 4, heads, width=8, output_bias=rows > 1)
    shares = mixtures(3, 2, torch.full((outputs,), float(spread)).double(), seed=None)
    paths = NetworkPaths(networks, whitened, shares)
    assert networks.description() is not None
    if paths.compiled() is None:
        pytest.skip("needs a C++ compiler")
    for x in (torch.randn(2, 3, rows), torch.randn(rows, 3).mT):
        # Double precision takes the plain path.
        torch.testing.assert_close(paths(x), paths(x.double()).float(), atol=3e-4, rtol=1e-4)


def test_a_subclass_never_gets_its_parents_compiled_activation(request):
    class Erf(UNITS["erf"]):
        name = "step"

        def activation(self, z):
            return z.sign()

    request.addfinalizer(lambda: UNITS.pop("step"))
    networks, whitened = build("relu + step", 1)
    assert NetworkPaths(networks, whitened).compiled() is None


def test_compiled_paths_keep_a_nan():
    for expression in ("erf", "relu", "cosine", "tanh", "silu"):
        networks, whitened = build(expression, 1)
        values = NetworkPaths(networks, whitened)(torch.tensor([[torch.nan, 1.0]]))
        assert values[..., 0].isnan().all() and values[..., 1].isfinite().all()


def test_paths_can_be_pickled():
    paths, x = NetworkPaths(*build("erf(dims=[1]) + relu", 2)), torch.randn(2, 5)
    assert torch.equal(paths(x), pickle.loads(pickle.dumps(paths))(x))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, "cpu"), ({"width": 10**5}, "cuda"), ({"compiled": False}, "cuda")],
)
@pytest.mark.parametrize("name", ["anchored", "deep_ensemble"])
def test_auto_keeps_small_compiled_networks_on_the_cpu(monkeypatch, name, settings, expected):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr("proxygp.runtime.gpu_fault", lambda name: None)
    monkeypatch.setattr("proxygp.memory.memory_of", lambda device: 10**12)
    assert POSTERIORS[name](Settings(**settings), Architecture("erf", 2), 1).device.type == expected
