"""Learning in a process of its own. A thread would hold the interpreter's lock against `act`."""

import os
import pickle
import threading
import time
import warnings
import weakref
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import cloudpickle
import psutil
import torch
from joblib.externals.loky import ProcessPoolExecutor

from proxygp.control.data.experience import Experience, Transitions
from proxygp.control.knowledge import Knowledge
from proxygp.control.recipe import Recipe
from proxygp.errors import InputError

_held: dict[str, Any] = {}  # in the other process: its knowledge and experience


class Background:
    """One update runs at a time. The other process keeps the rows, so only new ones are sent."""

    _sent: int

    def __init__(self, recipe: Recipe) -> None:
        self._update: Future[bytes] | None = None
        self._start()
        try:
            self._pool.submit(_prepare, _packed(recipe)).result()
        except Exception as error:  # users' functions can fail to travel in any way
            raise InputError(
                "background=True copies the agent's functions and planner to another process, "
                f"which failed: {error!r}. They must not hold a device, a file or a lock."
            ) from error

    @property
    def busy(self) -> bool:
        return self._update is not None

    def begin(self, knowledge: Knowledge, seen: Transitions, recipe: Recipe) -> None:
        state = None if self._sent else knowledge.state()
        fresh = [part.numpy() for part in seen.take(slice(self._sent, None))]
        self._update, self._sent = Future(), seen.size
        try:
            self._update = self._pool.submit(_learn, _packed((recipe.for_learning(), state, fresh)))
        except Exception as error:  # the process has died since the last update
            self._update.set_exception(error)

    def result(self, seen: Transitions, recipe: Recipe, wait: bool) -> Knowledge | None:
        """None while there is none. It raises what the update raised."""
        if (update := self._update) is None or not (wait or update.done()):
            return None
        if error := update.exception():
            self._update = None
            self._start()
            raise error
        self._update = None
        state, metrics, said = pickle.loads(update.result())
        for message in said:
            recipe.task.warn_once(message)
        knowledge = Knowledge.restored(recipe, state, seen)
        for name, learner in knowledge.learners.items():
            learner.metrics = metrics[name]
        return knowledge

    def forget(self) -> None:
        """The agent has been set back, so the next update sends everything again."""
        self._update, self._sent = None, 0

    def _start(self) -> None:
        if hasattr(self, "_stop"):
            self._stop()
        self._pool = ProcessPoolExecutor(1, initializer=_serve, initargs=[os.getpid()])
        self._sent = 0
        self._stop: Any = weakref.finalize(self, self._pool.shutdown, wait=False, kill_workers=True)


def _packed(content: Any) -> bytes:
    """Unlike pickle, this takes a script's own functions."""
    return bytes(cloudpickle.dumps(content))


def _serve(controller: int) -> None:
    """Give way to the controller, and end with it even if it is killed."""

    def end_with_it() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(controller)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(0)

    threading.Thread(target=end_with_it, daemon=True).start()
    torch.set_num_threads(max(1, torch.get_num_threads() - 1))
    with suppress(AttributeError):  # Windows has none
        os.nice(5)


def _prepare(recipe: bytes) -> None:
    pickle.loads(recipe)


def _learn(message: bytes) -> bytes:
    recipe, state, fresh = pickle.loads(message)
    if state is not None:
        _held["experience"] = Experience(recipe.task.observations.size, recipe.task.inputs)
    _held["experience"].add(Transitions(*map(torch.from_numpy, fresh)))
    seen = _held["experience"].all()
    known = _held["knowledge"] if state is None else Knowledge.restored(recipe, state, seen)
    with warnings.catch_warnings(record=True) as said:
        knowledge = _held["knowledge"] = known.learned(seen, recipe)
    metrics = {name: learner.metrics for name, learner in knowledge.learners.items()}
    return pickle.dumps((knowledge.state(), metrics, [str(each.message) for each in said]))
