"""Updates that are replayed as CUDA graphs, against the same updates made one by one."""

import gymnasium
import numpy as np
import pytest
import torch

from proxygp import Agent
from proxygp.control.data.experience import Transitions
from proxygp.nets import graphs

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def reading_back(state, action, after):
    return after[..., 1] * torch.tensor([2.0]).to(after) / float(action.abs().max() > -1)


def learned(actions, size, **keys):
    """From rows with an angle, a flag and endings. The second update meets settled networks."""
    env = gymnasium.Env()
    env.observation_space, env.action_space = gymnasium.spaces.Box(-9, 9, (size,)), actions
    small = {"width": 32, "batch": 32, "imagined": 16, "traced": 8, "trace_steps": 2}
    agent = Agent(
        env, angles=[0], value=True, prior="default", device="cuda", random_steps=60,
        learner=small, world={"own_networks": 4}, **keys,
    )  # fmt: skip
    generator = torch.Generator().manual_seed(0)
    for _ in range(2):
        states = torch.rand(80, size, generator=generator).double()
        taken = torch.stack([agent.task.actions.random(generator) for _ in states]).double()
        after = 0.9 * states + 0.1 * taken[:, :1]
        states[:, 2], after[:, 2] = states[:, 2].round(), after[:, 2].round()
        ended = (after[:, 1] > 0.8).double()
        agent.experience.add(Transitions(0 * ended, states, taken, after[:, 1], after, ended))
        agent.learn()
    dynamics, networks = agent.dynamics, agent.knowledge.value.networks
    return [*dynamics._motion.stacks.values(), dynamics._outcomes._network, *networks.stacks]


@pytest.mark.parametrize(
    ("actions", "size", "keys", "kinds"),
    [
        (gymnasium.spaces.Box(-1, 1, (3,)), 3, {}, {"fit", "step", "update"}),
        (gymnasium.spaces.Box(-1, 1, (3,)), 6, {}, {"fit", "step", "update"}),
        (gymnasium.spaces.Discrete(3), 3, {}, {"fit", "step", "update"}),
        (gymnasium.spaces.Box(-1, 1, (3,)), 3, {"reward": reading_back}, {"fit"}),
    ],
)
def test_replayed_updates_learn_what_single_ones_do(monkeypatch, actions, size, keys, kinds):
    captured, replayed = set(), graphs._replayed

    def noted(step, *arguments):
        captured.add(getattr(step, "func", step).__name__)
        return replayed(step, *arguments)

    monkeypatch.setattr(graphs, "_replayed", noted)
    fast = learned(actions, size, **keys)
    assert captured == kinds
    monkeypatch.setattr(graphs, "_LEAST_REPLAYS", np.inf)
    for mine, plain in zip(fast, learned(actions, size, **keys), strict=True):
        assert mine.steps == plain.steps
        torch.testing.assert_close(mine.weights, plain.weights, atol=1e-5, rtol=0)
