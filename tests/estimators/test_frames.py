import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import cross_val_score

from proxygp import Regressor
from proxygp.errors import InputError


def exact(**options):
    return Regressor(**{"posterior": "gp", "calibrate": False} | options)


def crops(rows=60, seed=0):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame({"dose": rng.uniform(0, 4, rows), "soil": rng.choice(["clay", "sand"], rows)})
    x["day"] = pd.Timestamp("2024-03-01") + pd.to_timedelta(rng.integers(0, 50, rows), "D")
    x["wet"] = rng.random(rows) < 0.5
    truth = 3 * x.dose + 5 * (x.soil == "clay") + 0.1 * x.day.dt.day_of_year + 2 * x.wet
    return x, truth, truth + rng.normal(0, 0.1, rows)


def plane(rows, seed, gaps=0.0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (rows, 3))
    y = 3 * x[:, 0] + np.sin(2 * x[:, 1]) + rng.normal(0, 0.1, rows)
    x[rng.random(rows) < gaps, 0] = np.nan
    return x, y


def rmse(model, x, y):
    return np.sqrt(np.mean((model.predict(x) - y) ** 2))


def coverage(model, x, y):
    mean, std = model.predict(x, return_std=True)
    return np.mean(np.abs(y - mean) <= 1.96 * std)


@pytest.fixture(scope="module")
def model():
    x, _, y = crops()
    return exact().fit(x, y)


def test_categories_dates_and_booleans_are_learned(model):
    x, truth, _ = crops(seed=1)
    assert rmse(model, x, truth) < 0.1
    assert list(model.feature_names_in_) == list(x)
    assert model.prior_["inputs"] == ["dose", "soil=clay", "soil=sand", "day", "wet"]


@pytest.mark.parametrize(
    "respell",
    [
        lambda x: x.astype({"day": "M8[s]"}),
        lambda x: x.astype({"day": "M8[ns]", "soil": "category", "wet": "boolean"}),
        lambda x: x.assign(day=x.day.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
        lambda x: x.assign(day=x.day.dt.date, wet=x.wet.astype(int)),
        lambda x: x.assign(day=x.day.dt.to_period("D")),
        lambda x: x.assign(day=x.day.dt.strftime("%Y%m%d").astype(int)),
        lambda x: x.astype(str),
        lambda x: x.assign(other=1).iloc[:, ::-1],
        lambda x: x.to_numpy(),
    ],
)
def test_the_same_rows_in_other_types_get_the_same_predictions(model, respell):
    x = crops(10, seed=1)[0]
    np.testing.assert_allclose(model.predict(respell(x)), model.predict(x), rtol=1e-12)


def test_an_array_of_dates_means_the_same_in_any_unit():
    days = np.arange("2024-01-01", "2024-01-21", dtype="M8[D]")[:, None]
    model = exact().fit(days.astype("M8[ns]"), np.arange(20.0))
    np.testing.assert_allclose(model.predict(days.astype("M8[s]")), np.arange(20), atol=0.1)
    with pytest.raises(InputError, match="is a number, not a date"):
        model.predict(days.astype("M8[s]").astype(float))


def test_a_new_category_warns_and_widens_the_interval(model):
    x = crops(1, seed=1)[0]
    clay, sand = (model.predict(x.assign(soil=soil)).item() for soil in ("clay", "sand"))
    with pytest.warns(UserWarning, match="'peat'"):
        mean, std = model.predict(x.assign(soil="peat"), return_std=True)
    assert sand < mean.item() < clay and std.item() == pytest.approx(2.5, rel=0.2)


def test_a_categorical_column_keeps_room_for_later_levels():
    x, truth, y = crops(80)
    x, first = x.astype({"soil": "category"}), x.soil == "clay"
    model = exact(retune=True).fit(x[first], y[first]).partial_fit(x[~first], y[~first])
    assert rmse(model, x, truth) < 0.1


def test_frames_with_gaps_are_stored_and_cross_validated(tmp_path):
    x, _, y = crops()
    x = x.mask(np.random.default_rng(0).random(x.shape) < 0.1)
    model = exact().fit(x, y)
    model.save(tmp_path / "model.pt")
    for copy in (Regressor.load(tmp_path / "model.pt"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(copy.predict(x, True), model.predict(x, True), rtol=1e-6)
        assert list(copy.feature_names_in_) == list(x)
    assert cross_val_score(exact(), x, y, cv=2).min() > 0.6


def test_a_column_that_cannot_be_used_is_named():
    x, _, y = crops(20)
    with pytest.raises(InputError, match=r"'id'.*identifier.*drop the column"):
        exact().fit(x.assign(id=[f"S{i}" for i in range(20)]), y)
    with pytest.raises(InputError, match=r"row 1, column 'dose'.*not finite"):
        exact().fit(x.assign(dose=np.inf), y)


def test_gaps_spoil_neither_complete_rows_nor_their_own_intervals():
    model = exact().fit(*plane(150, 0, gaps=0.3))
    whole, gappy = plane(500, 1), plane(500, 2, gaps=1)
    assert rmse(model, *whole) < 0.13  # the noise is 0.1, and the missing term's spread is 3.5
    assert model.predict(whole[0], True)[1].mean() < 0.15
    assert coverage(model, *gappy) > 0.9 and rmse(model, *gappy) < 3.9
    model.partial_fit(*plane(30, 3, gaps=0.5))
    assert rmse(model, *whole) < 0.13


def test_rows_with_a_gap_in_an_idle_input_keep_their_worth():
    x, y = plane(120, 0)
    x[x[:, 1] > 0, 2] = np.nan  # the only rows that show this half of the curve
    x_test, y_test = plane(500, 1)
    x_test[x_test[:, 1] > 0, 2] = np.nan
    assert rmse(exact().fit(x, y), x_test, y_test) < 0.16


def test_a_gap_that_training_never_had_widens_the_interval():
    model = exact().fit(*plane(80, 0))
    x, y = plane(300, 1, gaps=1)
    assert coverage(model, x, y) > 0.9
    np.testing.assert_allclose(model.predict(x[:3]), model.predict(x)[:3])


def test_a_gap_can_carry_information():
    x, y = plane(100, 0)
    x[:40, 2], y[:40] = np.nan, y[:40] + 5
    model = exact().fit(x, y)
    assert np.diff(model.predict([[0, 0, 0], [0, 0, np.nan]])).item() == pytest.approx(5, abs=0.2)


def test_a_column_without_values_has_no_effect_later():
    x, y = plane(30, 0)
    model = exact().fit(blank := x * [1, 1, np.nan], y)
    np.testing.assert_array_equal(model.predict(x), model.predict(blank))


def test_weights_say_how_far_rows_are_trusted():
    x, y = plane(80, 0)
    wrong = np.arange(80) % 2 == 0
    model = exact().fit(x, y + 5 * wrong, sample_weight=np.where(wrong, 1e-4, 1))
    assert rmse(model, *plane(300, 1)) < 0.25
    expected = exact().fit(x[~wrong], y[~wrong]).predict(x, True)
    dropped = exact().fit(x, pd.Series(y + 5 * wrong), sample_weight=7.0 * ~wrong)
    np.testing.assert_allclose(dropped.predict(x, True), expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"sample_weight": [1, 2]}, "shape"),
        ({"sample_weight": -np.ones(10)}, "Negative"),
        ({"sample_weight": np.zeros(10)}, "zero"),
        ({"groups": ["a"]}, "a label for each"),
    ],
)
def test_bad_weights_and_groups_are_refused(given, cause):
    with pytest.raises(InputError, match=cause):
        exact().fit(*plane(10, 0), **given)


def test_groups_keep_their_numbers_from_call_to_call(tmp_path):
    model = exact(random_state=np.random.RandomState(0))
    model.fit(*plane(4, 0), groups=["b", 3, None, "b"]).partial_fit(*plane(1, 1), groups=["c"])
    model.save(tmp_path / "model.pt")
    model = Regressor.load(tmp_path / "model.pt").partial_fit(*plane(3, 2), groups=[3.0, None, "b"])
    assert model.model_.groups.tolist() == [0, 1, 2, 0, 3, 1, 4, 0]
