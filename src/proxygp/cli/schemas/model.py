"""The settings of every command that fits a model, derived from `proxygp.settings`."""

from dataclasses import dataclass, field, make_dataclass
from functools import reduce
from typing import Any, get_type_hints

from proxygp.settings import CONFIG_KEYS, Settings

_TYPES = get_type_hints(Settings) | {"kernel": str}


def _fields(group: str) -> list[tuple[str, Any, Any]]:
    return [
        (key.rpartition(".")[2], _TYPES[name], field(default=getattr(Settings, name)))
        for name, key in CONFIG_KEYS.items()
        if key.rpartition(".")[0] == group
    ]


def _schema(name: str, fields: list[tuple[str, Any, Any]], *bases: type) -> Any:
    schema = make_dataclass(name, fields, bases=bases, kw_only=True)
    schema.__module__ = __name__  # launchers pickle configs
    return schema


@dataclass(kw_only=True)
class ComputeConfig:
    device: str = Settings.device
    threads: int | None = None


KernelConfig: Any = _schema("KernelConfig", _fields("kernel"))
PriorConfig: Any = _schema("PriorConfig", _fields("prior"))
BnnConfig: Any = _schema("BnnConfig", _fields("bnn"))
_Ungrouped: Any = _schema("_Ungrouped", _fields(""), ComputeConfig)


@dataclass(kw_only=True)
class ModelConfig(_Ungrouped):
    kernel: KernelConfig = field(default_factory=KernelConfig)
    prior: PriorConfig = field(default_factory=PriorConfig)
    bnn: BnnConfig = field(default_factory=BnnConfig)


def parameters(config: ModelConfig) -> dict[str, Any]:
    """The config's values under the names of `Settings`."""
    return {name: reduce(getattr, key.split("."), config) for name, key in CONFIG_KEYS.items()}
