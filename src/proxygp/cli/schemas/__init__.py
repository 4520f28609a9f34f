"""The types of the commands' settings. Values that are not defaults here are in `conf/`."""

from dataclasses import fields

from hydra.core.config_store import ConfigStore
from omegaconf import MISSING, OmegaConf

from proxygp.cli.schemas import control, decisions, export, reports, tables, wandb

# These commands merge their schemas after the other's configs, whose values the inherited defaults
# would overwrite.
_EXTENDS = {"figure": "train", "active": "fit"}


def register() -> None:
    schemas = control.SCHEMAS | decisions.SCHEMAS | tables.SCHEMAS | wandb.SCHEMAS | reports.SCHEMAS
    schemas["export"] = export.ExportConfig
    for name, schema in schemas.items():
        node = OmegaConf.structured(schema)
        for field in fields(schemas[_EXTENDS[name]]) if name in _EXTENDS else ():
            node[field.name] = MISSING
        ConfigStore.instance().store(name, node, group="schema")
