"""Brings stored agents' worlds and learners up to date."""

from typing import Any


def agent_from_3(agent: dict[str, Any]) -> None:
    """In place."""


def config_from_3(config: dict[str, Any]) -> None:
    """In place."""
