"""The failures that commands report as one message, without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A setting, file or array cannot be used. The message names the cause and the fix."""


class SettingError(InputError):
    """One setting is at fault. Commands report it under its config key."""

    def __init__(self, setting: str, problem: str) -> None:
        super().__init__(setting, problem)
        self.setting, self.problem = setting, problem

    def __str__(self) -> str:
        return self.setting + self.problem


class RunError(RuntimeError):
    """Work that had started cannot go on. What was saved before it is intact."""


class Terminated(KeyboardInterrupt):
    """SIGTERM arrived. It is handled as Ctrl-C is."""


@contextmanager
def about(setting: str) -> Iterator[None]:
    """Name the setting that an `InputError` from inside concerns."""
    try:
        yield
    except InputError as error:
        raise SettingError(setting, f": {error}") from None
