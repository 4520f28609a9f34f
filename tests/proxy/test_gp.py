import math

import numpy as np
import pytest
import torch
from scipy import stats

from proxygp import architecture
from proxygp.proxy import gp
from proxygp.proxy.gp import Prior, ProxyGP

ARCH = architecture("erf(weight_variance=2, bias_variance=0.5, output_variance=3)", 2)


def dense_kernel(a, b):
    ab, aa, bb = 0.5 + 2 * a @ b.T, 0.5 + 2 * (a**2).sum(1), 0.5 + 2 * (b**2).sum(1)
    return 3 * 2 / np.pi * np.arcsin(2 * ab / np.sqrt(np.outer(1 + 2 * aa, 1 + 2 * bb)))


def problem(rows, noise, device):
    rng = np.random.default_rng(rows)
    x = rng.normal(size=(rows, 2))
    y = np.sin(x).sum(1) + noise**0.5 * rng.normal(size=rows)
    data = (torch.tensor(array, device=device) for array in (x, y))
    model = ProxyGP(ARCH, Prior(ARCH.fixed_values(), noise), *data)
    return model, x, y, dense_kernel(x, x) + noise * np.eye(rows)


CASES = pytest.mark.parametrize(("rows", "noise"), [(1, 0.1), (30, 1e-4), (30, 1e-6), (801, 0.05)])


@CASES
def test_marginal_likelihood_matches_scipy(rows, noise, device):
    model, _, y, covariance = problem(rows, noise, device)
    expected = stats.multivariate_normal(cov=covariance).logpdf(y)
    assert model.log_marginal_likelihood() == pytest.approx(expected, rel=1e-8)


@CASES
def test_prediction_matches_the_dense_formula(rows, noise, device, monkeypatch):
    monkeypatch.setattr(gp, "_PREDICTION_ROWS", 4)
    model, x, y, covariance = problem(rows, noise, device)
    new = np.vstack([x[:1], np.random.default_rng(0).normal(size=(9, 2))])
    cross = dense_kernel(x, new)
    weights = np.linalg.solve(covariance, cross)
    variance = dense_kernel(new, new).diagonal() - (cross * weights).sum(0) + noise
    mean, std = model.predict(torch.tensor(new, device=device))
    np.testing.assert_allclose(mean.cpu(), y @ weights, atol=1e-8)
    np.testing.assert_allclose(std.cpu(), np.sqrt(variance), rtol=1e-6)


def test_a_kernel_that_overflows_has_no_likelihood():
    arch = architecture("relu(depth=100, weight_variance=1e6)", 1)
    x = torch.arange(3.0).double()
    model = ProxyGP(arch, Prior(arch.fixed_values(), 0.1), x[:, None], x)
    assert model.log_marginal_likelihood() == -math.inf


def test_leaving_out_matches_conditioning_again_on_weighted_rows():
    _, x, y, _ = problem(8, 0.1, "cpu")
    weights, prior = np.geomspace(0.1, 10, 8), Prior(ARCH.fixed_values(), 0.1)
    found = ProxyGP(ARCH, prior, *map(torch.tensor, (x, y, weights))).leave_one_out()
    labels, kernel = np.arange(8), dense_kernel(x, x)
    for row in range(8):
        seen = labels != labels[row]
        noisy = kernel[np.ix_(seen, seen)] + np.diag(0.1 / weights[seen])
        shares = np.linalg.solve(noisy, kernel[seen, row])
        expected = shares @ y[seen], kernel[row, row] - shares @ kernel[seen, row], 0.1
        assert [float(part[row]) for part in found] == pytest.approx(expected)
