"""Which world the settings of a model allow, and how they shape a long run's networks."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from proxygp.control.settings import AUTO, MODEL_DEFAULTS, AgentSettings
from proxygp.control.worlds.settings import OWN, UNITS, WorldSettings
from proxygp.control.worlds.twin import stackable
from proxygp.errors import SettingError
from proxygp.settings import DECLARED, Settings

# The settings of a model that every world follows, and those that the networks follow as well.
_OF_ALL = {"seed", "random_state", "device", "compiled", "prior", "ard", "retune", "tune_rows"}
_OF_ALL |= {"hyperpriors", "hyperprior_slack", "noise_slack", "noise_floor", "output_bias"}
_OF_NETWORKS = {"width", "members", "kernel", "prior_file"}


def world_for(
    settings: AgentSettings, model: Settings, named: Collection[str], inputs: int
) -> WorldSettings:
    """A setting counts as chosen if it was `named`, even with its default value."""
    needs = needs_posterior(settings, model, named, inputs)
    if settings.history is True and (others := [*needs, *_chosen(model, named)]):
        raise SettingError(others[0], " does not apply to a model that reads history.")
    if needs and settings.world.name in ("networks", OWN):
        raise SettingError(needs[0], " applies only to world=posterior. Drop one of them.")
    if needs:
        return replace(settings.world, name="posterior")
    world = replace(settings.world, **shaped_by(vars(settings.world), model, named))
    if "kernel" in _chosen(model, ()) and (unit := stackable(model.kernel, inputs)):
        world = replace(world, unit=world.unit or unit.name)
    return world


def shaped_by(world: Mapping[str, Any], model: Settings, named: Collection[str]) -> dict[str, Any]:
    """The keys of `world` that are left open, and that the model's chosen settings fill."""
    chosen = _chosen(model, named)
    if world["name"] == AUTO and not world.get("_target_") and set(chosen) - _OF_NETWORKS:
        return {"name": "posterior"}
    given: dict[str, Any] = {
        key: getattr(model, key) for key in ("width", "members") if key in chosen
    }
    given |= {"unit": model.kernel} if "kernel" in chosen and model.kernel in UNITS else {}
    open_ = world["name"] != "posterior"
    return {key: value for key, value in given.items() if open_ and world.get(key) is None}


def needs_posterior(
    settings: AgentSettings, model: Settings, named: Collection[str], inputs: int
) -> list[str]:
    """The chosen settings that the networks could not follow."""
    chosen = _chosen(model, named)
    needs = [key for key in chosen if key not in _OF_NETWORKS]
    if "kernel" in chosen and not needs and not stackable(model.kernel, inputs):
        needs.append("kernel")
    needs += ["prior"] * (model.prior == "cross_validated")
    return needs + ["planner.propagation"] * (settings.propagation == "mean")


def is_unshaped(world: WorldSettings, model: Settings) -> bool:
    sizes = world.width, world.members, world.unit, world.depth
    return world.name == AUTO and not any(sizes) and not _chosen(model, ())


def _chosen(model: Settings, named: Collection[str]) -> list[str]:
    usual = Settings(**MODEL_DEFAULTS)
    changed = {key for key in DECLARED if getattr(model, key) != getattr(usual, key)}
    return sorted((changed | set(named)) - _OF_ALL)
