"""An agent's settings as plain data, and back. A file holds no code."""

from collections.abc import Mapping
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
_SAMPLED_REWARDS = 200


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
    if before is None or now is None:  # it was learned, or an earlier release did not note it
        return state["task"]["functions"]["reward"] != recipe.task.state()["functions"]["reward"]
    return not torch.allclose(before, now, 1e-4, 1e-6, equal_nan=True)


@torch.no_grad()
def _paid(recipe: Recipe, seen: Transitions) -> Tensor | None:
    task = recipe.task
    if task.reward is None or not seen.size or not recipe.knows_targets:
        return None
    rows = seen.take(torch.linspace(0, seen.size - 1, _SAMPLED_REWARDS).long())
    steps = rows.states, rows.actions[:, : task.actions.columns], rows.next_states
    aim = {"target": recipe.targets[0]} if task.wants_target and recipe.targets is not None else {}
    device = resolve_device(recipe.model.device, cpu_is_faster=True)
    parts = (part.float().to(device) for part in steps)
    return task.reward(*parts, **{k: v.float().to(device) for k, v in aim.items()}).cpu().double()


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
