"""The time of one random-shooting plan, 1000 × 60, against an eager loop over the 20 networks."""

import statistics
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium
import torch
from common import Results, parser
from datasets import cartpole_transitions
from torch import Tensor

from proxygp import Agent
from proxygp.control import cartpole
from proxygp.control.worlds.posterior import PosteriorDynamics
from proxygp.posteriors.anchored import Anchored

START = torch.tensor([0, 0, torch.pi, 0])


def trained_agent(**settings: Any) -> Agent:
    """With the thesis's model and planner, after 600 transitions."""
    thesis: dict[str, Any] = {"prior": "default", "standardize": False, "retune": False}
    thesis |= {"width": 50, "members": 5}
    thesis |= {"explore": 0, "calibrate_online": False, "paths": 1, "random_episodes": 1}
    agent = Agent(
        gymnasium.make("proxygp/CartpoleSwingUp-v0"),
        cartpole.reward,
        seed=10,
        planner="random_shooting",
        device="cpu",
        angle_features=False,
        **thesis | settings,
    )
    agent.reset()
    for state, action, after in zip(*cartpole_transitions(600, 10), strict=True):
        reward = float(cartpole.reward(state, action, after))
        agent.observe(state.numpy(), action.numpy(), reward, after.numpy())
    agent.reset()
    return agent


def eager_loop(agent: Agent) -> Callable[[Tensor], Tensor]:
    """The returns under the same networks, as they would be written without batching."""
    assert isinstance(agent.dynamics, PosteriorDynamics)
    model = agent.dynamics.model
    assert isinstance(model.posterior, Anchored)
    width, inputs = model.settings.width, len(model.inputs)
    networks = [
        [
            (w.view(width, inputs), b, v)
            for w, b, v in (member.split([width * inputs, width, width]) for member in output)
        ]
        for output in model.posterior.networks.unwhitened(model.posterior.weights)
    ]

    def returns(actions: Tensor) -> Tensor:
        states = [START.expand(actions.shape[-1], -1)]
        for action in actions:
            x = torch.cat([states[-1], action.mT], 1)
            changes = [
                torch.stack([torch.addmm(b, x, w.mT).erf() @ v for w, b, v in members]).mean(0)
                for members in networks
            ]
            states.append(states[-1] + torch.stack(changes, 1))
        path = torch.stack(states)
        return cartpole.reward(path[:-1], actions.mT, path[1:]).sum(0)

    return returns


def median_seconds(jobs: Mapping[Any, Callable[[], object]], repeats: int) -> dict[Any, float]:
    """CPU time. The jobs are interleaved, so that drift in the machine hits all alike."""
    times: dict[Any, list[float]] = {name: [] for name in jobs}
    for _ in range(repeats):
        for name, job in jobs.items():
            job()  # the second call finds warm caches, as in an episode
            started = time.process_time()
            job()
            times[name].append(time.process_time() - started)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def main() -> None:
    arguments = parser(__doc__, "planning")
    arguments.add_argument("--repeats", type=int, default=5)
    options = arguments.parse_args()
    results = Results(options.output)
    if results.has(rollout="eager loop"):
        return
    torch.set_num_threads(1)
    agents = {
        f"{name}, {propagation}": trained_agent(compiled=compiled, propagation=propagation)
        for name, compiled in (("plain", False), ("compiled", True))
        for propagation in ("mean", "sampled")
    }
    agent, actions = agents["compiled, mean"], 2 * torch.rand(60, 1, 1000) - 1
    eager, objective = eager_loop(agent), agent.objective()
    assert objective is not None
    ours = objective.starting_at(START.double(), explore=False)
    torch.testing.assert_close(ours(actions).float(), eager(actions), atol=0.2, rtol=0)

    act = agent.recipe.search(guided=False).policy(1, torch.Generator().manual_seed(10))
    jobs = {name: partial(own.act, START.numpy()) for name, own in agents.items()}
    medians = median_seconds({"eager loop": partial(act, eager), **jobs}, options.repeats)
    for name, median in medians.items():
        speed = {"milliseconds": 1000 * median, "speedup": medians["eager loop"] / median}
        results.add({"rollout": name} | speed)


if __name__ == "__main__":
    main()
