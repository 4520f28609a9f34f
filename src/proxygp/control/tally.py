"""What an agent has measured since its last `reset`."""

from collections import defaultdict

import torch
from torch import Tensor

from proxygp.control.worlds.base import Metrics


class Tally:
    def __init__(self) -> None:
        self._values: dict[str, list[Tensor | float]] = defaultdict(list)

    def add(self, metrics: Metrics) -> None:
        for name, value in metrics.items():
            self._values[name].append(value)

    def summary(self) -> dict[str, float]:
        """Seconds, steps and information are totals. The others are means."""
        result = {}
        for name, values in self._values.items():
            each = torch.cat(
                [torch.as_tensor(v, dtype=torch.float64).cpu().flatten() for v in values]
            )
            adds_up = name.endswith(("_seconds", "_steps", "information"))
            result[name] = float(each.sum() if adds_up else each.mean())
        return result
