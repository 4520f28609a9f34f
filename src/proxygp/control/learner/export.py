"""The policy as an ONNX file."""

import json
import logging
import warnings
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from proxygp.control.learner.module import PolicyModule
from proxygp.control.recipe import Recipe
from proxygp.errors import InputError


def require_onnx() -> None:
    if not all(map(find_spec, ("onnx", "onnxscript"))):
        raise InputError("Exporting needs the extra onnx: scripts/setup.sh onnx")


def as_onnx(policy: PolicyModule, recipe: Recipe) -> bytes:
    sizes = {
        name: getattr(policy, f"{name}_size")
        for name in ("observation", "target", "disturbance", "memory")
    }
    inputs = {name: torch.zeros(2, size) for name, size in sizes.items() if size}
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
    _clear_notes(model := program.model_proto)
    for key, value in _description(recipe).items():
        model.metadata_props.add(key=key, value=json.dumps(value, ensure_ascii=False))
    return bytes(model.SerializeToString())


def _description(recipe: Recipe) -> dict[str, Any]:
    task, names, targets = recipe.task, recipe.task.names, recipe.targets
    aims = task.tracked or [f"target_{i}" for i in range(recipe.target_size)]
    bounds, limits = torch.stack(task.actions.ends, 1).tolist(), recipe.settings.limits or {}
    served = [] if targets is None else torch.stack(targets.aminmax(dim=0), 1).tolist()
    return names._asdict() | {
        "target": aims,
        "target_ranges": dict(zip(aims, served, strict=True)),
        "bounds": dict(zip(names.action, bounds, strict=True)),
        "limits": {names.observation[entry]: own for entry, own in limits.items()},
        "max_action_change": recipe.settings.max_action_change,
    }


def _clear_notes(message: Any) -> None:
    """The exporter notes where each part came from, with the paths of this machine."""
    for field, value in message.ListFields():
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.message_type is not None:
            for part in [value] if hasattr(value, "ListFields") else value:
                _clear_notes(part)


class _Graph(nn.Module):
    def __init__(self, policy: PolicyModule, names: list[str]) -> None:
        super().__init__()
        self.policy, self._names = policy, names

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        results = self.policy(inputs[0], **dict(zip(self._names[1:], inputs[1:], strict=True)))
        return tuple(part.float() for part in (results if self.policy.memory_size else [results]))
