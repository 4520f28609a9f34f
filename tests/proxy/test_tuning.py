import numpy as np
import pytest
import torch
from scipy.optimize import minimize_scalar

from proxygp import Regressor, architecture
from proxygp.errors import InputError
from proxygp.priors.architecture import Architecture
from proxygp.proxy.gp import Prior, ProxyGP
from proxygp.proxy.tuning import _Objective, starting_priors, tune, tune_noise, typical_prior

FLOOR = 1e-4


def fixed(arch, noise=0.01):
    return Prior(arch.fixed_values(), noise)


def tuned(arch, x, y, hyperpriors=False):
    return tune(arch, x, y, fixed(arch), hyperpriors=hyperpriors, noise_floor=FLOOR)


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


@pytest.mark.parametrize("hyperpriors", [False, True])
@pytest.mark.parametrize("expression", ["erf", "relu(depth=2) + rbf * periodic(period=3)"])
def test_the_gradient_matches_finite_differences(expression, hyperpriors):
    arch = Architecture(expression, 2, ard=True, output_bias=True)
    x, y = draw_from(arch, 25, 0.1)
    objective = _Objective(arch, x, y, fixed(arch), hyperpriors, FLOOR, slack=3)
    # Finite differences need the kernel's parameters in double precision.
    assert objective.kernel.log_change.dtype == torch.float64
    point = objective.encode(fixed(arch, 0.2))
    point += 0.3 * normal(len(point)).numpy()
    expected = [
        (objective.evaluate(point + step)[0] - objective.evaluate(point - step)[0]) / 2e-5
        for step in 1e-5 * np.eye(len(point))
    ]
    cost, gradient = objective.evaluate(point)
    np.testing.assert_allclose(gradient, expected, rtol=1e-5, atol=1e-6)
    if not hyperpriors:
        total = likelihood(arch, objective.decode(point), x, y)
        assert -cost - 25 / 2 * np.log(2 * np.pi) == pytest.approx(total)


def test_tune_noise_finds_the_best_noise_and_keeps_the_variances():
    arch = architecture("erf(weight_variance=3)", 2)
    x, y = draw_from(arch, 150, 0.2)
    found = tune_noise(arch, x, y, fixed(arch), noise_floor=FLOOR)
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
