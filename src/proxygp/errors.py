"""The failures that commands report as one message, without a traceback."""


class InputError(ValueError):
    """A setting, file or array cannot be used. The message names the cause and the fix."""


class RunError(RuntimeError):
    """Work that had started cannot go on. What was saved before it is intact."""


class Terminated(KeyboardInterrupt):
    """SIGTERM arrived. It is handled as Ctrl-C is."""
