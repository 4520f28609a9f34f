"""What a user's own world provides."""

from abc import ABC, abstractmethod

from torch import Tensor


class World(ABC):
    """Your own model of the dynamics, for `Agent(env, world=Mine())` or `world._target_`.

    Tensors are float32, on the CPU, and in the environment's own units. A discrete action is its
    number. The agent learns the reward, the endings and your model's noise by itself.

    A saved agent holds your `state_dict()`, if you define it and `load_state_dict`. Otherwise a
    loaded agent teaches a new world all the stored rows again.
    """

    @abstractmethod
    def learn(self, states: Tensor, actions: Tensor, next_states: Tensor) -> None:
        """Take in the rows that are new since the last call, each `[rows, size]`."""

    @abstractmethod
    def step(self, states: Tensor, actions: Tensor) -> Tensor:
        """Each member's next states, `[members, rows, size]`. Where they differ, there is doubt."""
