"""An agent's settings as plain data, and back. A file holds no code."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from proxygp.control.loop.environments import Env, make_env
from proxygp.control.planners.choice import planner_keys
from proxygp.control.recipe import Recipe
from proxygp.control.settings import TaskSettings
from proxygp.control.task.task import Given, Task
from proxygp.errors import InputError
from proxygp.settings import restored, stored
from proxygp.storage import PathLike, read_state, user_path


def recipe_state(recipe: Recipe) -> dict[str, Any]:
    return {
        "task": recipe.task.state(),
        "seed": int(recipe.model.seed),
        "settings": asdict(recipe.settings),
        "planner": planner_keys(recipe.planner),
        "model": stored(recipe.model),
        "budget": recipe.budget,
        "targets": recipe.targets,
    }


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
    state: dict[str, Any], functions: Mapping[str, Given], planner: Any, device: str, module: Any
) -> dict[str, Any]:
    """Those of the `Agent` that can take up `state`."""
    if planner is None and state["planner"] is None:
        raise InputError(
            "This agent had your own planner, and a file holds no code. Pass it again: "
            "Agent.load(path, planner=...)."
        )
    task, model = Task.from_state(state["task"], **functions), state["model"] | {"device": device}
    if state["dynamics"] is not None:
        model["prior_file"] = None  # it has done its work, and need not exist any more
        if task.reward is not None and state["task"]["functions"]["reward"] is None:
            raise InputError("This agent learned its reward. Load it without reward=.")
    chosen = {"planner": planner or state["planner"], "model": restored(model, module)}
    return {"env": task, "seed": state["seed"], **chosen, **state["settings"]}
