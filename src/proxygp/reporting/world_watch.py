"""What `diagnose` shows, for W&B. It costs a run no real step, and little time."""

import warnings
from pathlib import Path
from typing import Any

from proxygp.control.diagnosis import HORIZON, Diagnosis, diagnose
from proxygp.control.knowledge import Knowledge
from proxygp.control.loop.recording import Played, decisions_in
from proxygp.control.loop.trainer import Record, Trainer
from proxygp.reporting.world_panels import draw_world

_FIRST_CHECK = 2000  # timesteps; the later ones come as those double
_PLANNED_SHARE = 0.03  # of the run's decisions, which a planner may make again in imagination


class WorldWatch:
    """A training episode is new to what the agent knew before it, so that is what is judged."""

    def __init__(self, trainer: Trainer, active: bool) -> None:
        self._trainer, self._active, self._before = trainer, active, trainer.agent.knowledge
        self._latest: tuple[Knowledge, int] | None = None
        self._stage = (trainer.timesteps // _FIRST_CHECK).bit_length()
        self.metrics: dict[int, dict[str, Any]] = {}  # by timesteps

    def episode_ended(self, record: Record) -> None:
        before, self._before = self._before, self._trainer.agent.knowledge
        if self._active and record.finished and before.world is not None:
            self._latest = before, record.episode
            if (stage := (record.timesteps // _FIRST_CHECK).bit_length()) > self._stage:
                self._stage, self.metrics[record.timesteps] = stage, _scalars(self._diagnosis())

    def draw(self, path: Path) -> dict[str, Any]:
        """Returns the picture's main numbers, or none if there was nothing to draw."""
        if (diagnosis := self._diagnosis()) is None:
            return {}
        draw_world(diagnosis, path)
        return _scalars(diagnosis)

    def _diagnosis(self) -> Diagnosis | None:
        if self._latest is None:
            return None
        (knowledge, episode), agent = self._latest, self._trainer.agent
        seen, decisions = agent.experience.all(), decisions_in(self._trainer.env, agent.task)
        if knowledge.value is None:
            decisions = min(decisions, max(HORIZON, round(_PLANNED_SHARE * seen.size)))
        draws = int(not agent.task.takes_target)  # past targets are not kept
        try:
            played = [Played(seen.take(seen.episodes == episode))]
            return diagnose(knowledge, seen, played, draws, decisions, agent.seed)
        except Exception as error:  # a picture is never worth a run
            warnings.warn(f"W&B gets no diagnosis of the world: {error!r}", stacklevel=2)
            return None


def _scalars(diagnosis: Diagnosis | None) -> dict[str, Any]:
    if diagnosis is None:
        return {}
    some = diagnosis.horizons.filter([1, 5, HORIZON], axis=0)[["error", "coverage"]].stack()
    scalars = {f"{name}_{ahead}": value for (ahead, name), value in some.items()}
    scalars |= {f"{kind}_return": diagnosis.returns(kind).mean() for kind in diagnosis.rewards}
    return {f"world/{name}": float(value) for name, value in scalars.items() if value == value}
