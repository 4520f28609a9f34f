"""`kernel=auto`, through the estimator that users reach it by."""

import numpy as np
import pytest
import torch

from proxygp import Regressor
from proxygp.errors import InputError
from proxygp.proxy.search import first_guess
from proxygp.proxy.seasons import find_seasons
from proxygp.rows import Rows
from proxygp.storage import write_json


def quick(kernel="auto", **options):
    return Regressor(kernel, calibrate=False, max_steps=5, compiled=False, width=8, **options)


def table(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (rows, 2))
    y = np.column_stack([np.sin(x[:, 0]) * x[:, 1], np.abs(x[:, 0])])
    return x, y + 0.05 * rng.normal(size=y.shape)


def series(months=96):
    t = np.arange(float(months))
    noise = 0.05 * np.random.default_rng(0).normal(size=months)
    return t[:, None], t / 30 + (0.2 + t / 60) * np.sin(2 * np.pi * t / 12) + noise


@pytest.fixture(scope="module")
def searched():
    return quick().fit(*table(40))


def test_the_winner_pasted_back_is_the_same_model(searched):
    x, y = table(40)
    pasted = quick(searched.prior_["kernel"]).fit(x, y)
    assert pasted.prior_["outputs"] == searched.prior_["outputs"]
    np.testing.assert_array_equal(pasted.predict(x), searched.predict(x))


def test_the_report_ranks_the_candidates_by_their_summed_evidence(searched):
    report = searched.prior_
    winner, *others = report["search"]
    total = sum(output["log_marginal_likelihood_after"] for output in report["outputs"])
    assert (winner["kernel"], winner["evidence"]) == (report["kernel"], pytest.approx(total))
    assert len(others) > 5
    assert all(other["score"] < winner["score"] + 0.1 for other in others)


def test_a_prior_file_and_a_saved_model_keep_the_winner(searched, tmp_path):
    (x, y), path = table(40), tmp_path / "prior.json"
    write_json(path, searched.prior_)
    searched.save(tmp_path / "model.pt")
    for model in quick(prior_file=path).fit(x, y), Regressor.load(tmp_path / "model.pt"):
        assert model.prior_["search"] == searched.prior_["search"]
        np.testing.assert_allclose(model.predict(x), searched.predict(x), atol=1e-5)


def test_it_searches_again_only_once_the_rows_have_doubled():
    x, y = table(40)
    model, searched_at = quick(retune=True), []
    for rows in (slice(20), slice(20, 30), slice(30, 40)):
        report = model.partial_fit(x[rows], y[rows, 0]).prior_
        searched_at.append((report["rows"], report["search_rows"]))
    assert searched_at == [(20, 20), (30, 20), (40, 40)]


def test_it_finds_a_growing_season_and_forecasts_it():
    t, y = series()
    model = quick().fit(t[:72], y[:72])
    assert "periodic(period=12," in model.prior_["kernel"]
    assert np.sqrt(np.mean((model.predict_proxy(t[72:])[0] - y[72:]) ** 2)) < 0.2


def test_it_finds_additive_terms():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (80, 4))
    y = np.sin(2.5 * x + np.arange(4)).sum(1) + 0.05 * rng.normal(size=80)
    assert quick().fit(x, y).prior_["kernel"].count("dims=") >= 4


def test_a_table_far_larger_than_the_subset_keeps_fine_detail():
    x = np.random.default_rng(0).normal(size=(100, 1))
    y = x[:, 0] + 0.3 * np.random.default_rng(1).normal(size=100)
    kernels = [quick(tune_rows=rows).fit(x, y).prior_["kernel"] for rows in (30, 100)]
    assert ["scale=0.2" in kernel for kernel in kernels] == [True, False]


@pytest.mark.parametrize("rows", [2, 15])
def test_constant_columns_and_very_few_rows(rows):
    x = np.column_stack([np.ones(rows), np.arange(rows)])
    assert quick().fit(x, np.full(rows, 3.0)).predict(x) == pytest.approx(3, abs=0.01)


@pytest.mark.parametrize("options", [{"prior": "default"}, {"kernel": "erf + auto"}])
def test_what_cannot_be_searched_says_why(options):
    with pytest.raises(InputError, match=r"Use prior=tuned|give it alone"):
        quick(**options).fit(*table(10))


@pytest.mark.parametrize("even", [True, False])
def test_two_seasons_are_found_among_drift_and_other_inputs(even):
    rng = np.random.default_rng(0)
    hours = np.arange(2000.0) if even else np.sort(rng.uniform(0, 2000, 2000))
    y = np.abs(np.sin(np.pi * hours / 24)) + 0.5 * np.sin(2 * np.pi * hours / 168)
    y += 0.01 * rng.normal(size=2000).cumsum() + 0.1 * rng.normal(size=2000)
    found = find_seasons(np.column_stack([rng.normal(size=2000), hours]), y[:, None])[:2]
    assert [season.column for season in found] == [1, 1]
    assert sorted(season.period for season in found) == pytest.approx([24, 168], rel=0.01)


def test_random_walks_seldom_have_a_season():
    walks = np.random.default_rng(0).normal(size=(50, 100, 1)).cumsum(1)
    assert sum(find_seasons(np.arange(100.0)[:, None], y)[0].nats > 0 for y in walks) <= 5


def test_the_first_guess_has_a_season_only_where_the_data_do():
    (t, y), scale = series(), torch.ones(1)
    seasonal, plain = (Rows.of(torch.tensor(t), torch.tensor(z)[:, None]) for z in (y, t[:, 0]))
    assert "periodic(period=12," in first_guess(seasonal, scale)
    assert "periodic" not in first_guess(plain, scale)
