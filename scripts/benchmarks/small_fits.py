"""CPU seconds and test NLL of small fits. It also runs under the interpreter of release 28b8414."""

import itertools
import time
from typing import Any

import gymnasium
import numpy as np
import torch
from common import Results, parser
from datasets import Array

from proxygp import Regressor

# A dynamics model that is refitted once an episode. The other cases have `Regressor`'s defaults.
CONTROL: dict[str, Any] = {
    "max_steps": 200,
    "tolerance": 0.05,
    "calibrate": False,
    "hyperprior_slack": 1.0,
}


def transitions(name: str, rows: int, seed: int) -> tuple[Array, Array]:
    """States and random actions, and the change of state."""
    env, x, y = gymnasium.make(name), [], []
    env.action_space.seed(seed)
    state = env.reset(seed=seed)[0]
    for _ in range(rows):
        action = env.action_space.sample()
        after, _, terminated, truncated, _ = env.step(action)
        x.append(np.concatenate([state, action]))
        y.append(after - state)
        state = env.reset()[0] if terminated or truncated else after
    return np.array(x), np.array(y)


def designed_table(rows: int, seed: int) -> tuple[Array, Array]:
    """Six one-hot factors of 21 levels in all, and two numbers, with little noise."""
    rng, levels = np.random.default_rng(seed), (4, 4, 4, 3, 3, 3)
    design = rng.permutation(np.array(list(itertools.product(*map(range, levels)))))
    design, numbers = np.resize(design, (rows, 6)), rng.uniform(-1, 1, (rows, 2))
    effects = [rng.normal(size=count)[design[:, i]] for i, count in enumerate(levels)]
    y = sum(effects) + effects[0] * effects[3] + np.sin(2 * numbers[:, 0] + effects[1])
    y += numbers[:, 1] * effects[4] + 0.05 * rng.normal(size=rows)
    x = np.hstack([*(np.eye(count)[design[:, i]] for i, count in enumerate(levels)), numbers])
    return x, y


def cases(seed: int) -> dict[str, tuple[tuple[Array, Array], int, dict[str, Any]]]:
    """The rows, how many of them are for training, and the settings."""
    return {
        "Hopper 40": (transitions("Hopper-v5", 540, seed), 40, CONTROL),
        "Hopper 40 as a table": (transitions("Hopper-v5", 540, seed), 40, {}),
        "HalfCheetah 400": (transitions("HalfCheetah-v5", 900, seed), 400, CONTROL),
        "table 1728x23": (designed_table(2228, seed), 1728, {}),
    }


def main() -> None:
    arguments = parser(__doc__, "small_fits")
    arguments.add_argument("--label", default="current", help="names this version in the results")
    arguments.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12])
    arguments.add_argument("--cases", nargs="+", help="the first word of each; by default all")
    options = arguments.parse_args()
    results = Results(options.output)
    torch.set_num_threads(1)
    for seed in options.seeds:
        for case, ((x, y), rows, settings) in cases(seed).items():
            key = {"version": options.label, "case": case, "seed": seed}
            if results.has(**key) or case.split()[0] not in (options.cases or case.split()):
                continue
            Regressor(max_steps=1, calibrate=False).fit(x[:20], x[:20, -1])  # compiles and imports
            model, started = Regressor(seed=seed, device="cpu", **settings), time.process_time()
            model.fit(x[:rows], y[:rows])
            seconds = time.process_time() - started
            mean, std = model.predict(x[rows:], return_std=True)
            nll = (((y[rows:] - mean) / std) ** 2 + np.log(2 * np.pi * std**2)) / 2
            results.add(key | {"seconds": seconds, "nll": float(nll.mean())})
    print(results.table().groupby(["case", "version"])[["seconds", "nll"]].mean())


if __name__ == "__main__":
    main()
