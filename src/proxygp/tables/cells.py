"""What a single cell looks like: missing, a number, a date, a word or a spreadsheet's formula."""

import re
import unicodedata
from collections.abc import Sequence

# Case matters: "Na" is sodium.
MISSING = frozenset(
    {"", "?", "-", "--", "–", "—", ".", "..", "NA", "na", "N/A", "n/a", "N/a", "N.A.", "n.a."}
    | {"NaN", "nan", "NAN", "-nan", "NaT", "<NA>", "#N/A", "#NA", "NULL", "null", "Null", "\\N"}
)
# These are missing among numbers and dates, but can be real categories.
MISSING_VALUE = MISSING | {"None", "none", "NONE", "missing", "Missing", "MISSING"}
# The levels of a factor in a designed experiment.
SIGNS = frozenset({"+", "++", "-", "--", "–", "−"})
# Marks of a gap that are also names: North America, Namibia, a null mutant.
NAMES = frozenset({"NA", "na", "NULL", "null", "Null"})

PLAIN_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")

# A spreadsheet set to another separator starts new cells at semicolons, tabs and line breaks.
_CELL_START, _FORMULA = r"(?:^|(?<=[;\t\r\n]))", r"""(?=[ "\xa0]*[=+\-@＝＋－＠])"""
_UNGUARDED = re.compile(rf"{_CELL_START}{_FORMULA}|^(?=\s)")
_GUARD = re.compile(f"{_CELL_START}'{_FORMULA}")


def _digits_pattern(mark: str, grouping: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}([{grouping} '’])\d{{3}}(?:\1\d{{3}})*"
    return re.compile(rf"(?:(?:{grouped}|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?")


# Unsigned numbers under each decimal mark. Group 1 is the thousands separator, if any.
DIGITS = {".": _digits_pattern(".", ","), ",": _digits_pattern(",", ".")}
_SYMBOLS = "%$€£¥₹"
_INFINITY = re.compile(r"inf|infinity|∞", re.IGNORECASE)

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_YEAR = r"[12]\d{3}"
DATE = re.compile(
    rf"""(?P<day>
        {_YEAR} (?P<a>[-/.]) \d\d? (?P=a) \d\d?
      | \d\d? (?P<b>[-/.]) \d\d? (?P=b) (?:{_YEAR}|\d\d)
      | {_YEAR} [-/] \d\d? | \d\d? [-/] {_YEAR}
      | (?:\d\d? \.? [-/ ])? {_MONTH} [-/ ] (?:{_YEAR}|\d\d)
      | {_MONTH} [-/ ] \d\d? ,? [-/ ] {_YEAR}
      | {_YEAR} [-/ ] {_MONTH} (?:[-/ ] \d\d?)?
      | {_YEAR} [- ]? Q[1-4] | Q[1-4] [-/ ] {_YEAR}
    )(?: (?:T|,?[ ]+) (?P<time> \d\d?:\d\d [\d:.]* [ ]? (?:[AP]M|Z|UTC|[-+]\d\d:?(?:\d\d)?)? ))?""",
    re.VERBOSE | re.IGNORECASE,
)


def split_number(cell: str) -> tuple[int, str, str]:
    """The sign, the digits and the currency or percent symbol of what may be a number."""
    if cell[:1].isdigit() and cell[-1].isdigit() and cell.isascii():
        return 1, cell, ""
    # Full-width digits and no-break spaces are plain ones, but 10² is not 102.
    if not cell.isascii() and not any(unicodedata.category(c) == "No" for c in cell):
        cell = unicodedata.normalize("NFKC", cell).replace("−", "-").replace("–", "-")
    symbol = next((symbol for symbol in _SYMBOLS if symbol in cell), "")
    if symbol:
        if re.search(rf"\d\s*[{symbol}]\s*\d", cell):
            return 1, cell, ""
        cell = cell.replace(symbol, "", 1).strip()
    if cell.startswith("(") and cell.endswith(")"):
        return -1, cell[1:-1].strip(), symbol
    if cell.startswith(("-", "+")):
        return (-1 if cell[0] == "-" else 1), cell[1:], symbol
    if cell.endswith("-"):
        return -1, cell[:-1], symbol
    return 1, cell, symbol


def is_number(cell: str) -> bool:
    """Whether the cell is a number under either decimal mark, be it an infinite one."""
    digits = split_number(cell)[1]
    return any(pattern.fullmatch(digits) for pattern in (*DIGITS.values(), _INFINITY))


def is_value(cell: str) -> bool:
    return is_number(cell) or DATE.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    return cell not in MISSING_VALUE and not is_value(cell)


def gaps_among(cells: Sequence[str], declared: bool) -> frozenset[str]:
    """What marks a gap in a column of categories, which the user may have declared to be one."""
    if declared and any(map(is_word, set(cells))):
        return MISSING - SIGNS - NAMES
    return MISSING - SIGNS if declared or "+" in cells else MISSING


def tidy(text: str) -> str:
    """One spelling for text that looks the same: composed accents and single spaces."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def folded(text: str) -> str:
    """A key that ignores case and spacing. pandas' `Unnamed: 0` is our `unnamed_0`."""
    return re.sub(r"[\s_:]+", "", unicodedata.normalize("NFKC", text).casefold())


def safe_text(text: str) -> str:
    """The text with an apostrophe wherever a formula could start. Numbers are unchanged."""
    harmless = text in ("+", "-") or PLAIN_NUMBER.fullmatch(text)
    return text if harmless else _UNGUARDED.sub("'", text)


def original_text(text: str) -> str:
    return _GUARD.sub("", text) if "'" in text else text


def loosely(level: str) -> str | float:
    """pandas reads the code 007 as 7."""
    return float(level) if PLAIN_NUMBER.fullmatch(level) else original_text(level).casefold()


def level_of(cell: str) -> str:
    """A category's name. Programs write a code such as 3 as 3.0 once one is missing."""
    whole = re.fullmatch(r"(-?\d+)[.,]0", cell)
    return whole[1] if whole else tidy(cell)
