"""A posterior whose members are networks. A subclass says how they are built and trained."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from proxygp.errors import InputError
from proxygp.memory import require_memory
from proxygp.posteriors.base import Paths, Posterior
from proxygp.posteriors.ensembles.batch import Networks, can_compile
from proxygp.posteriors.ensembles.paths import NetworkPaths, mixtures
from proxygp.posteriors.folds import calibration_folds
from proxygp.priors.architecture import Architecture
from proxygp.proxy.gp import Prior
from proxygp.rows import Moments, Rows
from proxygp.runtime import resolve_device, stream
from proxygp.settings import Settings

# Below this many weights in all, a GPU would spend its time on launching kernels.
_GPU_WEIGHTS = 10**5
# Short of float32's range, which leaves room for sums over rows.
FLOAT32_LIMIT = 1e30
OVERFLOW = (
    "The networks overflow on these data. Standardise them, or use a shallower architecture or "
    "smaller variances."
)
_FEATURES = 1024
_CHUNK_ENTRIES = 2**23


class Layout(NamedTuple):
    """A member is `groups` networks, each with `heads` outputs."""

    architecture: Architecture
    groups: int
    heads: int
    copies: int  # the numbers that training keeps for each weight


class Ensemble(Posterior):
    """Weights are whitened, `[groups, members, size]`, and start from `anchors`."""

    networks: Networks
    _linearised: "_Linearised | None"

    def __init__(
        self, settings: Settings, architecture: Architecture, outputs: int, layout: Layout
    ) -> None:
        super().__init__(settings, architecture, outputs)
        self.layout = layout
        self._size = layout.architecture.network_size(settings.width, layout.heads)
        shape = torch.Size([layout.groups, settings.members, self._size])
        compiles = settings.compiled and can_compile(architecture)
        cpu_is_faster = compiles and shape.numel() < _GPU_WEIGHTS
        self.device = resolve_device(settings.device, cpu_is_faster=cpu_is_faster)
        self._require_memory(settings.members, rows=0)
        generator = stream(settings.seed, "anchors")
        self.anchors = torch.randn(shape, generator=generator, dtype=torch.float32)
        self.weights = self.anchors
        self._fold_weights: Tensor | None = None

    @abstractmethod
    def _head_priors(self, priors: Sequence[Prior]) -> Sequence[Prior]:
        """The prior of each head, given that of each output."""

    @abstractmethod
    def _train(
        self, networks: Networks, start: Tensor, rows: Rows, priors: Sequence[Prior], seen: Tensor
    ) -> tuple[Tensor, int]:
        """The weights, NaN if the loss overflows, and the steps taken.

        `start` may hold several copies of the ensemble. `seen`, `[members, rows]`, says which rows
        each of its members may learn from.
        """

    @abstractmethod
    def _noise(self, heads: Tensor, priors: Sequence[Prior]) -> Tensor:
        """`[outputs, rows]`, from the values of all heads, `[heads, members, rows]`."""

    def condition(self, rows: Rows, priors: Sequence[Prior]) -> None:
        # Calibration follows, and needs more memory than this does.
        folds = calibration_folds(rows, self.settings) if self.settings.calibrate else None
        if folds is not None:
            self._require_memory(self.settings.members * (int(folds.max()) + 1), rows.size)
        networks = self._networks(priors)
        seen = torch.tensor(True).expand(self.settings.members, rows.size)
        self.weights, self.steps = self._fit(networks, self.weights, rows, priors, seen)
        self._adopt(networks, rows, priors)

    def held_out(self, rows: Rows, priors: Sequence[Prior], folds: Tensor) -> Moments:
        """Trains a copy of the ensemble without each fold, all in one batch."""
        members, count = self.settings.members, int(folds.max()) + 1
        start = self.anchors.repeat(1, count, 1)
        if self._fold_weights is not None:
            known = min(start.shape[1], self._fold_weights.shape[1])
            start[:, :known] = self._fold_weights[:, :known]
        networks = self._networks(priors)
        seen = folds != torch.arange(count).repeat_interleave(members)[:, None]
        self._fold_weights, _ = self._fit(networks, start, rows, priors, seen)

        held = folds >= 0
        heads = _predicted(networks, self._fold_weights, rows.x[held]).unflatten(1, (count, -1))
        return self._moments(heads.take_along_dim(folds[held][None, None, None], 1)[:, 0], priors)

    def moments(self, x: Tensor) -> Moments:
        return self._moments(_predicted(self.networks, self.weights, x), self._priors)

    def covariance(self, x: Tensor) -> Tensor:
        """Five members span four directions, so correlations come from their gradients instead."""
        flat = x.flatten(0, -2)
        factors = self._factors(flat)
        if self.settings.members > 1:
            sizes = self.moments(flat).variance.mT[..., None].clamp_min(1e-30).sqrt()
            factors = factors * sizes / factors.norm(dim=-1, keepdim=True).clamp_min(1e-30)
        factors = factors.unflatten(1, x.shape[:-1]).movedim(0, -3)
        return factors @ factors.mT

    def design_covariance(self, x: Tensor) -> Tensor:
        """A few members' variance is too noisy to rank candidates by, so it is not matched."""
        factors = self._factors(x)
        return factors @ factors.mT

    def paths(self, count: int, spread: Tensor, seed: int | None = None) -> Paths:
        shares = mixtures(self.settings.members, count, spread, seed)
        return NetworkPaths(self.networks, self.weights, shares)

    def state(self) -> dict[str, Any]:
        weights = self.weights.clone()
        return {"anchors": self.anchors, "weights": weights, "fold_weights": self._fold_weights}

    def restore(self, state: dict[str, Any], rows: Rows, priors: Sequence[Prior]) -> None:
        self.anchors, self.weights = state["anchors"], state["weights"]
        self._fold_weights = state["fold_weights"]
        self._adopt(self._networks(priors), rows, priors)

    def _networks(self, priors: Sequence[Prior]) -> Networks:
        return Networks(
            self.layout.architecture,
            self.settings.width,
            self._head_priors(priors),
            self.device,
            heads=self.layout.heads,
            compiled=self.settings.compiled,
        )

    def _fit(
        self, networks: Networks, start: Tensor, rows: Rows, priors: Sequence[Prior], seen: Tensor
    ) -> tuple[Tensor, int]:
        self._require_memory(start.shape[1], rows.size)
        if rows.x.abs().max() > FLOAT32_LIMIT:
            raise InputError(OVERFLOW)
        weights, steps = self._train(networks, start.to(self.device), rows, priors, seen)
        if not weights.isfinite().all():
            raise InputError(OVERFLOW)
        return weights.cpu(), steps

    def _require_memory(self, members: int, rows: int) -> None:
        _, groups, _, copies = self.layout
        numbers = members * (groups * self._size * copies + 6 * self.outputs * rows)
        work = f"Training {groups * members:,} networks of {self._size:,} weights"
        fix = "Lower the width, the depth or the members."
        require_memory(4 * numbers, work + (f" on {rows:,} rows" if rows else ""), fix, self.device)

    def _adopt(self, networks: Networks, rows: Rows, priors: Sequence[Prior]) -> None:
        self.networks, self._rows, self._priors, self._linearised = networks, rows, priors, None

    def _moments(self, heads: Tensor, priors: Sequence[Prior]) -> Moments:
        draws = heads[: self.outputs]
        variance = draws.var(1, correction=int(draws.shape[1] > 1))  # 0 for a single member
        return Moments(draws.mean(1).mT, variance.mT, self._noise(heads, priors).mT)

    def _factors(self, x: Tensor) -> Tensor:
        if self._linearised is None:
            rows, weights = self._rows, self.weights.to(self.device)
            trust = rows.weights / self.moments(rows.x).noise
            self._linearised = _Linearised(
                self.networks, weights, rows.x, trust, self.settings.seed
            )
        return self._linearised.factors(x)


def _predicted(networks: Networks, whitened: Tensor, x: Tensor) -> Tensor:
    weights = networks.unwhitened(whitened.to(networks.device))
    return networks.predict(x.mT, weights).cpu().double()


class _Linearised:
    """An ensemble as a GP: Bayesian linear regression on the members' gradients.

    They are hashed into a bounded number of features, and each output is taken alone.
    """

    def __init__(
        self, networks: Networks, whitened: Tensor, x: Tensor, trust: Tensor, seed: int
    ) -> None:
        """`trust`, `[rows, outputs]`, is the reciprocal of the noise at the rows `x`."""
        self.networks, self.whitened, outputs = networks, whitened, trust.shape[1]
        groups, members, size = whitened.shape
        self.heads, self.features = outputs // groups, min(_FEATURES, members * size)
        generator = stream(seed, "sketch")
        self.buckets = torch.randperm(members * size, generator=generator) % self.features
        signs = torch.randint(2, (members * size,), generator=generator) * 2 - 1
        self.signs = signs / math.sqrt(members)
        self.step = max(1, _CHUNK_ENTRIES // whitened.numel())
        precision = torch.eye(self.features).double().repeat(outputs, 1, 1)
        shares = trust.mT[..., None].split(self.step, 1)
        for block, own in zip(self._features(x), shares, strict=True):
            precision.baddbmm_(block.mT, block * own)
        diagonal = precision.diagonal(dim1=1, dim2=2)
        diagonal += 1e-12 * diagonal.sum(-1, keepdim=True)
        self.root = torch.linalg.cholesky(precision)

    def factors(self, x: Tensor) -> Tensor:
        """Z, `[outputs, rows, features]`, where the posterior covariance is ZZᵀ."""
        features = torch.cat(list(self._features(x)), 1)
        return torch.linalg.solve_triangular(self.root, features.mT, upper=False).mT

    def _features(self, x: Tensor) -> Iterator[Tensor]:
        for rows in x.split(self.step):
            jacobians = islice(self.networks.jacobians(rows, self.whitened), self.heads)
            yield torch.stack([self._hashed(head.cpu()) for head in jacobians], 1).flatten(0, 1)

    def _hashed(self, jacobian: Tensor) -> Tensor:
        gradients = jacobian.permute(0, 1, 3, 2).flatten(1, 2)
        hashed = gradients.new_zeros(len(gradients), self.features, gradients.shape[-1])
        return hashed.index_add_(1, self.buckets, gradients * self.signs[:, None]).mT.double()
