"""Warnings for planning functions that disagree with the environment, or will mislead a plan."""

import torch

from proxygp.control.data.experience import Transitions
from proxygp.control.knowledge import Knowledge
from proxygp.control.recipe import Recipe
from proxygp.control.worlds.base import Dynamics
from proxygp.control.worlds.coordinates import state_changes
from proxygp.control.worlds.known import KnownWorld


@torch.no_grad()
def compare_with_environment(
    recipe: Recipe, dynamics: Dynamics, seen: Transitions, episode: int
) -> None:
    """Call it as each episode ends. It checks once, on the first episodes' steps."""
    # A plant's rewards are paid on its true state, which noisy readings must disagree with.
    if episode != max(1, recipe.settings.random_episodes) or recipe.history:
        return
    if not (seen := seen.take(seen.episodes > 0).whole()).size:
        return
    task, shaped_reward = recipe.task, recipe.settings.shaped_reward
    world = dynamics.world or KnownWorld(task, dynamics.device)
    # A held action's reward is summed over states that the agent never sees.
    if task.reward is not None and not (shaped_reward or task.wants_target) and task.repeat == 1:
        rewards = world.as_planned(seen).rewards
        assert rewards is not None
        gap = (rewards.cpu() - seen.rewards).abs().max()
        if not gap <= 1e-3 * seen.rewards.abs().max() + 1e-6:
            advice = "Correct it, or set env.shaped_reward=true (in Python, shaped_reward=True)."
            if world.far(seen.states).any() and not task.takes_float64:
                advice = "The state is too far from zero for float32: make it accept float64."
            task.warn_once(
                f"env.reward disagrees with the environment's own rewards, by up to {gap:.3g} a "
                f"step. {advice} Results always report the environment's own rewards."
            )
    if (
        task.dynamics is not None
        and (whole := seen.take(seen.terminated * (task.repeat - 1) == 0)).size
    ):
        steps = world.move(
            whole.states.to(world.device), whole.actions.to(world.device), False, None
        )
        gap = state_changes(whole.next_states, steps.next_states.cpu(), task.angles).abs().max()
        if not gap <= 1e-4 * whole.next_states.abs().max() + 1e-6:
            task.warn_once(
                f"env.dynamics disagrees with the environment's own steps, by up to {gap:.3g}, so "
                "this run is not a true ceiling. The function does not see env.kwargs; give one "
                "that matches them."
            )


@torch.no_grad()
def warn_of_tempting_endings(knowledge: Knowledge, seen: Transitions, first_new: int) -> None:
    """A user who marks a state as an ending usually wants it avoided."""
    if (world := knowledge.world) is None or world.task.termination is None:
        return
    if (
        not knowledge.recipe.knows_targets
        or not (fresh := seen.take(slice(first_new, None)).whole()).size
    ):
        return
    new = world.as_planned(world.situations(fresh, generator := torch.Generator()))
    if new.ending is not None and new.ending.any():
        rewards = world.as_planned(
            world.situations(seen.take(slice(-1000, None)).whole(), generator)
        ).rewards
        assert rewards is not None
        if rewards.max() <= 0 and rewards.min() < 0:
            world.task.warn_once(
                "No reward so far is positive, and env.termination stops them, so plans will head "
                "for the ending. If it is a failure, add a constant to the reward or a cost to "
                "the last step."
            )
