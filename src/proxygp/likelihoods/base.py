"""What a likelihood provides."""

from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Self

from torch import Tensor

from proxygp.likelihoods.calibration import calibrate
from proxygp.rows import Moments

LIKELIHOODS: dict[str, type["Likelihood"]] = {}


@dataclass(frozen=True)
class Likelihood:
    """One target's observations, given the posterior's moments."""

    name: ClassVar[str]
    spread: float = 1.0  # multiplies the posterior's variance
    noise: float = 1.0  # multiplies its noise

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            LIKELIHOODS[cls.name] = cls

    def fitted(self, x: Tensor, y: Tensor, held_out: Moments) -> Self:
        spread, noise = calibrate(y - held_out.mean, held_out.variance, held_out.noise)
        return replace(self, spread=spread, noise=noise)

    def calibrated(self, x: Tensor, moments: Moments) -> Moments:
        return Moments(moments.mean, self.spread * moments.variance, self.noise * moments.noise)

    def state(self) -> dict[str, Any]:
        return {"name": self.name, **asdict(self)}

    @staticmethod
    def from_state(state: dict[str, Any]) -> "Likelihood":
        return LIKELIHOODS[state["name"]](**{k: v for k, v in state.items() if k != "name"})
