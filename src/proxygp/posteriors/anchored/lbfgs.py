"""L-BFGS on a batch of independent problems, each with its own history and step size."""

from collections.abc import Callable

import torch
from torch import Tensor

Objective = Callable[[Tensor], tuple[Tensor, Tensor]]
"""Maps points `[batch, size]` to positive costs `[batch]` and their gradients."""

Preconditioner = Callable[[Tensor], Tensor]
"""Multiplies rows `[batch, 1, size]` by estimates of the inverse Hessians."""

HISTORY = 20
_ARMIJO = 1e-4


class BatchedLBFGS:
    """Every step is one evaluation for the whole batch.

    A problem whose trial point fails stays where it is and tries a shorter step next time, so
    none waits for another's line search.
    """

    def __init__(self, objective: Objective, start: Tensor) -> None:
        self.objective, self.point = objective, start
        self.cost, self.gradient = objective(start)
        self.restart(None)

    def restart(self, preconditioner: Preconditioner | None) -> None:
        """Forget the history, and start from the preconditioner if there is one."""
        self._curvature = _InverseHessian(self.gradient, preconditioner)
        self._length = torch.ones_like(self.gradient[:, :1])

    def step(self) -> None:
        move = self._curvature.times(self.gradient).mul_(-self._length)
        trial = self.point + move
        cost, gradient = self.objective(trial)
        promised = torch.linalg.vecdot(move, self.gradient).clamp_max_(0)
        accepted = cost <= self.cost + _ARMIJO * promised  # false for NaN
        self._curvature.update(move, gradient - self.gradient)
        self.cost = cost.where(accepted, self.cost)
        accepted = accepted[:, None]
        self.point = trial.where(accepted, self.point)
        self.gradient = gradient.where(accepted, self.gradient)
        self._length = torch.where(accepted, 1.0, 0.3 * self._length)


class _InverseHessian:
    """The two-loop recursion as five matrix products (Byrd, Nocedal and Schnabel's compact form).

    With moves S, gradient changes Y and R the upper triangle of SYᵀ in order of age, both loops
    are products with R⁻¹, which is kept up to date as pairs enter and leave a ring buffer.
    """

    def __init__(self, gradient: Tensor, preconditioner: Preconditioner | None) -> None:
        batch, size = gradient.shape
        self.moves = gradient.new_zeros(batch, HISTORY, size)
        self.changes = torch.zeros_like(self.moves)
        self.products = gradient.new_zeros(batch, 1, HISTORY)
        self.inverse = gradient.new_zeros(batch, HISTORY, HISTORY)
        self.scale = 0.1 / gradient.norm(dim=-1).clamp_min(1)[:, None, None]
        self.preconditioner = preconditioner
        self.slot = 0

    def times(self, vector: Tensor) -> Tensor:
        row = vector[:, None]
        alpha = row.bmm(self.moves.mT).bmm(self.inverse.mT)
        row = row.baddbmm(alpha, self.changes, alpha=-1)
        row = row * self.scale if self.preconditioner is None else self.preconditioner(row)
        beta = (alpha * self.products).baddbmm_(row, self.changes.mT, alpha=-1).bmm(self.inverse)
        return row.baddbmm_(beta, self.moves)[:, 0]

    def update(self, move: Tensor, change: Tensor) -> None:
        product = torch.linalg.vecdot(move, change)[:, None]
        scale = product / torch.linalg.vecdot(change, change)[:, None]
        # A pair without positive curvature is stored as zeros, which have no effect.
        usable = (product > 1e-20) & (scale > 0) & (scale < 1e6)
        move, change = move.where(usable, 0), change.where(usable, 0)
        reciprocal = product.reciprocal().where(usable, 0)
        slot = self.slot
        self.inverse[:, slot] = 0
        self.inverse[:, :, slot] = 0
        column = change[:, None].bmm(self.moves.mT).bmm(self.inverse.mT)[:, 0].mul_(-reciprocal)
        column[:, slot] = reciprocal[:, 0]
        self.inverse[:, :, slot] = column
        self.moves[:, slot], self.changes[:, slot] = move, change
        self.products[:, :, slot] = product.where(usable, 0)
        self.scale = scale[..., None].where(usable[..., None], self.scale)
        self.slot = (slot + 1) % HISTORY
