"""The policy as an ONNX file, and how it compares with the planner on the model."""

import logging
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from statistics import fmean

import torch
from torch import Tensor, nn

from proxygp.control.data.experience import Transitions
from proxygp.control.knowledge import Knowledge
from proxygp.control.learner.module import PolicyModule
from proxygp.control.learner.value import Value
from proxygp.control.search import Search
from proxygp.errors import InputError
from proxygp.runtime import stream

_TRIALS, _STEPS = 8, 60


def require_onnx() -> None:
    if not all(map(find_spec, ("onnx", "onnxscript"))):
        raise InputError("Exporting needs the extra onnx: scripts/setup.sh onnx")


def as_onnx(policy: PolicyModule) -> bytes:
    sizes = policy.observation_size, policy.target_size, policy.memory_size
    named = zip(("observation", "target", "memory"), sizes, strict=True)
    inputs = {name: torch.zeros(2, size) for name, size in named if size}
    graph = _Graph(policy.float(), list(inputs)).eval()
    batch, level = torch.export.Dim("batch"), logging.root.manager.disable
    logging.disable(logging.WARNING)  # the exporter lists what it lacks for other libraries
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                graph,
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=["action", "next_memory"][: 1 + ("memory" in inputs)],
                dynamic_shapes=(tuple({0: batch} for _ in inputs),),
                opset_version=18,
                dynamo=True,
                verbose=False,
            )
    finally:
        logging.disable(level)
    assert program is not None
    return bytes(program.model_proto.SerializeToString())


def scores_on_model(knowledge: Knowledge, value: Value, seen: Transitions) -> dict[str, float]:
    """The mean reward for a step, from the same starts and under the same noise."""
    world, seed = knowledge.world, knowledge.recipe.model.seed
    assert world is not None
    generator = stream(seed, "export")
    states = world.situations(seen, generator).states
    starts = states[torch.randint(len(states), (_TRIALS,), generator=generator)]
    idle = torch.zeros(world.task.actions.size, device=world.device)

    def planner() -> Callable[[Tensor], Tensor]:
        search = Search(world.task.actions, stream(seed, "export plans"))
        return lambda state: search(knowledge, world, state.cpu(), explore=False)[0].to(idle)

    def policy() -> Callable[[Tensor], Tensor]:
        return lambda state: value.actions(state[None], idle)[0]

    def played(trial: int, act: Callable[[Tensor], Tensor]) -> float:
        state, total, alive = starts[trial].to(world.device), 0.0, 1.0
        noise = stream(seed, "export noise", trial)
        for _ in range(_STEPS):
            many = state.expand(world.paths, -1), act(state).expand(world.paths, -1)
            steps, path = world.step(*many, noise=noise), trial % world.paths
            assert steps.rewards is not None
            state, total = steps.next_states[path], total + alive * float(steps.rewards[path])
            alive *= 1 if steps.ending is None else 1 - float(steps.ending[path])
        return total / _STEPS

    with torch.no_grad(), knowledge.threads():
        return {
            player.__name__: fmean(played(trial, player()) for trial in range(_TRIALS))
            for player in (policy, planner)
        }


class _Graph(nn.Module):
    def __init__(self, policy: PolicyModule, names: list[str]) -> None:
        super().__init__()
        self.policy, self._names = policy, names

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        results = self.policy(inputs[0], **dict(zip(self._names[1:], inputs[1:], strict=True)))
        return tuple(part.float() for part in (results if self.policy.memory_size else [results]))
