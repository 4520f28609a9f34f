from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from proxygp import Agent
from proxygp.control.planners.icem import ICEM
from proxygp.control.planners.mppi import MPPI
from proxygp.control.planners.random_shooting import RandomShooting
from proxygp.control.planners.refining import coloured_noise

REFINING = {"horizon": 2, "trajectories": 300, "iterations": 4}
REFINING |= {"noise_std": 0.5, "noise_range": 20, "noise_color": 1}
ICEM_PLANNER = ICEM(**REFINING, elite_fraction=0.1, kept_fraction=0.3, momentum=0.1)
PLANNERS = [RandomShooting(2, 50_000), ICEM_PLANNER, MPPI(**REFINING, temperature=0.1)]
GOAL = torch.tensor([0.6, -0.3])


def closeness(plans):
    return -(plans - GOAL[:, None]).square().sum((0, 1))


def true_values(actions, **functions):
    env = SimpleNamespace(observation_space=Box(-9, 9, (1,)), action_space=Box(-1, 1, (actions,)))
    return Agent(env, **functions).objective().starting_at(torch.zeros(1).double(), False)


def first_action(planner, returns):
    return planner.policy(2, torch.Generator().manual_seed(0))(returns)


@pytest.mark.parametrize("planner", PLANNERS)
def test_planners_find_a_known_optimum(planner):
    torch.testing.assert_close(first_action(planner, closeness), GOAL, atol=0.12, rtol=0)


@pytest.mark.parametrize("planner", PLANNERS)
def test_a_rollout_that_overflows_is_never_chosen(planner):
    values = true_values(
        2,
        reward=lambda state, action, next_state: action[..., 0],  # blind to the state
        dynamics=lambda state, action: torch.where(action[..., :1] > 0.2, torch.nan, state),
    )
    assert 0.1 < first_action(planner, values)[0] <= 0.2


@pytest.mark.parametrize("planner", PLANNERS)
def test_when_every_rollout_overflows_the_action_is_still_valid(planner):
    action = first_action(planner, lambda plans: torch.full(plans.shape[-1:], -torch.inf))
    assert action.abs().max() <= 1


@pytest.mark.parametrize("trajectories", [1, 2, 10])
@pytest.mark.parametrize("fraction", [0.001, 0.1, 0.999])
def test_any_elite_count_gives_a_valid_plan(trajectories, fraction):
    planner = replace(ICEM_PLANNER, trajectories=trajectories, elite_fraction=fraction)
    act = planner.policy(2, torch.Generator().manual_seed(0))
    assert all(act(closeness).abs().max() <= 1 for _ in range(3))


def test_rewards_stop_after_the_terminating_step():
    values = true_values(
        1,
        reward=lambda state, action, next_state: torch.ones_like(action[..., 0]),
        termination=lambda state: state[..., 0] > 1.5,
        dynamics=torch.add,
    )
    plans = torch.tensor([[1.0, 1, -1, -1, -1], [0, 0, 0, 0, 0]]).mT[:, None]
    assert values(plans).tolist() == [2, 5]


@pytest.mark.parametrize("exponent", [0, 2])
def test_coloured_noise_has_unit_variance_and_the_stated_spectrum(exponent):
    noise = coloured_noise((64, 1, 4000), exponent, torch.Generator().manual_seed(0))[:, 0].numpy()
    power = (np.abs(np.fft.rfft(noise, axis=0)) ** 2).mean(1)[1:-1]
    assert noise.var() == pytest.approx(1, abs=0.05)
    assert np.polyfit(np.log(np.arange(1, 32)), np.log(power), 1)[0] == pytest.approx(
        -exponent, abs=0.05
    )
