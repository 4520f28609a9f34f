"""From regressed class indicators to probabilities. Two classes have one indicator."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from proxygp.rows import Moments


class SoftmaxLink(NamedTuple):
    """softmax(sharpness × mean / √(1 + caution × variance))."""

    sharpness: float = 3.0
    caution: float = 4.0

    @classmethod
    def fit(cls, held_out: Moments, indicators: Tensor, weights: Tensor) -> "SoftmaxLink":
        """Minimises the held-out log loss."""
        centre = np.log(cls())

        def cost(logs: np.ndarray) -> float:
            loss = cls(*np.exp(logs)).loss(held_out, indicators, weights)
            return loss + float(((logs - centre) ** 2).sum()) / 8

        return cls(*np.exp(minimize(cost, centre, method="Nelder-Mead").x).tolist())

    def loss(self, moments: Moments, indicators: Tensor, weights: Tensor) -> float:
        targets = _every_class(indicators)
        # Half a row's worth of doubt, or classes that are never confused would become certain.
        doubt = 0.5 / (len(targets) + 1)
        targets = targets * (1 - doubt) + doubt / targets.shape[1]
        losses = -(targets * self.logits(moments).log_softmax(-1)).sum(-1)
        return float(losses @ weights / weights.mean())

    def logits(self, moments: Moments) -> Tensor:
        softening = (1 + self.caution * moments.variance.mean(-1, keepdim=True)).sqrt()
        return self.sharpness * _every_class(moments.mean) / softening

    def probabilities(self, moments: Moments) -> Tensor:
        return self.logits(moments).softmax(-1)


def _every_class(values: Tensor) -> Tensor:
    return torch.cat([1 - values, values], -1) if values.shape[-1] == 1 else values
