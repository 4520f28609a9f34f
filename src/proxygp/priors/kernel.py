"""An architecture's covariance as a GPyTorch kernel."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from proxygp.errors import InputError

with warnings.catch_warnings():
    # GPyTorch's linear algebra calls it as it loads, which no user can change.
    warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")
    import gpytorch


class ArchitectureKernel(gpytorch.kernels.Kernel):
    """Each hyperparameter is its starting value times the exponential of a free parameter."""

    def __init__(
        self,
        covariance: Callable[[Mapping[str, Tensor], Tensor, Tensor, bool], Tensor],
        input_dim: int,
        values: Mapping[str, Tensor],
        batch_shape: torch.Size,
        active_dims: Sequence[int] | None = None,
    ) -> None:
        if active_dims is not None:
            active_dims = torch.as_tensor(active_dims).reshape(-1).tolist()
            if len(active_dims) != input_dim:
                raise InputError(
                    f"active_dims lists {len(active_dims)} columns, and the architecture reads "
                    f"{input_dim}. Build it with input_dim={len(active_dims)}."
                )
        super().__init__(batch_shape=batch_shape, active_dims=active_dims)
        self._covariance, self.input_dim = covariance, input_dim
        self._sizes = {key: value.shape[-1] for key, value in values.items()}
        start = torch.cat([value.expand(*batch_shape, -1) for value in values.values()], -1)
        self.register_buffer("start", start.detach())
        self.register_parameter("log_change", torch.nn.Parameter(torch.zeros(start.shape)))

    def values(self) -> dict[str, Tensor]:
        """The present hyperparameters, by name."""
        current = self.start * self.log_change.to(self.start).exp()
        return dict(zip(self._sizes, current.split(list(self._sizes.values()), -1), strict=True))

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        if params.get("last_dim_is_batch"):
            raise InputError("last_dim_is_batch is not supported. Sum units with dims=[...].")
        if x1.shape[-1] != self.input_dim:
            raise InputError(
                f"The kernel was built for {self.input_dim} inputs and got "
                f"{x1.shape[-1]}. Build the architecture with input_dim={x1.shape[-1]}."
            )
        values = {key: value.to(x1) for key, value in self.values().items()}
        return self._covariance(values, x1, x2, diag)

    def __call__(self, x1: Tensor, x2: Tensor | None = None, *args: Any, **params: Any) -> Any:
        # Given unbatched inputs, GPyTorch mistakes a square batch of diagonals for a matrix.
        if self.batch_shape:
            x1, x2 = (x if x is None else self._batched(x) for x in (x1, x2))  # type: ignore[assignment]
        return super().__call__(x1, x2, *args, **params)

    def _batched(self, x: Tensor) -> Tensor:
        x = x[:, None] if x.dim() == 1 else x
        return x.expand(*torch.broadcast_shapes(self.batch_shape, x.shape[:-2]), -1, -1)
