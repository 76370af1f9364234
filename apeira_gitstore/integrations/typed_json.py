"""Python values as readable JSON that keeps their types, and that is safe to read from anyone.

A value that JSON lacks becomes `{"$type": name, "value": ...}`. Reading imports no module that the
data names, and calls no constructor or validator of an application's class: it only sets fields.
"""

import base64
import dataclasses
import ipaddress
import math
import re
import sys
from collections import deque
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from functools import reduce
from pathlib import Path, PosixPath, PurePosixPath
from typing import Any, NamedTuple
from uuid import UUID
from weakref import WeakValueDictionary
from zoneinfo import ZoneInfo

from pydantic import BaseModel, SecretBytes, SecretStr

from apeira import SessionError
from apeira_gitstore.format.redaction import MARK

TYPE = "$type"

_MAX_DEPTH = 90  # Each level can take two of the 200 that an entry may have.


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


def _moment(kind: type[datetime] | type[time]) -> Conversion:
    def simplify(moment: datetime | time) -> Any:
        text, zone = moment.isoformat(), moment.tzinfo
        return [text, zone.key, moment.fold] if isinstance(zone, ZoneInfo) else text

    def rebuild(value: Any) -> Any:
        if isinstance(value, str):
            return kind.fromisoformat(value)
        return kind.fromisoformat(value[0]).replace(tzinfo=ZoneInfo(value[1]), fold=value[2])

    return Conversion(simplify, rebuild)


_WRITTEN_AS_TEXT = (
    *(Decimal, UUID, Path, PosixPath, PurePosixPath, ZoneInfo, complex, float),
    *(ipaddress.IPv4Address, ipaddress.IPv4Interface, ipaddress.IPv4Network),
    *(ipaddress.IPv6Address, ipaddress.IPv6Interface, ipaddress.IPv6Network),
)
STANDARD: dict[type, Conversion] = {
    **{kind: Conversion(str, kind) for kind in _WRITTEN_AS_TEXT},
    **{kind: Conversion(list, kind) for kind in (tuple, set, frozenset)},
    int: Conversion(hex, lambda text: int(text, 16)),
    dict: Conversion(lambda fields: [list(pair) for pair in fields.items()], dict),
    deque: Conversion(lambda queue: [list(queue), queue.maxlen], lambda pair: deque(*pair)),
    bytes: Conversion(_bytes_as_text, _bytes_from),
    bytearray: Conversion(_bytes_as_text, lambda pair: bytearray(_bytes_from(pair))),
    datetime: _moment(datetime),
    time: _moment(time),
    date: Conversion(date.isoformat, date.fromisoformat),
    timedelta: Conversion(lambda t: [t.days, t.seconds, t.microseconds], lambda v: timedelta(*v)),
    timezone: Conversion(lambda zone: zone.utcoffset(None), timezone),
    re.Pattern: Conversion(lambda each: [each.pattern, each.flags], lambda v: re.compile(*v)),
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
        if type(value) is dict and TYPE not in value and all(type(key) is str for key in value):
            return {key: self.encode(each, depth + 1) for key, each in value.items()}
        if conversion := self._by_type.get(type(value)):
            name, simpler = type(value).__name__, conversion.simplify(value)
        elif (simpler := _fields_of(value)) is not None:
            name = f"{type(value).__module__}:{type(value).__qualname__}"
            _written_classes[name] = type(value)
        else:
            return self.encode(self.stand_in_for(value), depth + 1)
        return {TYPE: name, "value": self.encode(simpler, depth + 1)}

    def decode(self, value: Any) -> Any:
        if type(value) is list:
            return [self.decode(each) for each in value]
        if type(value) is not dict:
            return value
        if TYPE not in value:
            return {key: self.decode(each) for key, each in value.items()}
        name, simpler = str(value[TYPE]), self.decode(value.get("value"))
        try:
            conversion = self._by_name.get(name)
            return conversion.rebuild(simpler) if conversion else _instance(name, simpler)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            if MARK.search(str(simpler)):  # A redacted date, say, is only text.
                return simpler
            problem = f"A stored {name} cannot be read. It was edited, or its class has changed."
            raise SessionError("invalid_entry", problem) from error

    def stand_in_for(self, value: Any) -> Any:
        """Return what to store for a value of an unknown type, such as a subclass of `dict`."""
        kinds: tuple[type[Any], ...] = (dict, list, int, float)
        for kind in kinds:
            if isinstance(value, kind):
                return kind(value)
        if isinstance(value, str):
            return str.__str__(value)
        raise SessionError(
            "invalid_entry",
            f"A value of type {type(value).__name__} cannot be stored, since nothing is pickled. "
            "Use a dataclass, a pydantic model or plain data.",
        )


def _is_json_scalar(value: object) -> bool:
    if type(value) is int:
        return -(2**63) <= value < 2**64
    if type(value) is float:
        return math.isfinite(value)
    return value is None or type(value) in (str, bool)


def _fields_of(value: Any) -> dict[str, Any] | None:
    """Return the fields of a pydantic model, an enum, a dataclass or a named tuple."""
    if isinstance(value, BaseModel):
        fields = {**vars(value), **(value.model_extra or {})}
        unset = sorted(fields.keys() - value.model_fields_set)
        return fields | ({"$unset": unset} if unset else {})
    if isinstance(value, Enum):
        return {"value": value.value}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
        # What `__post_init__` has set, but no cached property.
        attributes = getattr(value, "__dict__", {}).items()
        return fields | {k: each for k, each in attributes if not hasattr(type(value), k)}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return dict(value._asdict())
    return None


def _instance(name: str, fields: dict[str, Any]) -> Any:
    kind = _loaded_class(name)
    if issubclass(kind, BaseModel):
        unset = set(fields.pop("$unset", ()))
        return kind.model_construct(fields.keys() - unset, **fields)
    if issubclass(kind, Enum):
        return kind(fields["value"])
    if dataclasses.is_dataclass(kind):
        instance = object.__new__(kind)
        for each in dataclasses.fields(kind):
            value = fields.pop(each.name) if each.name in fields else _default(each)
            object.__setattr__(instance, each.name, value)
        getattr(instance, "__dict__", {}).update(fields)
        return instance
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        values = getattr(kind, "_field_defaults", {}) | fields
        return tuple.__new__(kind, [values[each] for each in kind._fields])
    raise SessionError("invalid_entry", f"The store names {name!r}, which is no class of data.")


def _default(field: dataclasses.Field[Any]) -> Any:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    if field.default is dataclasses.MISSING:
        raise KeyError(field.name)
    return field.default


def _loaded_class(name: str) -> type[Any]:
    module, _, path = name.partition(":")
    # Through `vars`, since a module's `__getattr__` may import.
    found = reduce(
        lambda owner, part: getattr(owner, "__dict__", {}).get(part),
        path.split("."),
        sys.modules.get(module),
    )
    if not isinstance(kind := found or _written_classes.get(name), type):
        raise SessionError(
            "invalid_entry",
            f"The store holds a {path!r}, and this program has no such class. If you trust the "
            f"module {module!r}, import it first.",
        )
    return kind
