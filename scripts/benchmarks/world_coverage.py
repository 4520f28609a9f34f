"""How many of the next real steps the 95% intervals of a finished run's world hold."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from common import Results, parser
from gymnasium.spaces import flatten

from proxygp import Agent
from proxygp.control.loop.environments import make_env
from proxygp.control.settings import TaskSettings
from proxygp.reporting.run_record import read_record

STEPS, HORIZONS, DRAWS, EVERY = 1000, (5, 20), 40, 7


def episodes(agent: Agent, settings: TaskSettings) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The observations and actions of the run's next decisions, which the agent does not learn."""
    env, left = make_env(settings), STEPS
    for seed in count(1000):
        agent.reset()
        observation, over = env.reset(seed=seed)[0], False
        observations, actions = [flatten(env.observation_space, observation)], []
        while left and not over:
            for _ in range(settings.action_repeat):
                if not over:
                    action = agent.act(observation)
                    observation, _, terminated, truncated, _ = env.step(action)
                    over = terminated or truncated
            observations.append(flatten(env.observation_space, observation))
            actions.append(action)
            left -= 1
        yield np.array(observations), np.array(actions)
        if not left:
            return


def measure(run: Path) -> dict[str, Any]:
    config = read_record(run, "train")["origin"]["config"]
    agent, inside = Agent.load(run), {steps: list[np.ndarray]() for steps in (1, *HORIZONS)}
    for observations, actions in episodes(agent, TaskSettings(**config["env"])):
        mean, std = agent.world.predict(observations[:-1], actions)
        inside[1] += list(abs(observations[1:] - mean) <= 1.96 * std)
        for t in range(0, len(actions), EVERY):
            plan, past = actions[t : t + max(HORIZONS)], (observations[:t], actions[:t])
            paths = agent.world.rollout(observations[t], plan, DRAWS, seed=t, past=past)
            for steps in (own for own in HORIZONS if own <= len(plan)):
                draws = paths[:, steps - 1]
                error = observations[t + steps] - draws.mean(0)
                inside[steps].append(abs(error) <= 1.96 * draws.std(0, ddof=1))
    row = {"task": config["env"]["id"], "seed": config["seed"], "rows": agent.experience.size}
    row |= {"predict": float(np.mean(inside[1])), "worst_entry": np.mean(inside[1], 0).min()}
    return row | {f"rollout_{steps}": float(np.mean(inside[steps])) for steps in HORIZONS}


def main() -> None:
    arguments = parser(__doc__, "world_coverage")
    arguments.add_argument("runs", type=Path, nargs="+", help="searched for runs at any depth")
    options = arguments.parse_args()
    results = Results(options.output)
    for checkpoint in sorted(path for root in options.runs for path in root.rglob("checkpoint.pt")):
        if not results.has(run=str(checkpoint.parent)):
            results.add({"run": str(checkpoint.parent)} | measure(checkpoint.parent))
    print(results.table().drop(columns=["run", "seed"]).groupby(["task", "rows"]).mean().round(3))


if __name__ == "__main__":
    main()
