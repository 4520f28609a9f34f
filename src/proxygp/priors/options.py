"""The keyword options of one atom in an expression, and the hyperparameters that they declare."""

from collections.abc import Mapping
from dataclasses import dataclass

Value = bool | int | float | str | list[int | float]

# Hyperparameters must survive float32, in which networks train.
LEAST, MOST = 1e-30, 1e30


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


class OptionError(Exception):
    """A bad option. The parser turns this into a message that points at `key`."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(problem)
        self.key = key


@dataclass(frozen=True)
class Setting:
    """A hyperparameter's fixed value, whether the expression gave it, and its hyperprior."""

    value: tuple[float, ...]
    given: bool
    hyperprior: Hyperprior = PLAIN


class Options:
    """Hands out checked options, and remembers which ones the unit asked for."""

    def __init__(self, given: Mapping[str, Value], ard: bool) -> None:
        self._given = given
        self.known: list[str] = []
        self.settings: dict[str, Setting] = {}
        self.ard = self.flag("ard", ard)

    def _get(self, key: str, default: Value) -> Value:
        self.known.append(key)
        return self._given.get(key, default)

    def flag(self, key: str, default: bool = False) -> bool:
        value = self._get(key, default)
        if not isinstance(value, bool):
            raise OptionError(key, f"{key} must be true or false")
        return value

    def integer(self, key: str, default: int, most: int) -> int:
        value = self._get(key, default)
        if type(value) is not int or not 1 <= value <= most:
            raise OptionError(key, f"{key} must be a whole number from 1 to {most}")
        return value

    def number(self, key: str, default: float, least: float, most: float) -> float:
        value = self._get(key, default)
        if isinstance(value, bool | str | list) or not least <= value <= most:
            raise OptionError(key, f"{key} must be a number from {least:g} to {most:g}")
        return float(value)

    def number_among(self, key: str, allowed: list[float]) -> float | None:
        """None unless the expression gives it."""
        value = self._get(key, allowed[0])
        if not isinstance(value, float) or value not in allowed:
            raise OptionError(key, f"{key} must be one of {', '.join(map(str, allowed))}")
        return value if key in self._given else None

    def choice(self, key: str, default: str, allowed: list[str]) -> str:
        value = self._get(key, default)
        if not isinstance(value, str) or value not in allowed:
            raise OptionError(key, f"{key} must be one of {', '.join(allowed)}")
        return value

    def indices(self, key: str, count: int) -> tuple[int, ...]:
        value = self._get(key, list(range(count)))
        chosen = value if isinstance(value, list) else [value]
        valid = [i for i in chosen if type(i) is int and 0 <= i < count]
        if not chosen or len(set(valid)) != len(chosen):
            raise OptionError(key, f"{key} must list distinct inputs from 0 to {count - 1}")
        return tuple(valid)

    def hyperparameter(
        self,
        key: str,
        inputs: int = 1,
        *,
        per_input: bool = False,
        default: float = 1.0,
        hyperprior: Hyperprior = PLAIN,
    ) -> Setting:
        """Declare a positive, tunable value: shared, or one for each of `inputs`."""
        value = self._get(key, default)
        numbers = value if isinstance(value, list) else [value]
        valid = [float(v) for v in numbers if not isinstance(v, bool | str) and LEAST <= v <= MOST]
        if len(valid) != len(numbers) or len(valid) not in (1, inputs):
            lists = f", or a list of {inputs} of them" if inputs > 1 else ""
            raise OptionError(key, f"{key} must be a positive number from {LEAST} to {MOST}{lists}")
        if len(valid) == 1 and (per_input or self.ard):
            valid *= inputs
        self.settings[key] = Setting(tuple(valid), key in self._given, hyperprior)
        return self.settings[key]

    def refuse_unknown(self, unit: str) -> None:
        for key in self._given:
            if key not in self.known:
                allowed = ", ".join(sorted(self.known))
                raise OptionError(key, f"{unit} has no option {key!r}; its options are {allowed}")
