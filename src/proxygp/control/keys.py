"""A group of settings, each of which is declared once with its default and its check."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import partial
from typing import Annotated, Any, ClassVar, Self

from proxygp import checks
from proxygp.errors import SettingError

Count = Annotated[int, checks.whole_number]
Whole = Annotated[int, partial(checks.whole_number, least=0)]
Positive = Annotated[float, checks.positive]
Amount = Annotated[float, checks.number]
Share = Annotated[float, partial(checks.number, most=1)]


def up_to(most: int) -> Callable[[str, Any], None]:
    return partial(checks.whole_number, most=most)


@dataclass(frozen=True)
class Keys:
    """A key whose default is None may be None."""

    group: ClassVar[str]
    shaping: ClassVar[tuple[str, ...]]  # the keys that stored networks depend on

    def __post_init__(self) -> None:
        for key in fields(self):
            if (value := getattr(self, key.name)) is not None or key.default is not None:
                hint: Any = key.type
                hint.__metadata__[0](f"{self.group}.{key.name}", value)

    @classmethod
    def of(cls, given: Any) -> Self:
        if isinstance(given, cls):
            return given
        if not isinstance(given, Mapping | None):
            raise SettingError(cls.group, f" must map keys to values, not be {given!r}.")
        known = [key.name for key in fields(cls)]
        for key in given or ():
            if key not in known:
                raise SettingError(cls.group, f" has no key {key}. It has {', '.join(known)}.")
        return cls(**given or {})
