"""What a step of a long run costs: planning, the simulator and learning.

To compare with another commit, run it with that checkout's `src` on PYTHONPATH, and a `--label`.
"""

import time

import gymnasium
import torch
from common import Results, parser, with_peak_memory

from proxygp import Agent

START = 300


def step_cost(task: str, rows: int, threads: int, compiled: bool, steps: int) -> float:
    """Milliseconds on the clock, once `rows` transitions are known."""
    torch.set_num_threads(threads)
    env = gymnasium.make(task)
    agent = Agent(env, seed=10, device="cpu", value=True, compiled=compiled, retune=False)
    agent.train(env, START, progress=False)
    # Copies of the random start stand in for a long past. Learning from them all is not timed.
    state = agent.state()
    state["experience"] *= rows // START
    for part in (state, state["dynamics"], state["value"]):
        part["rows"] = rows // START * START
    agent.restore(state)
    agent.reset()
    observation, started = env.reset(seed=10)[0], time.perf_counter()
    for _ in range(steps):
        after, reward, ended, *_ = env.step(action := agent.act(observation))
        agent.observe(observation, action, reward, after, ended)
        observation = env.reset()[0] if ended else after
    return 1000 * (time.perf_counter() - started) / steps


def main() -> None:
    arguments = parser(__doc__, "step_cost")
    arguments.add_argument(
        "--tasks", nargs="+", default=["HalfCheetah-v5", "Ant-v5", "Humanoid-v5"]
    )
    arguments.add_argument("--rows", type=int, default=20_000)
    arguments.add_argument("--threads", type=int, default=1)
    arguments.add_argument("--steps", type=int, default=300)
    arguments.add_argument("--plain", action="store_true", help="without the compiled path")
    arguments.add_argument("--label", default="present")
    options = arguments.parse_args()
    results = Results(options.output)
    for task in options.tasks:
        key = {"task": task, "rows": options.rows, "threads": options.threads}
        key["compiled"] = not options.plain
        if not results.has(label=options.label, **key):
            cost, peak = with_peak_memory(step_cost, *key.values(), options.steps)
            results.add({"label": options.label, **key, "milliseconds": cost, "peak_mb": peak})


if __name__ == "__main__":
    main()
