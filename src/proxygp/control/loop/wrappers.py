"""What an environment's wrappers have learned, such as the running mean of `NormalizeObservation`.

An agent is trained on their output, so evaluating or resuming it needs them as they were.
"""

import sys
from collections import deque
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import wrappers

from proxygp.control.loop.environments import Env

State = dict[str, tuple[str, torch.Tensor]]  # by the attribute's path: its kind and its numbers

_BOOKKEEPING = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
_DEPTH = 4
_KINDS = (torch.Tensor, np.ndarray, np.generic, list, deque, bool, int, float, type(None))


class Wrappers:
    """Only numbers that changed after the environment was made count. The rest are its settings."""

    def __init__(self, env: Env) -> None:
        self._layers: list[Env] = []
        while isinstance(env, gymnasium.Wrapper):
            self._layers += [env] * (type(env) not in _BOOKKEEPING)
            env = env.env
        self._fresh = self._numbers()

    def state(self) -> State:
        return {
            path: now
            for path, now in self._numbers().items()
            if not ((old := self._fresh.get(path)) and old[0] == now[0] and old[1].equal(now[1]))
        }

    def restore(self, state: State, frozen: bool = False) -> None:
        """`frozen` stops Gymnasium's own statistics from moving, as an evaluation should."""
        holders = dict(self._holders())
        for path, (kind, numbers) in (self._fresh | state).items():
            owner, _, name = path.rpartition("/")
            # What began as None may be a connection by now.
            if owner in holders and _stored(present := holders[owner].get(name)):
                holders[owner][name] = _value(kind, numbers.clone(), present)
        for layer in self._layers:
            if frozen and hasattr(type(layer), "update_running_mean"):
                layer.update_running_mean = False  # type: ignore[attr-defined]

    def _holders(self) -> Iterator[tuple[str, dict[str, Any]]]:
        for number, layer in enumerate(self._layers):
            yield from _within(f"{number}:{type(layer).__name__}", layer, _DEPTH)

    def _numbers(self) -> State:
        return {
            f"{path}/{name}": stored
            for path, holder in self._holders()
            for name, value in holder.items()
            if isinstance(name, str) and (stored := _stored(value))
        }


def _within(path: str, thing: Any, depth: int) -> Iterator[tuple[str, dict[str, Any]]]:
    holder = thing if isinstance(thing, dict) else vars(thing)
    yield path, holder
    for name, part in holder.items() if depth else ():
        if _is_a_part(part) and name != "_cached_spec":
            yield from _within(f"{path}/{name}", part, depth - 1)


def _is_a_part(thing: Any) -> bool:
    """The standard library's objects are loggers, threads and the like, which other code shares."""
    if isinstance(thing, dict | SimpleNamespace):
        return True
    standard = type(thing).__module__.partition(".")[0] in sys.stdlib_module_names
    other = isinstance(thing, gymnasium.Env | gymnasium.Space | torch.Tensor | type)
    return hasattr(thing, "__dict__") and not (standard or other)


def _stored(value: Any) -> tuple[str, torch.Tensor] | None:
    kind = next((own.__name__ for own in _KINDS if isinstance(value, own)), None)
    if isinstance(value, torch.Tensor):
        return "Tensor", value.detach().cpu().clone()
    try:
        return (kind, torch.tensor(np.array(0 if value is None else value))) if kind else None
    except (TypeError, ValueError):  # it holds something other than numbers
        return None


def _value(kind: str, numbers: torch.Tensor, present: Any) -> Any:
    array = numbers.numpy()
    match kind:
        case "Tensor":
            return numbers.to(getattr(present, "device", "cpu"))
        case "ndarray" | "generic":
            return array if kind == "ndarray" else array[()]
        case "list" | "deque":
            entries = list(array) if array.ndim > 1 else array.tolist()
            return entries if kind == "list" else deque(entries, getattr(present, "maxlen", None))
    return None if kind == "NoneType" else array.item()
