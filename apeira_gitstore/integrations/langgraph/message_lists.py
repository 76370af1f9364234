"""Copying and comparing long lists of messages quickly, as each step of a graph needs."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from operator import attrgetter
from typing import Any

from apeira_gitstore.integrations.langgraph.messages import Message

_state_of = attrgetter("__class__", "__dict__", "__pydantic_extra__")
_set = object.__setattr__


class StoredMessage:
    """A decoded message that is never handed out, and so never changes."""

    __slots__ = ("_containers", "_message", "state")

    def __init__(self, message: Message) -> None:
        self._message = message
        self.state = state_of(message)
        fields = message if isinstance(message, dict) else vars(message)
        self._containers = _copiers(fields.items())

    def copy(self) -> Message:
        """Return a deep copy, some ten times faster than `deepcopy`."""
        message = self._message
        fields = message.copy() if type(message) is dict else message.__dict__.copy()
        for key, make in self._containers:
            fields[key] = make()
        if isinstance(message, dict):
            return fields
        new = object.__new__(type(message))
        extra = message.__pydantic_extra__
        private = message.__pydantic_private__
        _set(new, "__dict__", fields)
        _set(new, "__pydantic_fields_set__", message.__pydantic_fields_set__.copy())
        _set(new, "__pydantic_extra__", {} if extra == {} else deepcopy(extra))
        _set(new, "__pydantic_private__", deepcopy(private) if private else private)
        return new


def state_of(message: Any) -> object:
    """Return what equal messages have in common. It compares faster than they do."""
    return message if isinstance(message, dict) else _state_of(message)


def starts_with(values: Sequence[Any], states: list[object]) -> bool:
    """Whether a list starts with messages that have these states."""
    start = values[: len(states)]
    try:
        found = start if isinstance(states[0], dict) else list(map(_state_of, start))
    except AttributeError:
        return False
    return are_equal(found, states)


def are_equal(one: object, other: object) -> bool:
    try:
        return one == other
    except ValueError:  # Comparing numpy arrays gives no single answer, so they count as different.
        return False


def _copiers(members: Iterable[tuple[Any, Any]]) -> list[tuple[Any, Callable[[], Any]]]:
    """Pair the key of each mutable member with a function that copies it."""
    return [(key, make) for key, member in members if (make := _copier(member))]


def _copier(value: Any) -> Callable[[], Any] | None:
    """Return a function that makes copies of a value, or `None` if it cannot change."""
    if value is None or type(value) in (str, int, float, bool):
        return None
    if type(value) not in (dict, list):
        return lambda: deepcopy(value)
    members = value.items() if type(value) is dict else enumerate(value)
    nested = _copiers(members)

    def copy() -> Any:
        new = value.copy()
        for key, make in nested:
            new[key] = make()
        return new

    return copy if nested else value.copy
