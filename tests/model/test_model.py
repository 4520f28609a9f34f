import pickle
import resource

import pytest
import torch

from proxygp import memory
from proxygp.errors import InputError
from proxygp.model.model import Model
from proxygp.model.table_model import TableModel
from proxygp.proxy import tuning
from proxygp.settings import Settings
from proxygp.storage.old_models import agents_model_from_2


def model(kind=Model, inputs=2, outputs=2, **settings):
    quick = {"width": 16, "max_steps": 50, "calibrate": False, "device": "cpu"}
    names = ([f"{letter}{i}" for i in range(n)] for letter, n in (("x", inputs), ("y", outputs)))
    return kind(Settings(**quick | settings), *names)


def rows(count=90, inputs=2):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(count, inputs, generator=generator).double()
    return x, x.sin() + 0.1 * torch.randn(count, inputs, generator=generator)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"posterior": "gp", "likelihood": "student_t", "calibrate": True},
        {"posterior": "stacked", "calibrate": True},
        {"posterior": "deep_ensemble"},
        {"shared": True},
    ],
)
def test_a_copy_learns_as_the_original_would_and_leaves_it_alone(settings):
    (x, y), original = rows(), model(**settings)
    original.learn(x[:64], y[:64])
    before, twins = original.moments(x), [original.copy(), pickle.loads(pickle.dumps(original))]
    for twin in twins:
        twin.learn(x[64:], y[64:])
    assert len(original.x) == 64 and all(map(torch.equal, original.moments(x), before))
    original.learn(x[64:], y[64:])
    for twin in twins:
        assert all(map(torch.equal, original.moments(x), twin.moments(x)))


@pytest.mark.parametrize(
    ("level", "jitter", "settings"),
    [
        (0, 0, {"retune": True}),
        (0, 0, {"posterior": "gp"}),
        (0, 0, {"standardize": False}),
        (0, 0, {"shared": True}),
        (500, 0, {}),
        (0, 1e-7, {"retune": True}),
        (0, 3e-2, {"retune": True}),
    ],
)
def test_an_output_that_was_constant_is_predicted_on_its_new_scale(level, jitter, settings):
    (x, y), learner = rows(), model(**settings)
    y[:, 1] = level + jitter * y[:, 1]
    y[[63, 67], 1] += 1
    learner.learn(x[:60], y[:60])
    for start in range(60, 90, 10):
        learner.learn(x[start : start + 10], y[start : start + 10])
        mean, variance, noise = learner.moments(x).output(1)
        assert (mean - level).abs().max() < 1.5
        assert jitter > 1e-3 or 0.03 < (variance + noise).sqrt().mean() < 0.5


def test_an_input_that_barely_moved_does_not_blow_up_predictions():
    (x, y), learner = rows(), model()
    x[:60, 1] *= 1e-9
    learner.learn(x[:60], y[:60])
    learner.learn(x[60:], y[60:])
    assert (learner.moments(x).mean - y)[60:].square().mean() < 0.1


def test_a_stored_model_with_repeats_keeps_its_predictions_in_the_core():
    (x, y), table = rows(20), model(TableModel, posterior="gp")
    table.learn(x.repeat(3, 1), y.repeat(3, 1))
    assert table.repeat_correlation.min() > 0.5
    agents_model_from_2(state := table.state())
    torch.testing.assert_close(Model.from_state(state).moments(x), table.moments(x))


def test_many_outputs_are_tuned_a_few_at_a_time_to_the_same_priors(monkeypatch):
    (x, y), batches, evaluate = rows(20, 4), [], tuning._Objective.evaluate
    together, apart = (model(inputs=4, outputs=4, posterior="gp") for _ in range(2))
    together.learn(x, y)
    monkeypatch.setattr(tuning, "_BATCH_CURVATURES", 2 * 8**2)
    monkeypatch.setattr(
        tuning._Objective, "evaluate", lambda o, p: batches.append(len(p)) or evaluate(o, p)
    )
    apart.learn(x, y)
    assert max(batches) == 2
    torch.testing.assert_close(apart.moments(x), together.moments(x))


def test_outputs_that_must_be_tuned_together_are_refused_beyond_the_process_limit(monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (10**8, -1))
    assert memory.memory_of(None) == 10**8
    with pytest.raises(InputError, match="for 300 outputs at once needs about"):
        model(inputs=300, outputs=300, shared=True).learn(*rows(10, 300))
