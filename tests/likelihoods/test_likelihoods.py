"""What every likelihood must do, then what each is for."""

import io

import numpy as np
import pytest
import torch
from scipy import stats

from proxygp import Regressor
from proxygp.errors import InputError
from proxygp.likelihoods import LIKELIHOODS, Likelihood
from proxygp.likelihoods.base import log_density
from proxygp.rows import Moments


class Showers:
    """Dry, or else a log-normal amount."""

    def __init__(self, x):
        self.wet, self.amount = stats.norm.cdf(x), stats.lognorm(0.4, scale=3 + x)

    def rvs(self, size=None, random_state=None):
        rng = np.random.default_rng(random_state)
        return self.amount.rvs(size, rng) * stats.bernoulli(self.wet).rvs(size, rng)

    def logpdf(self, y):
        return np.where(y > 0, np.log(self.wet) + self.amount.logpdf(y), np.log1p(-self.wet))

    def support(self):
        return 0, np.inf


# The true distribution of y at x, for each likelihood.
TRUTHS = {
    "amounts": Showers,
    "gaussian": lambda x: stats.norm(np.sin(2 * x), 0.3),
    "student_t": lambda x: stats.t(2.5, np.sin(2 * x), 0.1),
    "heteroscedastic": lambda x: stats.norm(np.sin(2 * x), 0.2 * np.exp(0.8 * x)),
    "lognormal": lambda x: stats.lognorm(0.5, scale=np.exp(x)),
    "counts": lambda x: stats.poisson(np.exp(1 + x)),
}


def table(name, rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (rows, 2))
    return x, TRUTHS[name](x[:, 0]).rvs(random_state=rng).astype(float)


def gp(likelihood, **options):
    return Regressor("cosine", posterior="gp", likelihood=likelihood, **options)


@pytest.fixture(scope="module", params=sorted(LIKELIHOODS))
def name(request):
    return request.param


@pytest.fixture(scope="module")
def model(name):
    return gp("auto").fit(*table(name, 300, 0))


def test_given_the_true_function_it_scores_as_the_true_distribution_does(name):
    kind, (x, y) = LIKELIHOODS[name], map(torch.tensor, table(name, 3000, 0))
    truth = TRUTHS[name](x[:, 0].numpy())
    mean = kind.latent(torch.tensor(truth.rvs((400, 3000), random_state=0)).double()).mean(0)
    moments = Moments(mean, torch.full_like(mean, 1e-9), torch.ones_like(mean))
    file = io.BytesIO()
    torch.save(kind().fitted(x, y, moments).state(), file)
    fitted = Likelihood.from_state(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    ours = log_density(fitted.distribution(fitted.calibrated(x, moments)), y)
    assert float(ours.mean()) == pytest.approx(float(log_density(truth, y).mean()), abs=0.03)
    assert (fitted.weights(x, y, moments) > 0).all()


def test_auto_finds_it_and_covers_the_noisiest_fifth(name, model):
    x, y = table(name, 4000, 1)
    lower, upper = model.predict_quantiles(x, [0.025, 0.975]).T
    assert model.likelihood_ == {"y": name}
    assert ((lower <= y) & (y <= upper))[x[:, 0] > 1.2].mean() > 0.9
    assert lower.min() >= TRUTHS[name](0.0).support()[0]


def test_density_quantiles_and_moments_describe_one_distribution(name, model):
    point = np.array([[1.0, 0.0]])
    y = np.arange(200.0) if name == "counts" else np.linspace(-60, 60, 24_001)
    widths = np.where((np.abs(y) < 1e-9) & (name == "amounts"), 1, y[1] - y[0])  # 0 has a mass
    mass = np.exp(model.log_density(point.repeat(len(y), 0), y.round(9))) * widths
    mean, std = (part.item() for part in model.predict(point, return_std=True))
    assert mass.sum() == pytest.approx(1, abs=1e-3)
    assert mass @ y == pytest.approx(mean, abs=1e-2)
    assert np.sqrt(mass @ (y - mean) ** 2) == pytest.approx(std, rel=0.2)
    quantiles = y[np.searchsorted(mass.cumsum(), [0.1, 0.5, 0.9])]
    assert model.predict_quantiles(point, [0.1, 0.5, 0.9])[0] == pytest.approx(quantiles, abs=0.01)
    assert model.sample(point, 300).mean() == pytest.approx(mean, rel=0.03)


def test_it_is_stored_and_keeps_learning(name, model, tmp_path):
    model.save(tmp_path / "model.pt")
    loaded, (x, y) = Regressor.load(tmp_path / "model.pt"), table(name, 40, 2)
    np.testing.assert_array_equal(loaded.log_density(x, y), model.log_density(x, y))
    assert loaded.partial_fit(x, y).log_density(x, y).mean() > model.log_density(x, y).mean()


@pytest.mark.parametrize("size", [10, 10_000])
def test_gross_outliers_cost_little(size):
    (x, y), (probe, _) = table("gaussian", 300, 0), table("gaussian", 500, 1)
    dirty = y + size * (np.arange(300) % 20 == 0) * np.random.default_rng(0).normal(1, 1, 300)
    models = gp("auto").fit(x, y), gp("auto").fit(x, dirty)
    later = gp("student_t").fit(x[:100], dirty[:100]).partial_fit(x[100:], dirty[100:])
    clean, *robust = (
        np.sqrt(np.mean((m.predict(probe) - np.sin(2 * probe[:, 0])) ** 2))
        for m in (*models, later)
    )
    assert max(robust) < 1.5 * clean


@pytest.mark.parametrize(
    ("likelihood", "value"), [("lognormal", 0), ("counts", 1.5), ("counts", -1), ("amounts", -1)]
)
def test_a_target_out_of_range_is_refused_by_value(likelihood, value):
    x, y = np.arange(12.0)[:, None], np.arange(1.0, 13)
    model = gp(likelihood).fit(x, y)
    with pytest.raises(InputError, match=f"likelihood={likelihood} needs .* holds {value}"):
        model.partial_fit([[3.0]], [value])


@pytest.mark.parametrize("seed", [1, 3])
def test_noise_that_grows_sixteenfold_is_followed(seed):
    rng = np.random.default_rng(seed)
    x = rng.random((300, 2))
    y = np.sin(6 * x[:, 1]) + 0.06 * np.exp(2.8 * x[:, 0]) * rng.normal(size=300)
    places = np.array([0.1, 0.5, 0.9])
    _, std = gp("auto").fit(x, y).predict(np.c_[places, [0.5] * 3], return_std=True)
    assert std == pytest.approx(0.06 * np.exp(2.8 * places), rel=0.3)


def test_auto_chooses_again_when_new_rows_rule_its_choice_out():
    model = gp("auto").fit(*table("lognormal", 80, 0))
    assert model.likelihood_["y"] == "lognormal"
    assert model.partial_fit([[-2.0, 0.0]], [-0.1]).likelihood_["y"] != "lognormal"
    assert np.isfinite(model.log_density([[-2.0, 0.0]], [-0.1])).all()


def test_auto_discounts_outliers_in_the_call_that_brings_them():
    x, y = table("gaussian", 160, 0)
    y[100::15] += 30
    model = gp("auto").fit(x[:100], y[:100]).partial_fit(x[100:], y[100:])
    assert np.abs(model.predict(x) - np.sin(2 * x[:, 0])).mean() < 0.1


@pytest.mark.parametrize("size", [0, 1e-70])
def test_auto_keeps_targets_of_any_size(size):
    x = np.linspace(0, 1, 30)[:, None]
    y = size * np.exp(8 * x[:, 0])
    assert gp("auto").fit(x, y).predict(x) == pytest.approx(y, rel=0.05, abs=1e-6 * (size == 0))
