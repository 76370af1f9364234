"""Python values as readable JSON that keeps their types, and that is safe to read from anyone.

A value that JSON lacks becomes `{"$type": name, "value": ...}`. Reading imports no module that the
data names, and calls no constructor or validator of an application's class: it only sets fields.
"""

import base64
import ipaddress
import math
import re
import sys
from collections import deque
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PosixPath, PurePosixPath
from typing import Any, NamedTuple
from uuid import UUID
from weakref import WeakValueDictionary
from zoneinfo import ZoneInfo

from pydantic import (
    AnyHttpUrl,
    AnyUrl,
    FileUrl,
    HttpUrl,
    SecretBytes,
    SecretStr,
)

from apeira import SessionError
from apeira_gitstore.format.redaction import MARK
from apeira_gitstore.integrations.instances import fields_of, instance_of

TYPE = "$type"

_MAX_DEPTH = 90  # Each level can take two of the 200 that an entry may have.
_REBUILD_ERRORS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
_SURROGATE = re.compile("([\ud800-\udfff])")  # JSON in UTF-8 cannot hold one.


class Conversion(NamedTuple):
    """How to turn a value into simpler ones, and back."""

    simplify: Callable[[Any], Any]
    rebuild: Callable[[Any], Any]


def _bytes_as_text(data: bytes | bytearray) -> list[str]:
    """Keep bytes as text, where the credential check and `redact` can see into them."""
    try:
        return ["utf-8", data.decode()]
    except UnicodeDecodeError:
        return ["latin-1", data.decode("latin-1")]


def _bytes_from(pair: list[str]) -> bytes:
    form, text = pair
    if form == "base64":
        return base64.b64decode(text)
    return text.encode("utf-8" if form == "utf-8" else "latin-1")


def _time_conversion(kind: type[datetime] | type[time]) -> Conversion:
    def simplify(moment: datetime | time) -> Any:
        if isinstance(moment.tzinfo, ZoneInfo):
            return [moment.isoformat(), moment.tzinfo.key, moment.fold]
        return moment.isoformat()

    def rebuild(value: Any) -> Any:
        if isinstance(value, str):
            return kind.fromisoformat(value)
        text, zone, fold = value[0], value[1], value[2]
        return kind.fromisoformat(text).replace(tzinfo=ZoneInfo(zone), fold=fold)

    return Conversion(simplify, rebuild)


def _split_at_surrogates(text: str) -> list[str | int]:
    """Split a text into pieces, with each lone surrogate as its code point."""
    pieces = _SURROGATE.split(text)  # Every second piece is a surrogate.
    return [ord(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def _join_surrogates(pieces: list[str | int]) -> str:
    return "".join(piece if isinstance(piece, str) else chr(piece) for piece in pieces)


_WRITTEN_AS_TEXT = (
    Decimal,
    UUID,
    Path,
    PosixPath,
    PurePosixPath,
    ZoneInfo,
    complex,
    float,
    Fraction,
    AnyUrl,
    AnyHttpUrl,
    FileUrl,
    HttpUrl,
    ipaddress.IPv4Address,
    ipaddress.IPv4Interface,
    ipaddress.IPv4Network,
    ipaddress.IPv6Address,
    ipaddress.IPv6Interface,
    ipaddress.IPv6Network,
)
# `str`, `int`, `float` and `dict` are here only for the values of theirs that JSON cannot hold.
STANDARD: dict[type, Conversion] = {
    **{kind: Conversion(str, kind) for kind in _WRITTEN_AS_TEXT},
    **{kind: Conversion(list, kind) for kind in (tuple, set, frozenset)},
    str: Conversion(_split_at_surrogates, _join_surrogates),
    int: Conversion(hex, lambda text: int(text, 16)),
    dict: Conversion(lambda fields: [list(pair) for pair in fields.items()], dict),
    deque: Conversion(lambda queue: [list(queue), queue.maxlen], lambda pair: deque(*pair)),
    bytes: Conversion(_bytes_as_text, _bytes_from),
    bytearray: Conversion(_bytes_as_text, lambda pair: bytearray(_bytes_from(pair))),
    datetime: _time_conversion(datetime),
    time: _time_conversion(time),
    date: Conversion(date.isoformat, date.fromisoformat),
    timedelta: Conversion(
        lambda span: [span.days, span.seconds, span.microseconds], lambda parts: timedelta(*parts)
    ),
    timezone: Conversion(lambda zone: zone.utcoffset(None), timezone),
    re.Pattern: Conversion(lambda each: [each.pattern, each.flags], lambda pair: re.compile(*pair)),
    SecretStr: Conversion(SecretStr.get_secret_value, SecretStr),
    SecretBytes: Conversion(SecretBytes.get_secret_value, SecretBytes),
}

# A class that is defined in a function cannot be found by its name.
_written_classes: WeakValueDictionary[str, type] = WeakValueDictionary()


class TypedJson:
    """Converts values to JSON and back. A subclass can add its framework's types."""

    def __init__(self, conversions: Mapping[type, Conversion] = STANDARD) -> None:
        self._by_type = conversions
        self._by_name = {kind.__name__: each for kind, each in conversions.items()}

    def encode(self, value: Any, depth: int = 0) -> Any:
        if depth > _MAX_DEPTH:
            problem = f"A value holds itself, or is nested over {_MAX_DEPTH} levels. Flatten it."
            raise SessionError("invalid_entry", problem)
        if _is_json_scalar(value):
            return value
        if type(value) is list:
            return [self.encode(each, depth + 1) for each in value]
        if type(value) is dict and TYPE not in value and all(map(_is_json_text, value)):
            return {key: self.encode(each, depth + 1) for key, each in value.items()}
        kind = type(value)
        if conversion := self._by_type.get(kind):
            name = kind.__name__
            simpler = conversion.simplify(value)
        else:
            simpler = fields_of(value)
            if simpler is None:
                raise _refusal(value)
            name = f"{kind.__module__}:{kind.__qualname__}"
            _written_classes[name] = kind
            _check_readable(value, simpler)
        return {TYPE: name, "value": self.encode(simpler, depth + 1)}

    def decode(self, value: Any) -> Any:
        if type(value) is list:
            return [self.decode(each) for each in value]
        if type(value) is not dict:
            return value
        if TYPE not in value:
            return {key: self.decode(each) for key, each in value.items()}
        name = str(value[TYPE])
        simpler = self.decode(value.get("value"))
        try:
            if conversion := self._by_name.get(name):
                return conversion.rebuild(simpler)
            return instance_of(_loaded_class(name), simpler)
        except _REBUILD_ERRORS as error:
            if MARK.search(str(simpler)):  # A redacted date, say, is only text.
                return simpler
            problem = f"A stored {name} cannot be read. It was edited, or its class has changed."
            raise SessionError("invalid_entry", problem) from error


def _check_readable(value: object, fields: dict[str, Any]) -> None:
    try:
        instance_of(type(value), dict(fields))
    except _REBUILD_ERRORS as error:
        raise _refusal(value) from error


def _refusal(value: object) -> SessionError:
    return SessionError(
        "invalid_entry",
        f"A value of type {type(value).__name__} cannot be stored, since nothing is pickled. "
        "Use a dataclass, a pydantic model or plain data.",
    )


def _is_json_scalar(value: object) -> bool:
    if type(value) is int:
        return -(2**63) <= value < 2**64
    if type(value) is float:
        return math.isfinite(value)
    return value is None or type(value) is bool or _is_json_text(value)


def _is_json_text(value: object) -> bool:
    return type(value) is str and (value.isascii() or not _SURROGATE.search(value))


def _loaded_class(name: str) -> type[Any]:
    """Find the class named `module:qualname`, without importing anything."""
    module, _, path = name.partition(":")
    found: object = sys.modules.get(module)
    for part in path.split("."):
        # Through `__dict__`, since a module's `__getattr__` may import.
        found = getattr(found, "__dict__", {}).get(part)
    kind = found or _written_classes.get(name)
    if not isinstance(kind, type):
        raise SessionError(
            "invalid_entry",
            f"The store holds a {path!r}, and this program has no such class. If you trust the "
            f"module {module!r}, import it first.",
        )
    return kind
