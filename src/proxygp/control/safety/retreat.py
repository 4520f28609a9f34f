"""What a policy does at a limit and past it, where it has had little to learn from."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from proxygp.control.safety.limits import Limits
from proxygp.control.task.actions import Choices
from proxygp.control.worlds.base import BaseWorld

_AHEAD = (1, 2, 4, 8, 16, 32)  # steps
_TRIALS, _LEVELS = 1200, 17
_RIDGE = 1e-3
_NOTICEABLE = 0.3  # an action's effect, in deviations of the forecast
_CHANGE = 0.1  # the deviations that a change across half the range must gain
_MARGIN, _INSIDE = 4.0, 0.01  # deviations, and the weight of those that are further inside


class Retreat(nn.Module):
    """The least risky action to hold, by a linear forecast of each limit's excess.

    Being linear, it keeps its direction however far the readings are from those of the world.
    """

    mean: Tensor
    by_state: Tensor
    by_action: Tensor
    constant: Tensor
    slack: Tensor
    kept: Tensor
    levels: Tensor

    def __init__(
        self, world: BaseWorld, limits: Limits, states: Tensor, generator: torch.Generator
    ) -> None:
        super().__init__()
        actions, count = world.task.actions, _TRIALS // world.paths * world.paths
        starts = states[torch.randint(len(states), (count,), generator=generator)]
        held = actions.rows(2 * torch.rand(count, actions.size, generator=generator) - 1)
        later, excesses = starts.to(world.device), []
        for step in range(1, _AHEAD[-1] + 1):
            later = world.move(later, held.to(world.device), False, None).next_states
            if step in _AHEAD:
                excesses.append((limits.excess(later) / limits.errors[:step][-1]).cpu())
        x, y = torch.cat([starts, actions.points(held)], 1), torch.cat(excesses, 1)
        x, y = x[finite := y.isfinite().all(1)], y[finite]
        mean, scale = x.mean(0), x.std(0) + 1e-6 * (1e-6 + x.abs().amax(0))
        x = (x - mean) / scale
        gram = x.mT @ x + _RIDGE * len(x) * torch.eye(x.shape[1])
        weights = torch.linalg.solve(gram, x.mT @ y)
        by_state, by_action = (weights / scale[:, None]).tensor_split([-actions.size])
        by_action = by_action * (by_action.abs() > _NOTICEABLE)
        # Within the limits, only the first step that an action can save counts, less its error.
        saves = (by_action.abs().sum(0) > _MARGIN).view(len(_AHEAD), -1)
        first = (saves & (saves.cumsum(0) == 1)).flatten()
        slack = (y - x @ weights).std(0).where(first, 1e30)
        # Each round tries the levels of one entry of the action, or all the choices.
        changed = torch.eye(actions.size)[:, None]
        levels = changed * torch.linspace(-1, 1, _LEVELS)[:, None]
        if isinstance(actions, Choices):
            changed, levels = torch.ones(1, 1, actions.size), torch.eye(actions.size)[None]
        buffers = {"mean": mean[: -actions.size], "by_state": by_state, "by_action": by_action}
        buffers["constant"] = y.mean(0) + _MARGIN - mean[-actions.size :] @ by_action
        for name, buffer in (
            buffers | {"kept": 1 - changed, "levels": levels, "slack": slack}
        ).items():
            self.register_buffer(name, buffer.double())

    def forward(self, states: Tensor, points: Tensor, past: Tensor) -> Tensor:
        """Rows that are not `past` a limit keep their `points`, unless those would lead there."""
        free, points = (states - self.mean) @ self.by_state + self.constant, points.to(states)
        for kept, levels in zip(self.kept, self.levels, strict=True):
            tried = torch.cat([points[:, None], points[:, None] * kept + levels], 1)
            forecasts = free[:, None] + tried @ self.by_action
            change = _CHANGE * (tried - points[:, None]).abs().sum(2)
            soon = (forecasts - self.slack).relu().sum(2) + change
            best = functional.leaky_relu(forecasts, _INSIDE).sum(2).where(past, soon).argmin(1)
            points = tried.gather(1, best[:, None, None].expand(-1, 1, tried.shape[2]))[:, 0]
        return points.float()
