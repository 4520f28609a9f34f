import numpy as np
import pytest

from proxygp import Regressor


@pytest.mark.parametrize(
    ("kernel", "width", "better"),
    [("cosine(weight_variance=40)", 2, "gp"), ("relu(weight_variance=0.02)", 40, "anchored")],
    ids=["a network too narrow for its prior", "a prior too stiff for its GP"],
)
def test_it_is_as_good_as_the_better_of_its_parts(kernel, width, better):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (1200, 1))
    y = np.abs(np.sin(2 * x[:, 0])) + rng.normal(0, 0.05, 1200)
    options = {"prior": "default", "width": width, "max_steps": 300}
    scores = {
        name: Regressor(kernel, posterior=name, **options)
        .fit(x[:200], y[:200])
        .log_density(x[200:], y[200:])
        .mean()
        for name in ("anchored", "gp", "stacked")
    }
    stacked = scores.pop("stacked")
    assert scores[better] > min(scores.values()) + 0.3
    assert stacked > scores[better] - 0.05
