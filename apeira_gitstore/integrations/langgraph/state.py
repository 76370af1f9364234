"""Converting a graph's state to JSON and back, with each message stored once."""

import sys
from typing import Any

# The classes of these modules must be loaded before a state that holds them can be read.
import langchain_core.documents.base
import langchain_core.messages.utils  # noqa: F401
from langgraph.store.base import Item as StoreItem
from langgraph.types import Send

from apeira_gitstore.integrations.langgraph.message_lists import (
    StoredMessage,
    are_equal,
    starts_with,
    state_of,
)
from apeira_gitstore.integrations.langgraph.messages import Message, entries_for, is_message
from apeira_gitstore.integrations.langgraph.thread import (
    MESSAGE,
    NO_MESSAGES,
    Link,
    Thread,
    link_id,
)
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
            case {"$type": "messages", "value": link}:
                found = self._thread.message_list(link_id(self._event, link))
                return [each.copy() for each in found.messages]
            case {"$type": "message", "value": id}:
                return self._thread.message(id).copy()
            case {"$type": "same", "value": [event, channel]}:
                if event not in self._thread.saved:
                    raise damaged(event)
                earlier = self._thread.saved[event].channels[channel]
                return StateReader(self._thread, event).decode(earlier)
        return super().decode(value)


class StateWriter(Values):
    """Encodes the values of one event, and adds the messages that the draft's branch lacks.

    The event must hold `links`. `held` has the ids of the messages in its values, and `continued`
    those of the stored links that its lists pass through.
    """

    def __init__(self, thread: Thread, draft: Draft) -> None:
        super().__init__()
        self.links: list[tuple[str | int | None, str]] = []
        self.held: set[str] = set()
        self.continued: set[str | int | None] = set()
        self._thread, self._draft = thread, draft
        self._added: dict[object, list[tuple[str, object]]] = {}
        self._own_links: dict[tuple[str | int | None, str], int] = {}
        _read_new_messages(thread)

    def encode(self, value: Any, depth: int = 0) -> Any:
        if is_message(value):
            return {TYPE: "message", "value": self._store(value, set())}
        if type(value) is list and value and (last_link := self._store_list(value)) is not None:
            return {TYPE: "messages", "value": last_link}
        return super().encode(value, depth)

    def _store_list(self, values: list[Any]) -> str | int | None:
        """Return a list's last link, or `None` if it holds other things than messages."""
        known = self._thread.last_list
        link: str | int | None = known.link
        if not (known.link and self._has_link(known.link) and starts_with(values, known.states)):
            known, link = NO_MESSAGES, None
        if not all(map(is_message, rest := values[len(known.ids) :])):
            return None
        used = set(known.ids)
        self.held |= used
        self.continued.add(link)
        for message in rest:
            self.continued.add(link := self._link(link, self._store(message, used)))
        return link

    def _store(self, message: Message, used: set[str]) -> str:
        """Return the id of a message's entry. Equal messages in one list each get their own."""
        thread, key, state = self._thread, _rough_key(message), state_of(message)
        stored = [(id, thread.messages[id].state) for id in thread.alike.get(key, ())]
        stored += self._added.get(key, ())
        equal = [id for id, other in stored if id not in used and are_equal(state, other)]
        if (id := next(filter(self._draft.has, equal), None)) is None:
            if equal:  # From another branch. Git keeps one copy of its files.
                self._draft.add_records(thread.natives[id := equal[0]].records)
            else:
                is_edit = bool(stored) and isinstance(key, str)
                entries = entries_for(message, with_usage=not is_edit)
                id = self._draft.add(MESSAGE, Values().encode(message), entries).id
                self._added.setdefault(key, []).append((id, state))
        used.add(id)
        self.held.add(id)
        return id

    def _link(self, before: str | int | None, message: str) -> str | int:
        if not isinstance(before, int):
            for id in self._thread.link_ids.get(Link(before, message), ()):
                if self._has_link(id):
                    return id
        if (before, message) not in self._own_links:
            self._own_links[before, message] = len(self.links)
            self.links.append((before, message))
        return self._own_links[before, message]

    def _has_link(self, id: str) -> bool:
        return self._draft.has(id.rpartition(":")[0])


def same_as(event: str, channel: str) -> dict[str, Any]:
    """Stand for the value that a channel has in an earlier checkpoint."""
    return {TYPE: _SAME, "value": [event, channel]}


def _read_new_messages(thread: Thread) -> None:
    if thread.unread:
        values = Values()
        decoded = [(each.id, values.decode(each.value)) for each in thread.unread]
        thread.unread = []
        for id, message in decoded:
            thread.messages[id] = StoredMessage(message)
            thread.alike[_rough_key(message)].append(id)


def _rough_key(message: Message) -> object:
    """Return a message's id, or for one that has none, something that equal ones share."""
    fields = message if isinstance(message, dict) else vars(message)
    return id if isinstance(id := fields.get("id"), str) else (str(fields["content"]),)
