import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import norm
from sklearn.base import clone
from sklearn.datasets import make_friedman1
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import proxygp
from proxygp import Regressor
from proxygp.errors import InputError
from proxygp.estimators.evaluation import Forecast
from proxygp.likelihoods.calibration import calibrate
from proxygp.storage import FORMAT_VERSION, write_json

# Copies of a row are evidence that there is no noise, and a weight is not. They are the same
# thing only while the noise is given.
CANNOT_HOLD = {"default": [], "tuned": ["check_sample_weight_equivalence_on_dense_data"]}


def wave(rows, seed=0, noise=0.1):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (rows, 2))
    return x, np.sin(2 * x[:, 0]) + rng.normal(0, noise, rows)


def quick(**options):
    return Regressor(**{"width": 20, "max_steps": 100} | options)


def test_fits_to_the_noise_with_honest_intervals_in_the_targets_units(device):
    (x, y), (x_test, y_test) = wave(200), wave(2000, seed=1)
    model = Regressor(device=device).fit(1e3 * x + 5e4, 50 * y - 300)
    predicted = norm(*model.predict(1e3 * x_test + 5e4, return_std=True))
    scores = Forecast.of(predicted, 50 * y_test - 300).scores()
    assert scores["rmse"] < 1.15 * 5
    assert 0.91 < scores["coverage"] < 0.98
    used, unused = model.prior_["outputs"][0]["hyperparameters"]["erf.weight_variance"]
    assert used > 20 * unused


def test_irrelevant_inputs_are_switched_off():
    x, y = make_friedman1(300, noise=1, random_state=0)
    x_test, truth = make_friedman1(1000, random_state=1)
    error = Regressor(calibrate=False).fit(x, y).predict(x_test) - truth
    assert np.sqrt(np.mean(error**2)) < 0.7  # the noise is 1


def test_members_average_to_the_mean_and_spread_away_from_the_data():
    model = quick().fit(*wave(60))
    points = np.array([[0.0, 0.0], [9.0, 9.0]])
    draws, (mean, std) = model.predict_members(points), model.predict(points, return_std=True)
    assert draws.shape == (5, 2)
    np.testing.assert_allclose(draws.mean(0), mean)
    assert draws.std(0)[1] > 3 * draws.std(0)[0]
    assert (std > draws.std(0, ddof=1)).all()


def test_arrays_tensors_and_frames_agree():
    x, y = wave(30)
    frame = pd.DataFrame(x, columns=["a", "b"])
    expected = quick().fit(x, y).predict(x)
    np.testing.assert_array_equal(
        quick().fit(torch.tensor(x), torch.tensor(y)).predict(x), expected
    )
    model = quick().fit(frame, pd.Series(y))
    np.testing.assert_array_equal(model.predict(frame), expected)
    with pytest.raises(InputError, match="same order"):
        model.predict(frame[["b", "a"]])


def test_each_target_has_its_own_prior():
    x, y = wave(80)
    targets = np.column_stack([y, 100 * x[:, 1]])
    model = quick().fit(x, targets)
    assert model.predict_members(x).shape == (5, 80, 2)
    assert model.score(x, targets) > 0.95
    noisy, clean = (output["noise_variance"] for output in model.prior_["outputs"])
    assert noisy > 20 * clean


def test_works_in_pipelines_and_cross_validation():
    pipeline = make_pipeline(StandardScaler(), quick(kernel=proxygp.architecture("relu+rbf", 2)))
    assert cross_val_score(clone(pipeline), *wave(90), cv=2).min() > 0.85


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("prior", "posterior"), [("default", "anchored"), ("tuned", "gp")])
def test_passes_scikit_learns_estimator_checks(prior, posterior):
    model = Regressor(
        prior=prior, posterior=posterior, width=8, members=2, max_steps=30, calibrate=False
    )
    model.compiled = False  # each number of inputs would be compiled apart
    results = check_estimator(model, on_fail=None)
    assert [r["check_name"] for r in results if r["status"] == "failed"] == CANNOT_HOLD[prior]


@pytest.mark.parametrize("retune", [False, True])
def test_partial_fit_learns_new_rows_and_keeps_old_ones(retune):
    x, y = wave(160)
    left = x[:, 0] < 0
    model = quick(retune=retune, max_steps=300).fit(x[left], y[left])
    prior, anchors = model.prior_, model.model_.posterior.state()["anchors"].clone()
    model.partial_fit(x[~left], y[~left])
    assert model.score(x[left], y[left]) > 0.93
    assert model.score(x[~left], y[~left]) > 0.93
    assert torch.equal(model.model_.posterior.state()["anchors"], anchors)
    assert (model.prior_ != prior) == retune


def test_a_refused_call_leaves_the_model_as_it_was():
    x, y = wave(30)
    model = quick().fit(x, y)
    before = model.predict(x)
    for call in (model.fit, model.partial_fit):
        with pytest.raises(InputError, match="NaN"):
            call(x, np.where(y > 0, np.nan, y))
    with pytest.raises(InputError, match="2 targets"):
        model.partial_fit(x, x)
    np.testing.assert_array_equal(model.predict(x), before)


def test_a_saved_model_predicts_the_same_in_a_new_process(tmp_path, device):
    x, y = wave(40)
    model = quick(kernel="erf + periodic(period=3)", device=device).fit(10 * x + 7, 5 * y + 100)
    model.save(tmp_path / "model.pt")
    assert torch.load(tmp_path / "model.pt", weights_only=True)["format_version"] == FORMAT_VERSION
    program = "import proxygp, sys; m = proxygp.Regressor.load(sys.argv[1], 'cpu');"
    program += "print([a.tolist() for a in m.predict([[7, 8], [0, 20]], return_std=True)])"
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path / "model.pt"])
    expected = model.predict([[7, 8], [0, 20]], return_std=True)
    np.testing.assert_allclose(json.loads(printed), expected, rtol=1e-4)


def test_a_loaded_or_pickled_model_continues_like_the_original(tmp_path):
    model = quick(device="cpu").fit(*wave(40))
    model.save(tmp_path / "model.pt")
    copies = [Regressor.load(tmp_path / "model.pt", "cpu"), pickle.loads(pickle.dumps(model))]
    x, y = wave(10, seed=1)
    expected = model.partial_fit(x, y).predict(x, return_std=True)
    for copy in copies:
        np.testing.assert_array_equal(copy.partial_fit(x, y).predict(x, return_std=True), expected)


def test_a_prior_file_replaces_tuning(tmp_path):
    first = quick().fit(*wave(50))
    write_json(tmp_path / "prior.json", first.prior_)
    second = quick(prior_file=tmp_path / "prior.json").fit(*wave(30, seed=1))
    for key in ("hyperparameters", "noise_variance"):
        assert second.prior_["outputs"][0][key] == first.prior_["outputs"][0][key]
    with pytest.raises(InputError, match="kernel is erf there and relu here"):
        quick(kernel="relu", prior_file=tmp_path / "prior.json").fit(*wave(30))


@pytest.mark.parametrize(("made", "other"), [("lognormal", "student_t"), ("gaussian", "lognormal")])
def test_a_prior_file_keeps_the_scale_of_its_target(tmp_path, made, other):
    x, y = wave(60, noise=0.3)
    skewed, level = np.exp(2 * y), y + 3
    # Left alone, `auto` would choose the other scale for these.
    y = level if made == "lognormal" else skewed
    free = quick(likelihood="auto").fit(x, y)
    assert (free.likelihood_["y"] == "lognormal") == (made == "gaussian")
    first = quick(likelihood=made).fit(x, y)
    write_json(path := tmp_path / "prior.json", first.prior_)
    second = quick(likelihood="auto", prior_file=path).fit(x, y)
    assert (second.likelihood_["y"] == "lognormal") == (made == "lognormal")
    with pytest.raises(InputError, match=f"on the scale of likelihood={made}"):
        quick(likelihood=other, prior_file=path).fit(x, y)


def test_targets_off_a_prior_files_scale_are_refused(tmp_path):
    x, y = wave(30)
    write_json(path := tmp_path / "prior.json", quick(likelihood="lognormal").fit(x, y + 3).prior_)
    with pytest.raises(InputError, match="likelihood=auto without the prior file"):
        quick(likelihood="auto", prior_file=path).fit(x, y)


def test_reordered_columns_are_refused(tmp_path):
    frame = pd.DataFrame(wave(20)[0], columns=["a", "b"])
    model, swapped = quick().fit(frame, frame), frame[["b", "a"]]
    with pytest.raises(InputError, match="y's columns must keep the order"):
        model.partial_fit(frame, swapped)
    write_json(tmp_path / "prior.json", model.prior_)
    for x, y in ((swapped, frame), (frame, swapped)):
        with pytest.raises(InputError, match="must keep the order"):
            quick(prior_file=tmp_path / "prior.json").fit(x, y)


def test_partial_fit_follows_set_params_or_says_that_it_cannot():
    model = quick().fit(*wave(20))
    model.set_params(retune=True, max_steps=5).partial_fit(*wave(20, seed=1))
    assert (model.n_iter_, model.prior_["rows"]) == (5, 40)
    with pytest.raises(InputError, match="width has changed"):
        model.set_params(width=3).partial_fit(*wave(5))


@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_fitting_ignores_the_callers_torch_mode(mode):
    x, y = wave(20)
    with mode():
        model = quick(kernel="rbf").fit(x, y).partial_fit(x, y)
    expected = quick(kernel="rbf").fit(x, y).partial_fit(x, y).predict(x)
    np.testing.assert_array_equal(model.predict(x), expected)


@pytest.mark.parametrize(
    ("scale", "options", "cause"),
    [
        (1e160, {}, "beyond"),
        (1e25, {"standardize": False}, "overflow"),
        (1, {"prior": "default", "kernel": "relu(depth=60, weight_variance=100)"}, "overflow"),
    ],
)
def test_overflow_is_an_error_and_not_a_nan_model(scale, options, cause):
    x, y = wave(20)
    with pytest.raises(InputError, match=cause):
        quick(max_steps=2, **options).fit(x, scale * y)


def test_the_default_prior_keeps_its_variances_and_may_tune_the_noise():
    x, y = wave(200, noise=0.5)
    options = {"prior": "default", "kernel": "erf(weight_variance=4)", "standardize": False}
    fixed, tuned = (
        quick(tune_noise=t, **options).fit(x, y).prior_["outputs"][0] for t in (False, True)
    )
    assert fixed["hyperparameters"] == tuned["hyperparameters"]
    assert fixed["hyperparameters"]["erf.weight_variance"] == 4
    assert fixed["noise_variance"] == 0.01
    assert tuned["noise_variance"] == pytest.approx(0.25, rel=0.3)


def test_cross_validation_finds_the_noise_level():
    def chosen_noise(noise):
        model = quick(prior="cross_validated", members=2, folds=3, calibrate=False, max_steps=50)
        x = np.linspace(-1, 1, 60)[:, None]
        y = x[:, 0] + np.random.default_rng(0).normal(0, noise, 60)
        return model.fit(x, y).prior_["outputs"][0]["noise_variance"]

    assert chosen_noise(0.01) == pytest.approx(0.002)
    assert chosen_noise(0.3) == pytest.approx(0.2)


def test_calibration_recovers_a_known_variance_model():
    torch.manual_seed(0)
    spread = torch.rand(20_000).double() ** 3
    residuals = torch.randn(20_000) * (4 * spread + 0.3).sqrt()
    assert calibrate(residuals, spread, torch.tensor(0.1)) == pytest.approx((4, 3), rel=0.12)


def test_scores_match_their_formulas():
    y, mean, std = np.array([0.0, 1.0, 5.0]), np.array([0.5, 1.0, 1.0]), np.array([1.0, 0.1, 2.0])
    expected = {
        "rmse": (16.25 / 3) ** 0.5,
        "nll": np.mean(np.log(2 * np.pi * std**2) + ((y - mean) / std) ** 2) / 2,
        "coverage": 2 / 3,
        "r2": 1 - 16.25 / 14,
    }
    assert Forecast.of(norm(mean, std), y).scores() == pytest.approx(expected)


def test_repeated_rows():
    x, y = (np.repeat(a, 20, axis=0) for a in wave(10))
    np.testing.assert_allclose(Regressor().fit(x, y).predict(x), y, atol=0.03)


@pytest.mark.parametrize("hyperpriors", [True, False])
def test_a_noise_free_line(hyperpriors):
    x = np.linspace(-1, 1, 40)[:, None]
    model = Regressor(hyperpriors=hyperpriors).fit(x, 2 * x[:, 0])
    json.dumps(model.prior_, allow_nan=False)
    np.testing.assert_allclose(model.predict(x), 2 * x[:, 0], atol=0.02)


@pytest.mark.parametrize(("constant", "later"), [(0.1, 0.2), (0.0, 1.0), (1e6 + 0.1, 2e6)])
def test_a_constant_column_that_changes_later(constant, later):
    x, y = wave(50)
    x[:, 1] = constant
    model = quick(kernel="relu").fit(x, y)
    x[:, 1] = later
    assert np.abs(model.predict(x)).max() < 5


@pytest.mark.filterwarnings("ignore:One row")
@pytest.mark.parametrize("rows", [1, 2, 30])
def test_a_constant_target(rows):
    x, _ = wave(rows)
    mean, std = quick().fit(x, np.full(rows, 0.1)).predict(x, return_std=True)
    np.testing.assert_allclose(mean, 0.1, atol=1e-3)
    assert ((std > 0) & (std < 0.01)).all()


@pytest.mark.parametrize(
    ("name", "value"),
    [("width", 0), ("members", 1.5), ("seed", -1), ("prior", "best"), ("device", "cuda:99"),
     ("noise_variance", float("nan")), ("standardize", "yes"), ("kernel", 3)],
)  # fmt: skip
def test_bad_parameters_are_named(name, value):
    with pytest.raises(InputError, match=name):
        Regressor(**{name: value}).fit(*wave(10))


class Shifted(Regressor):
    def __init__(self, shift=0.0, width=10):
        super().__init__(width=width, posterior="gp")
        self.shift = shift

    def predict(self, X):
        return super().predict(X) + self.shift


def test_a_subclass_may_have_a_parameter_of_its_own(tmp_path):
    x, y = wave(20)
    model = clone(Shifted(shift=5)).fit(x[:15], y[:15]).partial_fit(x[15:], y[15:])
    model.save(tmp_path / "model.pt")
    plain = Regressor(posterior="gp").fit(x[:15], y[:15]).partial_fit(x[15:], y[15:])
    for each in (model, Shifted.load(tmp_path / "model.pt")):
        np.testing.assert_allclose(each.predict(x), plain.predict(x) + 5)


def test_the_reported_prior_rebuilds_the_proxy_in_the_datas_own_units():
    x, y = wave(30)
    x, y = 100 * x + 7, 40 * y - 3
    model = Regressor("erf + rbf", posterior="gp", calibrate=False).fit(x, y)
    (output,), (inputs, targets) = model.prior_["outputs"], model.prior_["scaling"].values()
    arch, values = proxygp.architecture("erf + rbf", 2), output["hyperparameters"]
    points = torch.tensor((x - inputs["mean"]) / inputs["scale"])
    kernel = arch.kernel(values=values)(points).to_dense().detach().numpy()
    weights = np.linalg.solve(kernel + output["noise_variance"] * np.eye(30), y - targets["mean"])
    np.testing.assert_allclose(kernel @ weights + targets["mean"], model.predict(x), atol=1e-4)
    draws = arch.sample(points, 2000, width=10, values=values | {"output_bias_variance": 1e4})
    assert float(draws.var()) == pytest.approx(1e4, rel=0.15)
    for wrong in ({"erf.weight": 1}, {"erf.weight_variance": [1, 2, 3]}, {"erf.bias_variance": -1}):
        with pytest.raises(InputError, match="values"):
            arch.kernel(values=wrong)
