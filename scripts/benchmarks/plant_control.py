"""Control of the simulated plants in rigs.py: learning on them, and from their logs alone."""

import logging
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import rigs
import torch
from common import Results, mean_and_error, parser

import proxygp

Controller = Callable[[], Callable[..., Any]]
"""Gives a function of an observation and the keywords of `act`, for one episode."""

EPISODES, TRIALS = range(1000, 1005), range(1000, 1020)


def played(
    rig: type[rigs.Rig], controller: Controller, seeds: Iterable[int], load: float = 0, **given: Any
) -> pd.DataFrame:
    """A row for each step, with the rig's own attributes. `given` replaces what the rig tells."""
    rows = []
    for seed in seeds:
        env, act, over, last = rig(), controller(), False, np.nan
        reading, info = env.reset(seed=seed)
        while not over:
            told = {key: info.get(key) for key in ("target", "disturbance")} | given
            (action,) = act(reading, **{k: v for k, v in told.items() if v is not None})
            reading, reward, _, over, info = env.step([action + load])
            step = {"reward": reward, "move": abs(action - last), "reading": reading[-1]}
            rows.append(vars(env) | info | step | {"step": len(env.actions) - env.delay})
            last = action
    return pd.DataFrame(rows)


def planner(agent: proxygp.Agent) -> Controller:
    def episode() -> Callable[..., Any]:
        agent.reset()
        return partial(agent.act, explore=False)

    return episode


def exported(agent: proxygp.Agent, targets: Any = None) -> Controller:
    import onnxruntime

    with tempfile.TemporaryDirectory() as scratch:
        agent.export(path := Path(scratch, "policy.onnx"), targets)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, options)

    def episode() -> Callable[..., Any]:
        memory = np.zeros((1, session.get_inputs()[-1].shape[1]), np.float32)

        def act(observation: Any, **told: Any) -> Any:
            nonlocal memory
            named = told | {"observation": observation, "memory": memory}
            inputs = {name: np.array(own, "f").reshape(1, -1) for name, own in named.items()}
            action, memory = session.run(None, inputs)
            return action[0]

        return act

    return episode


def servo(seed: int) -> dict[str, float]:
    agent = proxygp.Agent(rigs.Servo(), rigs.servo_reward, seed)
    agent.train(rigs.Servo(), 600, progress=False)
    controllers: dict[str, Controller] = {"loop": rigs.ServoLoop, "onnx": exported(agent)}
    controllers |= dict.fromkeys(("planner", "loaded"), planner(agent))
    result = {}
    for name, controller in controllers.items():
        steps = played(rigs.Servo, controller, EPISODES, 0.15 * (name == "loaded"))
        result[f"{name}_mean"], result[f"{name}_move"] = steps.error.mean(), steps.move.mean()
        result[f"{name}_settled"] = steps.error[steps.settled].mean()
    return result


def kettle(seed: int) -> dict[str, float]:
    env, rows, limits = rigs.Kettle(), list[dict[str, Any]](), {1: (None, 90)}
    agent = proxygp.Agent(env, rigs.kettle_reward, seed, limits=limits, fallback=rigs.kettle_loop)
    agent.train(env, 600, rows.append, progress=False)
    return {"hottest": env.hottest, "fourth_reward": rows[3]["reward"]} | agent.counts


def kettle_from_log(seed: int) -> dict[str, float]:
    log = rigs.kettle_log(seed)
    plant = proxygp.Plant(seed).fit(log[["heater"]], log[["liquid", "jacket"]])
    agent = plant.agent(track="liquid", bounds={"heater": (0, 1)}, limits={"jacket": (None, 90)})
    runs = {
        "loop": played(rigs.Kettle, lambda: rigs.kettle_loop, TRIALS),
        "onnx": played(rigs.Kettle, exported(agent, [40, 80]), TRIALS, target=60),
        "planner": played(rigs.Kettle, planner(agent), TRIALS[:2], target=60),
    }
    result = {}
    for name, steps in runs.items():
        result[f"{name}_reward"] = steps.reward.mean() * rigs.Kettle.length
        result[f"{name}_hottest"], result[f"{name}_move"] = steps.jacket.max(), steps.move.mean()
        result[f"{name}_violations"] = (steps.reading > 90).sum()
    return result


def disturbance(seed: int) -> dict[str, float]:
    """Mean errors after the warm-up. The blind controller's model never saw the feed either."""
    log, result = rigs.step_test(rigs.Exchanger(), 100, ["outlet", "feed"], seed), {}
    for name, feed in (("measured", log[["feed"]]), ("blind", None)):
        plant = proxygp.Plant(seed).fit(log[["heater"]], log[["outlet"]], disturbances=feed)
        agent, hidden = plant.agent(), {"disturbance": None} if feed is None else {}
        for kind, controller, seeds in (
            ("onnx", exported(agent, [40, 60]), TRIALS),
            ("planner", planner(agent), TRIALS[:2]),
        ):
            steps = played(rigs.Exchanger, controller, seeds, 0, target=50, **hidden)
            result[f"{name}_{kind}"] = -steps.reward[steps.step > 30].mean()
    return result


def spring(seed: int) -> dict[str, float]:
    env, limits, rows = rigs.Spring(), {0: (-1.2, 1.2)}, list[dict[str, Any]]()
    agent = proxygp.Agent(env, rigs.spring_reward, seed, limits=limits, fallback=rigs.SpringLoop())
    agent.train(env, env.length, rows.append, progress=False)
    alone = played(rigs.Spring, rigs.SpringLoop, [seed])
    result = {"furthest": env.furthest, "reward": rows[0]["reward"]} | agent.counts
    return result | {"loop_furthest": alone.furthest.max(), "loop_reward": alone.reward.sum()}


def real_time(seed: int) -> dict[str, float]:
    """Milliseconds, at the servo's period. The frozen agent only acts."""
    env, agent = rigs.Servo(), proxygp.Agent(rigs.Servo(), rigs.servo_reward, seed, background=True)

    def episode(learns: bool) -> list[float]:
        agent.reset()
        (observation, info), over, seconds = env.reset(seed=seed + agent.episode), False, []
        while not over:
            started = time.perf_counter()
            action = agent.act(observation, learns, target=info["target"])
            after, reward, _, over, info = env.step(action)
            if learns:
                agent.observe(observation, action, reward, after)
            observation = after
            seconds.append(time.perf_counter() - started)
            time.sleep(max(0, 0.01 - seconds[-1]))
        return seconds

    learning = 1000 * np.concatenate([episode(learns=True) for _ in range(4)])
    agent.learn()
    frozen = 1000 * np.median(episode(learns=False))
    return {"p99_ms": np.percentile(learning, 99), "most_ms": learning.max(), "frozen_ms": frozen}


SEEDS = {servo: 5, kettle: 20, kettle_from_log: 5, disturbance: 5, spring: 10, real_time: 5}
CASES = {case.__name__: case for case in SEEDS}


def measure(key: dict[str, Any]) -> dict[str, Any]:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.getLogger("proxygp").disabled = True
    values = CASES[key["case"]](key["seed"])
    return {"values": " ".join(f"{name}={value:.4g}" for name, value in values.items())}


def main() -> None:
    arguments = parser(__doc__, "plant_control")
    arguments.add_argument("--cases", nargs="*", choices=CASES, default=list(CASES))
    options = arguments.parse_args()
    results = Results(options.output)
    keys = [{"case": c, "seed": 10 + i} for c in options.cases for i in range(SEEDS[CASES[c]])]
    results.complete(keys, measure, 1)
    for case, rows in results.table().groupby("case", sort=False):
        cells = [dict(pair.split("=") for pair in row.split()) for row in rows["values"]]
        print(case)
        for name, own in pd.DataFrame(cells, dtype=float).items():
            print(f"  {name}: {mean_and_error(own)}, from {own.min():g} to {own.max():g}")


if __name__ == "__main__":
    main()
