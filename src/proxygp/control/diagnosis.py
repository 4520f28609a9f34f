"""Whether an agent's world or its policy holds it back, judged on steps that it has not learned."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.knowledge import Knowledge
from proxygp.control.loop.recording import Imagined, Played, play
from proxygp.control.worlds.base import BaseWorld
from proxygp.control.worlds.coordinates import state_changes
from proxygp.control.worlds.environment import WorldEnv
from proxygp.control.worlds.simulation import Simulation, episodes_in, imagining, states_along
from proxygp.rows import Z_95
from proxygp.runtime import stream

HORIZON = 20
_STARTS, _DRAWS = 200, 30
_ROUNDING = 1e-5  # of float32, which no interval is blamed for
# Gaps between returns, as shares of their size. Some gloom is healthy: doubt is drawn as noise.
_BOAST, _GLOOM = 0.2, 0.5
_POOR, _EXACT = 0.5, 0.02  # errors, as shares of the error of expecting no change
_OVERCONFIDENT = 0.75
_SENTENCE = "If this run earns too little, its {} looks at fault: {}."


@dataclass
class Diagnosis:
    horizons: pd.DataFrame  # error, no_change and coverage, by steps ahead
    relevance: pd.DataFrame  # [outputs, inputs], each row summing to 1
    rewards: dict[str, list[Tensor]]  # of each real and each imagined episode
    first: float  # what the run's first episode earned in as many decisions

    def returns(self, kind: str) -> pd.Series:
        return pd.Series([float(own.sum()) for own in self.rewards[kind]], dtype=float)

    def verdict(self) -> tuple[str, str]:
        """Which part looks at fault, and a sentence that says why."""
        real, imagined = self.returns("real"), self.returns("imagined")
        earned, hoped = real.mean(), imagined.mean()
        size = np.nanmax(np.abs([earned, hoped, earned - self.first, hoped - self.first]))
        luck = 2 * math.sqrt(np.nansum([real.sem() ** 2, imagined.sem() ** 2]))
        returns = f"the agent earns {_shown(hoped)} in imagination and {_shown(earned)} in reality"
        share = (self.horizons.error / self.horizons.no_change).min()
        coverage = self.horizons.coverage.iloc[0]
        for wrong, reason in (
            (hoped - earned > max(_BOAST * size, luck), f"it promises too much, since {returns}"),
            (share > _POOR, f"it errs {share:.0%} as much as expecting nothing to change"),
            (
                coverage < _OVERCONFIDENT and share > _EXACT,
                f"it is too sure, since its 95% intervals hold {coverage:.0%} of next steps",
            ),
            (earned - imagined.max() > _GLOOM * size, f"it is too gloomy, since {returns}"),
        ):
            if wrong:
                return "world", _SENTENCE.format("world", reason)
        reason = "forecasts hold up" + f", and {returns}" * bool(len(imagined))
        return "policy", _SENTENCE.format("policy", reason)


@imagining()
def diagnose(
    knowledge: Knowledge,
    seen: Transitions,
    played: Sequence[Played],
    draws: int,
    decisions: int,
    seed: int,
) -> Diagnosis:
    """Each episode is imagined `draws` times from its own start, for at most `decisions`."""
    world, episodes = knowledge.dynamics.world, [own.steps for own in played]
    assert world is not None
    env = WorldEnv(world, seen, max_steps=decisions)
    imagined = [
        play(knowledge, Imagined(env, own), number, seed).steps.rewards
        for number, own in enumerate(list(played) * draws, 1)
    ]

    def sought(steps: Transitions) -> Tensor:
        """A reward that the user gave may differ from the environment's on purpose."""
        own = None if world.task.wants_target else world.as_planned(steps).rewards
        rewards = steps.rewards if own is None else own.cpu().double()
        return rewards.where(rewards.isfinite(), steps.rewards)[:decisions]

    return Diagnosis(
        forecast_errors(world, episodes, seed),
        _relevance(knowledge.dynamics.prior_report or {"outputs": []}),
        {"real": [*map(sought, episodes)], "imagined": imagined},
        sum(float(sought(first).sum()) for first in episodes_in(seen)[:1]),
    )


@imagining()
def forecast_errors(world: BaseWorld, episodes: Sequence[Transitions], seed: int) -> pd.DataFrame:
    """Of draws that repeat the real actions. Errors are RMS, in deviations of each entry."""
    generator, every = stream(seed, "forecasts"), -(-sum(own.size for own in episodes) // _STARTS)
    parts = []
    for own in episodes:
        # At random, since an even stride could fall in step with a gait.
        rows = torch.randperm(own.size, generator=generator)[::every]
        ahead = rows + torch.arange(HORIZON)[:, None]
        later = own.take(ahead.clamp_max(own.size - 1))
        truth = later.next_states.where(ahead[..., None] < own.size, torch.nan)
        starts = states_along(world, own.states, own.actions, rows)
        parts.append(
            [part[:, starts.isfinite().all(1)] for part in (starts[None], later.actions, truth)]
        )
    starts, actions, truth = (torch.cat(each, 1) for each in zip(*parts, strict=True))
    simulation, angles = Simulation(world, starts[0], _DRAWS, generator), world.task.angles
    first, table = simulation.observations[0], []
    scale = torch.from_numpy(
        pd.DataFrame(torch.cat([first, truth[0]]).numpy()).std().to_numpy(copy=True)
    )
    moves = scale > _ROUNDING * first.abs().amax(0)
    if world.shown is not None:  # the others are noise, which no world could forecast
        moves &= world.shown[: len(moves)].cpu()

    def rms(errors: Tensor) -> float:
        return float((errors / scale)[:, moves].square().nanmean().sqrt())

    for real, action in zip(truth, actions, strict=True):
        draws = simulation.move(action)
        errors = state_changes(draws.mean(0), real, angles)
        inside = errors.abs() <= Z_95 * draws.std(0) + _ROUNDING * real.abs()
        coverage = inside.double().where(real.isfinite(), torch.nan)[:, moves].nanmean()
        table.append((rms(errors), rms(state_changes(first, real, angles)), float(coverage)))
    frame = pd.DataFrame(table, range(1, HORIZON + 1), ["error", "no_change", "coverage"])
    return frame.iloc[: max(own.size for own in episodes)]


def _relevance(report: dict[str, Any]) -> pd.DataFrame:
    """Each input's share of the variance of an output's first weights, as the twin tuned it."""
    rows = {}
    for output in report["outputs"]:
        variances = [
            1 / np.array(own) if key.endswith("width_variance") else np.array(own)
            for key, own in output["hyperparameters"].items()
            if key.endswith(("weight_variance", "width_variance"))
            and np.shape(own) == (len(report["inputs"]),)
        ]
        if variances:
            shares = np.mean([own / own.sum() for own in variances], 0)
            rows[output.get("learned_as", output["name"])] = pd.Series(shares, report["inputs"])
    return pd.DataFrame(rows).T


def _shown(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"
