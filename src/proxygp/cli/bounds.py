"""`space=`, `bounds=` and `limits=`: a mapping from column names, inline or in a YAML file."""

import re
from collections.abc import Mapping
from typing import Any

import yaml

from proxygp.cli.job import Job
from proxygp.errors import InputError, about
from proxygp.tables.cells import PLAIN_NUMBER
from proxygp.tables.decoding import decode


def read_bounds(key: str, given: Any, job: Job) -> dict[str, Any]:
    if isinstance(given, str):
        try:
            node = yaml.compose(decode(job.path(given).read_bytes(), None)[0])
            given = node and _as_typed(node)
        except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
            raise InputError(f"Cannot read {key}={given} as a YAML file: {error}") from None
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f"{key} must give each column's bounds, as in {{heat: {{high: 90}}}}.")
    return {str(name): own for name, own in (given or {}).items()}


def read_limits(given: Any, job: Job, key: str = "limits") -> dict[str, tuple[Any, Any]]:
    limits = read_bounds(key, given, job)
    with about(key):
        for own in limits.values():
            if not isinstance(own, Mapping) or not own or set(own) - {"low", "high"}:
                raise InputError(
                    f"each is written {{low: 1, high: 5}}, with either end, not {own}."
                )
    return {name: (own.get("low"), own.get("high")) for name, own in limits.items()}


def _as_typed(node: yaml.Node, listed: bool = False) -> Any:
    """YAML would read the categories NO, 1:2 and 010 as False, 62 and 8."""
    if isinstance(node, yaml.MappingNode):
        names = [str(key.value) for key, _ in node.value]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"{repeated[0]} is given twice.")
        yaml.constructor.SafeConstructor().flatten_mapping(node)
        return {str(key.value): _as_typed(value) for key, value in node.value}
    if isinstance(node, yaml.SequenceNode):
        return [_as_typed(entry, listed=True) for entry in node.value]
    text = node.value
    if getattr(node, "style", None) or (listed and re.match(r"0\d", text)):  # quoted, or a code
        return text
    if PLAIN_NUMBER.fullmatch(text):
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    return text if listed or ":" in text else yaml.safe_load(text)
