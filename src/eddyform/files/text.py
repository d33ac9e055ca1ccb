"""Text in files: decoding a user's bytes, and CSV cells in which a spreadsheet takes no name for a formula."""

import csv
import io
import json
import re
from collections.abc import Iterable

# Spreadsheets also take the full-width signs for the start of a formula.
_FORMULA = re.compile(r"'*([\t\r\n]|\s*[-=+@\uff0d\uff1d\uff0b\uff20])")
_NUMBER = re.compile(r"[-+]((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf)", re.IGNORECASE | re.ASCII)


def decode_text(raw: bytes) -> str:
    """Decode from UTF-8, UTF-16 or UTF-32, or else from Windows' Western code page."""
    if not raw:
        return ""
    from bs4.dammit import UnicodeDammit  # takes a tenth of a second to import

    # It tries these in order. charset_normalizer guesses instead, and takes some short UTF-8 files for other things.
    return UnicodeDammit(raw, user_encodings=[json.detect_encoding(raw), "windows-1252"]).unicode_markup or ""


def guarded_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula. A number stays as it is."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def plain_cell(cell: str) -> str:
    """Return the text from which ``guarded_cell`` made this cell."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def joined_rows(rows: Iterable[Iterable[object]]) -> str:
    """Join the cells as they are, with a line feed after each row."""
    lines = []
    for row in rows:
        line = io.StringIO()
        # Before Python 3.13, a line break in a cell is quoted only if it is part of the writer's line ending.
        csv.writer(line, lineterminator="\r\n").writerow(row)
        lines.append(line.getvalue().removesuffix("\r\n") + "\n")
    return "".join(lines)


def split_cells(text: str) -> list[list[str]]:
    """Return the rows that ``joined_rows`` joined."""
    return list(csv.reader(io.StringIO(text, newline="")))
