"""The types of the commands' settings. Their values are in `conf/`."""

from hydra.core.config_store import ConfigStore

from proxygp.cli.schemas import control, decisions, tables, wandb


def register() -> None:
    for module in (control, decisions, tables, wandb):
        for name, schema in module.SCHEMAS.items():
            ConfigStore.instance().store(name, schema, group="schema")
