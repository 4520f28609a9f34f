"""Brings up to date what stored agents keep for a plant's safety."""

from typing import Any


def agent_from_3(agent: dict[str, Any]) -> None:
    """In place."""
    agent["task"] |= {"names": None, "tracking": None}


def config_from_3(config: dict[str, Any]) -> None:
    """In place."""
