"""The one place where the bytes of a user's file become text."""

import json


def decode_text(raw: bytes) -> str:
    """Decode from UTF-8, UTF-16 or UTF-32, or else from Windows' Western code page."""
    if not raw:
        return ""
    from bs4.dammit import UnicodeDammit  # takes a tenth of a second to import

    # It tries these in order. charset_normalizer guesses instead, and takes some short UTF-8 files for other things.
    return UnicodeDammit(raw, user_encodings=[json.detect_encoding(raw), "windows-1252"]).unicode_markup or ""
