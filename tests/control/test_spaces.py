import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

from proxygp.control.task.actions import Actions
from proxygp.control.task.observations import Observations
from proxygp.errors import InputError

NESTED = spaces.Dict(
    arm=spaces.Tuple([spaces.Box(-1, 1, (2, 3)), spaces.Discrete(3, start=5)]),
    flags=spaces.MultiBinary(2),
    gear=spaces.MultiDiscrete([2, 4]),
    heat=spaces.Box(0, 1, ()),
)


def test_states_are_what_gymnasium_flattens_to():
    batched = batch_space(NESTED, 3)
    batched.seed(0)
    batch, observations = batched.sample(), Observations.of(NESTED)
    expected = np.stack([spaces.flatten(NESTED, one) for one in iterate(batched, batch)])
    np.testing.assert_array_equal(observations.states(batch), expected)
    np.testing.assert_array_equal(observations.state(next(iterate(batched, batch))), expected[0])
    assert observations.size == spaces.flatdim(NESTED)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"arm": (np.zeros(6), 5)}, r"observation\['arm'\]\[0\] has shape \(6,\)"),
        ({"arm": (np.zeros((2, 3)), 0)}, "outside its space"),
        ({"arm": ()}, r"must have the entries \[0, 1\]"),
        ({"heat": np.nan}, "NaN"),
        ({"heat": "hot"}, "must be numbers"),
    ],
)
def test_a_wrong_observation_is_named(change, message):
    with pytest.raises(InputError, match=message):
        Observations.of(NESTED).state(NESTED.sample() | change)


def test_a_steady_plan_takes_each_choice_for_its_share_of_the_steps():
    actions = Actions.of(spaces.Discrete(3, start=-1))
    plan = torch.tensor([0.7, 0.2, 0.1])[None, :, None].expand(100, -1, -1)
    rows, _ = actions.decode(plan, torch.zeros(3, 1))
    assert [int((rows == c).sum()) for c in (-1, 0, 1)] == pytest.approx([70, 20, 10], abs=3)
    # What is left of a plan after its first step still means the same actions.
    _, carry = actions.decode(plan[:1], torch.zeros(3, 1))
    assert torch.equal(actions.decode(plan[1:], carry)[0], rows[1:])


def test_actions_of_any_shape_lie_in_their_space():
    space = spaces.Box(np.float32([[0, -5], [0.1, 2]]), np.float32([[3, -1], [0.7, 2.5]]))
    actions = Actions.from_layout(Actions.of(space).layout)
    for side, corner in ((-1, space.low), (1, space.high)):
        rows, _ = actions.decode(torch.full((1, 4, 1), float(side)), None)
        action = actions.for_env(rows[0, :, 0])
        assert space.contains(action)
        np.testing.assert_allclose(action, corner, rtol=1e-6)
