"""Extracting the readable text from a JSON value, and editing it."""

import base64
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from apeira.backend import parse_json

_OPAQUE_KEYS = ("encrypted_content", "signature", "file_data")
_DATA_URL = re.compile(r"(data:[\w/+.;=-]{0,200};base64,)[\w+/=-]*", re.ASCII)
_LONG_BASE64 = re.compile(r"[\w+/=-]{200,}", re.ASCII)
_MEDIA = ("data:image/", "data:audio/", "data:video/", "data:application/pdf")


def is_opaque(text: str, key: str | None) -> bool:
    """Whether this is a base64 image, file or ciphertext, where short texts occur by chance."""
    if _DATA_URL.fullmatch(text):
        return True
    return key in _OPAQUE_KEYS and _LONG_BASE64.fullmatch(text) is not None


def attached_text(text: str, key: str | None) -> str | None:
    """Decode a text file that travels as base64. Return `None` for any other string."""
    if key != "file_data" and not text.startswith("data:"):
        return None
    if text.startswith(_MEDIA):
        return None
    with suppress(ValueError):
        content = base64.b64decode(text.removeprefix(_url_head(text)), validate=True)
        if b"\0" not in content and not content.startswith(b"%PDF"):
            return content.decode(errors="surrogateescape")
    return None


def with_attached_text(original: str, text: str) -> str:
    """Encode a new text for an attachment, in the form that the original had."""
    return _url_head(original) + base64.b64encode(text.encode(errors="surrogateescape")).decode()


def strings_in(value: object, *, once: bool = False) -> Iterator[tuple[str | None, str]]:
    """Yield `(key, string)` for each string in a value, and `(None, key)` for each key.

    JSON inside strings and attached text files are decoded too. Opaque strings are skipped.
    With `once`, a string that is decoded is not also yielded with its escapes.
    """
    pending: list[tuple[str | None, object]] = [(None, value)]
    while pending:
        key, each = pending.pop()
        if isinstance(each, str):
            if key in _OPAQUE_KEYS or each.startswith("data:"):
                attached = attached_text(each, key)
                if attached is not None:
                    pending.append((None, attached))
                    continue
                if is_opaque(each, key):
                    continue
            nested = _nested_json(each) if "\\" in each else []
            if not (once and nested):
                yield key, each
            pending += nested
        elif isinstance(each, dict):
            for pair in each.items():
                yield None, pair[0]
                pending.append(pair)
        elif isinstance(each, list):
            pending += ((key, item) for item in reversed(each))


def readable_text(value: object) -> str:
    """Join all the strings of a JSON value into one text, each beside its key."""
    strings = strings_in(value, once=True)
    return "\n\0\n".join([f'"{key}": "{text}"' if key else text for key, text in strings])


def with_strings_edited(value: Any, edit: Callable[[str], str], key: str | None = None) -> Any:
    """Copy a JSON value, editing each string and each attached text file."""
    if isinstance(value, dict):
        return {name: with_strings_edited(item, edit, name) for name, item in value.items()}
    if isinstance(value, list):
        return [with_strings_edited(item, edit, key) for item in value]
    if not isinstance(value, str):
        return value
    attached = attached_text(value, key)
    if attached is None:
        return value if is_opaque(value, key) else edit(value)
    edited = edit(attached)
    return value if edited == attached else with_attached_text(value, edited)


def _nested_json(text: str) -> list[tuple[None, object]]:
    if text.lstrip().startswith(("{", "[", '"')):
        with suppress(ValueError):
            return [(None, parse_json(text))]
    return []


def _url_head(text: str) -> str:
    url = _DATA_URL.match(text)
    return url[1] if url else ""
