"""The settings of the commands that report on training runs."""

from dataclasses import dataclass
from typing import Any

from proxygp.cli.schemas.runs import RunConfig


@dataclass
class PlotConfig:
    runs: str
    metric: str
    formats: Any  # a list, or one name
    published: str | None


@dataclass(kw_only=True)
class DiagnoseConfig(RunConfig):
    episodes: int
    seed: int


SCHEMAS: dict[str, Any] = {"plot": PlotConfig, "diagnose": DiagnoseConfig}
