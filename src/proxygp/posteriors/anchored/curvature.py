"""Preconditioners: the damped Gauss–Newton matrix of each loss, estimated from a sample of rows."""

import torch
from torch import Tensor

from proxygp.posteriors.anchored.lbfgs import Preconditioner
from proxygp.posteriors.anchored.loss import Loss

# The prior adds 1 to the diagonal. A second term stands for the curvature that Gauss–Newton leaves
# out, which grows with the residuals, and a third outweighs float32's rounding.
NEGLECTED_SHARE, ROUNDING_SHARE = 0.5, 2e-7


def is_dual(rows: int, size: int) -> bool:
    """Whether it is cheaper to factorise JJᵀ than JᵀJ, and pay for two more products a step."""
    return rows < 0.6 * size


def inverse_curvature(loss: Loss, point: Tensor, cost: Tensor, sample: Tensor) -> Preconditioner:
    """Divides by 2(λI + JᵀJ). The dual form of its inverse is (I − Jᵀ(λI + JJᵀ)⁻¹J) / 2λ."""
    rows, dual = len(loss.x), is_dual(len(sample), point.shape[-1])
    jacobian = next(loss.networks.jacobians(loss.x[sample], point.view_as(loss.anchors)))
    jacobian *= (loss.trust[..., sample, None] * (rows / len(sample))).sqrt()
    jacobian = jacobian.flatten(0, 1)
    gram = jacobian @ jacobian.mT if dual else jacobian.mT @ jacobian
    diagonal = gram.diagonal(dim1=-2, dim2=-1)
    trace = diagonal.sum(-1, keepdim=True)
    neglected = (cost.to(trace)[:, None] / rows * trace).sqrt()
    damping = 1 + NEGLECTED_SHARE * neglected + ROUNDING_SHARE * trace
    diagonal += damping
    factor, failed = torch.linalg.cholesky_ex(gram)
    if failed.any():
        factor[failed > 0] = torch.diag_embed((trace + damping).sqrt().expand_as(diagonal))[
            failed > 0
        ]
    if not dual:
        inverse = torch.cholesky_inverse(factor).mT.div_(2)
        return lambda row: inverse.bmm(row.mT).mT
    basis, scale = torch.linalg.solve_triangular(factor, jacobian, upper=False), 0.5 / damping
    return lambda row: row.baddbmm(row.bmm(basis.mT), basis, alpha=-1).mul_(scale[..., None])
