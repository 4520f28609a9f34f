import numpy as np
import pytest
import torch
from scipy import stats
from scipy.optimize import minimize, minimize_scalar
from sklearn.datasets import make_friedman1

from proxygp import Regressor, architecture
from proxygp.errors import InputError
from proxygp.priors.architecture import Architecture
from proxygp.proxy.gp import Prior, ProxyGP
from proxygp.proxy.relevance import relevant_inputs
from proxygp.proxy.tuning import starting_priors, tune, tune_noise, typical_prior
from proxygp.rows import Rows
from proxygp.settings import Settings

FLOOR = 1e-4


def fixed(arch, noise=0.01):
    return Prior(arch.fixed_values(), noise)


def tuned(arch, x, y, hyperpriors=False):
    settings = Settings(hyperpriors=hyperpriors, hyperprior_slack=1, noise_floor=FLOOR)
    return tune(arch, Rows.of(x, y[:, None]), [fixed(arch)], settings).priors[0]


def likelihood(arch, prior, x, y):
    return ProxyGP(arch, prior, x, y).log_marginal_likelihood()


def normal(*shape, seed=0):
    return torch.tensor(np.random.default_rng(seed).normal(size=shape))


def draw_from(arch, rows, noise):
    x = normal(rows, arch.input_dim)
    covariance = arch.covariance(arch.fixed_values(), x, x) + noise * torch.eye(rows)
    return x, torch.linalg.cholesky(covariance) @ normal(rows, seed=1)


@pytest.mark.parametrize("hyperpriors", [False, True])
def test_known_hyperparameters_are_recovered(hyperpriors, device):
    truth = architecture("erf(weight_variance=[8, 2, 0.2], bias_variance=4, output_variance=5)", 3)
    x, y = (data.to(device) for data in draw_from(truth, 400, 0.01))
    arch = Architecture("erf", 3, ard=True)
    found = tuned(arch, x, y, hyperpriors)
    for key, value in truth.fixed_values().items():
        assert (found.values[key] / value).log().abs().max() < np.log(2), key
    assert found.noise == pytest.approx(0.01, rel=0.25)
    if not hyperpriors:
        assert likelihood(arch, found, x, y) > likelihood(truth, fixed(truth), x, y)


def test_ard_switches_off_an_irrelevant_input():
    x = normal(80, 2)
    found = tuned(Architecture("erf", 2, ard=True), x, x[:, 0].sin() + 0.05 * normal(80, seed=1))
    relevant, irrelevant = found.values["erf.weight_variance"]
    assert irrelevant < relevant / 100


def best_by_scipy(arch, rows, blocks, start, shared):
    """The most summed evidence near `start`, from dense densities and a general optimiser."""
    keys = list(arch.settings)
    hidden = [key for key in keys if shared and key not in arch.output_keys]

    def cost(logs):
        total = 0
        for output, own in enumerate(logs.reshape(len(start), -1)):
            values = {
                key: torch.tensor([logs[i] if key in hidden else own[i]]).exp()
                for i, key in enumerate(keys)
            }
            for x, y, weights, _ in map(rows.take, blocks):
                matrix = (
                    arch.covariance(values, x, x) + (np.exp(own[-1]) / weights[:, output]).diag()
                )
                total -= stats.multivariate_normal(cov=matrix).logpdf(y[:, output])
        return total

    logs = np.log([[*(float(p.values[key]) for key in keys), p.noise] for p in start]).ravel()
    return -cost(logs), -minimize(cost, logs, options={"gtol": 0.01}).fun


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("blocks", [1, 2])
def test_weighted_outputs_and_blocks_reach_the_optimum_of_their_summed_evidence(shared, blocks):
    arch, x, weights = (
        architecture("cosine(smoothness=2.5)", 1),
        normal(40, 1),
        normal(40, 2, seed=2).exp(),
    )
    y = (
        torch.cat([(2 * x).sin(), 5 * (4 * x).cos()], 1)
        + 0.2 * normal(40, 2, seed=1) / weights.sqrt()
    )
    rows, index = Rows.of(x, y, weights), torch.arange(40).view(blocks, -1)
    settings = Settings(hyperpriors=False, shared=shared)
    priors, score, _ = tune(arch, rows, [fixed(arch)] * 2, settings, blocks=index)
    reached, best = best_by_scipy(arch, rows, index, priors, shared)
    assert score == pytest.approx(reached)
    assert reached > best - 0.05
    first, second = (prior.values for prior in priors)
    assert first["cosine.weight_variance"].equal(second["cosine.weight_variance"]) == shared
    assert second["cosine.output_variance"] > 3 * first["cosine.output_variance"]


def test_the_unit_of_the_weights_changes_only_the_noise():
    arch, weights = architecture("erf", 2), normal(40, seed=2).exp()
    x, y = draw_from(arch, 40, 0.1)
    (small,), (large,) = (
        tune(arch, Rows.of(x, y[:, None], unit * weights), [fixed(arch)], Settings()).priors
        for unit in (1, 1e6)
    )
    torch.testing.assert_close(small.values, large.values)
    assert large.noise == pytest.approx(1e6 * small.noise)


def test_scale_moves_the_hyperpriors():
    x, y = normal(20, 2), normal(20, seed=1)
    plain, short = (
        typical_prior(architecture(e, 2), x, y).values for e in ("erf", "erf(scale=0.1)")
    )
    assert [float(short[key] / plain[key]) for key in sorted(plain)] == pytest.approx([100, 1, 100])


def test_what_cannot_fit_in_memory_is_refused(monkeypatch):
    monkeypatch.setattr("proxygp.memory.memory_of", lambda device: 10**7)
    with pytest.raises(InputError, match=r"on 600 rows needs about 0\.1 GB"):
        tuned(architecture("erf", 1), normal(600, 1), normal(600))


def test_tune_noise_finds_the_best_noise_and_keeps_the_variances():
    arch = architecture("erf(weight_variance=3)", 2)
    x, y = draw_from(arch, 150, 0.2)
    found = tune_noise(arch, Rows.of(x, y[:, None]), fixed(arch), FLOOR)
    best = minimize_scalar(lambda v: -likelihood(arch, fixed(arch, v), x, y), bounds=(0.01, 2))
    assert found.noise == pytest.approx(best.x, rel=0.01)
    torch.testing.assert_close(found.values, arch.fixed_values())


@pytest.mark.parametrize("period", [3.3, 12, 29])
def test_a_period_is_recovered_without_a_hint(period):
    t = torch.arange(120.0).double()
    angle = 2 * np.pi * t / period
    # The second harmonic is the stronger, so the spectrum's highest peak is the wrong answer.
    y = t / 40 + 0.5 * angle.sin() + (2 * angle).cos() + 0.1 * normal(120)
    found = tuned(architecture("relu + periodic", 1), t[:, None], y, hyperpriors=True)
    assert float(found.values["periodic.period"]) == pytest.approx(period, rel=0.01)


def test_two_units_find_two_periods():
    t = torch.arange(150.0).double()
    y = (2 * np.pi * t / 7).sin() + 0.7 * (2 * np.pi * t / 30.4).sin() + 0.1 * normal(150)
    found = tuned(architecture("periodic + periodic", 1), t[:, None], y, hyperpriors=True)
    periods = sorted(float(found.values[f"periodic_{i}.period"]) for i in (1, 2))
    assert periods == pytest.approx([7, 30.4], rel=0.01)


def test_tuning_is_no_worse_than_the_untuned_prior_where_the_spectrum_is_blind():
    x = normal(60, 2)
    y = x[:, 1] * (2 * np.pi * x[:, 0]).sin() + 0.05 * normal(60, seed=1)
    arch = architecture("relu(dims=[1]) * periodic(dims=[0])", 2)
    found = tuned(arch, x, y, hyperpriors=True)
    assert likelihood(arch, found, x, y) > likelihood(arch, fixed(arch), x, y)


def test_what_the_expression_gives_is_the_only_start():
    arch = architecture("periodic(period=5) + erf(bias_variance=7)", 1)
    x, y = 10 * normal(30, 1), normal(30, seed=1)
    (start,) = starting_priors(arch, x, y, fixed(arch))
    assert start.values["periodic.period"] == 5
    assert start.values["erf.bias_variance"] == 7
    assert float(start.values["erf.weight_variance"]) == pytest.approx(1 / float(x.square().mean()))


def test_a_trend_and_growing_season_extrapolate_only_with_structure():
    t = np.arange(100.0)
    y = t / 30 + (0.2 + t / 100) * np.sin(2 * np.pi * t / 9) + 0.05 * normal(100).numpy()
    errors = []
    for kernel in ("relu", "relu + relu*periodic"):
        model = Regressor(kernel, calibrate=False, max_steps=300, compiled=False)
        predicted = model.fit(t[:80, None], y[:80]).predict(t[80:, None])
        errors.append(np.sqrt(np.mean((predicted - y[80:]) ** 2)))
    assert errors[1] < errors[0] / 2
    period = model.prior_["outputs"][0]["hyperparameters"]["periodic.period"]
    assert period == pytest.approx(9, rel=0.01)  # in the data's units, though it was standardised


@pytest.mark.parametrize("unit", ["erf", "relu", "rbf"])
@pytest.mark.parametrize("noise", [0, 0.1])
def test_ten_rows_repeated_twenty_times(unit, noise):
    distinct = torch.linspace(-2, 2, 10).double()[:, None]
    x, arch = distinct.repeat(20, 1), architecture(unit, 1)
    y = x[:, 0].sin() + noise * normal(200)
    found = tuned(arch, x, y)
    mean, _ = ProxyGP(arch, found, x, y).predict(distinct)
    torch.testing.assert_close(mean, distinct[:, 0].sin(), atol=0.005 + 0.7 * noise, rtol=0)
    assert found.noise == pytest.approx(noise**2, rel=0.3, abs=1e-4)


@pytest.mark.parametrize("unit", ["erf", "relu", "rbf", "periodic"])
@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_a_noise_free_line_stops_at_a_floor_that_follows_its_scale(unit, scale):
    x, arch = torch.linspace(-1, 1, 30).double()[:, None] * scale, architecture(unit, 1)
    y = 2 * x[:, 0]
    found = tuned(arch, x, y)
    assert all(value.isfinite().all() for value in found.values.values())
    assert found.noise == pytest.approx(FLOOR * float(y.var(correction=0)), rel=0.01)
    mean, _ = ProxyGP(arch, found, x, y).predict(0.9 * x)
    torch.testing.assert_close(mean, 0.9 * y, atol=0.01 * scale, rtol=0)


def test_hyperpriors_keep_clean_data_from_driving_variances_to_extremes():
    x, arch = torch.linspace(-1, 1, 30).double()[:, None], architecture("erf", 1)
    y, key = 2 * x[:, 0], "erf.weight_variance"
    centre = typical_prior(arch, x, y).values[key]
    plain, held = ((tuned(arch, x, y, on).values[key] / centre).log().abs() for on in (False, True))
    assert held < plain - 1


def test_relu_tunes_at_zero_repeated_opposite_and_huge_inputs():
    x, arch = torch.tensor([[0], [1], [1], [-1], [1e6]]).double(), architecture("relu", 1)
    y = torch.tensor([0, 1, 1, -1, 5]).double()
    assert likelihood(arch, tuned(arch, x, y), x, y) > likelihood(arch, fixed(arch), x, y)


def test_a_kernel_that_overflows_is_refused():
    arch = architecture("relu(depth=100, hidden_weight_variance=1e6)", 1)
    with pytest.raises(InputError, match="overflows"):
        tuned(arch, normal(5, 1), normal(5))


def test_a_wide_table_does_not_stop_at_a_nearly_linear_fit():
    x, y = make_friedman1(250, 100, noise=0.5, random_state=0)
    x, scale = torch.tensor((x - 0.5) / x.std()), y.std()
    rows, arch = (
        Rows.of(x, torch.tensor((y - y.mean()) / scale)[:, None]),
        Architecture("erf", 100, ard=True),
    )
    (found,) = tune(arch, rows, [fixed(arch)], Settings()).priors
    assert sorted(found.values["erf.weight_variance"].topk(5).indices.tolist()) == [0, 1, 2, 3, 4]
    assert scale * found.noise**0.5 < 0.8


def test_an_interaction_with_no_effects_of_its_own_counts_as_relevant():
    x = normal(200, 50).numpy()
    assert relevant_inputs(x, x[:, 7] * x[:, 30] + 0.3 * normal(200, seed=1).numpy()) == [7, 30]
