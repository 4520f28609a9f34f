"""A posterior at near-linear cost: centres for long scales, and neighbours for what they leave.

The function is φ(x)·u + r(x), with the centres' features φ and u ~ N(0, I). Given u, the rest r at
a point depends only on the nearest rows (Vecchia's approximation).
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.linalg import solve_triangular
from torch.nn import functional

from proxygp.posteriors.gp.process import (
    BLOCK_ENTRIES,
    Centres,
    Kernel,
    Predictor,
    Process,
    cholesky,
    positive,
)
from proxygp.rows import Rows
from proxygp.runtime import stream

# A tree in more dimensions, or an exact search, would come to compare every pair of rows.
_MOST_AXES = 12
_SLACK = 1.0
_TIE_BREAK = 1e-6
NEIGHBOURS = 32
CENTRES = (32, 64, 128, 256, 512)
_CANDIDATES = 1200
_WORTHWHILE = 0.8
_GROWTH = 1.25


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


class Local(NamedTuple):
    """At each point, f = shares · y[neighbours] + features · u + an error of this variance."""

    neighbours: Tensor
    shares: Tensor
    features: Tensor
    variance: Tensor


class Neighbours(Process):
    def __init__(self, kernel: Kernel, rows: Rows, seed: int) -> None:
        super().__init__(kernel, rows)
        self.noise = kernel.noise / self.weights
        # Repeats are merged, or they would fill a neighbourhood. The sites are in random order.
        sites, site_of = rows.x.unique(dim=0, return_inverse=True)
        order = torch.randperm(len(sites), generator=stream(seed, "neighbours"))
        self._sites, self._site_of = (a.to(kernel.device) for a in (sites[order], order.argsort()))
        self._site_of = self._site_of[site_of]
        self._site_weights = self._summed(self.weights)
        self._site_noise = kernel.noise / self._site_weights

        self._centres = _useful_centres(kernel, self._sites, self._site_noise)
        self.row_cost = NEIGHBOURS * (len(self._centres) + NEIGHBOURS)
        self._features = self._centres.features(self._sites)
        self._left = kernel.diagonal(self._sites) - self._features.norm(dim=-1).square()
        self._geometry = Geometry(kernel, self._sites)
        self._factorise()
        self._targets, self._mean = (part[:, 0] for part in self._fit(self.y[None]))

    def moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        local = self._local(x, self._centres.features(x), self._search)
        nearby = (local.shares * self._targets[local.neighbours]).sum(-1)
        mean = nearby + local.features @ self._mean
        return mean, local.variance + self._whiten(local.features).square().sum(-1)

    def covariance(self, x: Tensor) -> Tensor:
        """The sum of two covariances, u's and the local errors', so it is never indefinite."""
        if x.dim() > 2:
            return torch.stack([self.covariance(points) for points in x])
        blocks = [self._local(b, self._centres.features(b), self._search) for b in self.blocks(x)]
        neighbours, shares, features, _ = map(torch.cat, zip(*blocks, strict=True))
        used, places = neighbours.unique(return_inverse=True)
        places = torch.cat([torch.arange(len(x)).to(places)[:, None], len(x) + places], -1)
        signed = functional.pad(-shares, (1, 0), value=1.0)

        def errors(values: Tensor) -> Tensor:
            return functional.embedding_bag(places, values, per_sample_weights=signed, mode="sum")

        points = torch.cat([x, self._sites[used]])
        runs = points.split(max(16, BLOCK_ENTRIES // len(points)))
        half = torch.cat([errors(self.kernel(points, run)).mT for run in runs])
        half.mT.scatter_add_(1, places[:, 1:], -shares * self._site_noise[neighbours])
        spread = self._whiten(features)
        total = errors(half) - features @ features.mT + spread @ spread.mT
        return (total + total.mT) / 2

    def predictor(self, targets: Tensor) -> Predictor:
        merged, means = self._fit(targets)
        own = torch.arange(len(targets), device=targets.device)[:, None]

        def predict(x: Tensor) -> Tensor:
            flat = x.flatten(0, 1)
            local = self._local(flat, self._centres.features(flat), self._search)
            neighbours, shares, features = (part.unflatten(0, x.shape[:2]) for part in local[:3])
            values = torch.einsum("crm,mc->cr", features, means)
            for column, share in zip(neighbours.unbind(-1), shares.unbind(-1), strict=True):
                values = values + share * merged[column, own]
            return values

        return predict

    def _factorise(self) -> None:
        """Condition each site on its neighbours among earlier ones, which gives u's precision."""
        sites, coordinates = len(self._sites), self._geometry(self._sites)
        self._neighbours = self._site_of.new_zeros(sites, NEIGHBOURS)
        self._shares = self.x.new_zeros(sites, NEIGHBOURS)
        self._variance = self._left.clamp_min(0) + self._site_noise
        scaled = self._features[:1] / self._variance[0].sqrt()
        precision, known = scaled.mT @ scaled + torch.eye(scaled.shape[1]).to(scaled), 1
        while known < sites:
            search = Search([points[:known] for points in coordinates])
            for block in self.blocks(self._sites[known : math.ceil(known * _GROWTH)]):
                rows = slice(known, known := known + len(block))
                local = self._local(block, self._features[rows], search)
                found = slice(local.shares.shape[1])
                self._neighbours[rows, found], self._shares[rows, found] = local[:2]
                self._variance[rows] = local.variance + self._site_noise[rows]
                scaled = local.features / self._variance[rows, None].sqrt()
                precision.addmm_(scaled.mT, scaled)
        self._factor = cholesky(precision[None], precision.diagonal()[None])[0]
        self._search = Search(coordinates)

    def _fit(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        """For `[count, rows]`: the targets at the sites, and u's mean, each in `count` columns."""
        merged = (self._summed(targets * self.weights) / self._site_weights).mT.contiguous()
        predicted = functional.embedding_bag(
            self._neighbours, merged, per_sample_weights=self._shares, mode="sum"
        )
        misses = (merged - predicted) / self._variance[:, None]
        pulls = misses.clone()
        for column, share in zip(self._neighbours.mT, self._shares.mT, strict=True):
            pulls.index_add_(0, column, share[:, None] * misses, alpha=-1)
        return merged, torch.cholesky_solve(self._features.mT @ pulls, self._factor)

    def _local(self, x: Tensor, features: Tensor, search: Search) -> Local:
        neighbours = search.nearest(self._geometry(x), NEIGHBOURS).to(x.device)
        if len(self.kernel.architecture.terms) > 1:
            neighbours = self._most_telling(x.detach(), features.detach(), neighbours)
        points, theirs = self._sites[neighbours], self._features[neighbours]
        among = self.kernel(points, points)
        prior = among.diagonal(0, 1, 2).clone()
        among.baddbmm_(theirs, theirs.mT, alpha=-1)
        among.diagonal(0, 1, 2).add_(self._site_noise[neighbours])
        factor = cholesky(among, prior)
        cross = self.kernel(x[:, None], points) - features[:, None] @ theirs.mT
        half = solve_triangular(factor, cross.mT, upper=False)
        shares = solve_triangular(factor.mT, half, upper=True).mT
        prior = self.kernel.diagonal(x)
        variance = positive(prior - features.square().sum(-1) - half.square().sum((1, 2)), prior)
        return Local(neighbours, shares[:, 0], features - (shares @ theirs)[:, 0], variance)

    def _most_telling(self, x: Tensor, features: Tensor, candidates: Tensor) -> Tensor:
        """Those that would each explain most of what the centres leave."""
        keep = min(NEIGHBOURS, candidates.shape[1] // len(self.kernel.architecture.terms))
        candidates = candidates.sort().values
        cross = self.kernel(x[:, None], self._sites[candidates])
        cross = cross - features[:, None] @ self._features[candidates].mT
        gains = cross[:, 0].square() / (self._left.clamp_min(0) + self._site_noise)[candidates]
        gains[:, 1:].masked_fill_(candidates.diff() == 0, -1)
        return candidates.gather(1, gains.topk(keep).indices)

    def _whiten(self, features: Tensor) -> Tensor:
        return solve_triangular(self._factor.mT, features, upper=True, left=False)

    def _summed(self, values: Tensor) -> Tensor:
        totals = values.new_zeros(*values.shape[:-1], len(self._sites))
        return totals.index_add_(-1, self._site_of, values)


def _useful_centres(kernel: Kernel, sites: Tensor, noise: Tensor) -> Centres:
    """Halve their number while that costs little: neighbours serve a rough kernel better."""
    centres = Centres.among(kernel, sites[:_CANDIDATES], noise[:_CANDIDATES]).first(CENTRES[-1])
    trial = slice(-CENTRES[-1], None)
    spanned = centres.features(sites[trial]).square()
    variance = kernel.diagonal(sites[trial]) + noise[trial]
    left = [((variance - spanned[:, :count].sum(-1)) / noise[trial]).mean() for count in CENTRES]
    gains = [
        n for n, (a, b) in zip(CENTRES[1:], pairwise(left), strict=True) if b < _WORTHWHILE * a
    ]
    return centres.first(max(gains, default=CENTRES[0]))
