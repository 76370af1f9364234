"""Convert a graph's state to JSON and back, with each message stored once.

A message is stored as entries of its own, and the state refers to it by id. `thread` describes the
links from which lists of messages are built.
"""

import sys
from typing import Any

# The classes of these modules must be loaded before a state that holds them can be read.
import langchain_core.documents.base
import langchain_core.messages.utils  # noqa: F401
from langgraph.store.base import Item as StoreItem
from langgraph.types import Send

from apeira.backend import Record
from apeira_gitstore.format import injected
from apeira_gitstore.integrations.langgraph.message_lists import (
    StoredMessage,
    are_equal,
    starts_with,
    state_of,
)
from apeira_gitstore.integrations.langgraph.messages import (
    Message,
    entries_for,
    is_message,
    is_summary,
)
from apeira_gitstore.integrations.langgraph.thread import (
    MESSAGE,
    NO_MESSAGES,
    Link,
    Thread,
    link_id,
)
from apeira_gitstore.integrations.native import Native, damaged
from apeira_gitstore.integrations.timeline import Draft
from apeira_gitstore.integrations.typed_json import STANDARD, TYPE, Conversion, TypedJson
from apeira_gitstore.sources.common.conversation import NewEntry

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
        for scalar in numpy.sctypeDict.values():
            is_number_or_text = numpy.dtype(scalar).kind in "biufU"
            if is_number_or_text and scalar is not numpy.longdouble:
                found[scalar] = Conversion(scalar.item, scalar)
    return found


class Values(TypedJson):
    """Converts values that share nothing with others, such as the fields of one message."""

    def __init__(self) -> None:
        super().__init__(_conversions())


class StateReader(Values):
    """Decodes the values of one event."""

    def __init__(self, thread: Thread, event: str) -> None:
        super().__init__()
        self._thread = thread
        self._event = event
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

    A link is named by its id if it is stored, and by its index in `links` if it is new.
    """

    def __init__(self, thread: Thread, draft: Draft, namespace: str) -> None:
        super().__init__()
        self.links: list[tuple[str | int | None, str]] = []  # New ones, for the event to store.
        self.message_ids: set[str] = set()  # Of all messages in the encoded values.
        self.reused_links: set[str | int | None] = set()  # Those that the lists pass through.
        self.lists: dict[object, list[str]] = {}  # Each list's message ids, by its last link.
        self.new: dict[str, Native] = {}  # The messages that this has added, by id.
        self._thread = thread
        self._draft = draft
        self._is_in_subgraph = bool(namespace)
        self._contents: dict[str, str] = {}  # Of the new messages that are objects, by id.
        self._added: dict[object, list[tuple[str, object]]] = {}  # Ids and states, by rough key.
        self._own_links: dict[tuple[str | int | None, str], int] = {}  # Indexes in `links`.
        _read_new_messages(thread)

    def encode(self, value: Any, depth: int = 0) -> Any:
        if is_message(value):
            return {TYPE: "message", "value": self._store(value, set())}
        if type(value) is list and value:
            last_link = self._store_list(value)
            if last_link is not None:
                return {TYPE: "messages", "value": last_link}
        return super().encode(value, depth)

    def records_of(self, message: str) -> tuple[Record, ...]:
        return (self.new.get(message) or self._thread.natives[message]).records

    def is_stored_message(self, id: str) -> bool:
        return id in self._thread.messages or id in self.new

    def dict_forms_of(self, id: str) -> list[str]:
        """List the `dict`s that have the content of a message with no entries of its own."""
        if not self.records_of(id)[0].is_event:
            return []
        content = self._contents.get(id)
        if content is None and id not in self.new:
            content = str(getattr(self._thread.message(id).copy(), "content", None))
        return self._dicts_with(content)

    def _dicts_with(self, content: str | None) -> list[str]:
        ids = self._thread.by_rough_key.get((content,), ())
        return [id for id in ids if isinstance(self._thread.messages[id].state, dict)]

    def _store_list(self, values: list[Any]) -> str | int | None:
        """Return a list's last link, or `None` if it holds other things than messages."""
        known = self._thread.last_list
        if not (known.link and self._has_link(known.link) and starts_with(values, known.states)):
            known = NO_MESSAGES
        rest = values[len(known.ids) :]
        if not all(map(is_message, rest)):
            return None
        link: str | int | None = known.link
        ids = known.ids.copy()
        used = set(known.ids)
        self.message_ids |= used
        self.reused_links.add(link)
        for message in rest:
            id = self._store(message, used)
            ids.append(id)
            link = self._link(link, id)
            self.reused_links.add(link)
        self.lists[link] = ids
        return link

    def _store(self, message: Message, used: set[str]) -> str:
        """Return the id of a message's entry. Equal messages in one list each get their own."""
        thread = self._thread
        key = _rough_key(message)
        state = state_of(message)
        similar = [(id, thread.messages[id].state) for id in thread.by_rough_key.get(key, ())]
        similar += self._added.get(key, ())
        equal = [id for id, other in similar if id not in used and are_equal(state, other)]
        id = next(filter(self._draft.has, equal), None)
        if id is None and equal:  # It is on another branch. Git keeps one copy of its files.
            id = equal[0]
            self._draft.add_records(thread.natives[id].records)
        elif id is None:
            # A message with the same LangChain id is an earlier version of this one.
            earlier_version = similar[0][0] if similar and isinstance(key, str) else None
            id = self._add(message, earlier_version)
            self._added.setdefault(key, []).append((id, state))
        used.add(id)
        self.message_ids.add(id)
        return id

    def _add(self, message: Message, earlier_version: str | None) -> str:
        entries = self._entries_for(message, earlier_version)
        native = self._draft.add(MESSAGE, Values().encode(message), entries)
        self.new[native.id] = native
        if not isinstance(message, dict):
            self._contents[native.id] = str(message.content)
        return native.id

    def _entries_for(self, message: Message, earlier_version: str | None) -> list[NewEntry]:
        """Convert a new message, such that each prompt and each reply's tokens count once."""
        if not isinstance(message, dict) and self._is_made_from_dict(str(message.content)):
            return []
        entries = entries_for(message, with_usage=not earlier_version)
        for each in entries:
            if each.data.get("role") != "user":
                continue
            if self._is_in_subgraph or is_summary(message):
                each.meta[injected.KEY] = True
            elif earlier_version:
                each.meta["turn"] = earlier_version
        return entries

    def _is_made_from_dict(self, content: str) -> bool:
        """Whether a `dict` has been shown with this content, and not yet made into an object."""
        return len(self._dicts_with(content)) > self._thread.made_from_dicts[content]

    def _link(self, before: str | int | None, message: str) -> str | int:
        """Return the link that adds a message after `before`: a stored one, or else a new one."""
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
    """Build a reference to the value that a channel has in an earlier checkpoint."""
    return {TYPE: _SAME, "value": [event, channel]}


def _read_new_messages(thread: Thread) -> None:
    """Decode and index the messages that the thread has gained."""
    if thread.unread:
        values = Values()
        decoded = [(each.id, values.decode(each.value)) for each in thread.unread]
        thread.unread = []
        for id, message in decoded:
            thread.messages[id] = StoredMessage(message)
            thread.by_rough_key[_rough_key(message)].append(id)
            if thread.natives[id].records[0].is_event and not isinstance(message, dict):
                thread.made_from_dicts[str(message.content)] += 1


def _rough_key(message: Message) -> object:
    """Return a message's id, or for one that has none, something that equal ones share."""
    fields = message if isinstance(message, dict) else vars(message)
    id = fields.get("id")
    if isinstance(id, str):
        return id
    return (str(fields["content"]),)  # In a tuple, so that it never equals an id.
