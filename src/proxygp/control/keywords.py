"""Hands each of an agent's keywords to the part that it belongs to."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from proxygp.control.planners import Planner
from proxygp.control.planners.choice import build_planner, built_in_keys, checked_planner
from proxygp.control.settings import MODEL_DEFAULTS, AgentSettings
from proxygp.errors import InputError
from proxygp.estimators.regressor import Regressor
from proxygp.settings import DECLARED, Settings, checked

_OWN_KEYS = {own.name for own in fields(AgentSettings)}
_OF_UPDATES = ("max_steps", "tolerance", "calibrate", "retune")


def sorted_keywords(
    given: Mapping[str, Any], planner: Any, model: Settings | None, seed: int
) -> tuple[AgentSettings, Planner, Settings]:
    if planner is None or isinstance(planner, str):
        planner = {"name": planner or "icem"}
    by_keys = isinstance(planner, Mapping)
    if unknown := given.keys() - _OWN_KEYS - DECLARED.keys() - built_in_keys():
        raise InputError(f"An agent has no setting {min(unknown)}; help(proxygp.Agent) lists them.")
    rest = {**planner, **given} if by_keys else dict(given)
    own = {key: rest.pop(key) for key in _OWN_KEYS & rest.keys()}
    of_model = {key: rest.pop(key) for key in DECLARED.keys() & given.keys()}
    if rest and not by_keys:
        raise InputError(f"Give {min(rest)} to the planner that you made, and not to the agent.")
    planner = build_planner(rest) if by_keys else checked_planner(planner)
    return AgentSettings(**own), planner, checked(replace(_model(model), seed=seed, **of_model))


def _model(given: Settings | None) -> Settings:
    if given is None:
        return Settings(**MODEL_DEFAULTS)
    if not isinstance(given, Settings):
        raise InputError(f"model must be a proxygp.Regressor, not {given!r}.")
    if not isinstance(given, Regressor):
        return given
    # A regressor's defaults suit one long fit, and an agent makes hundreds.
    untouched = [key for key in _OF_UPDATES if getattr(given, key) == getattr(Settings, key)]
    return replace(checked(given), **{key: MODEL_DEFAULTS[key] for key in untouched})
