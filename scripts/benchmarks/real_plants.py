"""Plants: free runs on two published logs, and control of a servo and a kettle.

The logs come from nonlinearbenchmark.org, as CSV files with the columns u and y.
"""

import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from common import Results, mean_and_error, parser, with_peak_memory
from rigs import Kettle, Servo, ServoLoop, kettle_loop, kettle_reward, servo_reward

import proxygp
from proxygp.rows import Z_95

Act = Callable[[Any, float], Any]
GIVEN, EPISODES = 50, range(1000, 1005)


def record(logs: Path, name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    if name == "tanks":
        train, test = (pd.read_csv(logs / f"cascaded_tanks_{p}.csv") for p in ("train", "test"))
        return train, test
    millivolts = 1000 * pd.read_csv(logs / "silverbox.csv")
    return millivolts[40_650:105_712], millivolts[105_712:127_400]


def free_run(train: pd.DataFrame, test: pd.DataFrame, seed: int, prior: str) -> dict[str, float]:
    started = time.process_time()
    plant = proxygp.Plant(seed, prior).fit(train.u, train.y)
    result = {"cpu_seconds": time.process_time() - started}
    for prefix, model in (("linear_", "linear"), ("", "best")):
        mean, std = plant.simulate(test.u, test.y[:GIVEN], True, model=model)
        errors = (mean[:, 0] - test.y.to_numpy())[GIVEN:]
        result[f"{prefix}rmse"] = np.sqrt(np.mean(errors**2))
    return result | {"coverage": np.mean(np.abs(errors) <= Z_95 * std[GIVEN:, 0])}


def slow_pipe(seed: int) -> pd.DataFrame:
    """A saturating heater twelve steps upstream of a lag, and a second input that does nothing."""
    random = np.random.default_rng(seed)
    u, y = random.uniform(-2, 2, (2, 200)).repeat(3, 1), np.zeros(600)
    for t in range(13, 600):
        y[t] = 0.8 * y[t - 1] + 0.2 * np.tanh(u[0, t - 13])
    return pd.DataFrame({"heater": u[0], "idle": u[1], "y": y + 0.02 * random.normal(size=600)})


def delay(seed: int, prior: str) -> dict[str, float]:
    (train, test), inputs = (slow_pipe(seed + shift) for shift in (0, 500)), ["heater", "idle"]
    plant = proxygp.Plant(seed, prior).fit(train[inputs], train.y)
    return {
        name: np.sqrt(np.mean((run[GIVEN:, 0] - test.y[GIVEN:]) ** 2))
        for name, model in (("rmse", "best"), ("linear_rmse", "linear"))
        for run in [np.asarray(plant.simulate(test[inputs], test.y[:GIVEN], model=model))]
    }


def servo_errors(controller: Callable[[], Act], name: str, load: float = 0) -> dict[str, float]:
    infos = []
    for seed in EPISODES:
        env, act, over = Servo(), controller(), False
        observation, info = env.reset(seed=seed)
        while not over:
            observation, _, _, over, info = env.step(act(observation, info["target"]) + load)
            infos.append(info)
    table = pd.DataFrame(infos)
    return {
        f"{name}_mean": table.error.mean(),
        f"{name}_settled": table.error[table.settled].mean(),
    }


def exported(path: Path) -> Act:
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    memory = np.zeros((1, session.get_inputs()[2].shape[1]), np.float32)

    def act(observation: Any, target: float) -> Any:
        nonlocal memory
        given = {"observation": np.array([observation], "f"), "target": np.array([[target]], "f")}
        action, memory = session.run(None, given | {"memory": memory})
        return action[0]

    return act


def servo(seed: int) -> dict[str, float]:
    agent = proxygp.Agent(Servo(), servo_reward, seed).train(Servo(), 600, progress=False)

    def planner() -> Act:
        agent.reset()
        return lambda observation, target: agent.act(observation, explore=False, target=target)

    result = servo_errors(planner, "planner") | servo_errors(planner, "loaded", 0.15)
    with tempfile.TemporaryDirectory() as scratch:
        agent.export(path := Path(scratch, "policy.onnx"))
        return (
            result | servo_errors(partial(exported, path), "onnx") | servo_errors(ServoLoop, "loop")
        )


def kettle(seed: int) -> dict[str, float]:
    env, rows = Kettle(), list[dict[str, Any]]()
    agent = proxygp.Agent(env, kettle_reward, seed, limits={1: (None, 90)}, fallback=kettle_loop)
    agent.train(env, 600, rows.append, progress=False)
    return {"hottest": env.hottest, "fourth_reward": rows[3]["reward"]} | agent.counts


def real_time(seed: int) -> dict[str, float]:
    """Milliseconds, at the servo's period. The frozen agent only acts."""
    env, agent = Servo(), proxygp.Agent(Servo(), servo_reward, seed, background=True)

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


def growth(logs: Path, seed: int) -> dict[str, float]:
    """Ten times the log, over a tenth of it."""
    train, test = record(logs, "silverbox")
    (short, small), (long, large) = (
        with_peak_memory(free_run, train[:rows], test[:500], seed, "tuned")
        for rows in (6500, 65_000)
    )
    return {"time_ratio": long["cpu_seconds"] / short["cpu_seconds"], "memory_ratio": large / small}


def measure(logs: Path, key: dict[str, Any]) -> dict[str, Any]:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    (case, untuned, _), seed = key["case"].partition("_untuned"), key["seed"]
    prior = "default" if untuned else "tuned"
    if case in ("tanks", "silverbox"):
        values = free_run(*record(logs, case), seed, prior)
    else:
        cases: dict[str, Callable[[int], dict[str, float]]] = {
            "delay": partial(delay, prior=prior),
            "growth": partial(growth, logs),
        }
        values = (cases | {"servo": servo, "kettle": kettle, "real_time": real_time})[case](seed)
    return {"values": " ".join(f"{name}={value:.4g}" for name, value in values.items())}


def main() -> None:
    seeds = dict.fromkeys(("tanks", "silverbox", "delay", "servo", "real_time"), 5)
    seeds |= {"tanks_untuned": 5, "delay_untuned": 5, "kettle": 20, "growth": 1}
    arguments = parser(__doc__, "plants")
    arguments.add_argument("logs", type=Path, help="the directory of the published logs")
    arguments.add_argument("--cases", nargs="*", choices=seeds, default=list(seeds))
    options = arguments.parse_args()
    results = Results(options.output)
    keys = [{"case": case, "seed": 10 + i} for case in options.cases for i in range(seeds[case])]
    results.complete(keys, partial(measure, options.logs), 1)
    for case, rows in results.table().groupby("case", sort=False):
        table = pd.DataFrame(
            [dict(p.split("=") for p in c.split()) for c in rows["values"]], dtype=float
        )
        print(case)
        for name, own in table.items():
            print(f"  {name}: {mean_and_error(own)}, from {own.min():g} to {own.max():g}")


if __name__ == "__main__":
    main()
