"""E[φ(u) φ(v)] for an activation that has no closed form.

By Mehler's formula it is Σ_n h_n(σ_u) h_n(σ_v) ρⁿ, where ρ is the correlation of u and v, and
h_n(σ) is the n-th Hermite coefficient of t ↦ φ(σt). The coefficients are found once by quadrature,
on a grid of σ. At large variances they decay slowly but evenly, so a few high orders stand for
their neighbours. Every term is a kernel, so no error can make the sum indefinite.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline
from torch import Tensor

from proxygp.errors import InputError

# Each stands for an even order and the odd one after it. Past 32, each doubles an earlier one.
_ORDERS = [
    *range(0, 32, 2),
    32,
    36,
    40,
    48,
    56,
    *(m << k for k in (4, 5) for m in (4, 5, 6, 7)),
    *(m << k for k in range(6, 12) for m in (4, 6)),
    2**14,
    2**15,
]
_NODE_STEP, _LAST_NODE = 0.004, 10.0
_LEAST_LOG_STD, _LOG_STD_STEP, _KNOTS = -9.0, 0.05, 361
_NEGLIGIBLE = 1e-14
_BLOCK_PAIRS = 2**15


class HermiteSeries:
    def __init__(self, activation: Callable[[Tensor], Tensor], name: str) -> None:
        nodes, root_weights, basis = _rule()
        log_stds = _LEAST_LOG_STD + _LOG_STD_STEP * np.arange(_KNOTS)
        z = torch.from_numpy(np.exp(log_stds)[:, None] * nodes)
        with torch.no_grad():
            right, left = (activation(side * z).double().numpy() for side in (1, -1))
        if not (np.abs([right, left]) < 1e100).all():
            raise InputError(
                f"The activation of {name} is not finite, or grows too fast for quadrature. "
                "Give the class an expectation method."
            )
        parts = np.stack([right + left, right - left]) / 2 * root_weights  # even and odd
        squares = np.square(parts).sum(-1, keepdims=True)
        terms = parts @ basis
        # The last order takes what the others leave, which makes the variance exact.
        found = np.square(terms).sum(-1, keepdims=True)
        terms *= np.sqrt(np.minimum(1, squares / np.maximum(found, 1e-300)))
        terms = np.concatenate([terms, np.sqrt(np.maximum(squares - found, 0))], -1)
        norm = np.sqrt(np.maximum(squares.sum(0), 1e-200))
        table = np.concatenate([np.log(norm), *(terms / norm)], -1)
        self._spline = torch.from_numpy(CubicSpline(np.arange(_KNOTS), table).c.copy())

    def expectation(self, aa: Tensor, bb: Tensor, ab: Tensor) -> Tensor:
        a, b = self._coefficients(aa)[0], self._coefficients(bb)[0]
        rho = _correlation(aa, bb, ab)
        sums = [torch.zeros_like(rho), torch.zeros_like(rho)]
        for parity, index, power in _terms(rho, _needed(a, b)):
            sums[parity] = sums[parity].addcmul(power * a[parity, index], b[parity, index])
        return sums[0].addcmul(sums[1], rho)

    def partials(self, k: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """As `LayeredUnit.partials`, in blocks of rows that stay in cache."""
        variance = k.diagonal(0, -2, -1)[..., None]
        a, a_slope = self._coefficients(variance)
        b, needed = a.mT.contiguous(), _needed(a, a)
        results = k.new_empty(3, *k.shape)
        step = max(1, _BLOCK_PAIRS * k.shape[-1] // k.numel())
        for rows in (slice(start, start + step) for start in range(0, k.shape[-1], step)):
            aa = variance[..., rows, :]
            rho = _correlation(aa, variance.mT, k[..., rows, :])
            rho = rho.where(rho.abs() > 1e-30, 1e-30)
            # For each parity: the value, its slope in log ρ, and its slope in aa at fixed ρ.
            sums = k.new_zeros(2, 3, *rho.shape)
            orders = k.new_tensor([_ORDERS, [order + 1 for order in _ORDERS]])
            by_order = a[..., rows, :] * orders.view(2, -1, *[1] * k.dim())
            factors = torch.stack([a[..., rows, :], by_order, a_slope[..., rows, :]], 2)
            for parity, index, power in _terms(rho, needed):
                sums[parity].addcmul_(power * b[parity, index], factors[parity, index])
            value, by_log_rho, by_aa = sums[0].addcmul_(sums[1], rho)
            results[0, ..., rows, :] = value
            results[1, ..., rows, :] = by_aa - by_log_rho / (2 * aa)
            results[2, ..., rows, :] = by_log_rho / rho * aa.rsqrt() * variance.mT.rsqrt()
        return results[0], results[1], results[2]

    def _coefficients(self, variance: Tensor) -> tuple[Tensor, Tensor]:
        """Each term's, and its slope in the variance: `[parity, order, *variance.shape]`."""
        place = (variance.log() / 2 - _LEAST_LOG_STD) / _LOG_STD_STEP
        inside = place.clamp(0, _KNOTS - 1)
        knot = inside.detach().nan_to_num().long().clamp_max(_KNOTS - 2)
        t = (inside - knot)[..., None]
        c3, c2, c1, c0 = self._spline.to(variance)[:, knot]
        value = (((c3 * t + c2) * t + c1) * t + c0).movedim(-1, 0)
        slope = ((3 * c3 * t + 2 * c2) * t + c1).movedim(-1, 0)
        # Off the grid the shape is kept, and the size follows its last power law.
        size = (value[0] + slope[0] * (place - inside)).exp()
        by_place = size * (value[1:] * slope[0] + slope[1:] * (place == inside))
        by_variance = by_place / (2 * _LOG_STD_STEP * variance)
        return (size * value[1:]).unflatten(0, (2, -1)), by_variance.unflatten(0, (2, -1))


def _correlation(aa: Tensor, bb: Tensor, ab: Tensor) -> Tensor:
    rho = ab * aa.rsqrt() * bb.rsqrt()
    return rho + (rho.clamp(-1, 1) - rho).detach()  # rounding must not cost the slope


def _needed(a: Tensor, b: Tensor) -> list[list[bool]]:
    """For each order and parity, whether the term matters at any of the points."""
    if not a.numel() or not b.numel():
        return []
    shares = [c.detach().flatten(2).square() for c in (a, b)]
    most = [(share / share.sum((0, 1))).nan_to_num(1).amax(-1) for share in shares]
    return (most[0] * most[1] > _NEGLIGIBLE**2).mT.tolist()


def _terms(rho: Tensor, needed: list[list[bool]]) -> Iterator[tuple[int, int, Tensor]]:
    """The parity, the index of the order, and ρ to that order, for each term that is needed."""
    last = max((i for i, parities in enumerate(needed) if any(parities)), default=-1)
    square, power = rho.square(), torch.ones_like(rho)
    halves: dict[int, Tensor] = {}
    # Subnormal numbers are slow, so powers stop falling just above them.
    least = math.sqrt(torch.finfo(rho.dtype).tiny)
    for index, order in enumerate(_ORDERS[: last + 1]):
        if order:
            power = power * square if order < 32 else halves.pop(order).clamp_min(least).square()
        if 2 * order in _ORDERS[16:]:
            halves[2 * order] = power
        yield from ((parity, index, power) for parity in (0, 1) if needed[index][parity])


@cache
def _rule() -> tuple[NDArray[np.float64], ...]:
    """The midpoint rule on t > 0: nodes, root weights, and `[parity, nodes, orders]` to project."""
    nodes = np.arange(_NODE_STEP / 2, _LAST_NODE, _NODE_STEP)
    root_weights = np.sqrt(2 * _NODE_STEP * np.exp(-(nodes**2) / 2) / math.sqrt(2 * math.pi))
    orders = np.array(_ORDERS[:-1])
    wanted = {*orders, *(orders + 1)}
    before, hermite, kept = np.zeros_like(nodes), root_weights, []
    for n in range(orders[-1] + 2):
        if n in wanted:
            kept.append(hermite)
        before, hermite = hermite, (nodes * hermite - math.sqrt(n) * before) / math.sqrt(n + 1)
    # An order counts for as many as it would interpolate, were n times the term a spline in log n.
    high, between = orders[orders >= 24], np.arange(24, orders[-1] + 1, 2)
    cardinal = CubicSpline(np.log(high), np.diag(high))(np.log(between))
    counts = np.concatenate([np.ones(12), (cardinal / between[:, None]).sum(0)])
    return nodes, root_weights, np.stack([kept[0::2], kept[1::2]]).mT * np.sqrt(counts)
