"""What a vector environment hands to `predict`, taken apart into its episodes."""

from typing import Any, NamedTuple, Self

import numpy as np

from proxygp.control.actor import Actor
from proxygp.control.recipe import Recipe
from proxygp.errors import InputError


class Batch(NamedTuple):
    observations: list[Any]
    targets: list[Any]
    disturbances: list[Any]
    actors: list[Actor | None]  # None where an episode starts
    stacked: bool  # False for a single observation

    @classmethod
    def of(
        cls,
        recipe: Recipe,
        observation: Any,
        actors: list[Actor] | None,
        starts: Any,
        target: Any,
        disturbance: Any,
    ) -> Self:
        states = recipe.task.observations.states(observation, recipe.has_gaps)
        stacked, each = states.dim() > 1, [observation]
        if stacked:
            each = [*map(recipe.task.observations.shaped, states)]
        count = len(each)
        starts = np.ravel([False] * count if starts is None else starts)
        if len(starts) != count or (actors is not None and len(actors) != count):
            raise InputError(f"state and episode_start must each have {count} entries.")

        def shared_out(name: str, given: Any, size: int) -> list[Any]:
            if not (stacked and (np.ndim(given) == 2 or (size, np.shape(given)) == (1, (count,)))):
                return [given] * count
            if len(given) != count:
                raise InputError(f"{name} must be one for all, or have {count} rows.")
            return list(given)

        targets = shared_out("target", target, recipe.target_size)
        measured = shared_out("disturbance", disturbance, recipe.task.disturbances)
        kept = [None if actors is None or starts[i] else actors[i] for i in range(count)]
        return cls(each, targets, measured, kept, stacked)
