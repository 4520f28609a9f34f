"""Bytes to text, in whichever encoding the file was saved."""

import re
from json import detect_encoding

from charset_normalizer import from_bytes

from proxygp.errors import InputError

# What spreadsheets save outside Western Europe. Rarer code pages only win by accident.
_CODE_PAGES = [
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp874"),
    *("cp932", "gb18030", "cp949", "big5", "euc_jp", "koi8_r"),
]
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_SAMPLE = 2**16
_BINARY = "This is a binary file, not a table. Save it as CSV or xlsx."


def decode(data: bytes, encoding: str | None) -> tuple[str, list[str]]:
    """The text with Unix line ends, and a note if its encoding had to be guessed."""
    notes = []
    encoding = encoding or _evident_encoding(data)
    if encoding is None:
        _refuse_binary(data[:_SAMPLE].decode("latin-1"))
        encoding = _guess_code_page(data)
        notes.append(
            f"The file is not UTF-8 and was read as {encoding}. "
            "If its text looks wrong, set read.encoding."
        )
    try:
        text = data.decode(encoding)
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(
            f"Line {line} is not valid {encoding}. Set read.encoding to the file's encoding, "
            "or save it as UTF-8."
        ) from None
    _refuse_binary(text[:_SAMPLE])
    # Fixed-width exports pad with NUL, and DOS ends a file with Ctrl-Z.
    text = text.replace("\ufeff", "").replace("\0", " ").removesuffix("\x1a")
    for line_end in ("\r\r\n", "\r\n", "\r"):
        text = text.replace(line_end, "\n")
    return text, notes


def is_bare_utf8(data: bytes) -> bool:
    return _evident_encoding(data) == "utf-8"


def _evident_encoding(data: bytes) -> str | None:
    """UTF-8, 16 or 32, unless the bytes are of a code page."""
    if (encoding := detect_encoding(data)).endswith(("8", "le", "be")):  # it has no mark
        try:
            data.decode(encoding)
        except UnicodeDecodeError:
            return None
    return encoding


def _refuse_binary(sample: str) -> None:
    if len(_CONTROL.findall(sample)) > max(2, len(sample) / 20):
        raise InputError(_BINARY)


def _guess_code_page(data: bytes) -> str:
    # A table is mostly digits, which would drown the few bytes that carry evidence.
    lines = (line for line in data.splitlines() if not line.isascii())
    cells = dict.fromkeys(
        cell
        for _, line in zip(range(2000), lines, strict=False)
        for cell in re.split(rb'[,;\t"]', line)
        if not cell.isascii()
    )
    evidence = b" ".join(cells)
    # charset_normalizer misreads most lone accents, as in µg or año. They are mostly Western.
    letters = len(re.findall(rb"[A-Za-z0-9]", evidence))
    accents = sum(byte > 127 for byte in evidence)
    if accents <= letters + 2 and not re.search(rb"[\x80-\xff]{4}", evidence):
        try:
            data.decode("cp1252")
        except UnicodeDecodeError:
            pass
        else:
            return "cp1252"
    best = from_bytes(evidence, cp_isolation=_CODE_PAGES).best()
    if best is None:
        raise InputError(
            "The file's text encoding could not be detected. Set read.encoding, for example "
            "to cp1252, or save the file as UTF-8."
        )
    return best.encoding
