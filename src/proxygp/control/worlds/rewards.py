"""What the rewards seen so far allow a world to assume."""

from proxygp.control.data.spread import Spread

_MARGIN = 0.25
_PATIENCE = 20  # rows, after which information is worth half as much


def plausible(*seen: Spread) -> tuple[float, float]:
    """Bounds for a learned reward: the range seen, and a margin in proportion to it.

    Plans would otherwise chase what a regression makes up, even its ripples about a constant.
    """
    low, high = min(float(s.low) for s in seen), max(float(s.high) for s in seen)
    return low - _MARGIN * (high - low), high + _MARGIN * (high - low)


def price_of_information(running: Spread) -> float:
    """For a nat. It fades as data grows, since ever faster motion is always new.

    Where the reward has never varied, information only breaks ties.
    """
    price = float(running.deviation()) * _PATIENCE / (_PATIENCE + running.rows)
    return price or 1e-6 * abs(float(running.mean)) or 1e-6
