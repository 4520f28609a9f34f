"""Loads a cheetah that was trained to run, with the reward "hold 2 m/s", and takes no new step."""

from pathlib import Path

import gymnasium
import numpy as np
import torch
from common import Results, parser
from torch import Tensor

from proxygp import Agent

SPEED, FORWARDS = 2.0, 8  # the observation's entry for the speed


def hold(state: Tensor, action: Tensor, next_state: Tensor) -> Tensor:
    return -(next_state[..., FORWARDS] - SPEED).abs()


def main() -> None:
    arguments = parser(__doc__, "new_reward")
    arguments.add_argument("run", type=Path)
    options = arguments.parse_args()
    torch.set_num_threads(1)
    agent, env = Agent.load(options.run, reward=hold), gymnasium.make("HalfCheetah-v5")
    speeds = []
    for seed in (10, 11):
        agent.reset()
        observation, done = env.reset(seed=seed)[0], False
        while not done:
            observation, _, _, done, info = env.step(agent.act(observation, explore=False))
            speeds.append(info["x_velocity"])
    errors = {
        "speed": float(np.mean(speeds)),
        "error": float(np.abs(np.array(speeds) - SPEED).mean()),
    }
    Results(options.output).add({"seed": agent.seed, "rows": agent.experience.size} | errors)


if __name__ == "__main__":
    main()
