"""proxygp's rivals at optimisation, each behind the interface of `proxygp.Optimizer`."""

from functools import partial
from typing import Any

import numpy as np
import optuna
import pandas as pd
import torch
from botorch import acquisition, fit_gpytorch_mll, models, optim
from botorch.models.transforms.input import (
    ChainedInputTransform,
    Normalize,
    NumericToCategoricalEncoding,
)
from botorch.optim.optimize_mixed import optimize_acqf_mixed_alternating
from gpytorch.mlls import ExactMarginalLogLikelihood
from objectives import Point, Space, random_points
from torch.nn.functional import one_hot


class Random:
    """Searches `space`, or else the rows of `candidates`."""

    def __init__(
        self, space: Space | None, candidates: pd.DataFrame | None, seed: int, noisy: bool
    ) -> None:
        self.pool: list[Point] = [] if candidates is None else candidates.to_dict("records")
        if candidates is not None:
            space = {name: (c.min(), c.max()) for name, c in candidates.items()}
        self.space: Space = space or {}
        self.seed, self.noisy, self.rng = seed, noisy, np.random.default_rng([seed, 1])
        self.points: list[Point] = []
        self.values: list[float] = []

    def ask(self, count: int) -> list[Point]:
        if self.pool:
            return [self.pool[i] for i in self.rng.permutation(len(self.pool))[:count]]
        return random_points(self.space, count, self.rng)

    def tell(self, points: list[Point], values: list[float]) -> None:
        self.points += points
        self.values += values
        self.pool = [row for row in self.pool if row not in points]

    @property
    def best(self) -> tuple[Point, float]:
        return self.points[int(np.argmin(self.values))], min(self.values)


class Optuna(Random):
    """The default sampler. In a pool, it gets the unused row nearest to what it asks for."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=self.seed))
        self.ranges = {name: self._range(values) for name, values in self.space.items()}
        self.running: list[optuna.Trial] = []

    @staticmethod
    def _range(values: Any) -> Any:
        if isinstance(values, list):
            return optuna.distributions.CategoricalDistribution(values)
        if isinstance(values[0], int):
            return optuna.distributions.IntDistribution(*values)
        return optuna.distributions.FloatDistribution(values[0], values[1], log="log" in values)

    def ask(self, count: int) -> list[Point]:
        self.running = [self.study.ask(self.ranges) for _ in range(count)]
        points = [trial.params for trial in self.running]
        return [self._nearest(point) for point in points] if self.pool else points

    def _nearest(self, point: Point) -> Point:
        widths = np.array([high - low for low, high in self.space.values()])
        gaps = (pd.DataFrame(self.pool).to_numpy() - [point[name] for name in self.space]) / widths
        return self.pool[np.square(gaps).sum(1).argmin()]

    def tell(self, points: list[Point], values: list[float]) -> None:
        super().tell(points, values)
        for trial in self.running:  # the finished trials added below take their place
            self.study.tell(trial, state=optuna.trial.TrialState.FAIL)
        self.running = []
        for point, value in zip(points, values, strict=True):
            self.study.add_trial(
                optuna.create_trial(params=point, distributions=self.ranges, value=value)
            )


class BoTorch(Random):
    """The default GP, fitted at every step, under log expected improvement or its noisy form.

    The acquisition is maximised from 10 of 512 starts, as in BoTorch's tutorials. Categories are
    one-hot, and a space that has them gets BoTorch's alternating maximiser.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        torch.manual_seed(self.seed)
        ranges = list(self.space.values())
        self.categories = {i: range(len(r)) for i, r in enumerate(ranges) if isinstance(r, list)}
        self.integers = {
            i: range(r[0], r[1] + 1) for i, r in enumerate(ranges) if isinstance(r[0], int)
        }
        ends = [
            {name: r[end] if isinstance(r, list) else r[:2][end] for name, r in self.space.items()}
            for end in (0, -1)
        ]
        self.bounds = self._encoded(ends)

    def _encoded(self, points: list[Point]) -> torch.Tensor:
        def number(value: Any, values: Any) -> float:
            if isinstance(values, list):
                return values.index(value)
            return np.log(value) if "log" in values else value

        rows = [[number(p[name], values) for name, values in self.space.items()] for p in points]
        return torch.tensor(rows, dtype=torch.float64)

    def _decoded(self, x: torch.Tensor) -> Point:
        def value(number: float, values: Any) -> Any:
            if isinstance(values, list):
                return values[round(number)]
            if isinstance(values[0], int):
                return round(number)
            return float(np.clip(np.exp(number) if "log" in values else number, *values[:2]))

        return dict(zip(self.space, map(value, x.tolist(), self.space.values()), strict=True))

    def _fitted(self) -> tuple[Any, torch.Tensor, torch.Tensor]:
        x, y = self._encoded(self.points), -torch.tensor(self.values, dtype=torch.float64)[:, None]
        scaling: Any = Normalize(x.shape[1], bounds=self.bounds)
        if sizes := {i: len(levels) for i, levels in self.categories.items()}:
            numeric = [i for i in range(x.shape[1]) if i not in sizes]
            encoders: Any = {i: partial(one_hot, num_classes=size) for i, size in sizes.items()}
            scaling = ChainedInputTransform(
                scaled=Normalize(x.shape[1], numeric, self.bounds[:, numeric]),
                one_hot=NumericToCategoricalEncoding(x.shape[1], sizes, encoders),
            )
        model = models.SingleTaskGP(x, y, input_transform=scaling)
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        return model, x, y

    def ask(self, count: int) -> list[Point]:
        model, x, y = self._fitted()
        if self.noisy or count > 1:
            value: Any = acquisition.qLogNoisyExpectedImprovement(model, x)
        else:
            value = acquisition.LogExpectedImprovement(model, y.max())
        if self.pool:
            choices = self._encoded(self.pool)
            found, _ = optim.optimize_acqf_discrete(value, count, choices)
            return [self.pool[int((choices - row).abs().sum(1).argmin())] for row in found]
        if self.categories:
            found, _ = optimize_acqf_mixed_alternating(
                value,
                self.bounds,
                {i: list(levels) for i, levels in self.integers.items()},
                {i: list(levels) for i, levels in self.categories.items()},
                q=count,
                raw_samples=512,
                num_restarts=10,
            )
        else:
            found, _ = optim.optimize_acqf(value, self.bounds, count, 10, raw_samples=512)
        return [self._decoded(row) for row in found]

    @property
    def best(self) -> tuple[Point, float]:
        if not self.noisy:
            return super().best
        model, x, _ = self._fitted()
        index = int(model.posterior(x).mean.argmax())
        return self.points[index], self.values[index]


def ours(space: Space | None, candidates: pd.DataFrame | None, seed: int, noisy: bool) -> Any:
    """proxygp is not told whether the values are noisy."""
    from proxygp import Optimizer

    return Optimizer(space, candidates=candidates, goal="min", seed=seed)


SEARCHERS: dict[str, Any] = {
    "proxygp": ours,
    "botorch": BoTorch,
    "optuna": Optuna,
    "random": Random,
}
