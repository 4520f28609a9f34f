"""Time and peak memory of the dynamics model from 3,000 to 30,000 transitions."""

import time

import gymnasium
import torch
from common import Results, parser, with_peak_memory
from datasets import cartpole_transitions

from proxygp import Agent
from proxygp.control import cartpole
from proxygp.control.data.experience import Transitions


def measure(rows: int) -> dict[str, float]:
    """The CPU time of the first tuning and fit, then of one update by ten more transitions."""
    torch.set_num_threads(1)
    states, actions, after = cartpole_transitions(rows, 10)
    none = torch.zeros(rows).double()
    seen = Transitions(none, states, actions, cartpole.reward(states, actions, after), after, none)
    env = gymnasium.make("proxygp/CartpoleSwingUp-v0")
    agent, seconds = Agent(env, cartpole.reward, seed=10, angles=[2], device="cpu"), {}
    for name, part in (("first_seconds", slice(-10)), ("update_seconds", slice(-10, None))):
        agent.experience.add(seen.take(part))
        started = time.process_time()
        agent.learn()
        agent.objective()
        seconds[name] = time.process_time() - started
    return seconds


def main() -> None:
    results = Results(parser(__doc__, "refit").parse_args().output)
    for rows in (3000, 10_000, 30_000):
        if not results.has(transitions=rows):
            times, peak = with_peak_memory(measure, rows)
            results.add({"transitions": rows, **times, "peak_mb": peak})


if __name__ == "__main__":
    main()
