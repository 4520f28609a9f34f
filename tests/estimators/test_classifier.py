import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.datasets import load_iris
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import check_estimator

from proxygp import Classifier, Regressor
from proxygp.errors import InputError


def coin(rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (rows, 2))
    chance = expit(3 * np.sin(2 * x[:, 0]))
    return x, rng.random(rows) < chance, chance


@pytest.mark.parametrize("posterior", ["gp", "anchored"])
def test_probabilities_are_near_the_true_ones(posterior):
    (x, y, _), (probe, outcomes, chance) = coin(300, 0), coin(2000, 1)
    ours = (
        Classifier(posterior=posterior, shared=False, max_steps=100).fit(x, y).predict_proba(probe)
    )
    assert log_loss(outcomes, ours) < log_loss(outcomes, chance) + 0.06
    np.testing.assert_allclose(ours.sum(1), 1)


def test_text_labels_survive_a_file_and_a_pickle(tmp_path):
    iris = load_iris(as_frame=True)
    x, y = iris.data, pd.Series(iris.target_names[iris.target], name="species")
    model = Classifier().fit(x[::2], y[::2])
    assert model.score(x[1::2], y[1::2]) > 0.93
    model.save(tmp_path / "model.pt")
    for copy in (Classifier.load(tmp_path / "model.pt"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict_proba(x), model.predict_proba(x))
        np.testing.assert_array_equal(copy.predict(x), model.predict(x))
    with pytest.raises(InputError, match="is a classifier, not a model"):
        Regressor.load(tmp_path / "model.pt")


def test_a_class_may_arrive_late_only_if_it_was_listed():
    x, y = load_iris(return_X_y=True)
    with pytest.raises(InputError, match="new label 2"):
        Classifier().fit(x[:100], y[:100]).partial_fit(x[100:], y[100:])
    model = Classifier(retune=True).partial_fit(x[:100], y[:100], classes=[0, 1, 2])
    assert model.partial_fit(x[100:], y[100:]).score(x, y) > 0.95


@pytest.mark.parametrize(("y", "cause"), [([1] * 6, "1 class"), (np.linspace(0, 1, 6), "labels")])
def test_targets_that_are_not_labels_are_refused(y, cause):
    with pytest.raises(InputError, match=cause):
        Classifier().fit(np.arange(6.0)[:, None], y)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("settings", "cannot_hold"),
    [
        ({"prior": "default"}, []),
        # To a tuned noise, copies of a row say more than its weight does.
        ({"kernel": "erf", "tune_rows": 50}, ["check_sample_weight_equivalence_on_dense_data"]),
    ],
)
def test_passes_scikit_learns_estimator_checks(settings, cannot_hold):
    results = check_estimator(Classifier(calibrate=False, **settings), on_fail=None)
    assert [r["check_name"] for r in results if r["status"] == "failed"] == cannot_hold


def test_a_class_whose_rows_all_weigh_zero_stays_a_class():
    x, y = load_iris(return_X_y=True)
    model = Classifier(prior="default").fit(x, y, sample_weight=y != 1)
    assert model.classes_.tolist() == [0, 1, 2] and model.predict_proba(x)[:, 1].max() < 0.2
    assert (model.predict(x) == y)[y != 1].all()


def test_partial_fit_takes_its_arguments_in_scikit_learns_order():
    x, y = load_iris(return_X_y=True)
    x, y, weights = x[:100:5], y[:100:5], np.linspace(0.5, 2, 20)

    def fitted(*given, **named):
        return Classifier(prior="default").partial_fit(x, y, *given, **named).predict_proba(x)

    both = fitted(classes=[0, 1, 2], sample_weight=weights)
    assert fitted([0, 1, 2]).shape == both.shape == (20, 3)
    np.testing.assert_array_equal(fitted([0, 1, 2], weights), both)
    np.testing.assert_array_equal(fitted(None, weights), fitted(sample_weight=weights))
    with pytest.raises(InputError, match="classes="):
        fitted(weights)
    with pytest.raises(InputError, match="classes must be among"):
        Classifier(prior="default").fit(x, y).partial_fit(x, y, weights)
