"""The Gaussian process beyond exact sizes, against the exact one, and its tuning on all rows."""

import pytest
import torch

from proxygp import Regressor
from proxygp.posteriors import POSTERIORS
from proxygp.posteriors.gp import neighbours
from proxygp.posteriors.gp import posterior as module
from proxygp.priors.architecture import Architecture
from proxygp.proxy.gp import Prior
from proxygp.rows import Rows
from proxygp.settings import Settings

ONE = torch.ones(1).double()
ROUGH = "cosine(smoothness=0.5, weight_variance=4"
ARCHITECTURES = {
    "smooth": ("cosine(weight_variance=0.5)", 1e-4),
    "rough": (ROUGH + ")", 0.01),
    "one input matters": ("cosine(smoothness=0.5, weight_variance=[50, 0.001, 0.001])", 0.01),
    "additive": (" + ".join(f"{ROUGH}, dims=[{d}])" for d in range(3)), 0.1),
    "periodic": (f"periodic(base=cosine, period=0.1, dims=[0]) * {ROUGH}, dims=[1])", 0.01),
    "non-stationary": ("relu * erf(weight_variance=30) + erf(depth=2)", 0.01),
}


@pytest.fixture
def approximate(monkeypatch):
    """Makes a posterior with as few centres for its rows as a large table has."""
    monkeypatch.setattr(neighbours, "CENTRES", (32, 64, 128))

    def make(architecture, rows, priors):
        monkeypatch.setattr(module, "EXACT_ROWS", 0)
        return conditioned(architecture, rows, priors)

    return make


def conditioned(architecture, rows, priors):
    posterior = POSTERIORS["gp"](Settings(device="cpu", width=8), architecture, 1)
    posterior.condition(rows, priors)
    return posterior


def problem(expression, noise, count=800):
    """Rows from the prior, and further points with the function's values."""
    generator = torch.Generator().manual_seed(0)
    architecture = Architecture(expression, 3)
    x = 4 * torch.rand(count + 200, 3, generator=generator).double() - 2
    covariance = architecture.covariance(architecture.fixed_values(), x, x)
    normals = torch.randn(2, len(x), 1, generator=generator).double()
    f = torch.linalg.cholesky(covariance + 1e-9 * torch.eye(len(x))) @ normals[0]
    weights = 0.5 + torch.rand(len(x), 1, generator=generator).double()
    y = f + (noise / weights).sqrt() * normals[1]
    rows = Rows.of(x[:count], y[:count], weights[:count])
    return (architecture, rows, [Prior(architecture.fixed_values(), noise)]), x[count:], f[count:]


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_it_predicts_almost_as_well_as_the_exact_posterior(approximate, name):
    given, x, truth = problem(*ARCHITECTURES[name])
    exact, found = conditioned(*given).moments(x), approximate(*given).moments(x)
    ratio = (found.mean - truth).norm() / (exact.mean - truth).norm()
    scores = ((found.mean - truth).square() / found.variance).mean()
    assert ratio < 1.2
    assert 0.7 < scores < 1.4


@pytest.mark.parametrize("repeats", [1, 20])
def test_it_is_exact_when_every_row_is_a_neighbour(approximate, monkeypatch, repeats):
    monkeypatch.setattr(neighbours, "CENTRES", (5,))
    monkeypatch.setattr(neighbours, "_GROWTH", 1.001)
    (architecture, rows, priors), x, _ = problem(ROUGH + ") + erf", 0.05, 30)
    rows = rows.take(torch.arange(30 * repeats) % 30)
    rows = rows._replace(y=rows.y + torch.linspace(0, 1, rows.size)[:, None])
    exact, found = conditioned(architecture, rows, priors), approximate(architecture, rows, priors)
    torch.testing.assert_close(found.moments(x), exact.moments(x))
    torch.testing.assert_close(found.covariance(x[:9]), exact.covariance(x[:9]))


def test_the_covariance_is_valid_and_the_paths_have_it(approximate):
    given, x, _ = problem(ROUGH + ") + erf", 0.05, 200)
    posterior = approximate(*given)
    x = torch.cat([x[:1] + 0.3 * torch.linspace(0, 1, 6)[:, None], x[:2], 5 * x[:2]])
    covariance, (mean, variance, _) = posterior.covariance(x)[0], posterior.moments(x).output(0)
    assert torch.linalg.eigvalsh(covariance).min() > -1e-10
    torch.testing.assert_close(covariance.diagonal(), variance)
    torch.testing.assert_close(posterior.covariance(x.view(2, 5, 3))[1, 0], covariance[5:, 5:])

    paths = posterior.paths(1000, ONE, 0)
    draws = paths(x.mT)[0]
    products = (draws - mean)[:, :, None] * (draws - mean)[:, None]
    for values, expected in ((draws, mean), (products, covariance)):
        assert ((values.mean(0) - expected).abs() < 4.5 * values.std(0) / 1000**0.5).all()
    own_rows = paths(x.repeat(100, 1)[..., None])[0, :10, 0]
    torch.testing.assert_close(own_rows, draws.diagonal())


def test_it_has_gradients_in_the_inputs(approximate):
    given, x, _ = problem("cosine(smoothness=2.5) + relu", 0.05, 100)
    posterior, x = approximate(*given), x[:2].clone().requires_grad_()
    assert torch.autograd.gradcheck(
        lambda x: (*posterior.moments(x)[:2], posterior.covariance(x)), x
    )


def test_held_out_rows_get_no_help_from_their_fold(approximate):
    (architecture, rows, priors), _, _ = problem(ROUGH + ")", 0.01, 90)
    folds = torch.arange(90) % 3 - 1
    held = approximate(architecture, rows, priors).held_out(rows, priors, folds)
    without = approximate(architecture, rows.take(folds != 1), priors)
    torch.testing.assert_close(held.take(slice(1, None, 2)), without.moments(rows.x[folds == 1]))


def test_tuning_on_all_rows_finds_a_scale_that_a_subset_cannot_see():
    generator = torch.Generator().manual_seed(0)
    x = torch.rand(3700, 2, generator=generator).double()
    truth = (4 * x[:, 1]).sin() + 0.3 * (60 * x[:, 0]).sin() * (60 * x[:, 1]).sin()
    y = truth + 0.05 * torch.randn(len(x), generator=generator)
    model = Regressor("erf + cosine(smoothness=2.5)", posterior="gp", tune_rows=150)
    model.fit(x[:3500], y[:3500])
    assert (torch.as_tensor(model.predict(x[3500:])) - truth[3500:]).square().mean().sqrt() < 0.05
