"""The settings of W&B."""

from dataclasses import dataclass


@dataclass
class WandbProject:
    project: str
    entity: str | None


@dataclass
class WandbConfig(WandbProject):
    mode: str
    group: str | None
    tags: list[str]


@dataclass
class DashboardConfig:
    name: str
    wandb: WandbProject


SCHEMAS: dict[str, type] = {"dashboard": DashboardConfig}
