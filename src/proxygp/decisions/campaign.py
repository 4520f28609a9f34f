"""A finished campaign, replayed: how soon would a search have found its best rows?"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from proxygp.decisions.optimizer import GOALS, Optimizer
from proxygp.runtime import stream_seed

_TOP_SHARE = 0.05
_RANDOM_ORDERS = 500
_LUCK = 0.05


class Campaign:
    """Repeats of a setting are averaged. The search and random picks share their first rows."""

    def __init__(self, x: pd.DataFrame, y: pd.Series, goal: str, seed: int, initial: int) -> None:
        means = y.groupby([x[name] for name in x], sort=False).mean()
        self.settings, self.values = means.index.to_frame(index=False), means.to_numpy()
        self.goal, self.seed, self.initial = goal, seed, initial
        costs = GOALS[goal] * self.values
        self.top = costs <= np.sort(costs)[math.ceil(_TOP_SHARE * len(costs)) - 1]
        rng = np.random.default_rng(stream_seed(seed, "labels"))
        order = rng.permutation(len(costs))
        self.picks: list[int] = order[:initial].tolist()
        self._orders = np.tile(order.astype(np.int32), (_RANDOM_ORDERS, 1))
        self._orders[:, initial:] = rng.permuted(self._orders[:, initial:], axis=1)

    def replay(self, count: int, rounds: int) -> Iterator[list[dict[str, Any]]]:
        """Each round's scores. Those of random picks are means over many orders."""
        search = Optimizer(candidates=self.settings, goal=self.goal, seed=self.seed)
        rows = {tuple(row.values()): i for i, row in enumerate(self.settings.to_dict("records"))}
        new = self.picks[:]
        for number in range(rounds + 1):
            if number > 0:
                search.tell(self.settings.iloc[new], self.values[new])
                new = [rows[tuple(point.values())] for point in search.ask(count)]
                self.picks += new
            labels = len(self.picks)
            orders = {"active": np.array([self.picks]), "random": self._orders[:, :labels]}
            yield [
                {"round": number, "labels": labels, "strategy": strategy} | self._scores(order)
                for strategy, order in orders.items()
            ]

    def outcome(self) -> str:
        """How soon half of the top rows were found, and how often luck does as well."""
        ours, chance = self._needed(np.array([self.picks]))[0], self._needed(self._orders)
        goal = f"half of the best {self.top.sum()} of {len(self.top):,} rows"
        if ours <= self.initial:
            return f"the shared random start already held {goal}. Lower initial to compare."
        usual = f"Random picks take a median of {np.median(chance):.0f}"
        if math.isinf(ours):
            return f"the search did not find {goal} in {len(self.picks)} experiments. {usual}."
        lucky = int((chance <= ours).sum())
        verdict = (
            "which is no clear saving" if lucky > _LUCK * len(chance) else "so the saving is clear"
        )
        return (
            f"the search found {goal} in {ours:.0f} experiments. {usual}, and do as well in "
            f"{lucky} of {len(chance)} orders, {verdict}."
        )

    def _needed(self, orders: NDArray[np.integer]) -> NDArray[np.float64]:
        enough = 2 * self.top[orders].cumsum(1) >= self.top.sum()
        return np.where(enough[:, -1], enough.argmax(1) + 1, np.inf)

    def _scores(self, orders: NDArray[np.integer]) -> dict[str, float]:
        sign = GOALS[self.goal]
        best = sign * (sign * self.values[orders]).min(1)
        return {"best": best.mean(), "top_found": self.top[orders].sum(1).mean() / self.top.sum()}
