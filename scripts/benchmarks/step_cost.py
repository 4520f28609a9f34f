"""What a step of the long-run agent costs on the cheetah, and how far SAC gets meanwhile."""

import time
from typing import Any

import gymnasium
import numpy as np
import torch
from common import Results, parser, with_peak_memory

from proxygp import Agent

TASK, GOAL, TIMED_STEPS = "HalfCheetah-v5", 4000, 500


def step_cost(rows: int, compiled: bool) -> dict[str, float]:
    """CPU time to plan, step and learn, once `rows` transitions are known."""
    torch.set_num_threads(1)
    env = gymnasium.make(TASK)
    agent = Agent(env, seed=10, device="cpu", compiled=compiled, retune=False)
    agent.train(env, 300, progress=False)
    # Copies of the random start stand in for a long past. Learning from them all is not timed.
    state = agent.state()
    state["experience"] *= rows // 300
    for learner in ("dynamics", "value"):
        state[learner]["rows"] = rows // 300 * 300
    agent.restore(state)
    agent.reset()
    observation, started = env.reset(seed=10)[0], time.process_time()
    for _ in range(TIMED_STEPS):
        after, reward, *_ = env.step(action := agent.act(observation))
        agent.observe(observation, action, reward, after)
        observation = after
    return {"milliseconds": 1000 * (time.process_time() - started) / TIMED_STEPS}


def soft_actor_critic(seed: int, seconds: float) -> dict[str, Any]:
    """With RL Zoo's settings for the cheetah, until an episode earns the goal or time is up."""
    from stable_baselines3 import SAC

    torch.set_num_threads(1)
    sac = SAC("MlpPolicy", TASK, learning_starts=10_000, seed=seed, device="cpu")
    started, best = time.process_time(), -np.inf
    while best < GOAL and time.process_time() - started < seconds:
        sac.learn(1000, reset_num_timesteps=False)
        best = max(episode["r"] for episode in sac.ep_info_buffer or ())
    return {"cpu_seconds": time.process_time() - started, "steps": sac.num_timesteps, "best": best}


def main() -> None:
    arguments = parser(__doc__, "step_cost")
    arguments.add_argument("--sac-seeds", type=int, nargs="*", default=[10, 11])
    arguments.add_argument("--sac-seconds", type=float, default=400)
    options = arguments.parse_args()
    results, rival = Results(options.output), Results(options.output.with_name("sac.csv"))
    for rows, compiled in ((10_000, True), (10_000, False), (100_000, True)):
        if not results.has(rows=rows, compiled=compiled):
            cost, peak = with_peak_memory(step_cost, rows, compiled)
            results.add({"rows": rows, "compiled": compiled, **cost, "peak_mb": peak})
    for seed in options.sac_seeds:
        if not rival.has(seed=seed):
            rival.add({"seed": seed} | soft_actor_critic(seed, options.sac_seconds))


if __name__ == "__main__":
    main()
