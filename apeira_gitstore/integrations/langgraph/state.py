"""Converting a graph's state to JSON and back, with each message stored once."""

import sys
from collections import Counter
from copy import copy, deepcopy
from typing import Any

# The classes of these modules must be loaded before a state that holds them can be read.
import langchain_core.documents.base
import langchain_core.messages.utils  # noqa: F401
from langgraph.store.base import Item as StoreItem
from langgraph.types import Send

from apeira_gitstore.integrations.langgraph.messages import Message, entries_for, is_message
from apeira_gitstore.integrations.langgraph.thread import MESSAGE, Link, Thread, link_id
from apeira_gitstore.integrations.native import damaged
from apeira_gitstore.integrations.timeline import Draft
from apeira_gitstore.integrations.typed_json import STANDARD, TYPE, Conversion, TypedJson

_SAME = "same"


def _conversions() -> dict[type, Conversion]:
    def by_slots(kind: Any) -> Conversion:
        return Conversion(
            lambda value: {name: getattr(value, name) for name in kind.__slots__},
            lambda fields: kind(**fields),
        )

    found = STANDARD | {Send: by_slots(Send), StoreItem: by_slots(StoreItem)}
    if numpy := sys.modules.get("numpy"):
        found[numpy.ndarray] = Conversion(
            lambda array: [array.ravel().tolist(), array.dtype.str, array.shape],
            lambda parts: numpy.array(parts[0], parts[1]).reshape(parts[2]),
        )
    return found


class Values(TypedJson):
    """Converts values that share nothing with others, such as the fields of one message."""

    def __init__(self) -> None:
        super().__init__(_conversions())

    def stand_in_for(self, value: Any) -> Any:
        # LangGraph's own savers keep a failed task's error in this way.
        return repr(value) if isinstance(value, BaseException) else super().stand_in_for(value)


class StateReader(Values):
    """Decodes the values of one event."""

    def __init__(self, thread: Thread, event: str) -> None:
        super().__init__()
        self._thread, self._event = thread, event
        _read_new_messages(thread)

    def decode(self, value: Any) -> Any:
        match value:
            case {"$type": "messages"}:
                return [self._message(id) for id in message_ids(self._thread, self._event, value)]
            case {"$type": "message", "value": id}:
                return self._message(id)
            case {"$type": "same", "value": [event, channel]}:
                if event not in self._thread.saved:
                    raise damaged(event)
                earlier = self._thread.saved[event].channels[channel]
                return StateReader(self._thread, event).decode(earlier)
        return super().decode(value)

    def _message(self, id: str) -> Message:
        if id not in self._thread.messages:
            raise damaged(id)
        return _copy_of(self._thread.messages[id])


class StateWriter(Values):
    """Encodes the values of one event, and adds the messages that the draft's branch lacks.

    The event must hold `links`. `held` has the ids of the messages in its values.
    """

    def __init__(self, thread: Thread, draft: Draft) -> None:
        super().__init__()
        self.links: list[tuple[str | int | None, str]] = []
        self.held: set[str] = set()
        self._thread, self._draft = thread, draft
        self._added: dict[object, list[tuple[str, Message]]] = {}
        self._own_links: dict[tuple[str | int | None, str], int] = {}
        _read_new_messages(thread)

    def encode(self, value: Any, depth: int = 0) -> Any:
        if is_message(value):
            return {TYPE: "message", "value": self._store(value, Counter())}
        if type(value) is list and value and all(map(is_message, value)):
            used, link = Counter[str](), None
            for message in value:
                link = self._link(link, self._store(message, used))
            return {TYPE: "messages", "value": link}
        return super().encode(value, depth)

    def _store(self, message: Message, used: Counter[str]) -> str:
        """Return the id of a message's entry. Equal messages in one list each get their own."""
        thread, key = self._thread, _rough_key(message)
        stored = [(id, thread.messages[id]) for id in thread.alike.get(key, ())]
        stored += self._added.get(key, ())
        equal = [id for id, other in stored if id not in used and _are_equal(message, other)]
        if (id := next(filter(self._draft.has, equal), None)) is None:
            if equal:  # From another branch. Git keeps one copy of its files.
                self._draft.add_records(thread.natives[id := equal[0]].records)
            else:
                is_edit = bool(stored) and isinstance(key, str)
                entries = entries_for(message, with_usage=not is_edit)
                id = self._draft.add(MESSAGE, Values().encode(message), entries).id
                self._added.setdefault(key, []).append((id, message))
        used[id] = 1
        self.held.add(id)
        return id

    def _link(self, before: str | int | None, message: str) -> str | int:
        if not isinstance(before, int):
            for id in self._thread.link_ids.get(Link(before, message), ()):
                if self._draft.has(id.rpartition(":")[0]):
                    return id
        if (before, message) not in self._own_links:
            self._own_links[before, message] = len(self.links)
            self.links.append((before, message))
        return self._own_links[before, message]


def message_ids(thread: Thread, event: str, value: Any) -> list[str]:
    """List the entries of a stored value, if that is a list of messages."""
    match value:
        case {"$type": "messages", "value": link}:
            return thread.messages_up_to(link_id(event, link))
    return []


def same_as(event: str, channel: str) -> dict[str, Any]:
    """Stand for the value that a channel has in an earlier checkpoint."""
    return {TYPE: _SAME, "value": [event, channel]}


def _read_new_messages(thread: Thread) -> None:
    if thread.unread:
        values = Values()
        decoded = [(each.id, values.decode(each.value)) for each in thread.unread]
        thread.unread = []
        for id, message in decoded:
            thread.messages[id] = message
            thread.alike[_rough_key(message)].append(id)


def _rough_key(message: Message) -> object:
    """Return a message's id, or for one that has none, something that equal ones share."""
    fields = message if isinstance(message, dict) else vars(message)
    return id if isinstance(id := fields.get("id"), str) else (str(fields["content"]),)


def _are_equal(one: Message, other: Message) -> bool:
    try:
        if isinstance(one, dict) or isinstance(other, dict):
            return one == other
        is_alike = type(one) is type(other) and one.model_extra == other.model_extra
        return is_alike and vars(one) == vars(other)
    except ValueError:  # Arrays compare element by element.
        return bool(Values().encode(one) == Values().encode(other))


def _copy_of(message: Message) -> Message:
    """Copy a message deeply, several times faster than `deepcopy`."""
    if isinstance(message, dict):
        return {key: _deep_copy(each) for key, each in message.items()}
    new = copy(message)
    for fields in (vars(new), new.model_extra or {}):
        for key, each in fields.items():
            if each is not None and type(each) is not str:
                fields[key] = _deep_copy(each)
    return new


def _deep_copy(value: Any) -> Any:
    if type(value) is dict:
        return {key: _deep_copy(each) for key, each in value.items()} if value else {}
    if type(value) is list:
        return [_deep_copy(each) for each in value] if value else []
    return value if value is None or type(value) in (str, int, bool) else deepcopy(value)
