"""Brings stored models of plants up to date, also those within agents."""

from typing import Any


def agent_from_3(agent: dict[str, Any]) -> None:
    """In place."""


def plant_from_3(file: dict[str, Any]) -> dict[str, Any]:
    return file | {"signals": [*file["signals"], ("disturbances", [], False)], "period": None}
