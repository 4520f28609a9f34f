"""Which rows are near each other under a kernel."""

import math

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from proxygp.posteriors.gp.process import Kernel

# A tree in more dimensions, or an exact search, would come to compare every pair of rows.
_MOST_AXES = 12
_SLACK = 1.0
_TIE_BREAK = 1e-6


class Geometry:
    """For each term of the kernel, coordinates in which near points have similar values."""

    def __init__(self, kernel: Kernel, x: Tensor) -> None:
        self._kernel, self._squares = kernel, x.square().mean(0)
        self._axes = []
        for points in self._lengthwise(x):
            centred = points - points.mean(0)
            self._axes.append(torch.linalg.eigh(centred.mT @ centred)[1][:, -_MOST_AXES:])

    def __call__(self, x: Tensor) -> list[Tensor]:
        pairs = zip(self._lengthwise(x.detach()), self._axes, strict=True)
        return [(points @ axes).cpu() for points, axes in pairs]

    def _lengthwise(self, x: Tensor) -> list[Tensor]:
        architecture = self._kernel.architecture
        atoms = [self._atom(i, x) for i in range(len(architecture.atoms))]
        return [torch.cat([atoms[i] for i in term], -1) for term in architecture.terms]

    def _atom(self, index: int, x: Tensor) -> Tensor:
        """The inputs that an atom reads, in units of its length scales."""
        architecture = self._kernel.architecture
        atom, label = architecture.atoms[index], architecture.labels[index]
        hyper = {key: self._kernel.values[f"{label}.{key}"] for key in atom.settings}
        x, squares = x[:, list(atom.dims)], self._squares[list(atom.dims)]
        rates = hyper.get("weight_variance", 1 / hyper.get("width_variance", x.new_ones(1)))
        parts = [x]
        if "period" in hyper:
            phase = x * (2 * math.pi / hyper["period"])
            parts, squares = [phase.cos(), phase.sin()], torch.ones_like(squares)
        if "bias_variance" in hyper:  # such a unit sees the angle between two points
            rates = rates / (0.5 + hyper["bias_variance"] + (rates * squares).sum())
        return torch.cat([part * rates.sqrt() for part in parts], -1)


class Search:
    """Finds about the nearest of a pool of rows, in each term's coordinates."""

    def __init__(self, pool: list[Tensor]) -> None:
        self._trees = []
        for points in map(Tensor.numpy, pool):
            # A tree cannot split equal points, and a term may read only a category.
            shake = np.random.default_rng(0).random(points.shape) * (points.std(0).max() or 1.0)
            self._trees.append(KDTree(points + _TIE_BREAK * shake, leafsize=24))

    def nearest(self, points: list[Tensor], count: int) -> Tensor:
        """`[rows, terms × count]`, with repeats where the terms agree."""
        found = []
        for tree, own in zip(self._trees, points, strict=True):
            finite = own.nan_to_num().clamp(-1e100, 1e100).numpy()
            found.append(tree.query(finite, range(1, min(count, tree.n) + 1), eps=_SLACK)[1])
        return torch.from_numpy(np.hstack(found))
