"""A `Plant` as an agent's start."""

from typing import Any

from proxygp.control.task.actions import Choices
from proxygp.control.task.task import Task
from proxygp.errors import SettingError
from proxygp.plants.plant import Plant
from proxygp.storage import PathLike


def plant_for(
    given: Plant | PathLike, task: Task, settings: dict[str, Any]
) -> tuple[Plant, dict[str, Any]]:
    """The plant, and the settings under which its model can be used."""
    plant = given if isinstance(given, Plant) else Plant.load(given)
    plant.check_fitted()
    inputs, outputs = (len(signals.names) for signals in plant.channels[:2])
    for wrong, problem in (
        (task.reward is None, "needs reward as a function, since a log has no rewards."),
        (isinstance(task.actions, Choices), "needs continuous actions."),
        (settings.get("history") is False, "reads history. Drop history=false."),
        (
            (inputs, outputs) != (task.actions.size, task.observations.size),
            f"has {inputs} inputs and {outputs} outputs, and the environment has "
            f"{task.actions.size} actions and {task.observations.size} observed entries. Fit it "
            "to those, in their order.",
        ),
    ):
        if wrong:
            raise SettingError("plant", f" {problem}")
    return plant, settings | {"history": True}
