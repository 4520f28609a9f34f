"""Kernels against quadrature and against formulas written out separately."""

import math

import numpy as np
import pytest
import torch
from scipy import integrate, special, stats

import proxygp

ACTIVATIONS = {
    "erf": special.erf,
    "relu": lambda z: np.maximum(z, 0),
    "leaky_relu": lambda z: np.maximum(z, 0.2 * z),
}
X = np.array([[0.4, -1.1], [-0.8, 0.3]])


def matrix(expression, x=X):
    kernel = proxygp.architecture(expression, x.shape[1]).kernel()
    return kernel(torch.tensor(x)).to_dense().detach().numpy()


def expectation(activation, covariance):
    """E[φ(z) φ(z)ᵀ] for z ~ N(0, covariance), by Simpson's rule in polar coordinates."""
    radius, angle = np.linspace(0, 8, 201), np.linspace(0, 2 * np.pi, 1001)
    standard = np.stack([np.cos(angle), np.sin(angle)])[:, :, None] * radius
    features = activation(np.tensordot(np.linalg.cholesky(covariance), standard, 1))
    density = radius * np.exp(-(radius**2) / 2) / (2 * np.pi)
    along_rays = integrate.simpson(features[:, None] * features * density, x=radius)
    return integrate.simpson(along_rays, x=angle)


@pytest.mark.parametrize("unit", ACTIVATIONS)
@pytest.mark.parametrize(("depth", "residual"), [(1, False), (3, False), (3, True)])
def test_layered_units_match_quadrature(unit, depth, residual):
    k = 0.3 + X @ np.diag([2, 0.5]) @ X.T
    for _ in range(depth - 1):
        k = 0.3 + 1.4 * expectation(ACTIVATIONS[unit], k) + residual * k
    deep = f"depth={depth}, residual={residual}, hidden_weight_variance=1.4, " if depth > 1 else ""
    found = matrix(f"{unit}({deep}weight_variance=[2, 0.5], bias_variance=0.3, output_variance=3)")
    np.testing.assert_allclose(found, 3 * expectation(ACTIVATIONS[unit], k), rtol=2e-4)


def test_rbf_matches_quadrature():
    def along_one_input(a, b, g):
        def integrand(c):
            return math.exp(-((a - c) ** 2 + (b - c) ** 2) / (2 * g)) * stats.norm.pdf(c, 0, 1.5)

        return integrate.quad(integrand, -10, 10)[0]

    expected = [[math.prod(map(along_one_input, a, b, [0.5, 3])) for b in X] for a in X]
    found = matrix("rbf(width_variance=[0.5, 3], center_variance=2.25)")
    np.testing.assert_allclose(found, expected, rtol=1e-7)


def test_rbf_keeps_its_precision_far_from_the_origin():
    x = np.array([[2000.0], [2001.0], [2002.5]])
    single, double = (matrix("rbf(center_variance=1e8)", x.astype(t)) for t in ("f4", "f8"))
    np.testing.assert_allclose(single, double, rtol=1e-4)


def test_periodic_correlation_is_the_exponential_of_a_squared_sine():
    x = np.linspace(-4, 9, 12)[:, None]
    found = matrix("periodic(period=2.5, width_variance=0.7, center_variance=2)", x)
    squared_length = 2 * 0.7 + 0.7**2 / 2
    expected = np.exp(-2 * np.sin(np.pi * (x - x.T) / 2.5) ** 2 / squared_length)
    np.testing.assert_allclose(found / found[0, 0], expected)


def test_periodic_applies_its_base_on_the_circle():
    phase = 2 * np.pi * X / [3, 5]
    circle = np.hstack([np.cos(phase), np.sin(phase)])
    np.testing.assert_allclose(
        matrix("periodic(base=erf, period=[3, 5], weight_variance=[2, 0.5])"),
        matrix("erf(weight_variance=[2, 0.5, 2, 0.5])", circle),
    )


def test_the_ends_of_the_slope_are_relu_and_linear():
    np.testing.assert_allclose(matrix("leaky_relu(slope=0)"), matrix("relu"))
    np.testing.assert_allclose(matrix("leaky_relu(slope=1)"), 1 + X @ X.T)


def test_sums_add_and_products_multiply_and_bind_tighter():
    erf, relu, rbf = map(matrix, ["erf(output_variance=2)", "relu", "rbf(output_variance=3)"])
    text = "erf(output_variance=2) + relu{} * rbf(output_variance=3)"
    np.testing.assert_allclose(matrix(text.format("")), erf + relu * rbf)
    np.testing.assert_allclose(matrix("(" + text.format(")")), (erf + relu) * rbf)


def test_dims_choose_inputs_in_the_order_given():
    np.testing.assert_allclose(matrix("relu(dims=[1])"), matrix("relu", X[:, 1:]))
    np.testing.assert_allclose(
        matrix("erf(dims=[1, 0], weight_variance=[2, 5])"), matrix("erf(weight_variance=[5, 2])")
    )


def correlation(expression):
    k = matrix(expression)
    return k[0, 1] / math.sqrt(k[0, 0] * k[1, 1])


def test_depth_drives_correlations_to_a_constant():
    assert correlation("relu(depth=200, weight_variance=1.8)") == pytest.approx(1, abs=1e-4)
    assert correlation("erf(depth=200, weight_variance=0.5)") == pytest.approx(1, abs=1e-4)
    chaotic = [correlation(f"erf(depth={depth}, weight_variance=20)") for depth in (100, 200)]
    assert chaotic[0] == pytest.approx(chaotic[1])
    assert chaotic[1] < 0.5


@pytest.mark.parametrize("unit", ACTIVATIONS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_zero_repeated_opposite_and_huge_inputs_stay_finite(unit, dtype):
    x = torch.tensor([[0], [1], [1], [-1], [1e6]], dtype=dtype, requires_grad=True)
    kernel = proxygp.architecture(unit, 1).kernel()
    found = kernel(x).to_dense()
    gradients = torch.autograd.grad(found.sum(), [x, kernel.log_change])
    assert all(array.isfinite().all() for array in (found, *gradients))
    if unit == "relu":
        torch.testing.assert_close(found.diagonal(), (1 + x[:, 0] ** 2) / 2)
