"""What tuning needs to know about a hyperparameter, whatever its name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Hyperprior:
    """A log-normal about the unit's `typical` value, wider on the side of smoother functions."""

    smoother: int = 0  # 1 if larger values are smoother at the same scale, -1 if smaller ones are
    length_power: int = 0  # the centre is multiplied by the unit's `scale` to this power
    period: bool = False  # flat, in the inputs' units, and started from the data's spectrum


PLAIN = Hyperprior()
WEIGHTS = Hyperprior(smoother=-1, length_power=-2)
BIAS = Hyperprior(length_power=-2)
WIDTH = Hyperprior(smoother=1, length_power=2)
OUTPUT = Hyperprior(smoother=1)
PERIOD = Hyperprior(period=True)
