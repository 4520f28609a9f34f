"""The compiled sample paths of the Gaussian process, against the plain ones."""

import ctypes
from unittest import mock

import pytest
import torch

from proxygp.native.compiler import load_library
from proxygp.native.function import address
from proxygp.posteriors import POSTERIORS
from proxygp.posteriors.gp import paths as module
from proxygp.posteriors.gp.process import sparse_fit
from proxygp.priors.architecture import Architecture
from proxygp.proxy.gp import Prior
from proxygp.rows import Rows
from proxygp.settings import Settings

EVERY_KIND = (
    "erf * cosine(smoothness=2.5) + leaky_relu(dims=[1, 2]) * (cosine(dims=[0]) + relu) "
    "+ cosine(smoothness=0.5, dims=[2]) + cosine(smoothness=1.5, dims=[2, 0])"
)
CALLER = """
#include "vectors.h"
extern "C" void call(PathFunction function, const void* context, int path, float* x, float* out) {
    for (int point = 0; point < 40; point++) {
        Block in[3] = {}, values[2];
        const int vector = point % TILE, lane = point % LANES;
        for (int d = 0; d < 3; d++) in[d][vector][lane] = x[3 * point + d];
        function(context, path, in, values, vector + 1);
        for (int d = 0; d < 2; d++) out[40 * d + point] = values[d][vector][lane];
    }
}
"""
X = torch.randn(440, 3, generator=torch.Generator().manual_seed(0)).double()
POINTS = torch.cat([X[:10], X[-20:], 4 * X[-10:]]).float()


@pytest.fixture(scope="module")
def evaluated(tmp_path_factory):
    source = tmp_path_factory.mktemp("caller") / "caller.cpp"
    source.write_text(CALLER)
    if (library := load_library(source)) is None:
        pytest.skip("no C++ compiler")

    def evaluate(paths):
        fast, values = paths.compiled(), torch.empty(paths.count, 2, len(POINTS))
        for path, out in enumerate(values):
            library.call(*map(ctypes.c_void_p, fast[:2]), path, address(POINTS), address(out))
        return values.transpose(0, 1).double()

    return evaluate


def fitted(expression, noises, rows=400, **settings):
    architecture = Architecture(expression, 3, ard=True, output_bias=True)
    values = architecture.fixed_values()
    varied = {k: v * torch.linspace(0.6, 1.3, len(v)) for k, v in values.items()}
    posterior = POSTERIORS["gp"](Settings(device="cpu", **settings), architecture, 2)
    x = X[:rows]
    y = torch.stack([(x[:, 0] / 2).sin() + x[:, 1] / 2, 1 + x[:, 2].tanh()], 1)
    data = Rows.of(x, y, 1 + x[:, 0].cos() / 2)
    posterior.condition(data, [Prior(values, noises[0]), Prior(varied, noises[1])])
    return posterior


@pytest.mark.parametrize("spread", [(0, 0), (1, 4), (0, 1)])
def test_every_kind_of_unit_gives_the_plain_paths(evaluated, spread):
    paths = fitted(EVERY_KIND, (0.1, 0.01), rows=70).paths(3, torch.tensor(spread).double(), 0)
    torch.testing.assert_close(evaluated(paths), paths(POINTS.double().mT), atol=3e-3, rtol=0)


def test_double_precision_matches_the_kernel_where_weights_cancel(evaluated, monkeypatch):
    monkeypatch.setattr(module, "_ROUNDING", 0)
    paths = fitted(EVERY_KIND, (1e-6, 1e-6), rows=70).paths(1, torch.zeros(2).double())
    torch.testing.assert_close(evaluated(paths), paths(POINTS.double().mT), atol=1e-6, rtol=1e-6)


def test_a_smooth_prior_needs_few_centres_and_survives_little_noise(evaluated):
    noises = torch.tensor([1e-2, 1e-4]).double()
    posterior = fitted("erf(weight_variance=0.02, output_variance=100)", noises.tolist())
    paths = posterior.paths(3, torch.ones(2).double(), 0)
    assert len(sparse_fit(paths._processes[0], paths._targets[0])[0]) < 100
    error = evaluated(paths) - paths(POINTS.double().mT)
    spread = (posterior.moments(POINTS.double()).variance + noises).sqrt().mT[:, None]
    assert (error / spread)[..., :30].abs().max() < 0.2
    assert (error / spread).square().mean().sqrt() < 0.1
    with mock.patch.object(module, "_laid_out", wraps=module._laid_out) as tried:
        paths.compiled()
    # Only the second output, with less noise, falls back on float64.
    assert [call.args[2] for call in tried.mock_calls] == [torch.float32] * 2 + [torch.float64]


@pytest.mark.parametrize(
    ("expression", "settings"), [("erf(depth=2)", {}), ("rbf", {}), ("erf", {"compiled": False})]
)
def test_other_priors_have_no_compiled_paths(expression, settings):
    posterior = fitted(expression, (0.1, 0.1), rows=9, **settings)
    assert posterior.paths(2, torch.ones(2).double()).compiled() is None
