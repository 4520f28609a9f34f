"""The architecture of a module. Its twin is estimated from draws of the module itself.

The final layer is linear and Gaussian, so it is averaged over exactly: the kernel is
σ²_w E[φ(a)·φ(b)] + σ²_b, where φ is that layer's input. Only the expectation needs draws.
"""

import math
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.quasirandom import SobolEngine

from proxygp.errors import InputError
from proxygp.priors.architecture import Architecture, Values
from proxygp.priors.modules.anatomy import dissect, refuse_untreatable
from proxygp.priors.modules.runner import TABLE, Form, Runner
from proxygp.priors.options import OUTPUT, PLAIN, WEIGHTS, Setting
from proxygp.priors.units.base import Draw, mean_squares
from proxygp.runtime import plain_autograd, stream, stream_seed
from proxygp.settings import MODULE

_DRAWS, _LEAST_DRAWS, _MOST_DRAWS = 16, 4, 64
_LEAST_FEATURES, _MOST_FEATURES = 1024, 16384  # over all draws
_CHUNK_ACTIVATIONS = 2**23
_TYPICAL_ROWS = 64
_SOBOL_INPUTS = 1000
_PADDING = 1e-6  # of the embedding's deviation: zero would have no density


class ModuleArchitecture(Architecture):
    """Each tensor has a variance, `<its name>_variance`, or with `ard` one for each column read."""

    def __init__(
        self, module: nn.Module, inputs: int, form: Form = TABLE, *, ard: bool = True, seed: int = 0
    ) -> None:
        self.expression, self.input_dim, self.seed = MODULE, inputs, seed
        self.ard, self.output_bias = ard, False
        self.atoms, self.terms, self.labels = [], [], []
        refuse_untreatable(module)
        with plain_autograd():
            self.runner = Runner(module)
            self.anatomy = anatomy = dissect(self.runner, inputs, form.shape)
        self.form = form._replace(integer=self.runner.form.integer)
        # The inputs that may be standardised: those columns of a table that are not codes.
        self.amounts = ~anatomy.codes & (not form.shape)
        self.weights = anatomy.weights
        self.outputs, self.width = self.weights[anatomy.head_weight].shape
        self._head = [name for name in (anatomy.head_weight, anatomy.head_bias) if name]
        self.output_keys = [_key(name) for name in self._head]
        self.settings = {_key(name): self._setting(name) for name in self.weights}
        self.size = sum(weight.shape.numel() for weight in self.weights.values())
        features = min(max(_DRAWS * self.width, _LEAST_FEATURES), _MOST_FEATURES)
        self.draws = min(max(math.ceil(features / self.width), _LEAST_DRAWS), _MOST_DRAWS)
        if self.weights[anatomy.head_weight].reader is not None:  # nothing before it is drawn
            self.draws = 1
        self._last: tuple[Values, Tensor, Tensor] | None = None
        with plain_autograd():
            self.runner.choose_path(self.drawn(self.fixed_values(), 2, 0))

    def __repr__(self) -> str:
        return f"ModuleArchitecture({self.runner.module!r})"

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k != "_normals"} | {"_last": None}

    def deviations(self, values: Values) -> dict[str, Tensor]:
        """Each tensor's, in its shape. The final layer's values may have a row for each output."""
        result = {}
        for name, weight in self.weights.items():
            deviation = values[_key(name)].sqrt()
            flat = deviation.expand(self._matrix(name, self.outputs)).reshape(weight.shape)
            result[name] = self._padded(name, flat[None])[0]
        return result

    def drawn(self, values: Values, count: int, seed: int) -> dict[str, Tensor]:
        """The parameters of `count` networks."""
        return self._scaled(values, self._standard(count, seed))

    def features(
        self, values: Values, x: Tensor, normals: dict[str, Tensor] | None = None
    ) -> Tensor:
        """`[rows, features]`, whose inner products estimate E[φ(a)·φ(b)]. Differentiable."""
        parameters = self._scaled(values, normals or self._normals, x.device)
        head = self.anatomy.head
        step = max(16, _CHUNK_ACTIVATIONS // (self.draws * self.anatomy.activations))
        hidden = torch.cat([self.runner(parameters, part, head) for part in x.split(step)], 1)
        return hidden.transpose(0, 1).flatten(1).double() / math.sqrt(self.draws)

    def head_variances(self, values: Values) -> tuple[Tensor, Tensor]:
        """Those of the final layer's weights, `[1 or width]`, and of its bias."""
        weight, *bias = (values[key] for key in self.output_keys)
        return weight, bias[0] if bias else weight.new_zeros(1)

    def covariance(self, values: Values, a: Tensor, b: Tensor, diag: bool = False) -> Tensor:
        def of(x: Tensor) -> Tensor:
            return self.features(values, x.flatten(0, -2)).unflatten(0, x.shape[:-1])

        # Predictions come in many blocks, against the same training rows.
        last = self._last
        right = last[2] if last and last[0] is values and last[1] is b else of(b)
        self._last = None if right.requires_grad else (values, b, right)
        weight, bias = self.head_variances(values)
        left = (right if a is b else of(a)) * weight
        return ((left * right).sum(-1) if diag else left @ right.mT) + bias

    def typical_values(self, x: Tensor, target_variance: float) -> dict[str, Tensor]:
        """Fan-in variances, fitted to the size of each column and of the final layer's input."""
        values, x = {key: v.to(x) for key, v in self.fixed_values().items()}, x[:_TYPICAL_ROWS]
        first = {name: value[0] for name, value in self._scaled(values, self._normals).items()}
        with torch.no_grad():
            given = {call.name: call.given for call in self.runner.trace(first, x)[1]}
            for name, weight in self.weights.items():
                if weight.reader is not None and (read := given[weight.reader]) is not None:
                    squares = mean_squares(read.mT.double())
                    values[_key(name)] /= squares if self.ard else squares.mean()
            weight_key, *bias_key = self.output_keys
            squares = self.features(values, x).square() * values[weight_key]
        values[weight_key] *= target_variance / (float(squares.sum(1).mean()) or 1.0)
        return values | {key: x.new_tensor([0.1 * target_variance]) for key in bias_key}

    def periods(self) -> dict[str, tuple[int, ...]]:
        return {}

    def network(self, values: Values, x: Tensor, width: int, draw: Draw) -> Tensor:
        drawn = {n: draw(values[_key(n)][..., None], *self._matrix(n, 1)) for n in self.weights}
        if not x.shape[-1]:  # the caller wants only to see the draws
            return x.new_zeros(0)
        batch = drawn[self.anatomy.head_weight].shape[:-2]
        flat = {name: own.reshape(-1, *self.weights[name].shape) for name, own in drawn.items()}
        rows = x.mT if x.dim() == 2 else x.mT.expand(*batch, -1, -1).flatten(0, -3)
        result = self.runner(self._completed(flat), rows)
        return result.to(x).mT.unflatten(0, batch).squeeze(-2)

    def network_size(self, width: int, heads: int = 1) -> int:
        return self.size

    def activations(self, width: int) -> int:
        return self.anatomy.activations

    def state(self) -> dict[str, Any]:
        """What a module that is built again may lack, and marks by which to know it."""
        module = self.runner.module
        fixed = {n: value for n, value in module.named_parameters() if n not in self.weights}
        fixed_values = fixed | dict(module.named_buffers())
        return {
            "shapes": {name: list(weight.shape) for name, weight in self.weights.items()},
            "fixed": {name: value.detach().cpu().clone() for name, value in fixed_values.items()},
            "means": {n: own.mean for n, own in self.weights.items() if own.mean is not None},
            "fingerprint": self._fingerprint(self.runner.probe),
        }

    def restore(self, state: dict[str, Any]) -> None:
        module, own = self.runner.module, self.state()
        tensors = dict(module.named_parameters()) | dict(module.named_buffers())
        found, wanted = (
            each["shapes"] | {name: list(value.shape) for name, value in each["fixed"].items()}
            for each in (own, state)
        )
        advice = "Pass the module that the model was fitted with."
        for name in wanted | found:
            if (here := found.get(name, "absent")) != (there := wanted.get(name, "absent")):
                raise InputError(f"{name} is {here} in this module, and was {there}. {advice}")
        if own["shapes"].keys() != state["shapes"].keys():
            raise InputError(f"Other parameters are frozen in this module. {advice}")
        for name, value in state["fixed"].items():
            tensors[name].detach().copy_(value)
        for name, mean in state["means"].items():
            self.weights[name] = self.weights[name]._replace(mean=mean)
        # Up to format 3, a module that was fitted on integers was marked at whole numbers.
        marks = map(self._fingerprint, (self.runner.probe, self.runner.probe.round()))
        if not any(torch.allclose(own, state["fingerprint"], 1e-3, 1e-3, True) for own in marks):
            raise InputError(f"This module has the same weights, and another function. {advice}")

    def twin_draws(self, index: int) -> dict[str, Tensor]:
        """Standard normals. With these fixed, the kernel is a function of the scales alone."""
        seed = stream_seed(self.seed, "twin", index)
        normals = self._standard(self.draws, seed)
        # A quasi-random first layer spreads its units' bends evenly among the rows.
        for name, weight in self.weights.items():
            if weight.reader is not None and weight.shape[1] < _SOBOL_INPUTS:
                units, inputs = weight.shape
                engine = SobolEngine(1 + inputs, True, stream_seed(seed, name))
                points = torch.special.ndtri(engine.draw(self.draws * units).clamp(1e-6, 1 - 1e-6))
                points = points.view(self.draws, units, -1).to(self.runner.dtype)
                normals[name] = points[..., 1:].contiguous()
                if (bias := name.removesuffix("weight") + "bias") in normals:
                    normals[bias] = points[..., 0].contiguous()
        return normals

    @cached_property
    def _normals(self) -> dict[str, Tensor]:
        with plain_autograd():
            return self.twin_draws(0)

    def _standard(self, count: int, seed: int) -> dict[str, Tensor]:
        generator = stream(seed, "twin")
        return {
            name: torch.randn(count, *weight.shape, generator=generator).to(self.runner.dtype)
            for name, weight in self.weights.items()
        }

    def _scaled(
        self, values: Values, normals: dict[str, Tensor], device: torch.device | None = None
    ) -> dict[str, Tensor]:
        scaled = {}
        for name, normal in normals.items():
            deviation = values[_key(name)].sqrt().to(device, normal.dtype)
            deviation = deviation if len(deviation) > 1 else deviation[0]
            scaled[name] = normal.to(deviation.device) * deviation
        return self._completed(scaled)

    def _completed(self, centred: dict[str, Tensor]) -> dict[str, Tensor]:
        padded = {name: self._padded(name, value) for name, value in centred.items()}
        return {
            name: value if (mean := self.weights[name].mean) is None else value + mean.to(value)
            for name, value in padded.items()
        }

    def _padded(self, name: str, batch: Tensor) -> Tensor:
        if (row := self.weights[name].padding) is None:
            return batch
        factors = torch.ones(batch.shape[1], 1)
        factors[row] = _PADDING
        return batch * factors.to(batch)

    def _matrix(self, name: str, heads: int) -> tuple[int, int]:
        shape = self.weights[name].shape
        if name in self._head:
            return heads, shape.numel() // self.outputs
        return (shape[0], shape[1]) if len(shape) == 2 else (1, shape.numel())

    def _setting(self, name: str) -> Setting:
        weight = self.weights[name]
        count = weight.shape[1] if weight.reader is not None and self.ard else 1
        hyperprior = WEIGHTS if weight.is_matrix else PLAIN
        if name == self.anatomy.head_weight and weight.reader is None:
            hyperprior = OUTPUT
        return Setting((weight.variance,) * count, False, hyperprior)

    def _fingerprint(self, rows: Tensor) -> Tensor:
        values = {key: torch.tensor(own.value[:1]) for key, own in self.settings.items()}
        return self.runner(self.drawn(values, 1, 0), rows).detach().float()


def _key(name: str) -> str:
    return f"{name}_variance"
