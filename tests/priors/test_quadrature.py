"""Kernels by quadrature, against closed forms and SciPy's integration."""

import math

import numpy as np
import pytest
import torch
from scipy import integrate, special

from proxygp import architecture
from proxygp.errors import InputError
from proxygp.priors.quadrature import HermiteSeries

CORRELATIONS = torch.tensor([-1, -0.9, -0.2, 0, 0.5, 0.99, 0.9999, 1], dtype=torch.float64)


def unit(name):
    return architecture(name, 1).atoms[0].unit


@pytest.mark.parametrize("name", ["erf", "relu"])
def test_it_reproduces_closed_forms_at_every_variance(name):
    exact, series = unit(name), HermiteSeries(unit(name).activation, name)
    for variance, error in ((1e-10, 1e-6), (1, 1e-6), (1e3, 1e-6), (1e4, 1e-4), (1e10, 2e-3)):
        aa, bb = CORRELATIONS.new_tensor([[variance], [variance / 3]])
        moments = aa, bb, CORRELATIONS * (aa * bb).sqrt()
        expected = exact.expectation(*moments)
        assert (series.expectation(*moments) - expected).abs().max() < error * expected.max()


@pytest.mark.parametrize(("aa", "bb", "rho"), [(0.5, 2, -0.6), (400, 90, 0.98)])
@pytest.mark.parametrize(
    ("name", "activation"), [("tanh", np.tanh), ("silu", lambda z: z * special.expit(z))]
)
def test_tanh_and_silu_match_a_double_integral(name, activation, aa, bb, rho):
    t = np.linspace(-8, 8, 1201)
    u, v = math.sqrt(aa) * t, math.sqrt(bb) * (rho * t + math.sqrt(1 - rho**2) * t[:, None])
    density = np.exp(-(t**2 + t[:, None] ** 2) / 2) / (2 * math.pi)
    expected = integrate.trapezoid(
        integrate.trapezoid(activation(u) * activation(v) * density, t), t
    )
    moments = torch.tensor([[aa], [bb], [rho * math.sqrt(aa * bb)]], dtype=torch.float64)
    assert float(unit(name).expectation(*moments)) == pytest.approx(expected, rel=1e-5)


def test_an_activation_that_overflows_is_refused():
    with pytest.raises(InputError, match="expectation method"):
        HermiteSeries(torch.exp, "exp")
