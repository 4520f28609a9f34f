"""Brings stored runs up to date. A new setting gets the value that keeps the old behaviour."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from proxygp.settings import CONFIG_KEYS
from proxygp.storage import old_agents
from proxygp.storage.old_models import agents_model_from_2, model_from_1

_LEARNING = {"random_steps": 10, "learn_every": None, "explore": 0.0, "calibrate_online": False}
_SCHEDULE = {"max_timesteps": None, "evaluate_every": None, "evaluation_episodes": 5, "data": None}
_NO_VALUE = {"value": False, "world": "posterior", "discount": None}
_NO_PLANT = {"history": False, "limits": None, "risk": 0.01, "max_action_change": None}
_NO_PLANT |= {"max_missing": 0, "background": False}


def agent_from_3(file: dict[str, Any]) -> dict[str, Any]:
    old_agents.agent_from_3(file["agent"])
    return file


def checkpoint_from_3(checkpoint: dict[str, Any]) -> dict[str, Any]:
    trainer = checkpoint["trainer"]
    for each in filter(None, (trainer, trainer["before_cut"])):
        agent_from_3(each).update(stopped=False, updates=0, wrappers={})
        each["records"] = [own | {"finished": True, "success": None} for own in each["records"]]
    if trainer["before_cut"]:
        trainer["records"][-1]["finished"] = False
    return record_from_3(checkpoint)


def record_from_3(record: dict[str, Any]) -> dict[str, Any]:
    if "planner" in (config := record["origin"]["config"]):
        config |= {"updates": None, "trust": False}
        record["origin"]["migrated"] = True
        record["origin"]["choices"]["world"] = config["world"]
        old_agents.config_from_3(config)
    return record


def finished_episodes(timesteps: Iterable[int], config: Any) -> list[bool]:
    """For an `episodes.csv` of formats 1 to 3, which had no column `finished`.

    An episode that ends at `max_timesteps` was cut, unless it has the full length.
    """
    spans = list(pairwise([0, *timesteps]))
    lengths = [end - start for start, end in spans]
    full = config["env"]["max_steps"] or max(lengths[:-1] or lengths, default=0)
    return [end != config["max_timesteps"] or end - start == full for start, end in spans]


def agent_from_2(file: dict[str, Any]) -> dict[str, Any]:
    agent = file["agent"]
    agent["task"]["repeat"] = 1
    agent["settings"] |= _NO_VALUE | _NO_PLANT
    agent |= {"budget": 0, "networks": False, "value": None, "history": False, "rows": None}
    agent |= {"targets": None, "events": []}
    if agent["dynamics"]:
        agents_model_from_2(agent["dynamics"]["model"])
    return file


def checkpoint_from_2(checkpoint: dict[str, Any]) -> dict[str, Any]:
    trainer = checkpoint["trainer"]
    for each in filter(None, (trainer, trainer["before_cut"])):
        agent_from_2(each)["diagnostics"] = [{} for _ in each["records"]]
    return record_from_2(checkpoint)


def record_from_2(record: dict[str, Any]) -> dict[str, Any]:
    config = record["origin"]["config"]
    if "planner" in config:
        config |= _NO_VALUE | _NO_PLANT | {"plant": None, "fallback": None}
        config["env"]["action_repeat"] = 1
    return record


def checkpoint_from_1(checkpoint: dict[str, Any]) -> dict[str, Any]:
    checkpoint = record_from_1(checkpoint)
    old = checkpoint["trainer"]
    trainer = {
        "agent": _agent(old, checkpoint["origin"]["config"]),
        "records": old["records"],
        "priors": old["priors"],
        "evaluations": [],
        "before_cut": None,
    }
    return checkpoint | {"trainer": trainer}


def record_from_1(record: dict[str, Any]) -> dict[str, Any]:
    config = record["origin"]["config"]
    if "bnn" in config:
        config |= {"posterior": "anchored", "likelihood": "gaussian"}
        config["bnn"]["shared"] = False
        config["prior"]["noise_slack"] = 1.0
    if "planner" in config:
        config |= _LEARNING | _SCHEDULE
        config["planner"] |= {"paths": 1, "_target_": None}
    return record


def _agent(trainer: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept the settings only in the config, and did not keep the spaces."""
    env, planner = config["env"], dict(config["planner"])
    functions = {"reward": env["reward"], "termination": env["termination"]}
    functions["dynamics"] = env["dynamics"] if planner.pop("dynamics") == "true" else None
    settings = {key: config[key] for key in (*_LEARNING, "random_episodes", "angle_features")}
    settings |= {key: planner.pop(key) for key in ("paths", "propagation")}
    flat = config | {
        f"{group}.{key}": value
        for group in ("kernel", "prior", "bnn")
        for key, value in config[group].items()
    }
    model = trainer["model"] and model_from_1(trainer["model"])["model"]
    return {
        "task": {"angles": env["angles"], "functions": functions},
        "seed": config["seed"],
        "settings": settings,
        "planner": planner,
        "model": {name: flat[key] for name, key in CONFIG_KEYS.items() if key in flat},
        "episode": len(trainer["episodes"]),
        "experience": [_transitions(n, **old) for n, old in enumerate(trainer["episodes"], 1)],
        "dynamics": model and {"model": model, "errors": None},
    }


def _transitions(number: int, states: Any, actions: Any, rewards: Any) -> list[Any]:
    """Terminations were not kept. No such run learns them."""
    none = rewards.new_zeros(len(rewards))
    return [none + number, states[:-1], actions, rewards, states[1:], none]
