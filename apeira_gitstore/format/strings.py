"""The text in a JSON value, as a reader would have it."""

from collections.abc import Iterator
from contextlib import suppress

from apeira.values import parse_json

_OPAQUE = ("encrypted_content", "signature", "file_data")


def strings_in(value: object) -> Iterator[str]:
    """Keys and values, with JSON inside strings decoded. Images and encrypted text are skipped."""
    pending = [value]
    while pending:
        match pending.pop():
            case dict() as fields:
                pending += (
                    x for key, item in fields.items() if key not in _OPAQUE for x in (item, key)
                )
            case list() as items:
                pending += reversed(items)
            case str() as text if not (text.startswith("data:") and ";base64," in text[:200]):
                yield text
                if "\\" in text and text.lstrip().startswith(("{", "[", '"')):
                    with suppress(ValueError):
                        pending.append(parse_json(text))
