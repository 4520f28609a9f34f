"""Anchored ensembles: every output and member in one batched module."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from proxygp.posteriors.anchored.lbfgs import Objective
from proxygp.posteriors.anchored.native import NativeNetworks, SquaredError
from proxygp.priors.architecture import Architecture
from proxygp.proxy.gp import Prior

_CHUNK_ACTIVATIONS = {"cpu": 2**19, "cuda": 2**26}


class AnchoredEnsemble(nn.Module):
    """Member j minimises Σ_i (y_i − f(x_i))² / σ²_ε + Σ_p (θ_p − anchor_jp)² / σ²_p.

    Weights and anchors, `[outputs, members, size]`, are stored as θ / σ. Every anchor is then a
    standard normal draw, and stays a draw from the prior when the prior changes.
    """

    anchors: Tensor
    scales: Tensor
    noise: Tensor

    def __init__(
        self,
        architecture: Architecture,
        priors: Sequence[Prior],
        width: int,
        anchors: Tensor,
        compiled: bool = True,
    ) -> None:
        super().__init__()
        self.architecture, self.width, self.compiled = architecture, width, compiled
        self._shapes = architecture.weight_shapes(width)
        self.weights = nn.Parameter(anchors.clone(), requires_grad=False)
        self.register_buffer("anchors", anchors)
        self.register_buffer("scales", None, persistent=False)
        self.register_buffer("noise", None, persistent=False)
        self.set_priors(priors)

    @staticmethod
    def draw_anchors(
        architecture: Architecture,
        width: int,
        outputs: int,
        members: int,
        generator: torch.Generator,
    ) -> Tensor:
        size = sum(rows * columns for rows, columns in architecture.weight_shapes(width))
        return torch.randn(outputs, members, size, generator=generator, dtype=torch.float32)

    def set_priors(self, priors: Sequence[Prior]) -> None:
        """Transfer each output's variances to its groups of weights."""
        self._values = {
            key: torch.stack([prior.values[key] for prior in priors])[:, None].to(self.anchors)
            for key in priors[0].values
        }
        scales = []

        def record(variance: Tensor, rows: int, columns: int) -> Tensor:
            scale = variance.mT.sqrt().expand(len(priors), 1, rows, columns)
            scales.append(scale.flatten(-2))
            return scale

        no_points = self.anchors.new_zeros(self.architecture.input_dim, 0)
        self.architecture.network(self._values, no_points, self.width, record)
        self.scales = torch.cat(scales, -1)
        self.noise = self.anchors.new_tensor([[prior.noise] for prior in priors])

    def native(self) -> NativeNetworks | None:
        return NativeNetworks.build(self) if self.compiled else None

    def unwhitened(self) -> Tensor:
        """The weights θ themselves."""
        return self.weights * self.scales

    def forward(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        """Map `[inputs, rows]` or `[members, inputs, rows]` to `[outputs, members, rows]`."""
        weights = self.unwhitened() if weights is None else weights
        pieces = iter(weights.split([rows * columns for rows, columns in self._shapes], -1))

        def take(variance: Tensor, rows: int, columns: int) -> Tensor:
            return next(pieces).unflatten(-1, (rows, columns))

        return self.architecture.network(self._values, x, self.width, take)

    def predict(self, x: Tensor) -> Tensor:
        """`[outputs, members, rows]` for `[rows, inputs]`, in bounded memory."""
        weights, columns = self.unwhitened(), x.to(self.anchors).mT
        # Filled in place: many small results among large temporaries would fragment the heap.
        result = weights.new_empty(*weights.shape[:2], len(x))
        for rows in self._chunks(len(x)):
            result[..., rows] = self(columns[:, rows], weights)
        return result

    def jacobian(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        """∂f/∂(whitened weights) at `[rows, inputs]`, as `[outputs, members, rows, size]`."""
        members, rows = self.anchors.shape[1], len(x)
        whitened = self.weights if weights is None else weights.view_as(self.weights)
        # With a copy of each network for every row, one backward pass separates the rows.
        copies = (whitened * self.scales).repeat_interleave(rows, 1).requires_grad_()
        with torch.enable_grad():
            total = self(x.to(copies).repeat(members, 1)[..., None], copies).sum()
        (gradient,) = torch.autograd.grad(total, copies, create_graph=x.requires_grad)
        return (gradient * self.scales).unflatten(1, (members, rows))

    def objective(self, x: Tensor, y: Tensor, mask: Tensor | None = None) -> Objective:
        """Every network's loss and gradient, as a function of all whitened weights.

        `y` and `mask` broadcast to `[outputs, members, rows]`. `mask` weighs each squared error.
        """
        outputs, members, _ = self.anchors.shape
        x = x.to(self.anchors).mT
        y = y.to(x).expand(outputs, members, -1)
        mask = torch.ones_like(y) if mask is None else mask.to(x).expand_as(y)
        native = self.native()
        squared_error = (native or self).squared_error(x, y, mask)
        slope = self.scales / self.noise[..., None]

        def evaluate(point: Tensor) -> tuple[Tensor, Tensor]:
            weights = point.view_as(self.anchors)
            error, gradient = squared_error(weights * self.scales)
            drift = weights - self.anchors
            cost = error / self.noise + torch.linalg.vecdot(drift, drift)
            return cost.flatten(), gradient.mul_(slope).add_(drift, alpha=2).flatten(0, 1)

        return evaluate

    def squared_error(self, x: Tensor, y: Tensor, mask: Tensor) -> SquaredError:
        """The plain path, which serves every architecture and device."""

        def evaluate(weights: Tensor) -> tuple[Tensor, Tensor]:
            weights = weights.detach().requires_grad_()
            errors = weights.new_zeros(weights.shape[:2], dtype=torch.float64)
            gradient = torch.zeros_like(weights)
            with torch.enable_grad():
                for rows in self._chunks(x.shape[-1]):
                    residual = self(x[:, rows], weights) - y[..., rows]
                    error = (residual.square() * mask[..., rows]).sum(-1)
                    gradient += torch.autograd.grad(error.sum(), weights)[0]
                    errors += error.detach()
            return errors, gradient

        return evaluate

    def _chunks(self, rows: int) -> list[slice]:
        outputs, members, _ = self.anchors.shape
        per_row = outputs * members * sum(height for height, _ in self._shapes)
        step = max(64, _CHUNK_ACTIVATIONS[self.anchors.device.type] // per_row * 2)
        return [slice(start, start + step) for start in range(0, rows, step)]
