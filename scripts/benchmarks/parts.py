"""Measures one part of a long run alone, on a finished run's transitions.

`world` replays the rows in order, and scores each batch before learning it. `learner` learns a
new policy in the world of those rows, and compares what it imagines with what it earns.
"""

import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import Results, parser
from omegaconf import OmegaConf

from proxygp import Agent
from proxygp.control.data.transitions_file import read_transitions
from proxygp.control.loop.environments import Env, make_env
from proxygp.control.loop.episodes import evaluate
from proxygp.control.settings import TaskSettings
from proxygp.runtime import stream

BATCH, FIRST, EPISODES = 50, 300, 3


def agent_for(run: Path, variant: str, seed: int, **fixed: Any) -> tuple[Agent, Env]:
    task = TaskSettings(**json.loads((run / "run.json").read_text())["origin"]["config"]["env"])
    keywords: Any = OmegaConf.to_container(OmegaConf.from_dotlist(variant.split()))
    keywords["world"] = {"name": "networks"} | keywords.get("world", {})
    env, repeat = make_env(task), task.action_repeat
    return Agent(env, seed=seed, action_repeat=repeat, progress=False, **fixed | keywords), env


def world(run: Path, variant: str, seed: int, rows: int) -> dict[str, float]:
    """Errors are geometric means over the entries of the RMSE, in deviations of their change."""
    agent, _ = agent_for(run, variant, seed, value=False)
    seen = read_transitions(run / "transitions.csv", agent.task).take(slice(rows))
    dynamics, errors, covered = agent.dynamics, [], []
    for end in range(FIRST, seen.size, BATCH):
        dynamics = dynamics.learned(seen.take(slice(end)))
        fresh = seen.take(slice(end, end + BATCH))
        assert dynamics.world is not None
        mean, deviation = dynamics.world.predicted(fresh.states, fresh.actions)
        errors.append(mean - fresh.next_states)
        covered.append(errors[-1].abs() <= 1.96 * deviation)
    spread = (seen.next_states - seen.states).std(0)
    # Entries that seldom move, as contact forces do, would only add noise to the figure.
    moving = (seen.next_states != seen.states).double().mean(0) > 0.9
    squares = (torch.cat(errors) / spread)[:, moving].square()
    parts = {"to_1000": squares[: 1000 - FIRST], "to_3000": squares[: 3000 - FIRST]}
    parts["later"] = squares[3000 - FIRST :]
    result = {name: float(own.mean(0).log().mean().div(2).exp()) for name, own in parts.items()}
    return result | {"coverage": float(torch.cat(covered)[:, moving].double().mean())}


def learner(run: Path, variant: str, seed: int, rows: int, updates: int) -> dict[str, float]:
    agent, env = agent_for(run, variant, seed)
    seen = read_transitions(run / "transitions.csv", agent.task).take(slice(rows))
    agent.experience.add(seen)
    knowledge = agent.learn(updates).knowledge
    played = [evaluate(knowledge, env, n, seed, agent.policy()) for n in range(1, 1 + EPISODES)]
    assert knowledge.world and knowledge.value and env.spec and env.spec.max_episode_steps
    states, noise = seen.states[seen.openings()[-30:]], stream(seed, "benchmark")
    total, alive = torch.zeros(len(states)), torch.ones(len(states))
    for _ in range(env.spec.max_episode_steps // agent.task.repeat):
        actions = knowledge.value.actions(states, torch.zeros(1))
        _, _, states, rewards, ending, *_ = knowledge.world.step(states, actions, noise=noise)
        assert rewards is not None
        total, alive = total + alive * rewards, alive * (1 if ending is None else 1 - ending)
    return {
        "real": float(np.mean([row["reward"] for row in played])),
        "imagined": float(total.mean()),
    }


def main() -> None:
    arguments = parser(__doc__, "parts")
    arguments.add_argument("part", choices=["world", "learner"])
    arguments.add_argument("runs", type=Path, nargs="+")
    arguments.add_argument(
        "--variants", nargs="+", default=[""], help="as 'world.width=64 ard=false'"
    )
    arguments.add_argument("--seeds", type=int, nargs="+", default=[10])
    arguments.add_argument("--rows", type=int, default=8000)
    arguments.add_argument("--updates", type=int, default=24_000)
    options = arguments.parse_args()
    results = Results(options.output.with_stem(f"{options.output.stem}_{options.part}"))
    torch.set_num_threads(1)
    for seed in options.seeds:
        for run in options.runs:
            env = json.loads((run / "run.json").read_text())["origin"]["config"]["env"]["id"]
            for variant in options.variants:
                key = {
                    "task": env,
                    "variant": variant or "defaults",
                    "seed": seed,
                    "rows": options.rows,
                }
                if results.has(**key):
                    continue
                given, started = (run, variant, seed, options.rows), time.process_time()
                found = (
                    world(*given) if options.part == "world" else learner(*given, options.updates)
                )
                results.add(key | found | {"cpu_seconds": time.process_time() - started})


if __name__ == "__main__":
    main()
