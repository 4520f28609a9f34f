"""Phrases shared by notes and errors."""

from collections.abc import Sequence


def quoted(text: str, limit: int = 70) -> str:
    """A file's text, shortened and with control characters made visible."""
    return repr(text if len(text) <= limit else text[: limit - 3] + "...")


def listed(texts: Sequence[str], limit: int = 5) -> str:
    return _first_of([quoted(text) for text in texts[:limit]], len(texts))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def located(unit: str, lines: Sequence[int], limit: int = 5) -> str:
    """For example "line 4", or "rows 2, 3, 5, 8, 13 and 20 more"."""
    numbers = _first_of([str(line) for line in lines[:limit]], len(lines))
    return f"{unit}{'' if len(lines) == 1 else 's'} {numbers}"


def _first_of(shown: list[str], total: int) -> str:
    return ", ".join(shown) + (f" and {total - len(shown):,} more" if total > len(shown) else "")
