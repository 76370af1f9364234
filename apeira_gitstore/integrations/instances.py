"""Take instances of an application's classes apart, and rebuild them without a constructor."""

import dataclasses
from collections import OrderedDict, defaultdict
from contextlib import suppress
from enum import Enum
from types import MemberDescriptorType
from typing import Any

from pydantic import BaseModel, RootModel

from apeira import SessionError

# The classes whose subclasses are stored, with the plain type of their content. Subclasses first.
_BASES: dict[type[Any], type[Any]] = {
    OrderedDict: dict,
    defaultdict: dict,
    **{each: each for each in (dict, list, set, frozenset, tuple, str, bytes, int, float)},
}
_FACTORIES = {each.__name__: each for each in (list, dict, set, int, float, str, bool)}


def fields_of(value: Any) -> dict[str, Any] | None:
    """Return the fields of a pydantic model, an enum, a dataclass, a named tuple or a subclass."""
    if isinstance(value, BaseModel):
        fields = {**vars(value), **(value.model_extra or {})}
        unset = sorted(fields.keys() - value.model_fields_set)
        if unset:
            fields["$unset"] = unset
        if value.__pydantic_private__:
            fields["$private"] = value.__pydantic_private__
        return fields
    if isinstance(value, Enum):
        return {"value": value.value}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return dict(value._asdict())
    if base := _base_of(type(value)):
        return _fields_of_subclass(value, base)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
        # Add what `__post_init__` has set. A cached property is also on the class, and is skipped.
        for name, attribute in getattr(value, "__dict__", {}).items():
            if not hasattr(type(value), name):
                fields[name] = attribute
        return fields
    return None


def _base_of(kind: type[Any]) -> type[Any] | None:
    return next((each for each in _BASES if issubclass(kind, each)), None)


def _fields_of_subclass(value: Any, base: type[Any]) -> dict[str, Any] | None:
    """Return the content and attributes of an instance of a built-in class's subclass."""
    content = str.__str__(value) if base is str else _BASES[base](value)
    fields = {"$content": content, **getattr(value, "__dict__", {})}
    for kind in type(value).__mro__:
        for member in vars(kind).values():
            if isinstance(member, MemberDescriptorType):  # One of `__slots__`.
                with suppress(AttributeError):
                    fields[member.__name__] = member.__get__(value)
    if base is defaultdict and value.default_factory:
        factory = value.default_factory
        if factory not in _FACTORIES.values():
            return None
        fields["default_factory"] = factory.__name__
    return fields


def _instance_of_subclass(kind: Any, base: Any, fields: dict[str, Any]) -> Any:
    content = fields.pop("$content")
    instance = base.__new__(kind, content)  # Enough for the classes that cannot change.
    if _BASES[base] is dict:
        for key, each in content.items():
            base.__setitem__(instance, key, each)
    elif base in (list, set):
        base.__init__(instance, content)
    if base is defaultdict and fields["default_factory"]:
        fields["default_factory"] = _FACTORIES[fields["default_factory"]]
    for name, each in fields.items():
        slot = getattr(kind, name, None)
        if isinstance(slot, MemberDescriptorType):
            slot.__set__(instance, each)
        else:
            vars(instance)[name] = each
    return instance


def instance_of(kind: type[Any], fields: dict[str, Any]) -> Any:
    """Rebuild an instance from the output of `fields_of`. This may change `fields`."""
    if issubclass(kind, BaseModel):
        return _model_of(kind, fields)
    if "$content" in fields and _base_of(kind):
        return _instance_of_subclass(kind, _base_of(kind), fields)
    if issubclass(kind, Enum):
        return kind(fields["value"])
    if dataclasses.is_dataclass(kind):
        return _dataclass_of(kind, fields)
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        values = getattr(kind, "_field_defaults", {}) | fields
        return tuple.__new__(kind, [values[each] for each in kind._fields])
    name = f"{kind.__module__}:{kind.__qualname__}"
    raise SessionError("invalid_entry", f"The store names {name!r}, which is no class of data.")


def _model_of(kind: type[BaseModel], fields: dict[str, Any]) -> BaseModel:
    unset = set(fields.pop("$unset", ()))
    private = fields.pop("$private", None)
    if issubclass(kind, RootModel):
        model: BaseModel = kind.model_construct(fields["root"], fields.keys() - unset)
    else:
        model = kind.model_construct(fields.keys() - unset, **fields)
    if private:
        object.__setattr__(model, "__pydantic_private__", private)
    return model


def _dataclass_of(kind: type[Any], fields: dict[str, Any]) -> Any:
    base: Any = _base_of(kind) or object
    instance = base.__new__(kind)
    for each in dataclasses.fields(kind):
        value = fields.pop(each.name) if each.name in fields else _default(each)
        object.__setattr__(instance, each.name, value)
    getattr(instance, "__dict__", {}).update(fields)
    return instance


def _default(field: dataclasses.Field[Any]) -> Any:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    if field.default is dataclasses.MISSING:
        raise KeyError(field.name)
    return field.default
