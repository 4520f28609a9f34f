"""The `read.*` settings, which settle what a file leaves ambiguous."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

from proxygp.errors import InputError

# Names spare users from quoting punctuation for both the shell and the override parser.
SEPARATORS = {
    "comma": ",",
    "semicolon": ";",
    "tab": "\t",
    "\\t": "\t",
    "pipe": "|",
    "space": " ",
    "whitespace": " ",
}
DECIMAL_MARKS = {"point": ".", ".": ".", "comma": ",", ",": ","}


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


def checked(options: ReadOptions | None) -> ReadOptions:
    """A validated copy, with the separator and the decimal mark as single characters."""
    options = options or ReadOptions()
    if options.header is not None and not isinstance(options.header, bool):
        raise InputError(f"read.header must be true or false, not {options.header!r}.")
    for key in ("categories", "missing"):
        if isinstance(value := getattr(options, key), str | int | float):
            raise InputError(f"read.{key} must be a list: read.{key}=[{value}]")
    if options.encoding is not None:
        _check_encoding(options.encoding)
    if options.date_format is not None:
        _check_date_format(options.date_format)
    return replace(
        options,
        separator=None if options.separator is None else _separator(str(options.separator)),
        decimal=None if options.decimal is None else _decimal_mark(str(options.decimal)),
    )


def _separator(given: str) -> str:
    character = SEPARATORS.get(given.lower(), given)
    if len(character) != 1 or character.isalnum() or character in '"\r\n\0':
        raise InputError(
            "read.separator must be comma, semicolon, tab, pipe, whitespace or one "
            f"punctuation character, not {given!r}."
        )
    return character


def _decimal_mark(given: str) -> str:
    if given.lower() not in DECIMAL_MARKS:
        raise InputError(f"read.decimal must be point or comma, not {given!r}.")
    return DECIMAL_MARKS[given.lower()]


def _check_encoding(given: str) -> None:
    try:
        "a".encode(given)
    except (LookupError, TypeError, ValueError):
        raise InputError(
            f"read.encoding={given} is not a text encoding. Examples: utf-8, cp1252, shift_jis."
        ) from None


def _check_date_format(given: str) -> None:
    example = datetime(2001, 2, 3, tzinfo=UTC)
    try:
        usable = datetime.strptime(example.strftime(given), given).year == example.year
    except Exception:  # A repeated directive raises re.error, and other faults ValueError.
        usable = False
    if not usable:
        raise InputError(
            f"read.date_format must be a strptime format with a year, such as %d/%m/%Y, "
            f"not {given!r}."
        )
