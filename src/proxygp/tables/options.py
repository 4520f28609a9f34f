"""The `read.*` settings, which settle what a file leaves ambiguous."""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from proxygp.errors import InputError
from proxygp.tables.cells import level_of

# Names spare users from quoting punctuation for both the shell and the override parser.
_SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "whitespace": " "}
_SEPARATORS |= {"\\t": "\t", "space": " "}
_DECIMAL_MARKS = {"point": ".", ".": ".", "comma": ",", ",": ","}


@dataclass
class ReadOptions:
    """How to read a table. A field left at None is detected from the file."""

    separator: str | None = None  # comma, semicolon, tab, pipe, whitespace, or one character
    decimal: str | None = None  # point or comma
    encoding: str | None = None  # a Python codec, such as cp1252
    header: bool | None = None  # whether a row names the columns
    sheet: str | None = None  # a worksheet's name or 0-based position
    date_format: str | None = None  # in strptime's notation, such as %d/%m/%Y
    categories: list[str] | None = None  # columns that are categories whatever they look like
    missing: list[str] | None = None  # further marks of a gap, such as -9999

    @property
    def markers(self) -> list[str]:
        return [level_of(str(marker)) for marker in self.missing or ()]

    def checked(self) -> "ReadOptions":
        """A copy with the separator and the decimal mark as single characters."""
        separator = _SEPARATORS.get(str(self.separator).lower(), self.separator)
        decimal = _DECIMAL_MARKS.get(str(self.decimal).lower())
        names = "comma, semicolon, tab, pipe, whitespace or one punctuation character"
        for key, is_valid, wanted in (
            ("separator", re.fullmatch(r'[^\w"\r\n\0]|_', str(separator)), names),
            ("decimal", decimal, "point or comma"),
            ("encoding", _is_codec(self.encoding), "a text encoding, such as cp1252"),
            ("header", isinstance(self.header, bool), "true or false"),
            ("date_format", _has_year(self.date_format), "a format with a year, as %d/%m/%Y is"),
            ("categories", isinstance(self.categories, list | tuple), "a list, as in [a,b]"),
            ("missing", isinstance(self.missing, list | tuple), "a list, as in [-999]"),
        ):
            if (value := getattr(self, key)) is not None and not is_valid:
                raise InputError(f"read.{key} must be {wanted}, not {value!r}.")
        return replace(self, separator=separator, decimal=decimal)


def _is_codec(given: Any) -> bool:
    try:
        return bool("a".encode(given))
    except (LookupError, TypeError, ValueError):
        return False


def _has_year(given: Any) -> bool:
    example = datetime(2001, 2, 3, tzinfo=UTC)
    try:
        return datetime.strptime(example.strftime(given), given).year == example.year
    except (TypeError, ValueError, re.error):  # the last is for a repeated directive
        return False
