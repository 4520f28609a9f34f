"""What a vector environment hands to `predict`, taken apart into its episodes."""

from typing import Any, NamedTuple, Self

import numpy as np

from proxygp.control.actor import Actor
from proxygp.control.recipe import Recipe
from proxygp.errors import InputError


class Batch(NamedTuple):
    observations: list[Any]
    targets: list[Any]
    actors: list[Actor | None]  # None where an episode starts
    stacked: bool  # False for a single observation

    @classmethod
    def of(
        cls, recipe: Recipe, observation: Any, actors: list[Actor] | None, starts: Any, target: Any
    ) -> Self:
        states = recipe.task.observations.states(observation, recipe.has_gaps)
        stacked, each = states.dim() > 1, [observation]
        if stacked:
            each = [*map(recipe.task.observations.shaped, states)]
        count = len(each)
        starts = np.ravel([False] * count if starts is None else starts)
        if len(starts) != count or (actors is not None and len(actors) != count):
            raise InputError(f"state and episode_start must each have {count} entries.")
        scalars = recipe.targets is not None and recipe.targets.shape[1] == 1
        own = stacked and (np.ndim(target) == 2 or (scalars and np.shape(target) == (count,)))
        if own and len(target) != count:
            raise InputError(f"target must be one for all, or have {count} rows.")
        kept = [None if actors is None or starts[i] else actors[i] for i in range(count)]
        return cls(each, list(target) if own else [target] * count, kept, stacked)
