"""Warnings for planning functions that disagree with what the environment really did."""

import warnings

import torch
from torch import Tensor

from proxygp.control.agent import Agent
from proxygp.control.data.experience import Transitions
from proxygp.control.objective.objective import far_from_zero, state_spread
from proxygp.control.task.functions import Function
from proxygp.control.world.coordinates import state_changes


def compare_with_environment(agent: Agent, seen: Transitions, shaped_reward: bool) -> None:
    task = agent.task
    far = bool(far_from_zero(seen.states, state_spread(seen.states)).any())
    dtype = torch.float64 if far and task.takes_float64 else torch.float32

    def called(function: Function, *arguments: Tensor) -> Tensor:
        with torch.no_grad():
            return function(*(part.to(agent.device, dtype) for part in arguments)).cpu().double()

    if task.reward is not None and not shaped_reward:
        rewards = called(task.reward, seen.states, seen.actions, seen.next_states)
        gap = (rewards - seen.rewards).abs().max()
        if not gap <= 1e-3 * seen.rewards.abs().max() + 1e-6:
            advice = "Correct it, or set env.shaped_reward=true if that is meant."
            if far and not task.takes_float64:
                advice = "The state is too far from zero for float32: make it accept float64."
            warnings.warn(
                f"env.reward disagrees with the environment's own rewards, by up to {gap:.3g} a "
                f"step. {advice} Results always report the environment's own rewards.",
                stacklevel=2,
            )
    if task.dynamics is not None:
        predicted = called(task.dynamics, seen.states, seen.actions)
        gap = state_changes(seen.next_states, predicted, task.angles).abs().max()
        if not gap <= 1e-4 * seen.next_states.abs().max() + 1e-6:
            warnings.warn(
                f"env.dynamics disagrees with the environment's own steps, by up to {gap:.3g}, so "
                "this run is not a true ceiling. The function does not see env.kwargs; give one "
                "that matches them.",
                stacklevel=2,
            )
