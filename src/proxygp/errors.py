"""The failures that commands report as one message, without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A setting, file or array cannot be used. The message names the cause and the fix."""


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
        raise InputError(f"{setting}: {error}") from None
