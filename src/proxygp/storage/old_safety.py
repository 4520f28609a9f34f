"""Brings up to date what stored agents keep for a plant's safety."""

from typing import Any


def agent_from_3(agent: dict[str, Any]) -> None:
    """In place."""


def config_from_3(config: dict[str, Any]) -> None:
    """In place."""
