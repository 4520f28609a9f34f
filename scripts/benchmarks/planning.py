"""The time of one random-shooting plan, 1000 × 60, against an eager loop over the 20 networks."""

import statistics
import time
from contextlib import nullcontext
from functools import partial

import torch
from common import Results, parser
from datasets import cartpole_transitions
from torch import Tensor

from proxygp import Regressor
from proxygp.control.dynamics import LearnedDynamics, Rollout
from proxygp.control.planners import RandomShooting
from proxygp.control.returns import planned_returns
from proxygp.control.task import Task
from proxygp.control.task_settings import TaskSettings
from proxygp.runtime import serial_torch


def eager_loop(model: Regressor) -> Rollout:
    """The same networks, one after another, as they would be written without batching."""
    width, inputs = model.width, model.n_features_in_
    networks = [
        [
            (w.view(width, inputs), b, v)
            for w, b, v in (member.split([width * inputs, width, width]) for member in output)
        ]
        for output in model.ensemble_.unwhitened()
    ]

    def rollout(start: Tensor, actions: Tensor) -> Tensor:
        states = [start.expand(actions.shape[-1], -1)]
        for action in actions:
            x = torch.cat([states[-1], action.mT], 1)
            changes = [
                torch.stack([torch.addmm(b, x, w.mT).erf() @ v for w, b, v in members]).mean(0)
                for members in networks
            ]
            states.append(states[-1] + torch.stack(changes, 1))
        return torch.stack(states).mT

    return rollout


def main() -> None:
    arguments = parser(__doc__, "planning")
    arguments.add_argument("--repeats", type=int, default=40)
    options = arguments.parse_args()
    results = Results(options.output)
    regressor = Regressor(
        prior="default", standardize=False, calibrate=False, device="cpu", seed=10
    )
    model = LearnedDynamics(regressor, [], angle_features=False)
    model.learn(*cartpole_transitions(600, 10))
    settings = TaskSettings("proxygp/CartpoleSwingUp-v0", "proxygp.control.cartpole.reward")
    task, start = Task(settings, torch.device("cpu")), torch.tensor([0, 0, torch.pi, 0])
    actions = 2 * torch.rand(60, 1, 1000) - 1
    torch.testing.assert_close(
        model.rollout(False)(start, actions),
        eager_loop(regressor)(start, actions),
        atol=0.02,
        rtol=0,
    )
    act = RandomShooting(60, 1000).policy(1, torch.Generator().manual_seed(10))

    for threads in (2, 1):
        if results.has(threads=threads):
            continue
        torch.set_num_threads(threads)
        rollouts = {"eager loop": eager_loop(regressor)}
        for name, compiled in (("plain", False), ("compiled", True)):
            regressor.ensemble_.compiled = compiled
            rollouts |= {
                f"{name}, mean": model.rollout(False),
                f"{name}, sampled": model.rollout(True),
            }
        times: dict[str, list[float]] = {name: [] for name in rollouts}
        for _ in range(options.repeats):  # interleaved, so that drift in the machine hits all alike
            for name, rollout in rollouts.items():
                with torch.no_grad(), serial_torch() if "compiled" in name else nullcontext():
                    for _ in range(2):  # the second call finds warm caches, as in an episode
                        started = time.perf_counter()
                        act(partial(planned_returns, task, rollout, start))
                    times[name].append(time.perf_counter() - started)
        medians = {name: statistics.median(seconds) for name, seconds in times.items()}
        for name, median in medians.items():
            speed = {"milliseconds": 1000 * median, "speedup": medians["eager loop"] / median}
            results.add({"threads": threads, "rollout": name} | speed)


if __name__ == "__main__":
    main()
