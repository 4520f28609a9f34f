"""A planner from its config keys, and back."""

import inspect
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

from proxygp import checks
from proxygp.control.planners.base import PLANNERS, Planner, Sampling
from proxygp.control.planners.guided import Auto
from proxygp.control.planners.icem import ICEM
from proxygp.control.settings import AUTO
from proxygp.control.task.functions import imported
from proxygp.errors import InputError


def build_planner(keys: Mapping[str, Any]) -> Planner | Auto:
    """`name` chooses a built-in planner, unless `_target_` names a user's own."""
    options = dict(keys)
    name, target = options.pop("name", AUTO), options.pop("_target_", None)
    if target is None:
        checks.one_of("planner.name", name, [AUTO, *PLANNERS])
    built_in, given = PLANNERS.get(name, ICEM), options  # its defaults serve a user's planner too
    options = {k: getattr(built_in, k, None) if v is None else v for k, v in given.items()}
    make = built_in if target is None else imported("planner._target_", target)
    parameters = inspect.signature(make).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    # A user's planner may sit on a built-in config, and takes from it only what it asks for.
    inherited = built_in_keys() if target else ()
    for key in [] if takes_any else [key for key in options if key not in parameters]:
        if key not in inherited:
            raise InputError(
                f"There is no setting planner.{key} for {target or name}. To change planner, "
                "write planner=NAME and not planner.name=NAME."
            )
        del options[key]
    if target is None:
        return Auto(name, **given)
    try:
        return checked_planner(make(**options))
    except TypeError as error:
        raise InputError(
            f"planner._target_={target} could not be made: {error}. Give its arguments as "
            "+planner.KEY=VALUE."
        ) from error


def built_in_keys() -> set[str]:
    return {field.name for planner in PLANNERS.values() for field in fields(planner)}


def checked_planner(planner: Any) -> Planner:
    if isinstance(planner, type) or not isinstance(planner, Planner):
        raise InputError(
            "A planner, or what planner._target_ makes, must be an object with the method "
            f"policy(actions, generator), not {planner!r}."
        )
    return planner


def planner_keys(planner: Planner | Auto) -> dict[str, Any] | None:
    """None for a user's own planner, which a file cannot hold."""
    if isinstance(planner, Auto):
        return {"name": planner.name, **planner.keys}
    if isinstance(planner, Sampling) and type(planner).__module__.startswith(f"{__package__}."):
        return {"name": planner.name, **asdict(planner)}
    return None
