"""Keeps a spreadsheet from running text as a formula, and reads such text back."""

import re

from proxygp.tables.cells import PLAIN_NUMBER

# A spreadsheet set to another separator starts new cells at semicolons, tabs and line breaks.
_CELL_START, _FORMULA = r"(?:^|(?<=[;\t\r\n]))", r"""(?=[ "\xa0]*[=+\-@＝＋－＠])"""
_UNGUARDED = re.compile(rf"{_CELL_START}{_FORMULA}|^(?=\s)")
_GUARD = re.compile(f"{_CELL_START}'{_FORMULA}")


def safe_text(text: str) -> str:
    """The text with an apostrophe wherever a formula could start. Numbers are unchanged."""
    harmless = text in ("+", "-") or PLAIN_NUMBER.fullmatch(text)
    return text if harmless else _UNGUARDED.sub("'", text)


def original_text(text: str) -> str:
    return _GUARD.sub("", text) if "'" in text else text
