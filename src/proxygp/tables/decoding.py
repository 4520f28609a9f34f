"""Bytes to text, in whichever encoding the file was saved."""

import re
from itertools import islice
from json import detect_encoding

from charset_normalizer import from_bytes

from proxygp.errors import InputError

# What spreadsheets save outside Western Europe. Rarer code pages only win by accident.
_CODE_PAGES = [
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp874"),
    *("cp932", "gb18030", "cp949", "big5", "euc_jp", "koi8_r"),
]
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")


def decode(data: bytes, encoding: str | None) -> tuple[str, list[str]]:
    """The text with Unix line ends, and a note if its encoding had to be guessed."""
    notes = []
    if not (encoding := encoding or unicode_form(data)):
        encoding = _code_page(data)
        fix = "If its text looks wrong, set read.encoding."
        notes.append(f"The file is not UTF-8 and was read as {encoding}. {fix}")
    sample = data[: 2**16].decode(encoding, "replace")
    if len(_CONTROL.findall(sample)) > max(2, len(sample) / 20):
        raise InputError("This is a binary file, not a table. Save it as CSV or xlsx.")
    try:
        text = data.decode(encoding)
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(
            f"Line {line} is not valid {encoding}. Set read.encoding to the file's encoding, "
            "or save it as UTF-8."
        ) from None
    # Fixed-width exports pad with NUL, and DOS ends a file with Ctrl-Z.
    text = text.replace("\ufeff", "").replace("\0", " ").removesuffix("\x1a")
    return re.sub(r"\r\r?\n|\r", "\n", text), notes


def unicode_form(data: bytes) -> str | None:
    """UTF-8, 16 or 32, unless the bytes are of a code page."""
    encoding = detect_encoding(data)
    try:
        data.decode(encoding)
    except UnicodeDecodeError:
        return None if encoding.endswith(("8", "le", "be")) else encoding  # by its byte-order mark
    return encoding


def _code_page(data: bytes) -> str:
    evidence = b"\n".join(islice((line for line in data.splitlines() if not line.isascii()), 2000))
    # charset_normalizer misreads most lone accents, as in µg or año, which are mostly Western.
    is_foreign = re.search(rb"[\x80-\xff]{3}|[\x81\x8d\x8f\x90\x9d]", evidence)
    best = from_bytes(evidence, cp_isolation=_CODE_PAGES).best() if is_foreign else None
    return best.encoding if best else "cp1252"
