"""An agent's settings as plain data, and back. A file holds no code."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.learner.settings import LearnerSettings
from proxygp.control.loop.environments import Env, make_env
from proxygp.control.planners.choice import planner_keys
from proxygp.control.recipe import Recipe
from proxygp.control.settings import TaskSettings
from proxygp.control.task.task import Given, Task
from proxygp.control.worlds.settings import OWN, WorldSettings
from proxygp.errors import InputError, SettingError
from proxygp.runtime import resolve_device
from proxygp.settings import DECLARED, restored, stored
from proxygp.storage import PathLike, read_state, user_path

_SHAPING = (
    "history",
    "angle_features",
    "angles",
    "action_repeat",
    "data",
    "plant",
    "model",
    "seed",
)
_ROWS = 500


def recipe_state(recipe: Recipe, seen: Transitions) -> dict[str, Any]:
    settings = recipe.settings
    groups = {"world": asdict(settings.world), "learner": asdict(settings.learner)}
    return {
        "task": recipe.task.state(),
        "seed": int(recipe.model.seed),
        "settings": vars(settings) | groups | {"bonus": settings.bonus and OWN},
        "planner": planner_keys(recipe.planner),
        "model": stored(recipe.model),
        "budget": recipe.budget,
        "targets": recipe.targets,
        "paid": _paid(recipe, seen),
    }


def pays_otherwise(state: dict[str, Any], recipe: Recipe, seen: Transitions) -> bool:
    """Whether the recipe's reward is another than the stored agent's, which a file cannot name."""
    before, now = state["paid"], _paid(recipe, seen)
    if before is not None and now is not None:
        return _differ(before, now)
    name = recipe.task.state()["functions"]["reward"]
    if state["task"]["functions"]["reward"] != name:  # it was learned, or built in
        return True
    if state["value"] and now is not None and _differ(_sums(seen.rewards.split(_ROWS)), now[:1]):
        recipe.task.warn_once(
            "This file is from before agents noted their reward, so its value and policy are kept. "
            "If reward= is a new one, retrain them with agent.learn(updates=24_000)."
        )
    return False


@torch.no_grad()
def _paid(recipe: Recipe, seen: Transitions) -> Tensor | None:
    """A digest of what the reward gives for every step, under the first target and the last."""
    task, device = recipe.task, resolve_device(recipe.model.device, cpu_is_faster=True)
    if task.reward is None or not seen.size or not recipe.knows_targets:
        return None
    aims: list[dict[str, Tensor]] = [{}]
    if task.wants_target and recipe.targets is not None:
        aims = [{"target": own.float().to(device)} for own in recipe.targets[[0, -1]]]
    steps = seen.states, seen.actions[:, : task.actions.columns], seen.next_states
    blocks = [*zip(*(part.split(_ROWS) for part in steps), strict=True)]
    return torch.cat(
        [
            _sums(
                task.repeat * task.reward(*(p.float().to(device) for p in b), **aim) for b in blocks
            )
            for aim in aims
        ]
    )


def _sums(blocks: Iterable[Tensor]) -> Tensor:
    """`[1, blocks, 2]`: of the rewards, and of their sizes."""
    each = (torch.stack([own, own.abs()]).double().nansum(1).cpu() for own in blocks)
    return torch.stack([*each])[None]


def _differ(before: Tensor, now: Tensor) -> bool:
    return bool(((before - now).abs() > 1e-5 * before[..., 1:] + 1e-6).any())


def stored_state(path: PathLike, env: Env | None) -> dict[str, Any]:
    """From an agent's file or a run's directory."""
    if not (path := user_path(path)).is_dir():
        return dict(read_state(path, "agent")["agent"])
    checkpoint = read_state(path / "checkpoint.pt", "checkpoint")
    state, config = dict(checkpoint["trainer"]["agent"]), checkpoint["origin"]["config"]["env"]
    if "actions" not in state["task"]:  # format 1 did not keep the spaces
        if env is None and ":" in config["id"]:
            raise InputError(
                f"This run needs its environment, {config['id']}: Agent.load(path, env=)."
            )
        state["task"] = Task.of(env or make_env(TaskSettings(**config))).state() | state["task"]
    return state


def arguments(
    state: dict[str, Any],
    functions: Mapping[str, Given],
    planner: Any,
    device: str,
    module: Any,
    changes: dict[str, Any],
) -> dict[str, Any]:
    """Those of the `Agent` that can take up `state`, with these `changes` of its keywords."""
    if planner is None and state["planner"] is None:
        raise InputError(
            "This agent had your own planner, and a file holds no code. Pass it again: "
            "Agent.load(path, planner=...)."
        )
    task, model = Task.from_state(state["task"], **functions), state["model"] | {"device": device}
    if state["dynamics"] is not None:
        model["prior_file"] = None  # it has done its work, and need not exist any more
    chosen = {"planner": planner or state["planner"], "model": restored(model, module)}
    return {"env": task, "seed": state["seed"], **chosen, **_changed(state, changes)}


def _changed(state: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    before = state["settings"]
    for key, own in (("world", before["world"]["name"]), ("bonus", before["bonus"])):
        if own == OWN and key not in changes:
            raise InputError(
                f"This agent had your own {key}, and a file holds no code. Pass it again: "
                f"Agent.load(path, {key}=...)."
            )
    after, fixed = before | changes, [key for key in _SHAPING if key in changes]
    for group in (WorldSettings, LearnerSettings):
        old, new = asdict(group.of(before[group.group])), changes.get(group.group) or {}
        if not isinstance(new, Mapping):
            new = {"name": new} if isinstance(new, str) else {"name": OWN, "_target_": new}
        after[group.group] = old | dict(new)
        fixed += [f"{group.group}.{k}" for k in group.shaping if new.get(k, old[k]) != old[k]]
    known = before | state["model"]
    fixed += [
        key
        for key in changes.keys() & DECLARED
        if not DECLARED[key].may_change and key != "compiled"
    ]
    fixed += ["paths"] * (
        "paths" in changes and state["networks"] and not before["world"]["members"]
    )
    if (after["max_action_change"] is None) != (before["max_action_change"] is None) and state[
        "value"
    ]:
        fixed.append("max_action_change")
    for key in fixed:
        if key not in known or known[key] != changes[key]:
            raise SettingError(
                key,
                " shapes what this agent has learned, so load cannot change it. "
                "Make a new agent with data= from its transitions.",
            )
    return after
