"""A `Plant` as an agent's start."""

from typing import Any

from proxygp.control.task.actions import Choices
from proxygp.control.task.names import Names
from proxygp.control.task.task import Task
from proxygp.errors import SettingError
from proxygp.plants.plant import Plant
from proxygp.storage import PathLike

_OTHER_UNITS = 20  # a factor between the sizes of the logged inputs and of the actions
_SLACK = 0.05  # of an action's range, since a logged input may be a noisy measurement


def names_of(plant: Plant) -> Names:
    inputs, outputs, disturbances = (signals.names for signals in plant.channels)
    return Names(outputs, inputs, disturbances, plant.period_)


def plant_for(
    given: Plant | PathLike, task: Task, settings: dict[str, Any]
) -> tuple[Plant, dict[str, Any]]:
    """The plant, and the settings under which its model can be used. The task takes its names."""
    plant = given if isinstance(given, Plant) else Plant.load(given)
    plant.check_fitted()
    names = names_of(plant)
    inputs, outputs = len(names.action), len(names.observation)
    for wrong, problem in (
        (task.reward is None, "needs reward as a function, since a log has no rewards."),
        (isinstance(task.actions, Choices), "needs continuous actions."),
        (settings.get("history") is False, "reads history. Drop history=false."),
        (
            task.repeat > 1,
            "models one row of its log for each decision, and action_repeat holds a decision for "
            f"{task.repeat} steps. Drop action_repeat, and step at the log's period.",
        ),
        (
            (inputs, outputs) != (task.actions.size, task.observations.size),
            f"has {inputs} inputs and {outputs} outputs, and the environment has "
            f"{task.actions.size} actions and {task.observations.size} observed entries. Fit it "
            "to those, in their order.",
        ),
    ):
        if wrong:
            raise SettingError("plant", f" {problem}")
    _check_units(plant, task)
    task.name(names)
    return plant, settings | {"history": True}


def _check_units(plant: Plant, task: Task) -> None:
    """Bounds that were given by the log's own names may well be narrower than the log."""
    bounds = zip(*(end.tolist() for end in task.actions.ends), strict=True)
    for name, (low, high) in zip(plant.channels.inputs.names, bounds, strict=True):
        (least, most), slack = plant.ranges_[name], _SLACK * (high - low)
        logged, allowed = max(-least, most), max(-low, high)
        outside = not task.observations.names and (least < low - slack or most > high + slack)
        if outside or max(logged, allowed) > _OTHER_UNITS * min(logged, allowed) > 0:
            raise SettingError(
                "plant",
                f" has {name!r} logged from {least:g} to {most:g}, and its action goes from "
                f"{low:g} to {high:g}. Give both in the same units, with bounds near the log's.",
            )
