"""What a policy does past a limit, where it has had little to learn from."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from proxygp.control.safety.limits import Limits
from proxygp.control.task.actions import Choices
from proxygp.control.worlds.base import World

_AHEAD = (1, 2, 4, 8, 16, 32)  # steps
_TRIALS, _LEVELS = 1200, 9
_RIDGE = 1e-3
_NOTICEABLE = 0.3  # an action's effect, in deviations of the forecast
_MARGIN, _INSIDE = 3.0, 0.01  # deviations, and the weight of those that are further inside


class Retreat(nn.Module):
    """The least risky action to hold, by a linear forecast of each limit's excess.

    Being linear, it keeps its direction however far the readings are from those of the world.
    """

    mean: Tensor
    by_state: Tensor
    by_action: Tensor
    constant: Tensor
    kept: Tensor
    levels: Tensor

    def __init__(
        self, world: World, limits: Limits, states: Tensor, generator: torch.Generator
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
        by_state, by_action = (torch.linalg.solve(gram, x.mT @ y) / scale[:, None]).tensor_split(
            [-actions.size]
        )
        by_action = by_action * (by_action.abs() > _NOTICEABLE)
        # Each round tries the levels of one entry of the action, or all the choices.
        changed = torch.eye(actions.size)[:, None]
        levels = changed * torch.linspace(-1, 1, _LEVELS)[:, None]
        if isinstance(actions, Choices):
            changed, levels = torch.ones(1, 1, actions.size), torch.eye(actions.size)[None]
        buffers = {"mean": mean[: -actions.size], "by_state": by_state, "by_action": by_action}
        buffers["constant"] = y.mean(0) + _MARGIN - mean[-actions.size :] @ by_action
        for name, buffer in (buffers | {"kept": 1 - changed, "levels": levels}).items():
            self.register_buffer(name, buffer.double())

    def forward(self, states: Tensor, points: Tensor) -> Tensor:
        """An entry that makes no difference keeps its value in `points`."""
        free, points = (states - self.mean) @ self.by_state + self.constant, points.to(states)
        for kept, levels in zip(self.kept, self.levels, strict=True):
            tried = torch.cat([points[:, None], points[:, None] * kept + levels], 1)
            forecasts = free[:, None] + tried @ self.by_action
            best = functional.leaky_relu(forecasts, _INSIDE).sum(2).argmin(1)
            points = tried.gather(1, best[:, None, None].expand(-1, 1, tried.shape[2]))[:, 0]
        return points.float()
