"""The settings of the commands that report on training runs."""

from dataclasses import dataclass
from typing import Any


@dataclass
class PlotConfig:
    runs: str
    metric: str
    formats: Any  # a list, or one name
    published: str | None


SCHEMAS: dict[str, Any] = {"plot": PlotConfig}
