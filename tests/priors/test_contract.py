"""What every architecture must do. A new unit joins this suite by registering itself."""

import random

import numpy as np
import pytest
import torch

import proxygp
from proxygp.priors.architecture import Architecture
from proxygp.priors.units import UNITS
from proxygp.priors.units.layered import LayeredUnit
from proxygp.proxy.gp import evidence_with_slopes

INPUTS = 2
POINTS = torch.tensor([[0.0, 0.0], [0.3, -0.6], [-0.9, 0.2], [0.7, 0.85]], dtype=torch.float64)


def random_expression(seed):
    rng = random.Random(seed)

    def grow(atoms):
        if atoms == 1:
            options = [f"output_variance={rng.uniform(0.5, 2):.2f}"]
            options += rng.choice([[], ["dims=[0]"], ["dims=[1]"], ["dims=[1, 0]", "ard=true"]])
            name = rng.choice(sorted(UNITS))
            # Sixty rows need not reveal one term's period. The search has tests of its own.
            options += ["period=1.5"] if name == "periodic" else []
            return f"{name}({', '.join(options)})"
        left = rng.randrange(1, atoms)
        return f"({grow(left)} {rng.choice('+*')} {grow(atoms - left)})"

    return grow(rng.choice([3, 4]))


LAYERED = sorted(name for name, unit in UNITS.items() if issubclass(unit, LayeredUnit))
# Layered units share their recursion, so each takes one form of it, and one stands under periodic.
DEEP = [f"{name}(depth=2, residual={i % 2 == 1})" for i, name in enumerate(LAYERED)]
DEEP += ["cosine(smoothness=1.5, depth=2, residual=true)"]
BASES = sorted(UNITS.keys() - {"periodic", *LAYERED[1:]})
EXPRESSIONS = [
    *sorted(UNITS),
    *(f"periodic(base={name}, ard=true)" for name in BASES),
    *DEEP,
    "cosine(smoothness=2.5, ard=true)",
    "cosine(smoothness=0.5) * cosine(smoothness=0.5, dims=[1])",
    "(erf + erf) * relu",
    *map(random_expression, range(3)),
]


@pytest.fixture(params=EXPRESSIONS, ids=str)
def arch(request):
    return proxygp.architecture(request.param, INPUTS)


def shaken(kernel, spread=0.5):
    """Hyperparameters that all differ, since values of 1 hide a swap or a missing square root."""
    change = torch.randn(kernel.log_change.shape, generator=torch.Generator().manual_seed(0))
    kernel.log_change.data.copy_(spread * change)
    return kernel


def inputs(rows, seed=0):
    return torch.tensor(np.random.default_rng(seed).normal(size=(rows, INPUTS)))


def kurtosis(draws):
    return draws.pow(4).mean(0) / draws.square().mean(0).square()


def looks_gaussian(draws):
    """The standard error is 0.13 at 1500 draws. The rest of the margin is for finite width."""
    return bool((kurtosis(draws).mean() - 3).abs() < 0.6)


def test_kernel_is_symmetric_and_positive_semi_definite(arch, device):
    x = torch.cat([inputs(30), inputs(5), 10 * inputs(5, seed=1)]).to(device)
    matrix = shaken(arch.kernel()).to(device)(x).to_dense()
    torch.testing.assert_close(matrix, matrix.mT)
    eigenvalues = torch.linalg.eigvalsh(matrix)
    assert eigenvalues[0] > -1e-12 * eigenvalues[-1]


def test_diagonal_and_cross_forms_agree_with_the_matrix(arch):
    kernel, x = shaken(arch.kernel()), inputs(8)
    matrix = kernel(x).to_dense()
    torch.testing.assert_close(kernel(x, diag=True), matrix.diagonal())
    torch.testing.assert_close(kernel(x[:3], x[3:]).to_dense(), matrix[:3, 3:])
    torch.testing.assert_close(kernel(x[:4], x[4:], diag=True), matrix[:4, 4:].diagonal())


@pytest.mark.parametrize("rows", [3, 5], ids=["as many rows as kernels", "more rows"])
def test_a_batch_of_kernels_agrees_with_its_members(arch, rows):
    batch, x = shaken(arch.kernel([3])), inputs(rows)
    members = [arch.kernel(values={k: v[i] for k, v in batch.values().items()}) for i in range(3)]
    expected = torch.stack([member(x).to_dense() for member in members])
    torch.testing.assert_close(batch(x).to_dense(), expected)
    torch.testing.assert_close(batch(x, diag=True), expected.diagonal(dim1=-2, dim2=-1))
    torch.testing.assert_close(batch(x).diagonal(), expected.diagonal(dim1=-2, dim2=-1))


def test_a_batch_of_inputs_agrees_with_its_members(arch):
    kernel, x = shaken(arch.kernel()), inputs(9).view(3, 3, INPUTS)
    expected = torch.stack([kernel(part).to_dense() for part in x])
    torch.testing.assert_close(kernel(x).to_dense(), expected)
    torch.testing.assert_close(kernel(x, diag=True), expected.diagonal(dim1=-2, dim2=-1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_gradients_are_finite_at_coincident_points(arch, dtype):
    kernel, x = shaken(arch.kernel()), POINTS.repeat(2, 1).to(dtype).requires_grad_()
    total = kernel(x).to_dense().sum() + kernel(x, diag=True).sum()
    by_input, by_hyperparameter = torch.autograd.grad(total, [x, kernel.log_change])
    assert by_input.isfinite().all()
    assert by_hyperparameter.isfinite().all()
    assert by_hyperparameter.ne(0).all()


def test_gradients_match_finite_differences_at_coincident_points(arch):
    values = {k: v.detach().requires_grad_() for k, v in shaken(arch.kernel()).values().items()}

    def matrix(x, *hyperparameters):
        return arch.covariance(dict(zip(values, hyperparameters, strict=True)), x, x)

    x = POINTS.repeat(2, 1).requires_grad_()
    assert torch.autograd.gradcheck(matrix, (x, *values.values()), fast_mode=True)


def test_the_tuners_gradient_is_that_of_the_evidence(arch):
    arch = Architecture(arch.expression, INPUTS, output_bias=True)
    values = {k: v.detach().requires_grad_() for k, v in shaken(arch.kernel([2])).values().items()}
    x, y = torch.cat([inputs(6), inputs(1)]), inputs(7, seed=1).mT
    noise = y.new_full(y.shape, 0.3).requires_grad_()
    covariance = arch.covariance(values, x, x) + noise.diag_embed()
    expected = torch.distributions.MultivariateNormal(0 * y, covariance).log_prob(y)
    *by_value, by_noise = torch.autograd.grad(expected.sum(), [*values.values(), noise])
    by_log = [slope * value for slope, value in zip(by_value, values.values(), strict=True)]
    by_log.append((by_noise * noise).sum(-1, keepdim=True))
    with torch.no_grad():
        nats, gradient, _ = evidence_with_slopes(arch, values, x, noise, y)
    torch.testing.assert_close(nats, expected)
    torch.testing.assert_close(gradient, torch.cat(by_log, -1), atol=1e-5, rtol=1e-5)


def test_networks_have_the_kernel_as_their_covariance(arch):
    # One hidden layer has this covariance at any width; more of them only approach it.
    draws, width = (10_000, 32) if arch.expression in DEEP else (20_000, 16)
    kernel = shaken(arch.kernel())
    f = arch.sample(POINTS, draws, width, values=kernel.values())
    products = f[:, :, None] * f[:, None, :]
    error = products.mean(0) - kernel(POINTS).to_dense()
    assert (error.abs() < 4 * products.std(0) / draws**0.5).all()
    assert (f.mean(0).abs() < 4 * f.std(0) / draws**0.5).all()


def test_wide_networks_have_gaussian_kurtosis(arch):
    assert looks_gaussian(arch.sample(POINTS.float(), 1500, 96 if arch.expression in DEEP else 400))


def test_kurtosis_exposes_a_product_of_outputs_and_covariance_does_not():
    erf = proxygp.architecture("erf", INPUTS)
    wrong = erf.sample(POINTS, 5000, 200, seed=1) * erf.sample(POINTS, 5000, 200, seed=2)
    expected = (erf * erf).kernel()(POINTS).to_dense()
    torch.testing.assert_close(wrong.mT.cov(), expected, atol=0.05, rtol=0)
    assert not looks_gaussian(wrong)
    assert looks_gaussian((erf * erf).sample(POINTS, 1500, 200))


def test_tunes_and_trains_as_an_ensemble(arch, device):
    x = inputs(60)
    truth = arch.sample(x, width=200, seed=1)[0].numpy()
    y = truth + 0.05 * truth.std() * np.random.default_rng(1).normal(size=len(x))
    model = proxygp.Regressor(
        arch, width=24, members=3, device=device, calibrate=False, max_steps=100, compiled=False
    ).fit(x, y)
    (report,) = model.prior_["outputs"]
    assert report["log_marginal_likelihood_after"] > report["log_marginal_likelihood_before"]
    assert model.score(x, truth) > 0.8
    assert model.predict_members(inputs(5, seed=2)).std(0).min() > 0
