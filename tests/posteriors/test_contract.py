"""What every posterior must do. A new one joins this suite by registering itself."""

import io

import pytest
import torch

from proxygp.posteriors import POSTERIORS
from proxygp.posteriors.folds import assign_folds
from proxygp.priors.architecture import Architecture
from proxygp.proxy.gp import Prior
from proxygp.rows import Rows
from proxygp.settings import Settings

ARCHITECTURE = Architecture("erf(weight_variance=2)", 2)
PRIORS = [Prior(ARCHITECTURE.fixed_values(), 0.01)] * 2
ONES = torch.ones(2).double()


def truth(x):
    return torch.stack([(1.5 * x[:, 0]).sin(), x[:, 1] / 2], 1)


def data(count, seed=0):
    generator = torch.Generator().manual_seed(seed)
    x = 3 * torch.rand(count, 2, generator=generator).double() - 1.5
    return Rows.of(x, truth(x) + 0.1 * torch.randn(count, 2, generator=generator))


ROWS, NEAR, FAR = data(80), data(7, seed=1).x, torch.tensor([[6.0, -7.0], [-5.0, 8.0]]).double()


@pytest.fixture(
    scope="module",
    params=[(name, shared) for name in sorted(POSTERIORS) for shared in (False, True)],
    ids=str,
)
def fresh(request):
    name, shared = request.param
    settings = Settings(posterior=name, shared=shared, width=24, members=4, max_steps=300)
    return lambda: POSTERIORS[name](settings, ARCHITECTURE, 2)


@pytest.fixture(scope="module")
def posterior(fresh):
    result = fresh()
    result.condition(ROWS, PRIORS)
    return result


def evaluated(paths, x):
    return paths(x.mT.to(paths.device)).cpu()


def test_it_learns_and_is_less_sure_away_from_the_data(posterior):
    near, far = posterior.moments(NEAR), posterior.moments(FAR)
    assert all(part.shape == (7, 2) and part.dtype == torch.float64 for part in near)
    assert (near.mean - truth(NEAR)).abs().max() < 0.25
    assert far.variance.mean() > 3 * near.variance.mean() > 0
    assert 0.003 < near.noise.mean() < 0.04


def test_the_covariance_agrees_with_the_moments(posterior):
    x = torch.cat([NEAR, NEAR[:1], FAR])
    covariance = posterior.covariance(x)
    variance = posterior.moments(x).variance.mT
    torch.testing.assert_close(covariance.diagonal(0, 1, 2), variance, rtol=1e-3, atol=1e-8)
    torch.testing.assert_close(covariance[:, 0, 7], variance[:, 0], rtol=1e-3, atol=1e-8)
    assert torch.linalg.eigvalsh(covariance).min() > -1e-8
    batched = posterior.covariance(x.view(2, 5, 2))
    torch.testing.assert_close(batched[1], covariance[:, 5:, 5:], rtol=1e-3, atol=1e-6)


def test_moments_and_covariance_have_gradients_in_the_inputs(posterior):
    step = torch.tensor([[1.0, -0.5], [0.3, 0.8]]).double()
    for quantity in (lambda x: posterior.moments(x).mean, posterior.covariance):
        x = (FAR / 3).requires_grad_()
        (gradient,) = torch.autograd.grad(quantity(x).sum(), x)
        change = quantity(FAR / 3 + 0.003 * step).sum() - quantity(FAR / 3 - 0.003 * step).sum()
        assert float((gradient * step).sum()) == pytest.approx(
            float(change) / 0.006, rel=0.03, abs=1e-3
        )


@pytest.mark.parametrize("spread", [1, 4])
def test_paths_have_the_moments(posterior, spread):
    x = torch.cat([NEAR, FAR])
    draws, moments = evaluated(posterior.paths(1500, spread * ONES, 0), x), posterior.moments(x)
    variance = spread * moments.variance.mT
    assert ((draws.mean(1) - moments.mean.mT).abs() < 4.5 * (variance / 1500).sqrt()).all()
    torch.testing.assert_close(draws.var(1), variance, rtol=0.25, atol=0)


def test_no_spread_gives_the_mean(posterior):
    mean = evaluated(posterior.paths(1, 0 * ONES), NEAR)[:, 0]
    torch.testing.assert_close(mean, posterior.moments(NEAR).mean.mT, atol=1e-4, rtol=0)


@pytest.mark.parametrize("seed", [None, 3])
def test_paths_are_fixed_functions(posterior, seed):
    paths = posterior.paths(4, ONES, seed)
    together = evaluated(paths, NEAR)
    again = evaluated(posterior.paths(4, ONES, seed), NEAR[2:4])
    torch.testing.assert_close(again, together[..., 2:4], atol=1e-4, rtol=0)
    own_rows = evaluated(paths, NEAR[:4, None])[..., 0]
    torch.testing.assert_close(own_rows, together.diagonal(0, 1, 2), atol=1e-4, rtol=0)
    assert not torch.allclose(together, evaluated(posterior.paths(4, ONES, 4), NEAR))


def test_a_row_of_little_weight_has_little_say(fresh):
    rows = Rows(*(part.clone() for part in ROWS))
    rows.y[:10, 0] += 3
    rows.weights[:10, 0] = 1e-5
    posterior = fresh()
    posterior.condition(rows, PRIORS)
    assert (posterior.moments(rows.x[:10]).mean - truth(rows.x[:10])).abs().max() < 0.3


def test_held_out_rows_get_no_help_from_their_group(fresh):
    rows = Rows(*(part.clone() for part in ROWS))
    rows.x[:20], rows.y[:20], rows.groups[:20] = torch.tensor([0.2, 0.1]), 3.0, 0
    folds = assign_folds(rows, 3, seed=0)
    folds[folds == (folds[0] + 1) % 3] = -1
    held = fresh().held_out(rows, PRIORS, folds)
    assert held.mean.shape == (int((folds >= 0).sum()), 2)
    assert (held.mean[:20] - truth(rows.x[:20])).abs().max() < 0.4


def test_a_restored_posterior_predicts_and_learns_like_the_original(fresh):
    first, second, file = fresh(), fresh(), io.BytesIO()
    early = ROWS.take(torch.arange(40))
    first.condition(early, PRIORS)
    paths = first.paths(2, ONES)
    before = evaluated(paths, NEAR)
    torch.save(first.state(), file)
    second.restore(torch.load(io.BytesIO(file.getvalue()), weights_only=True), early, PRIORS)
    assert torch.equal(evaluated(second.paths(2, ONES), NEAR), before)
    for posterior in (first, second):
        posterior.condition(ROWS, PRIORS)
    assert all(map(torch.equal, first.moments(NEAR), second.moments(NEAR)))
    assert torch.equal(evaluated(paths, NEAR), before)
