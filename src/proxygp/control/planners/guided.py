"""The search of an agent that has a value and a policy, and the planner that adapts to that."""

from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor

from proxygp.control.planners.base import PLANNERS
from proxygp.control.planners.icem import ICEM
from proxygp.control.planners.refining import shifted
from proxygp.control.settings import AUTO

_GUIDED: dict[str, Any] = {"horizon": 3, "trajectories": 32, "iterations": 2, "momentum": 0.0}
_GUIDED |= {"noise_range": 1.0, "noise_color": 0.0, "elite_fraction": 0.125}


@dataclass(frozen=True)
class _Fading(ICEM):
    def _carried(self, mean: Tensor, elites: Tensor) -> tuple[Tensor, Tensor]:
        """An offset fades, and the policy's own plan is always tried."""
        return shifted(mean) / 2, torch.cat([0 * mean, shifted(elites)], -1)


@dataclass(frozen=True)
class _Averaging(_Fading):
    def _chosen(self, elites: Tensor) -> Tensor:
        """The best of many plans is often the one whose value errs most."""
        return elites[0].mean(-1)


class Auto:
    """A built-in planner, `alone` and `guided`. The keys that were given hold in both.

    Once there is a value, plans are offsets from the policy and end on the value, so they can be
    short and few.
    """

    def __init__(self, name: str = AUTO, icem: type[ICEM] = _Averaging, /, **keys: Any) -> None:
        self.name, self.keys = name, {k: value for k, value in keys.items() if value is not None}
        kind = ICEM if name == AUTO else PLANNERS[name]
        sizes = {key.name: _GUIDED[key.name] for key in fields(kind) if key.name in _GUIDED}
        self.alone = kind(**self.keys)
        self.guided = (icem if kind is ICEM else kind)(**sizes | self.keys)

    def under_limits(self) -> "Auto":
        """Short plans would see a limit too late, and a mean of plans has not been checked."""
        return Auto(self.name, _Fading, **{"horizon": self.alone.horizon} | self.keys)
