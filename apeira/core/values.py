"""JSON validation, copying and encoding, so that whatever is stored comes back equal."""

import json
import math
import mmap
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import orjson

from apeira.core.errors import SessionError

MAX_DEPTH = 200

_MAX_UNCHECKED_BYTES = 2**20
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_BIG_NUMBER = b"0" * 19  # With this many digits, an integer may not fit 64 bits.
_MEMORY_FACTOR = 13  # orjson reserves this many times the JSON's size, to write or to parse.


def well_formed(text: str) -> str:
    """Join surrogate pairs and turn lone surrogates, such as half an emoji, into U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def check_memory_for(size: int) -> None:
    """Raise `MemoryError` unless JSON of this size can be handled. orjson would crash instead."""
    if size > _MAX_UNCHECKED_BYTES:
        try:
            with mmap.mmap(-1, _MEMORY_FACTOR * size), mmap.mmap(-1, _MEMORY_FACTOR * size):
                pass
        except OSError:
            raise MemoryError from None


def parse_json(source: bytes | str) -> Any:
    """Parse JSON that another program wrote, or raise `ValueError`.

    orjson is several times faster, but it refuses lone surrogates and rounds big integers.
    """
    if isinstance(source, bytes) and len(source) <= _MAX_UNCHECKED_BYTES:
        with suppress(orjson.JSONDecodeError):
            if _BIG_NUMBER not in source.translate(_DIGITS_AS_ZEROS):
                return orjson.loads(source)
    try:
        return json.loads(source)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def is_json_object(text: str) -> bool:
    """Whether a text is valid JSON whose value is an object."""
    try:
        return isinstance(parse_json(text), dict)
    except ValueError:
        return False


def json_text(value: Any, name: str) -> bytes:
    """Encode a value as compact JSON, or raise `invalid_entry` as `json_copy` does."""
    with suppress(TypeError):
        text = orjson.dumps(value)
        # Fast path: a shallow value that survives a round trip is already plain JSON.
        if text.count(b"[") + text.count(b"{") <= MAX_DEPTH and orjson.loads(text) == value:
            return _trimmed(text)
    return _trimmed(orjson.dumps(json_copy(value, name)))


def _trimmed(text: bytes) -> bytes:
    """Copy orjson's output to free its buffer, which is over ten times the size of the text."""
    return bytes(memoryview(text))


def json_copy(value: Any, name: str) -> Any:
    """Copy a value into plain JSON types, or raise `invalid_entry`, calling the value `name`."""
    try:
        return _copy(value, 0)
    except _NotJson as fault:
        place = "".join(f"[{key!r}]" for key in fault.keys[::-1][:8])
        raise SessionError("invalid_entry", f"{name}{place} {fault}.") from None


class _NotJson(Exception):
    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.keys: list[str | int] = []  # The path to the value, innermost key first.


def _copy(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        return well_formed(value)
    if value is None:
        return None
    if isinstance(value, int):
        if not -(2**63) <= value < 2**64:
            raise _NotJson("is an integer beyond 64 bits; store it as a string")
        return value
    if isinstance(value, float):
        if not math.isfinite(value):
            raise _NotJson(f"is {value}, which JSON cannot hold; use None or a string")
        return float(value)
    if not isinstance(value, (dict, list, tuple, Mapping)):
        raise _NotJson(f"is of type {type(value).__name__}; convert it to a JSON value")
    if depth == MAX_DEPTH:
        raise _NotJson(f"is nested more than {MAX_DEPTH} levels deep; flatten it")
    if isinstance(value, (list, tuple)):
        return [_copy_member(index, item, depth) for index, item in enumerate(value)]
    return {_key(key): _copy_member(key, item, depth) for key, item in value.items()}


def _copy_member(key: str | int, value: Any, depth: int) -> Any:
    try:
        return _copy(value, depth + 1)
    except _NotJson as fault:
        fault.keys.append(key)
        raise


def _key(key: object) -> str:
    if not isinstance(key, str):
        raise _NotJson(f"has the key {key!r}; keys must be strings")
    return well_formed(str.__str__(key))  # orjson refuses subclasses, such as StrEnum, as keys.
