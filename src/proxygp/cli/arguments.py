"""Smooths over what Hydra's command line would reject or misread."""

import re
from collections.abc import Sequence
from contextlib import suppress

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

_PATHS = ("data", "model", "runs", "resume", "prior.file", "hydra.run.dir", "hydra.sweep.dir")
_FREE_TEXT = (*_PATHS, "target", "kernel.expression", "read.date_format", "read.sheet")


def for_hydra(arguments: Sequence[str]) -> list[str]:
    """Hydra takes overrides only as one unbroken run, so they go before the flags."""
    return sorted(map(_quoted, arguments), key=lambda a: not re.match(r"~|[^-].*=", a))


def _quoted(argument: str) -> str:
    """Quote a path, a column name or an expression that Hydra would reject or read as a number."""
    key, _, value = argument.partition("=")
    if key not in _FREE_TEXT or not value or value[0] in "'\"[":
        return argument
    with suppress(HydraException):
        (override,) = OverridesParser.create().parse_overrides([argument])
        if not isinstance(override.value(), int | float):
            return argument
    escaped = re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + ("\\'" if m[2] else ""), value)
    return f"{key}='{escaped}'"
