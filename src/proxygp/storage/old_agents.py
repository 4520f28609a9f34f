"""Brings stored agents' worlds and learners up to date."""

from typing import Any

_PULL = 0.1 / 0.25**2  # a usual noise, over the usual variance of weights that learned under decay
_MOST_OWN_NETWORKS = 64
_SHAPES = {"own_networks": _MOST_OWN_NETWORKS, "trunk_width": 192, "trunk_depth": 3}

# The new keys as format 4 first had them, but that no earlier agent was wary.
_WORLD: dict[str, Any] = {"members": None, "width": None, "depth": None}
_WORLD |= {"unit": None, "own_networks": 48, "trunk_width": 64, "trunk_depth": 2}
_WORLD |= {"outcome_width": 64, "steps_per_row": 1.5, "batch": 64, "latest": 0.2, "openings": 0.05}
_WORLD |= {"learning_rate": 0.03, "settling_rows": 400.0, "outcome_rate": 0.005}
_WORLD |= {"outcome_decay": 0.07, "prior_strength": 1.0, "relevance_floor": 0.1}
_WORLD |= {"retune_growth": 3.0, "predictable": 0.2, "calibration_rows": 500, "margin": 1.0}
_WORLD |= {"wariness": 0.0, "noise_floor": 0.01}
_LEARNER: dict[str, Any] = {"width": 128, "depth": 2, "critics": 2}
_LEARNER |= {"updates_per_row": 4.0, "batch": 256, "policy_every": 2, "learning_rate": 0.001}
_LEARNER |= {"weight_decay": 0.03, "target_rate": 0.05, "settling_rows": 3000.0, "entropy": -1.0}
_LEARNER |= {"choice_entropy": 0.3, "imagined": 96, "real": 11, "rollout": 8, "least_rollout": 4}
_LEARNER |= {"patience": 2.0, "doubt_every": 2, "push": 0.4, "rewarding": 0.2, "openings": 0.1}
_LEARNER |= {"boldness": None, "tolerance": 0.02, "surplus": 0.05, "swing_rows": 6000.0}
_LEARNER |= {"bold_optimism": 0.4, "sober_optimism": 0.1, "bold_noise": 0.3, "sober_noise": 0.9}
_LEARNER |= {"foresight": 4.0, "averaging_rows": 700, "doubt_cost": 1.0, "caution": 0.5}
_LEARNER |= {"dither": 0.15, "stake": 0.3, "traced": 64, "trace_steps": 5, "trace_every": 4}
_LEARNER |= {"trace_actions": 3, "chaining": 0.9, "pardon": 0.9, "kick_steps": 50, "restraint": 0.5}
_LEARNER |= {"curiosity": 0.6, "timidity": 0.65}


def agent_from_3(agent: dict[str, Any]) -> None:
    """In place. Networks keep their weights, and get a prior about zero."""
    _settings(agent["settings"], agent["planner"] or {"name": None})
    agent["settings"] |= {"shaped_reward": False, "progress": True}
    agent |= {"apprentice": None, "paid": None}
    agent["task"] |= {"names": None, "tracking": None}
    if (dynamics := agent["dynamics"]) and agent["networks"]:
        _networks(dynamics)
    if dynamics and dynamics.get("judge"):
        _networks(dynamics["judge"])
    if value := agent["value"]:
        policy, *critics = (_anchored(stack, 0) for stack in value["stacks"])
        value |= {"stacks": [policy, policy, *critics], "reads": None}
        value["temper"] = [1.0, 0.0, 0.0, False, False, 0.0, 0.0]


def config_from_3(config: dict[str, Any]) -> None:
    """In place."""
    _settings(config, config["planner"])
    config["world"]["_target_"] = None


def _settings(settings: dict[str, Any], planner: dict[str, Any]) -> None:
    world = {"name": settings["world"]} | _WORLD
    chosen = planner["name"] != "auto" or planner.get("_target_") or world["name"] == "posterior"
    if chosen and settings["value"] == "auto":  # which a chosen world or planner turned off
        settings["value"] = False
    world |= {} if world["name"] == "posterior" else _SHAPES
    settings |= {"world": world, "learner": dict(_LEARNER), "bonus": None}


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
