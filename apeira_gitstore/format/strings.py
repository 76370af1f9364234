"""Extracting the readable text from a JSON value."""

import re
from collections.abc import Iterator
from contextlib import suppress

from apeira.backend import parse_json

_OPAQUE_KEYS = ("encrypted_content", "signature", "file_data")
_DATA_URL = re.compile(r"data:[\w/+.;=-]{0,200};base64,[\w+/=-]*", re.ASCII)
_LONG_BASE64 = re.compile(r"[\w+/=-]{200,}", re.ASCII)


def is_opaque(text: str, key: str | None) -> bool:
    """Whether this is a base64 image, file or ciphertext, where short texts occur by chance."""
    return bool(_DATA_URL.fullmatch(text) or (key in _OPAQUE_KEYS and _LONG_BASE64.fullmatch(text)))


def strings_in(value: object) -> Iterator[tuple[str | None, str]]:
    """Yield `(key, string)` for each string in a value, and `(None, key)` for each key.

    JSON inside strings is decoded too. Opaque strings are skipped.
    """
    pending: list[tuple[str | None, object]] = [(None, value)]
    while pending:
        match pending.pop():
            case _, dict() as fields:
                pending += (each for pair in fields.items() for each in (pair, (None, pair[0])))
            case key, list() as items:
                pending += ((key, item) for item in reversed(items))
            case key, str() as text if not is_opaque(text, key):
                yield key, text
                if "\\" in text and text.lstrip().startswith(("{", "[", '"')):
                    with suppress(ValueError):
                        pending.append((None, parse_json(text)))


def readable_text(value: object) -> str:
    """Join all the strings of a JSON value into one text, each beside its key."""
    return "\n\0\n".join(f'"{key}": "{text}"' if key else text for key, text in strings_in(value))
