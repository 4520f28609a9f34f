from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from proxygp import Regressor
from proxygp.control.dynamics import LearnedDynamics, true_rollout
from proxygp.control.planners import ICEM, MPPI, RandomShooting, coloured_noise
from proxygp.control.returns import planned_returns

REFINING = {"horizon": 2, "trajectories": 300, "iterations": 4}
REFINING |= {"noise_std": 0.5, "noise_range": 20, "noise_color": 1}
ICEM_PLANNER = ICEM(**REFINING, elite_fraction=0.1, kept_fraction=0.3, momentum=0.1)
PLANNERS = [RandomShooting(2, 50_000), ICEM_PLANNER, MPPI(**REFINING, temperature=0.1)]
GOAL = torch.tensor([0.6, -0.3])


def closeness(plans):
    return -(plans - GOAL[:, None]).square().sum((0, 1))


def first_action(planner, returns):
    return planner.policy(2, torch.Generator().manual_seed(0))(returns)


@pytest.mark.parametrize("planner", PLANNERS)
def test_planners_find_a_known_optimum(planner):
    torch.testing.assert_close(first_action(planner, closeness), GOAL, atol=0.12, rtol=0)


@pytest.mark.parametrize("planner", PLANNERS)
def test_a_rollout_that_overflows_is_never_chosen(planner):
    task = SimpleNamespace(low=-torch.ones(2), high=torch.ones(2), device="cpu", termination=None)
    task.reward = lambda state, action, next_state: action[..., 0]  # blind to the state
    rollout = true_rollout(lambda s, a: torch.where(a[..., :1] > 0.2, torch.nan, s))
    action = first_action(planner, lambda p: planned_returns(task, rollout, torch.zeros(1), p))
    assert 0.1 < action[0] <= 0.2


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
    task = SimpleNamespace(low=-torch.ones(1), high=torch.ones(1), device="cpu")
    task.reward = lambda state, action, next_state: torch.ones_like(action[..., 0])
    task.termination = lambda state: state[..., 0] > 1.5
    plans = torch.tensor([[1.0, 1, -1, -1, -1], [0, 0, 0, 0, 0]]).mT[:, None]
    returns = planned_returns(task, true_rollout(torch.add), torch.zeros(1), plans)
    assert returns.tolist() == [2, 5]


@pytest.mark.parametrize("exponent", [0, 2])
def test_coloured_noise_has_unit_variance_and_the_stated_spectrum(exponent):
    noise = coloured_noise((64, 1, 4000), exponent, torch.Generator().manual_seed(0))[:, 0].numpy()
    power = (np.abs(np.fft.rfft(noise, axis=0)) ** 2).mean(1)[1:-1]
    assert noise.var() == pytest.approx(1, abs=0.05)
    assert np.polyfit(np.log(np.arange(1, 32)), np.log(power), 1)[0] == pytest.approx(
        -exponent, abs=0.05
    )


def fitted_dynamics(kernel="erf", angles=(), device="cpu"):
    torch.manual_seed(0)
    states, actions = torch.randn(60, 3).double(), torch.randn(60, 2).double()
    regressor = Regressor(kernel, width=9, members=3, max_steps=30, calibrate=False, device=device)
    model = LearnedDynamics(regressor, angles, angle_features=True)
    model.learn(states, actions, states + 0.1 * (states.flip(1).sin() + actions[:, :1]))
    return model


@pytest.mark.parametrize(("kernel", "angles"), [("erf", ()), ("erf", (2, 0)), ("leaky_relu", ())])
def test_compiled_rollouts_match_plain_ones(kernel, angles):
    model = fitted_dynamics(kernel, angles)
    ensemble, start = model.regressor.ensemble_, torch.tensor([7.0, -0.5, -1.0])
    if ensemble.native() is None:
        pytest.skip("needs a C++ compiler")
    for trajectories in (1, 2, 65, 200):
        actions = torch.randn(8, 2, trajectories)
        for sampled in (False, True):
            ensemble.compiled = True
            fast = model.rollout(sampled)(start, actions)
            ensemble.compiled = False
            torch.testing.assert_close(
                fast, model.rollout(sampled)(start, actions), atol=2e-4, rtol=0
            )


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("kernel", ["erf", "rbf + relu*erf"])
def test_sampled_trajectories_follow_one_member_each(kernel, device):
    model = fitted_dynamics(kernel, device=device)
    start, actions = torch.ones(3, device=device), torch.zeros(1, 2, 3, device=device)
    members = 1 + model.regressor.predict_members([[1, 1, 1, 0, 0]])[:, 0]
    sampled, mean = (model.rollout(s)(start, actions)[1].mT.cpu() for s in (True, False))
    np.testing.assert_allclose(sampled, members, atol=1e-4)
    np.testing.assert_allclose(mean[0], members.mean(0), atol=1e-4)


def test_a_wrapped_angle_is_learned_as_a_small_change():
    states = torch.linspace(-np.pi, np.pi, 80).double()[:, None]
    after = (states + 0.3 + np.pi) % (2 * np.pi) - np.pi
    model = LearnedDynamics(Regressor(width=9, max_steps=50, device="cpu"), [0], True)
    model.learn(states, torch.zeros_like(states), after)
    path = model.rollout(False)(torch.tensor([3.0]), torch.zeros(2, 1, 1))
    np.testing.assert_allclose(path.flatten(), [3.0, 3.3, 3.6], atol=0.01)
