"""Brings stored agents' worlds and learners up to date."""

from typing import Any

_PULL = 0.1 / 0.25**2  # a usual noise, over the usual variance of weights that learned under decay
_MOST_OWN_NETWORKS = 64
_SHAPES = {"own_networks": _MOST_OWN_NETWORKS, "trunk_width": 192, "trunk_depth": 3}


def agent_from_3(agent: dict[str, Any]) -> None:
    """In place. Networks keep their weights, and get a prior about zero."""
    _settings(agent["settings"], agent["planner"] or {"name": None})
    agent["settings"] |= {"shaped_reward": False, "progress": True}
    agent |= {"apprentice": None, "paid": None}
    if (dynamics := agent["dynamics"]) and agent["networks"]:
        _networks(dynamics)
    if dynamics and dynamics.get("judge"):
        _networks(dynamics["judge"])
    if value := agent["value"]:
        policy, *critics = (_anchored(stack, 0) for stack in value["stacks"])
        value |= {"stacks": [policy, policy, *critics], "temper": [1.0, 0.0], "ends": False}


def config_from_3(config: dict[str, Any]) -> None:
    """In place."""
    _settings(config, config["planner"])
    config["world"]["_target_"] = None


def _settings(settings: dict[str, Any], planner: dict[str, Any]) -> None:
    world = {"name": settings["world"], "wariness": 0.0}
    chosen = planner["name"] != "auto" or planner.get("_target_") or world["name"] == "posterior"
    if chosen and settings["value"] == "auto":  # which a chosen world or planner turned off
        settings["value"] = False
    world |= {} if world["name"] == "posterior" else _SHAPES
    settings |= {"world": world, "learner": {}, "bonus": None}


def _networks(dynamics: dict[str, Any]) -> None:
    zeros = dynamics["seen"][0][1].float() * 0
    own = len(zeros) <= _MOST_OWN_NETWORKS
    everything = zeros == 0
    dynamics["layout"] = [(everything & own).nonzero()[:, 0], everything, zeros]
    dynamics["motion" if own else "trunk"] = _anchored(dynamics.pop("motion"), _PULL)
    dynamics["outcomes"] = _anchored(dynamics["outcomes"], 0)
    dynamics["tuned_rows"] = dynamics["tuning"]["rows"] if dynamics["tuning"] else dynamics["rows"]


def _anchored(stack: dict[str, Any], pull: float) -> dict[str, Any]:
    return stack | {"anchors": 0 * stack["scales"], "pulls": pull / stack["scales"].square()}
