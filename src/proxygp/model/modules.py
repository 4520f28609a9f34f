"""A model whose architecture is a user's module."""

from dataclasses import replace

import torch
from torch import nn

from proxygp.errors import InputError, SettingError, about
from proxygp.imports import named
from proxygp.posteriors import POSTERIORS
from proxygp.priors.modules import Form, ModuleArchitecture
from proxygp.runtime import stream_seed
from proxygp.settings import Settings


def module_architecture(
    settings: Settings, inputs: int, outputs: int, form: Form
) -> ModuleArchitecture | None:
    if (module := settings.module) is None:
        return None
    if not POSTERIORS[settings.posterior].takes_modules:
        raise SettingError(
            "posterior", f"={settings.posterior} cannot train a module. Use posterior=anchored."
        )
    with about("module"):
        module = named(module) if isinstance(module, str) else module
        if not isinstance(module, nn.Module):
            module = _built(module, inputs, outputs, settings.seed)
        ard = settings.ard and settings.prior == "tuned"
        architecture = ModuleArchitecture(module, inputs, form, ard=ard, seed=settings.seed)
        if architecture.outputs != outputs:
            raise InputError(
                f"Its final layer has {architecture.outputs} outputs, and there are {outputs} to "
                f"learn. Give it {outputs}."
            )
    return architecture


def with_module(settings: Settings, module: ModuleArchitecture | None) -> Settings:
    """A module's outputs share its trunk. Its width sets the rate at which it can be trained."""
    if module is None:
        return settings
    fan_ins = (own.shape[1:].numel() for own in module.weights.values() if own.is_matrix)
    shared = settings.shared or module.outputs > 1
    return replace(settings, module=module, shared=shared, width=max(*fan_ins, 16))


def _built(build: object, inputs: int, outputs: int, seed: int) -> nn.Module:
    """Seeded, since the function may draw buffers or frozen weights."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(stream_seed(seed, "module"))
        try:
            return build(inputs, outputs)  # type: ignore[operator]
        except Exception as error:  # anything can go wrong in a user's function
            raise InputError(
                f"It must be a module, or a function from the numbers of inputs and outputs to "
                f"one. Calling it with ({inputs}, {outputs}) gave {type(error).__name__}: {error}"
            ) from error
